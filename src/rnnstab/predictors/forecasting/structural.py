"""A structural model (Harvey): level, slope, a transient, drifting harmonics and outside inputs.

A Kalman filter follows it, so gaps need no filling and every past state is a causal one. Its
variances are the likeliest on a coarse grid.
"""

import math
from typing import NamedTuple

import numpy as np

from rnnstab.compiling import compiled
from rnnstab.intervals import Array
from rnnstab.predictors.codegen import plain_loops
from rnnstab.predictors.forecasting.history import Places, bridged
from rnnstab.predictors.forecasting.seasons import Season
from rnnstab.predictors.layout import padded, zeros
from rnnstab.predictors.rows import add_multiple, dot, set_multiple

LEVEL, SLOPE, TRANSIENT, FIRST_EFFECT = range(4)
# Variances are relative to that of the transient and the noise together.
GRIDS = {
    "level": (1e-6, 1e-4, 1e-3, 0.005, 0.02, 0.06, 0.2, 0.6, 2.0, 8.0, 100.0),
    "season": (0.0, 1e-7, 1e-6, 1e-5, 1e-4, 4e-4, 0.0015, 0.005, 0.02, 0.08),
    "memory": (0.0, 0.3, 0.55, 0.75, 0.88, 0.95, 0.985),
    "transient": (0.1, 0.4, 0.75, 0.98),
    "slope": (1e-10, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0),
}
Choice = dict[str, int]  # a place in each grid
FIRST_CHOICE: Choice = {"level": 5, "season": 4, "memory": 2, "transient": 1, "slope": 3}
_LEAST_NOISE = 1e-4  # of the series' deviation: any less, and the filter's rounding would show
_VAGUE = 100.0  # the variance, in standard units, of what nothing is known about
_TUNED = 1500  # samples on which the variances are chosen, unless a season needs more
_BLOCK = 2**14  # steps whose harmonics are tabled at a time


class Trend(NamedTuple):
    """`damping` is the share of the slope that lasts a step. A slope that `wanders` has noise."""

    name: str
    damping: float
    wanders: bool


DRIFT = Trend("steady trend", 1.0, False)
TRENDS = (
    DRIFT,
    Trend("local trend", 1.0, True),
    Trend("damped trend", 0.9, True),
    Trend("level", 0.0, False),
)


class Design:
    """A series on its scale, with a row of regressors for each sample. `inputs` are (k, n)."""

    def __init__(self, series: Array, seasons: list[Season], inputs: Array) -> None:
        self.frequencies = np.concatenate([np.zeros(0), *(s.frequencies for s in seasons)])
        self.waves = slice(FIRST_EFFECT, FIRST_EFFECT + 2 * len(self.frequencies))
        self.effects = slice(self.waves.stop, self.waves.stop + len(inputs))
        self.rows = zeros(len(series), padded(self.effects.stop))
        phases = np.exp(2j * np.pi * np.arange(len(series))[:, None] * self.frequencies)
        self.rows[:, self.waves] = phases.view(np.float64)
        self.rows[:, self.effects] = inputs.T
        self.rows[:, [LEVEL, TRANSIENT]] = 1.0
        self.tuned = max([_TUNED, *(int(3 * season.period) for season in seasons)])

        # A regression of the differences gives the size of the noise, and of each harmonic.
        slopes, changes = np.diff(self.rows, axis=0), np.diff(bridged(series))
        slopes[:, SLOPE] = 1.0
        gram = slopes.T @ slopes + 1e-9 * np.eye(slopes.shape[1])
        sizes = np.linalg.solve(gram, changes @ slopes)
        self.noise = max(float(np.std(changes - slopes @ sizes)), _LEAST_NOISE)
        self.series = series / self.noise
        powers = np.repeat((sizes[self.waves].reshape(-1, 2) ** 2).mean(axis=1), 2) / self.noise**2
        self.prior = np.zeros(len(sizes))
        self.prior[LEVEL] = self.prior[self.effects] = _VAGUE / self.noise**2
        self.prior[SLOPE], self.prior[TRANSIENT] = 1 + (sizes[SLOPE] / self.noise) ** 2, 1.0
        self.prior[self.waves] = powers + 1 / len(series)
        # A large harmonic drifts more than a small one, but not in proportion.
        self.drifts = np.sqrt(self.prior[self.waves])
        self.drifts /= self.drifts.mean() if len(powers) else 1.0

    def run(self, trend: Trend, choice: Choice, first: int = 0) -> tuple[float, Array]:
        """Twice the negative log-likelihood of samples from `first` on, and each one's state."""
        value = {name: GRIDS[name][place] for name, place in choice.items()}
        unit = 1 / (1 + value["level"])
        noises, covariance = np.zeros(size := len(self.prior)), zeros(size, size)
        np.fill_diagonal(covariance, self.prior)
        noises[LEVEL], noises[TRANSIENT] = value["level"] * unit, value["transient"] * unit
        noises[SLOPE] = value["slope"] * trend.wanders
        noises[self.waves] = value["season"] * self.drifts
        covariance[SLOPE, SLOPE] *= trend.damping > 0
        series = self.series[first:]
        states, errors = zeros(len(series) + 1, size), np.full((2, len(series)), np.nan)
        lasting = (trend.damping, value["memory"], (1 - value["transient"]) * unit)
        _filter(series, self.rows[first:], noises, *lasting, covariance, states, errors)
        # The first two samples only find the level and the slope.
        squares, variances = errors[:, ~np.isnan(series)][:, 2:]
        noise = max(float((squares / variances).mean()), 1e-12) * self.noise**2
        return len(squares) * math.log(noise) + float(np.log(variances).sum()), states

    def likeliest(self, trend: Trend, start: Choice, sweeps: int) -> tuple[float, Choice]:
        """Walk along each grid in turn, for as long as that helps."""
        present = np.flatnonzero(~np.isnan(self.series))
        first = int(present[-self.tuned :][0])
        idle = {"slope": not trend.wanders, "season": not len(self.frequencies)}
        costs: dict[tuple[int, ...], float] = {}

        def cost(choice: Choice) -> float:
            if (key := tuple(choice.values())) not in costs:
                costs[key] = self.run(trend, choice, first)[0]
            return costs[key]

        best = start
        for name in [name for name in GRIDS if not idle.get(name)] * sweeps:
            for step in (1, -1):
                while 0 <= best[name] + step < len(GRIDS[name]):
                    if not cost(trial := best | {name: best[name] + step}) < cost(best):
                        break
                    best = trial
        return cost(best), best


class Structural:
    """The model with one kind of trend, filtered over the whole series."""

    optimism = 1.0

    def __init__(self, design: Design, trend: Trend, choice: Choice) -> None:
        self.name, self.design, self.damping = trend.name, design, trend.damping
        self.memory = GRIDS["memory"][choice["memory"]]
        self.states = design.run(trend, choice)[1] * design.noise

    def one_step(self) -> Array:
        """The prediction of each sample."""
        return np.asarray((self.states[:-1] * self.design.rows).sum(axis=1))

    def ahead(self, origins: Places, steps: int, inputs: Array) -> Array:
        """(origins, steps). `inputs` are (k, origins, steps), as `Design` takes them."""
        design, states, later = self.design, self.states[origins], np.arange(steps)
        slopes = self.damping**later
        values = states[:, [LEVEL]] + states[:, [SLOPE]] * (np.cumsum(slopes) - slopes)
        values += states[:, [TRANSIENT]] * self.memory**later
        values += np.einsum("ok,kos->os", states[:, design.effects], inputs)
        turns = 2j * np.pi * design.frequencies
        waves = states[:, design.waves].copy().view(np.complex128).conj()
        waves *= np.exp(origins[:, None] * turns)
        for first in range(0, steps, _BLOCK):
            part = slice(first, first + _BLOCK)
            values[:, part] += (waves @ np.exp(turns[:, None] * later[part])).real
        return np.asarray(values)


def _filter_loop(
    series: Array,
    rows: Array,
    noises: Array,
    damping: float,
    memory: float,
    noise: float,
    covariance: Array,
    states: Array,
    errors: Array,
) -> None:
    """Fill in the state before each sample, and each squared error with its expected variance."""
    plain_loops()
    size = noises.shape[0]
    for k in range(series.shape[0]):
        here, next_ = k * size, (k + 1) * size
        if math.isnan(series[k]):
            set_multiple(states, next_, 1.0, states, here, size)
        else:
            # The next state's row holds the direction of correction until that is used.
            for i in range(size):
                states[k + 1, i] = dot(covariance, i * size, rows, here, size)
            variance = max(dot(states, next_, rows, here, size), 0.0) + noise
            error = series[k] - dot(states, here, rows, here, size)
            for i in range(size):
                add_multiple(
                    covariance, i * size, -states[k + 1, i] / variance, states, next_, size
                )
            set_multiple(states, next_, error / variance, states, next_, size)
            add_multiple(states, next_, 1.0, states, here, size)
            errors[0, k], errors[1, k] = error * error, variance
        states[k + 1, LEVEL] += states[k + 1, SLOPE]
        states[k + 1, SLOPE] *= damping
        states[k + 1, TRANSIENT] *= memory
        add_multiple(covariance, LEVEL * size, 1.0, covariance, SLOPE * size, size)
        set_multiple(covariance, SLOPE * size, damping, covariance, SLOPE * size, size)
        set_multiple(covariance, TRANSIENT * size, memory, covariance, TRANSIENT * size, size)
        for i in range(size):
            covariance[i, LEVEL] += covariance[i, SLOPE]
            covariance[i, SLOPE] *= damping
            covariance[i, TRANSIENT] *= memory
            covariance[i, i] += noises[i]


_filter = compiled(_filter_loop, _nrt=False, no_cfunc_wrapper=True)
