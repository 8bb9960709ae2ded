"""The forecast: each model counts, at each horizon, by how it did there from earlier origins."""

from collections.abc import Sequence

import numpy as np

from rnnstab.intervals import Array
from rnnstab.predictors.forecasting import rollouts
from rnnstab.predictors.forecasting.autoregression import Recurrence, autoregression, seasonal_naive
from rnnstab.predictors.forecasting.history import (
    Places,
    Reach,
    Scale,
    bridged,
    held,
    without_spikes,
)
from rnnstab.predictors.forecasting.outlook import NETWORK, Outlook, Record, extended, pooled
from rnnstab.predictors.forecasting.seasons import find_seasons
from rnnstab.predictors.forecasting.structural import (
    DRIFT,
    FIRST_CHOICE,
    TRENDS,
    Design,
    Structural,
)
from rnnstab.predictors.layout import Memory, Plan
from rnnstab.predictors.scaling import least_scale

FEWEST_SAMPLES = 8  # with fewer, there is only the network to go by
_ORIGINS = 96
_GROWTH = 1.25  # of the level, past which the swings may grow with it
_HINDSIGHT = 250.0  # samples at which having learned them halves the network's squared errors
# Weights go as 1 / (mean squared error)^k, with k growing as the root of the independent trials.
_SHARPNESS, _MOST_SHARPNESS = 0.7, 8.0
_RECENT, _RECENT_HORIZONS = 100.0, 10.0  # samples, and horizons more, in which an origin fades
_POOLED = 0.5  # the weights at step h come from the errors from this share of h up to h


class Forecaster:
    """The models of one history, which is (1 + inputs, samples). `periods` of None are sought.

    Unless they are `combined` with the network, its rollout is the forecast, just as it comes.
    """

    def __init__(
        self, columns: Array, input_delay: int, periods: Sequence[float] | None, combined: bool
    ) -> None:
        self.input_delay, self.combined = input_delay, combined
        self.models: list[Structural | Recurrence] = []
        self.seasons: tuple[float, ...] = ()
        self.lags: tuple[int, ...] = ()
        self.samples = int((~np.isnan(columns[0])).sum())
        self.cycle = np.nan_to_num(held(columns[:1])[0, -1:]) if self.samples else np.zeros(1)
        if self.samples < FEWEST_SAMPLES:
            return
        series = without_spikes(columns[0])
        first, last = np.flatnonzero(~np.isnan(series))[[0, -1]]
        self.columns = np.vstack([series, held(columns[1:])])[:, first:]
        self.gap, series = len(series) - 1 - int(last), series[first : last + 1]
        self.series, self.scale = series, Scale(1)
        self.varies = np.nanstd(series) > least_scale(float(np.nanmean(series)))
        if self.varies:
            self._fit(series, periods)
        count = len(series)
        longest = max(self.seasons, default=0.0)
        start = min(max(count // 4, round(longest) + 2), count // 2)
        # Closer together near the end, so that recent errors count for more.
        back = 1 + (count - start - 1) * np.linspace(0, 1, _ORIGINS) ** 2
        self.origins = np.unique(count - np.rint(back).astype(int))

    def _fit(self, series: Array, periods: Sequence[float] | None) -> None:
        inputs = self._regressors(np.array([0]), len(series), self.columns[1:])[:, 0]
        scales = [Scale.of(series, power) for power in _powers(series)]
        plain = bridged(scales[len(scales) // 2].apply(series))
        effects = np.linalg.lstsq(np.diff(inputs).T, np.diff(plain))[0]
        seasons = find_seasons(plain - effects @ inputs, periods)
        designs = [Design(scale.apply(series), seasons, inputs) for scale in scales]
        costs, choices = zip(*(d.likeliest(DRIFT, FIRST_CHOICE, 2) for d in designs), strict=True)
        tuned = series[~np.isnan(series)][-designs[0].tuned :][2:]
        best = int(np.argmin([c + s.stretch(tuned) for c, s in zip(costs, scales, strict=True)]))
        self.scale, design = scales[best], designs[best]
        self.series = self.scale.apply(series)
        self.reach = Reach.of(bridged(self.series), self.scale)

        structural = [
            Structural(design, trend, design.likeliest(trend, choices[best], 1)[1])
            for trend in TRENDS
        ]
        filled = np.where(np.isnan(series), structural[-1].one_step(), self.series)
        lags = [round(season.period) for season in seasons if season.period <= len(series)]
        recurrences = [
            autoregression(filled, lags),
            autoregression(filled, lags, max([1, *(k for k in lags if 2 * k <= len(series))])),
            seasonal_naive(filled, lags[0] if lags else 1),
        ]
        self.models = [*structural, *recurrences]
        self.seasons = tuple(season.period for season in seasons)
        self.lags = tuple(sorted({int(lag) for model in recurrences for lag in model.lags}))
        self.cycle = np.roll(bridged(series)[-(lags[0] if lags else 1) :], -self.gap)

    def outlook(self, plan: Plan, memory: Memory, steps: int, inputs: Array | None) -> Outlook:
        """The forecast. `inputs` are (k, steps); without them each keeps its last value."""
        values, naive = rollouts.rollout(plan, memory, steps, inputs), np.resize(self.cycle, steps)
        alone = {NETWORK: np.ones(min(steps, 1))}
        if self.samples < FEWEST_SAMPLES or not steps:
            return Outlook(values, naive, self.samples, alone, self.seasons, self.lags)
        count, origins, gap = len(self.series), self.origins, self.gap
        span, known = count - int(origins[0]), inputs is not None
        tested = min(gap + steps, max(span * 3 // 4, 1))
        actual = np.r_[self.series, np.full(tested, np.nan)][origins[:, None] + np.arange(tested)]
        past = rollouts.past_rollouts(plan, memory, self.columns, origins, tested, known)
        hindsight = np.sqrt(1 + _HINDSIGHT / self.samples)
        if not self.combined:
            record = Record(hindsight * (self.scale.apply(past) - actual), span, gap, self.scale)
            return Outlook(values, naive, self.samples, alone, self.seasons, self.lags, record)
        if not self.varies:
            record = Record(0 * actual, span, gap, self.scale)
            return Outlook(naive, naive, self.samples, {"last value": np.ones(1)}, record=record)

        low, high = self.reach.limits(gap + steps)
        regressors = self._regressors(origins, tested, self.columns[1:], known)
        tries = [model.ahead(origins, tested, regressors) for model in self.models]
        errors = np.clip([*tries, self.scale.apply(past)], low[:tested], high[:tested]) - actual
        errors *= np.reshape([*(model.optimism for model in self.models), hindsight], (-1, 1, 1))
        shares = _shares(errors, count - origins)

        table = self.columns[1:] if inputs is None else held(np.hstack([self.columns[1:], inputs]))
        now, total = np.array([count]), np.zeros(gap + steps)
        regressors = self._regressors(now, gap + steps, table)
        for model, share in zip([*self.models, None], shares, strict=True):
            if model:
                own = model.ahead(now, gap + steps, regressors)[0]
            else:
                own = np.pad(self.scale.apply(values), (gap, 0))
            total += extended(share, gap + steps) * np.clip(own, low, high)
        names = [*(model.name for model in self.models), NETWORK]
        return Outlook(
            self.scale.undo(total[gap:]),
            naive,
            self.samples,
            dict(zip(names, shares[:, min(gap, tested - 1) :], strict=True)),
            self.seasons,
            self.lags,
            Record((errors * shares[:, None]).sum(0), span, gap, self.scale, self.reach.floor()),
        )

    def _regressors(self, origins: Places, steps: int, table: Array, known: bool = True) -> Array:
        """(k, origins, steps): the inputs that bear on each sample, in standard units."""
        past, places = self.columns[1:], origins[:, None] + np.arange(steps) - self.input_delay
        places = np.clip(places, 0, table.shape[1] - 1 if known else origins[:, None] - 1)
        means, sizes = past.mean(axis=1, keepdims=True), past.std(axis=1, keepdims=True)
        sizes[sizes.ravel() <= [least_scale(mean) for mean in means.ravel()]] = np.inf
        return np.asarray(((table - means) / sizes)[:, places])


def _powers(series: Array) -> tuple[float, ...]:
    """The scales worth trying. Only a positive series whose level moves needs any but its own."""
    levels = [part.mean() for part in np.array_split(series[~np.isnan(series)], 4)]
    return (1, 0.5, 0) if np.nanmin(series) > 0 and max(levels) > _GROWTH * min(levels) else (1,)


def _shares(errors: Array, ages: Places) -> Array:
    """(models, steps), from errors of shape (models, origins, steps) and each origin's age."""
    ahead = np.arange(1, errors.shape[2] + 1)
    # Old origins fade, since the network has adapted to how the series is now.
    weighted = errors**2 * np.exp(-ages[:, None] / (_RECENT + _RECENT_HORIZONS * ahead))
    losses = np.log(pooled(np.nansum(weighted, axis=1), _POOLED) + 1e-30)
    trials = ages.max() / ahead
    sharpness = np.minimum(_SHARPNESS * np.sqrt(1 + trials), _MOST_SHARPNESS)
    weights = np.exp(sharpness * (losses.min(axis=0) - losses))
    return np.asarray(weights / weights.sum(axis=0))
