"""Decide a map f of one variable by cutting its interval into cells.

Let g(x) = f(f(x)) - x. If on each cell g has no zero or falls strictly, every zero is a downward
crossing, so there is only one: f has one fixed point and no 2-cycle. By Coppel's theorem (1955),
every run of a continuous map of a compact interval with no 2-cycle converges. The slope around the
fixed point then gives the rate. If the interval has no end, a slope below 1 out there brings every
run into a compact part that it does not leave.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.program.differentials import Tangents, differentiate
from rnnstab.program.evaluation import enclose, enclosed_result
from rnnstab.program.operations import STATE
from rnnstab.proofs.fields import finite, require
from rnnstab.proofs.stable.metric import Metric
from rnnstab.proofs.stable.regions import Region

_BATCH_ENTRIES = 2**16


class ScalarMap:
    """The step from a region in which the input, and every state but one, has a single value."""

    def __init__(self, region: Region) -> None:
        require(self.applies(region), "its network is not one variable under a constant input")
        self.region = region
        self.moving = region.states.low < region.states.high
        self.index = int(self.moving.argmax())
        self.span = region.states[self.index]

    @staticmethod
    def applies(region: Region) -> bool:
        constant = (region.inputs.low == region.inputs.high).all()
        return bool(constant and np.count_nonzero(region.states.low < region.states.high) == 1)

    def states(self, x: Array) -> Array:
        return np.where(self.moving, x[..., None], self.region.states.low)

    @quiet
    def _registers(self, x: Interval) -> list[Interval]:
        box = Interval(self.states(x.low), self.states(x.high))
        return enclose(self.region.program, box, self.region.inputs)

    def _value(self, registers: list[Interval]) -> Interval:
        step = enclosed_result(self.region.program, registers)[..., self.index]
        return step.meet(self.span)

    def values(self, x: Interval) -> Interval:
        """An enclosure of the values over intervals of the region."""
        return self._value(self._registers(x))

    @quiet
    def __call__(self, x: Interval) -> tuple[Interval, Interval]:
        """Enclosures of the values and slopes over intervals of the region."""
        program, registers = self.region.program, self._registers(x)
        direction = Interval.of(np.broadcast_to(self.moving, registers[STATE].low.shape))
        parts = differentiate(program, registers, Tangents(), direction, None)
        slopes = [
            Interval.of(np.zeros((len(x.low), len(output)))) if part is None else part
            for part, output in zip(parts, program.outputs, strict=True)
        ]
        return self._value(registers), Interval.concatenate(slopes)[..., self.index]

    def settled(self, cells: Interval, rate: float) -> NDArray[np.bool_]:
        """Which cells pass the test, with slopes within `rate` if they have no end."""
        step = max(_BATCH_ENTRIES // len(self.moving), 1)
        parts = [cells[start : start + step] for start in range(0, len(cells.low), step)]
        return np.concatenate([self._settled(part, rate) for part in parts])

    @quiet
    def _settled(self, cells: Interval, rate: float) -> NDArray[np.bool_]:
        bounded = np.isfinite(cells.magnitude)
        centre = Interval.of(np.clip(np.where(bounded, cells.middle, 0.0), cells.low, cells.high))
        offsets, once = cells - centre, self.values(centre)
        image, first = self(cells)
        second_image, second = self(image.meet(once + first * offsets))
        slopes = first * second - 1.0
        g = (self.values(once) - centre) + slopes * offsets
        no_zero = (g.low > 0) | (g.high < 0) | second_image.apart_from(cells)
        passed: NDArray[np.bool_] = no_zero | (slopes.high < 0)
        return passed & (bounded | (first.magnitude <= rate))

    def rate_between(self, ends: Array) -> float:
        """The steepest slope between two points with a fixed point between them; otherwise inf."""
        ends = np.clip(ends, self.span.low, self.span.high)
        (left, right), images = ends, self.values(Interval.of(ends))
        rises = left == self.span.low or images.low[0] > left
        falls = right == self.span.high or images.high[1] < right
        if not (left < right and rises and falls):
            return np.inf
        return float(self(Interval(ends[:1], ends[1:]))[1].magnitude[0])


@dataclass(frozen=True, eq=False)
class Cuts(Metric):
    """Where the interval is cut, and two points that hold the fixed point between them."""

    cuts: Array
    bracket: Array

    @property
    def method(self) -> str:
        return "subdivision of the line"

    def check(self, region: Region, rate: float) -> None:
        f = ScalarMap(region)
        cuts = np.clip(np.sort(finite(self.cuts, "cuts", None)), f.span.low, f.span.high)
        cells = Interval(np.append(f.span.low, cuts), np.append(cuts, f.span.high))
        require(f.settled(cells, rate).all(), "a second fixed point or a 2-cycle is not ruled out")
        slope = f.rate_between(finite(self.bracket, "bracket", 2))
        require(slope <= rate < 1, f"the slope is {slope:.9g}, where {rate:.9g} is claimed")
