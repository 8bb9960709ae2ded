"""A forecast, with what is known about it: its makers, and its errors from earlier origins."""

import math
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.phrases import counted
from rnnstab.predictors.forecasting.history import KEPT, Scale

NETWORK = "network"
LEVEL = 0.9
_SUPPORT = 1.5  # samples of history that each step of a horizon needs
_POOLED = 0.7  # the spread at step h is that of the errors from this share of h up to h
_FEWEST_FREEDOMS = 1.5  # of Student's t, which gains one for each horizon that the origins span


class HorizonWarning(UserWarning):
    """A forecast goes further than its history supports."""


@dataclass(frozen=True, eq=False)
class Record:
    """`errors` are (origins, steps tested) on `scale`, with NaN where the outcome is unknown."""

    errors: Array
    span: int  # samples from the first origin to the last sample
    gap: int  # missing samples since, by which each step of the forecast is further ahead
    scale: Scale
    floor: float = -np.inf


@dataclass(frozen=True, eq=False)
class Outlook:
    """`values` is the forecast, and `naive` repeats the last cycle of the strongest season.

    `shares` gives each model's weight at each step, as far as that was tested. `lags` are those of
    the autoregressions. `samples` is how many the history holds.
    """

    values: Array
    naive: Array
    samples: int
    shares: dict[str, Array]
    seasons: tuple[float, ...] = ()
    lags: tuple[int, ...] = ()
    record: Record | None = field(default=None, repr=False)

    @property
    def too_far(self) -> str | None:
        """Why the history cannot support so many steps, if it cannot."""
        steps = len(self.values)
        gap = self.record.gap if self.record else 0
        most = max(int(self.samples / _SUPPORT) - gap, 0) if self.record else 0
        if steps <= most:
            return None
        cure = "Ask for fewer steps, or give a longer series"
        if history_for(steps) > KEPT:
            cure = f"Only the last {KEPT:,} samples are kept: ask for fewer steps, or resample"
        since = f", after the {gap:,} that are missing at the end" * bool(gap)
        return (
            f"A horizon of {counted(steps, 'step')} is longer than the history supports: "
            f"{counted(self.samples, 'sample')} are enough for {most:,}{since}. {cure}."
        )

    def interval(self, level: float = LEVEL) -> tuple[Array, Array]:
        """Bounds that should hold the outcome at each step with probability `level`."""
        from scipy.special import stdtrit

        level, record = checked_level(level), self.record
        if self.too_far:
            raise InputError(self.too_far)
        if record is None or not len(self.values):
            return self.values.copy(), self.values.copy()
        known, ahead = ~np.isnan(record.errors), np.arange(1, record.gap + len(self.values) + 1)
        squares, counts = pooled(np.array([np.nansum(record.errors**2, 0), known.sum(0)]), _POOLED)
        spread = np.maximum.accumulate(np.sqrt(squares / np.maximum(counts, 1)))
        # The errors' own tails stand in for a normal's as far as there are trials to show them.
        trials, upper = record.span / ahead, 0.5 + level / 2
        sizes = np.abs(record.errors / np.maximum(spread, 1e-300))[known]
        tails = np.quantile(sizes, level) / NormalDist().inv_cdf(upper) if sizes.size else 1.0
        trust = 1 - 1 / (1 + trials[-1] * (1 - level))
        half = (1 + trust * (tails - 1)) * stdtrit(_FEWEST_FREEDOMS + trials, upper)
        # Past the steps tested, errors are taken to grow as a random walk's.
        half *= extended(spread, len(ahead)) * np.sqrt(np.maximum(ahead / len(spread), 1))
        middle, half = record.scale.apply(self.values), half[record.gap :]
        low, high = record.scale.undo(middle - half), record.scale.undo(middle + half)
        return np.minimum(np.maximum(low, record.floor), self.values), np.maximum(high, self.values)


def history_for(steps: int) -> int:
    return math.ceil(_SUPPORT * steps)


def checked_level(value: float) -> float:
    level = arrays.number(value, "level")
    if not 1e-6 <= level <= 1 - 1e-6:
        raise InputError(f"level must lie between 0 and 1, as 0.9 for 90%, not {level:g}.")
    return level


def pooled(values: Array, start: float) -> Array:
    """At each step h along the last axis, the sum from `start` h to h.

    Later steps take no part, so a longer forecast begins with the shorter one.
    """
    sums = np.cumsum(np.insert(values, 0, 0, axis=-1), axis=-1)
    ends = np.arange(1, values.shape[-1] + 1)
    return np.maximum(sums[..., ends] - sums[..., (start * ends).astype(int)], 0)


def extended(values: Array, steps: int) -> Array:
    return np.pad(values, (0, steps - len(values)), mode="edge")
