"""Midpoint-radius arrays: enclosures that multiply at the speed of BLAS."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnstab.intervals.interval import Interval
from rnnstab.intervals.rounding import UNIT, Array, above, gamma


@dataclass(frozen=True, slots=True, eq=False)
class Ball:
    """The arrays within `radius` of `middle`, entrywise.

    Overflow leaves an infinity or NaN, so a proof must only rest on comparisons that come out true.
    """

    middle: Array
    radius: Array

    __array_ufunc__ = None  # so that `array @ ball` comes here

    @staticmethod
    def of(value: Ball | Interval | Array) -> Ball:
        if isinstance(value, Ball):
            return value
        if isinstance(value, Interval):
            return Ball(value.middle, value.radius)
        return Ball(value, np.broadcast_to(0.0, value.shape))

    @staticmethod
    def zeros(shape: tuple[int, ...]) -> Ball:
        return Ball(np.zeros(shape), np.zeros(shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.middle.shape

    @property
    def magnitude(self) -> Array:
        """An upper bound on the absolute value."""
        return above(np.abs(self.middle) + self.radius, 1)

    def __getitem__(self, index: Any) -> Ball:
        return Ball(self.middle[index], self.radius[index])

    def __setitem__(self, index: Any, value: Ball | Array) -> None:
        value = Ball.of(value)
        self.middle[index], self.radius[index] = value.middle, value.radius

    def __neg__(self) -> Ball:
        return Ball(-self.middle, self.radius)

    def __add__(self, other: Ball | Array) -> Ball:
        other = Ball.of(other)
        middle = self.middle + other.middle
        return Ball(middle, above(self.radius + other.radius + UNIT * np.abs(middle), 3))

    __radd__ = __add__

    def __sub__(self, other: Ball | Array) -> Ball:
        return self + -other

    def __mul__(self, other: Ball | Array) -> Ball:
        if isinstance(other, Ball):
            radius = self._spread(1) * np.abs(other.middle) + self.magnitude * other.radius
            return Ball(self.middle * other.middle, above(radius, 2))
        return Ball(self.middle * other, above(self._spread(1) * np.abs(other), 1))

    __rmul__ = __mul__

    def __matmul__(self, other: Ball | Array) -> Ball:
        terms = self.shape[-1]
        if isinstance(other, Ball):
            radius = self._spread(terms) @ np.abs(other.middle) + self.magnitude @ other.radius
            return Ball(self.middle @ other.middle, above(radius, terms + 1))
        return Ball(self.middle @ other, above(self._spread(terms) @ np.abs(other), terms))

    def __rmatmul__(self, other: Array) -> Ball:
        terms = other.shape[-1]
        return Ball(other @ self.middle, above(np.abs(other) @ self._spread(terms), terms))

    def _spread(self, terms: int) -> Array:
        """The radius, plus this factor's share of the rounding of a dot product."""
        return above(self.radius + gamma(terms) * np.abs(self.middle), 2)
