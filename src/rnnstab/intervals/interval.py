"""Arrays of closed intervals, whose ends may be infinite."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rnnstab.intervals.rounding import TINY, Array, Matrix, above, down, gamma, up


@dataclass(frozen=True, slots=True, eq=False)
class Interval:
    """The real numbers from `low` to `high`, elementwise. Neither end is ever NaN."""

    low: Array
    high: Array

    __array_ufunc__ = None  # so that `array * interval` comes here

    @staticmethod
    def of(value: Interval | ArrayLike) -> Interval:
        """An interval as it is, or finite numbers as exact points."""
        if isinstance(value, Interval):
            return value
        point = np.asarray(value, dtype=np.float64)
        return Interval(point, point)

    @staticmethod
    def around(centre: Array, radius: Array | float) -> Interval:
        """Everything within `radius` of `centre`; the whole line where either has overflowed."""
        radius = np.where(np.isfinite(centre), radius, np.inf)
        return Interval(
            down(np.fmax(centre - radius, -np.inf)), up(np.fmin(centre + radius, np.inf))
        )

    @staticmethod
    def everything(size: int) -> Interval:
        return Interval(np.full(size, -np.inf), np.full(size, np.inf))

    @staticmethod
    def concatenate(parts: Sequence[Interval]) -> Interval:
        return Interval(join([part.low for part in parts]), join([part.high for part in parts]))

    def __getitem__(self, index: Any) -> Interval:
        return Interval(self.low[index], self.high[index])

    @property
    def magnitude(self) -> Array:
        """The largest absolute value."""
        return np.maximum(-self.low, self.high)

    @property
    def mignitude(self) -> Array:
        """The smallest absolute value."""
        return np.maximum(np.maximum(self.low, -self.high), 0.0)

    @property
    def middle(self) -> Array:
        """A number near the middle of a bounded interval."""
        return 0.5 * self.low + 0.5 * self.high

    @property
    def radius(self) -> Array:
        """An upper bound on the distance from `middle` to either end."""
        middle = self.middle
        return np.maximum(self.high - middle, middle - self.low) * (1.0 + gamma(1)) + TINY

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.magnitude).all())

    def within(self, other: Interval) -> NDArray[np.bool_]:
        return (other.low <= self.low) & (self.high <= other.high)

    def apart_from(self, other: Interval) -> NDArray[np.bool_]:
        return (self.high < other.low) | (other.high < self.low)

    def hull(self, other: Interval) -> Interval:
        return Interval(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def meet(self, other: Interval) -> Interval:
        """The intersection of two enclosures of the same thing."""
        return Interval(np.maximum(self.low, other.low), np.minimum(self.high, other.high))

    def where(self, condition: NDArray[np.bool_], otherwise: Interval) -> Interval:
        return Interval(
            np.where(condition, self.low, otherwise.low),
            np.where(condition, self.high, otherwise.high),
        )

    def widened(self, relative: float) -> Interval:
        """A neighbourhood: each finite end moves strictly outward."""
        return Interval(
            down(self.low - (relative * np.abs(self.low) + TINY)),
            up(self.high + (relative * np.abs(self.high) + TINY)),
        )

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __add__(self, other: Interval | ArrayLike) -> Interval:
        other = Interval.of(other)
        return Interval(down(self.low + other.low), up(self.high + other.high))

    __radd__ = __add__

    def __sub__(self, other: Interval | ArrayLike) -> Interval:
        other = Interval.of(other)
        return Interval(down(self.low - other.high), up(self.high - other.low))

    def __rsub__(self, other: ArrayLike) -> Interval:
        return Interval.of(other) - self

    def __mul__(self, other: Interval | ArrayLike) -> Interval:
        other = Interval.of(other)
        a, b = self.low * other.low, self.high * other.high
        low, high = np.fmin(a, b), np.fmax(a, b)
        if self.low is not self.high and other.low is not other.high:
            a, b = self.low * other.high, self.high * other.low
            low, high = np.fmin(low, np.fmin(a, b)), np.fmax(high, np.fmax(a, b))
        # The only NaN is 0 * inf. It stands for 0, which another corner gives unless all are NaN.
        zero = np.isnan(low)
        return Interval(np.where(zero, 0.0, down(low)), np.where(zero, 0.0, up(high)))

    __rmul__ = __mul__

    def __truediv__(self, other: Interval | ArrayLike) -> Interval:
        """The quotient; the whole line unless the divisor is positive."""
        other = Interval.of(other)
        positive = other.low > 0
        low, high = np.where(positive, other.low, 1.0), np.where(positive, other.high, 1.0)
        quotient = self * Interval(down(1.0 / high), up(1.0 / low))
        return quotient.where(positive, Interval.everything(1)[0])

    def transformed(self, matrix: Matrix, absolute: Matrix | None = None) -> Interval:
        """Enclose `matrix @ x` for each vector `x` along the last axis.

        The result also holds if each entry of the matrix is off by one rounding. `absolute` is
        `abs(matrix)`, for callers that keep it.
        """
        absolute = abs(matrix) if absolute is None else absolute
        if not self.is_bounded:
            return self._transformed_unbounded(matrix, absolute)
        terms = matrix.shape[1]
        middle = self.middle
        spread = above(self.radius + gamma(terms) * np.abs(middle), 2)
        return Interval.around(apply(matrix, middle), above(apply(absolute, spread), terms))

    def _transformed_unbounded(self, matrix: Matrix, absolute: Matrix) -> Interval:
        no_floor, no_ceiling = np.isinf(self.low), np.isinf(self.high)
        low = np.where(no_floor, np.minimum(self.high, 0.0), self.low)
        high = np.where(no_ceiling, np.maximum(low, 0.0), self.high)
        finite = Interval(low, high).transformed(matrix, absolute)
        positive, negative = (matrix > 0) * 1.0, (matrix < 0) * 1.0
        falls = apply(positive, no_floor * 1.0) + apply(negative, no_ceiling * 1.0) > 0
        rises = apply(positive, no_ceiling * 1.0) + apply(negative, no_floor * 1.0) > 0
        return Interval(np.where(falls, -np.inf, finite.low), np.where(rises, np.inf, finite.high))


def apply(matrix: Matrix, x: Array) -> Array:
    """`matrix @ x` for each vector `x` along the last axis, in one product."""
    if x.ndim > 2:
        rows = x.reshape(int(np.prod(x.shape[:-1])), x.shape[-1])
        return apply(matrix, rows).reshape(*x.shape[:-1], matrix.shape[0])
    result: Array = matrix @ x if x.ndim == 1 else x @ matrix.T
    return result


def join(parts: Sequence[Array]) -> Array:
    """Concatenate along the last axis, broadcasting the others."""
    batches = {part.shape[:-1] for part in parts}
    if len(batches) > 1:
        batch = np.broadcast_shapes(*batches)
        parts = [np.broadcast_to(part, (*batch, part.shape[-1])) for part in parts]
    whole: Array = np.concatenate(parts, axis=-1)
    return whole


def blend(gate: Interval, a: Interval, b: Interval) -> Interval:
    """Enclose `gate*a + (1-gate)*b` as one operation, so that the gate is counted once."""
    if not gate.is_bounded:
        return gate * a + (1.0 - gate) * b
    # The value is linear in the gate, so its extremes lie at the gate's ends.
    low, high = Interval.of(gate.low), Interval.of(gate.high)
    result = low * a + (1.0 - low) * b
    if gate.low is not gate.high:
        result = result.hull(high * a + (1.0 - high) * b)
    convex = (gate.low >= 0) & (gate.high <= 1)
    return result.meet(a.hull(b)).where(convex, result)
