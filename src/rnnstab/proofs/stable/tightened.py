"""Contraction on ranges that are narrower than any box of states gives.

Every run enters the region, and so keeps to its ranges. A run that has kept to some ranges for long
enough keeps to those that the l1 gains of their relaxation give (`responses.py`), and so on.
Between two steps that keep to the last ranges, each gain lies in its range, so the quadratic
certificate applies. Until then a gap grows by a bounded factor, since the region is bounded.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from rnnstab.intervals import Array, Interval
from rnnstab.proofs.fields import finite, number, require
from rnnstab.proofs.stable.metric import Metric
from rnnstab.proofs.stable.quadratic import Quadratic
from rnnstab.proofs.stable.regions import Region
from rnnstab.proofs.stable.relaxation import (
    Centre,
    best_slopes,
    completed,
    confined,
    loop_on,
    ranges_of,
)
from rnnstab.proofs.stable.responses import Responses

MAX_TIGHTENINGS = 32


@dataclass(frozen=True, eq=False)
class Tightened(Metric):
    """`metric` holds after so many `rounds` of relaxation around a central `state` and `input`."""

    state: Array
    input: Array
    rounds: int
    metric: Quadratic

    @property
    def method(self) -> str:
        return "quadratic certificate on relaxed ranges"

    def registers(self, region: Region) -> list[Interval]:
        state = finite(self.state, "centre", region.program.state_size)
        u = finite(self.input, "central input", region.program.input_size)
        rounds = int(number(self.rounds, "number of relaxations", 1, MAX_TIGHTENINGS))
        return next(islice(tightenings(region, state, u), rounds - 1, None))

    def check(self, region: Region, rate: float) -> None:
        require(type(self.metric) is Quadratic, "its metric is of no known kind")
        loop = loop_on(region.program, self.registers(region))
        require(self.metric.fits(loop, rate), "its matrix inequality does not hold")


def tightenings(region: Region, state: Array, u: Array) -> Iterator[list[Interval]]:
    """Ever narrower enclosures of the registers, each of which every run keeps to in the end."""
    program, registers = region.program, completed(region.program, region.registers)
    centre = Centre(program, state, u)
    for _ in range(MAX_TIGHTENINGS):
        system = centre.relaxed(best_slopes(program, registers), registers)
        ranges = ranges_of(program, registers).meet(Responses(system).in_time(system))
        yield (registers := confined(program, ranges, region.inputs))
