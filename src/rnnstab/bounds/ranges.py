"""Find ranges that every run from near a state keeps to. Those returned are proved."""

import math

import numpy as np

from rnnstab.errors import InvalidProof
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.proofs.stable.relaxation import Centre, confined
from rnnstab.proofs.stable.responses import Responses

_WIDENINGS, _WIDENING = 20, 0.04
_ROOM, _ROUNDING = 0.005, 2.0**-46  # left in the ranges, for another machine's arithmetic
_SHRINKINGS = 4


class Ranges:
    """For one centre and one choice of slopes, so that the l1 gains are summed only once."""

    def __init__(self, centre: Centre, slopes: Array, most_knots: int) -> None:
        self.centre, self.slopes = centre, slopes
        self._responses = Responses(centre.relaxed(slopes, centre.points), most_knots)

    @quiet
    def kept(self, radius: float, inputs: Interval) -> Interval | None:
        """Widen the ranges until they hold what they lead to, or that is out of reach."""
        ranges, growth = Interval.of(self.centre.values), math.inf
        for count in range(_WIDENINGS):
            try:
                registers = confined(self.centre.program, ranges, inputs)
                system = self.centre.relaxed(self.slopes, registers)
            except InvalidProof:
                return None
            reached = self._responses.from_start(system, radius)
            if _widened(reached, _ROOM).within(ranges).all():
                return ranges if self._responses.describes(system) else None
            old, ranges = ranges, ranges.hull(_widened(reached, _WIDENING))
            before, growth = growth, float(np.log(ranges.radius / old.radius).mean())
            if not ranges.is_bounded or (count > 3 and growth > max(before, _WIDENING)):
                break
        return None

    @quiet
    def trap(self, rest: Interval, tol: float, most: float) -> float:
        """A radius up to `most` from which, under the central input, every run stays within `tol`
        of every point of `rest`; or 0."""
        radius, (state, inputs) = min(most, tol), self.centre.points[:2]
        for _ in range(_SHRINKINGS):
            if (ranges := self.kept(radius, inputs)) is None:
                radius /= 10
                continue
            reach = float((ranges[: len(state.low)] - rest).magnitude.max())
            if reach <= tol:
                return radius
            radius *= 0.95 * tol / reach
        return 0.0


def _widened(ranges: Interval, share: float) -> Interval:
    margin = share * (ranges.radius + _ROUNDING / _ROOM * (1.0 + ranges.magnitude))
    return Interval(ranges.low - margin, ranges.high + margin)
