"""Forecasts from earlier origins, each made from what was known then, beside what followed."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array
from rnnstab.predictors.forecasting.history import Places, held
from rnnstab.predictors.forecasting.outlook import Outlook
from rnnstab.predictors.running import Progress

ORIGINS = 12


class Learner(Protocol):
    def filter(self, series: Any, *, inputs: Any, progress: Progress | None) -> Any: ...
    def outlook(self, steps: int, *, inputs: Any) -> Outlook: ...


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """Each array is (origins, steps). An origin is the position of a forecast's first sample.

    `naive` repeats the last `season` samples, and the figures leave out missing outcomes.
    """

    origins: Places
    actual: Array
    forecasts: Array
    naive: Array
    low: Array
    high: Array
    level: float
    season: int

    @property
    def rmse(self) -> float:
        return math.sqrt(self._mean((self.forecasts - self.actual) ** 2))

    @property
    def naive_rmse(self) -> float:
        return math.sqrt(self._mean((self.naive - self.actual) ** 2))

    @property
    def mae(self) -> float:
        return float(self._mean(np.abs(self.forecasts - self.actual)))

    @property
    def naive_mae(self) -> float:
        return float(self._mean(np.abs(self.naive - self.actual)))

    @property
    def rmse_by_step(self) -> Array:
        return np.asarray(np.sqrt(self._mean((self.forecasts - self.actual) ** 2, axis=0)))

    @property
    def naive_rmse_by_step(self) -> Array:
        return np.asarray(np.sqrt(self._mean((self.naive - self.actual) ** 2, axis=0)))

    @property
    def coverage(self) -> float:
        """The share of outcomes that lay inside their interval."""
        return float(self._mean((self.low <= self.actual) & (self.actual <= self.high)))

    def _mean(self, values: NDArray[Any], axis: int | None = None) -> Any:
        known = ~np.isnan(self.actual)
        with np.errstate(invalid="ignore"):
            return values.sum(axis, where=known) / known.sum(axis)

    def __repr__(self) -> str:
        return (
            f"Backtest({len(self.origins)} origins, {self.actual.shape[1]} steps, "
            f"rmse={self.rmse:.4g}, naive_rmse={self.naive_rmse:.4g}, coverage={self.coverage:.2f})"
        )


def spread_origins(first: int, count: int, steps: int, most: int) -> Places:
    """Evenly from `first` to the last whose outcome is known, which is always among them."""
    last = count - steps
    places = np.linspace(last, first, min(most, max(last - first + 1, 0)) * (steps > 0))
    return np.unique(np.rint(places).astype(np.intp))


def roll(
    learner: Learner,
    series: Array,
    inputs: Array | None,
    start: int,
    origins: Places,
    steps: int,
    level: float,
    inputs_known: bool,
    progress: Progress | None,
) -> tuple[Array, Backtest | None]:
    """Filter from `start` on, forecasting at each origin. Gives the one-step predictions too.

    An origin is left out if its history cannot support the horizon, or if nothing is known after.
    """
    predictions, rows, kept = [], [], []
    for begin, end in zip([start, *origins], [*origins, len(series)], strict=True):
        given = None if inputs is None else inputs[begin:end]
        tell = progress and _stretch(progress, end, len(series))
        if end > begin:
            predictions.append(learner.filter(series[begin:end], inputs=given, progress=tell))
        if np.isnan(actual := series[end : end + steps]).all():
            continue
        future = inputs[end : end + steps] if inputs is not None and inputs_known else None
        if not (outlook := learner.outlook(steps, inputs=future)).too_far:
            rows.append([actual, outlook.values, outlook.naive, *outlook.interval(level)])
            kept.append(end)
    one_step = np.concatenate([np.zeros(0), *predictions])
    if not rows:
        return one_step, None
    actual, forecasts, naive, low, high = np.swapaxes(rows, 0, 1)
    # The rival gets one season for all origins, found with the whole series in view.
    season = round(next(iter(learner.outlook(0, inputs=None).seasons), 1))
    filled = held(series[None])[0]
    for row, origin in zip(naive, kept, strict=True):
        if origin >= season:  # or else the cycle lies before a resumed series
            row[:] = np.resize(filled[origin - season : origin], steps)
    return one_step, Backtest(np.array(kept), actual, forecasts, naive, low, high, level, season)


def _stretch(progress: Progress, end: int, count: int) -> Progress:
    return lambda text: progress(f"Up to sample {end:,} of {count:,}. {text}")
