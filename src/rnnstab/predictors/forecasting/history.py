"""The recent samples that a predictor keeps, and what they say about where a forecast may go."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array
from rnnstab.predictors.scaling import usual_range
from rnnstab.predictors.series import LARGEST

Places: TypeAlias = NDArray[np.intp]

KEPT = 20_000  # samples: two years of hours
_MOST_PIECES = 256
_SLACK = 0.25  # of its range, by which any series may yet pass its extremes
_HASTE = 3.0  # times its pace so far, at which a trend may go on


@dataclass(frozen=True, eq=False)
class History:
    """The last `KEPT` rows of the series and its inputs. Pieces are joined only now and then."""

    pieces: tuple[Array, ...] = ()

    @classmethod
    def of(cls, columns: Array, count: int) -> Self:
        """From what `columns` gave. Raises ValueError if that does not fit."""
        if columns.ndim != 2 or len(columns) != count or columns.dtype != np.float64:
            raise ValueError("the history does not fit the settings")
        return cls((columns,))

    def extended(self, columns: list[Array]) -> "History":
        longer = History((*self.pieces, np.array([column[-KEPT:] for column in columns])))
        is_due = len(self.pieces) >= _MOST_PIECES or len(columns[0]) > KEPT // _MOST_PIECES
        return History((longer.columns(len(columns)),)) if is_due else longer

    def columns(self, count: int) -> Array:
        """(count, samples): the series, and then each input."""
        return np.hstack([np.zeros((count, 0)), *self.pieces])[:, -KEPT:].copy()


def without_spikes(series: Array) -> Array:
    """NaN in place of each lone sample that lies far outside the range of the others."""
    low, high = usual_range(series[~np.isnan(series)])
    wild = np.pad((series < low) | (series > high), 1)
    return np.where(wild[1:-1] & ~wild[:-2] & ~wild[2:], np.nan, series)


def bridged(values: Array) -> Array:
    """Straight lines across the gaps."""
    present = np.flatnonzero(~np.isnan(values))
    return np.interp(np.arange(len(values)), present, values[present])


def held(inputs: Array) -> Array:
    """Each missing entry of (inputs, samples) takes the last one before it, or else the first."""
    known = ~np.isnan(inputs)
    places = np.where(known, np.arange(inputs.shape[1]), known.argmax(axis=1)[:, None])
    return np.nan_to_num(np.take_along_axis(inputs, np.maximum.accumulate(places, axis=1), 1))


class Scale(NamedTuple):
    """A Box-Cox `power` (1, 1/2 or 0 for the logarithm), and then standard units."""

    power: float
    centre: float = 0.0
    size: float = 1.0

    @classmethod
    def of(cls, series: Array, power: float) -> Self:
        values = cls(power).apply(series)
        return cls(power, float(np.nanmean(values)), float(np.nanstd(values)))

    def apply(self, values: Array) -> Array:
        if self.power != 1:
            values = np.maximum(values, np.finfo(float).tiny)
            values = values**self.power / self.power if self.power else np.log(values)
        return (values - self.centre) / self.size

    def stretch(self, values: Array) -> float:
        """Added to twice a negative log-likelihood, this makes scales comparable."""
        bend = (1 - self.power) * np.log(values).sum() if self.power != 1 else 0.0
        return float(2 * (bend + len(values) * np.log(self.size)))

    def undo(self, values: Array) -> Array:
        values = self.centre + self.size * values
        if not self.power:
            return np.exp(np.minimum(values, math.log(LARGEST)))
        return values if self.power == 1 else np.maximum(values * self.power, 0) ** (1 / self.power)


class Reach(NamedTuple):
    """A series' extremes, and the pace at which it has been passing them, all on its `Scale`."""

    low: float
    high: float
    fall: float
    rise: float
    scale: Scale

    @classmethod
    def of(cls, scaled: Array, scale: Scale) -> Self:
        """`scaled` has no gaps."""
        return cls(scaled.min(), scaled.max(), _pace(-scaled), _pace(scaled), scale)

    def floor(self) -> float:
        """A series that has never been negative stays so, unless it is on its way down."""
        is_size = self.scale.undo(np.array(self.low)) >= -1e-12 * self.scale.size
        return 0.0 if is_size and not self.fall else -np.inf

    def limits(self, steps: int) -> tuple[Array, Array]:
        """The least and the most that a forecast may be at each step ahead, on the scale."""
        ahead, undo = _HASTE * np.arange(1, steps + 1), self.scale.undo
        slack = _SLACK * np.ptp(undo(np.array([self.low, self.high])))
        low = undo(self.low - self.fall * ahead)
        # On a logarithmic scale, zero is infinitely far away.
        least = self.floor() if self.scale.power else low / 2
        low, high = np.maximum(low - slack, least), undo(self.high + self.rise * ahead) + slack
        return self.scale.apply(low), self.scale.apply(high)


def _pace(values: Array) -> float:
    """How fast the record has risen. One new record is chance: a trend sets them again and again.

    So it has to have risen in each of the last three stretches, of whatever length.
    """
    records, pace = np.maximum.accumulate(values)[::-1], 0.0
    length = (len(values) - 1) // 4
    while length:
        rises = -np.diff(records[: 3 * length + 1 : length])
        pace, length = max(pace, min(rises.mean(), 3 * rises.min()) / length), length * 2 // 3
        if length < len(values) / 100:
            break
    return float(pace)
