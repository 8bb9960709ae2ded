"""Nested boxes of states, each of which every run enters and none leaves.

The first is the network's domain. If a box has that property, so has its intersection with an
enclosure of its image. A leak or gate can keep the image as large as the box, so a state that
moves as `x' = (1-s) x + s t`, with s in [δ, 1] and δ > 0, is also confined to any neighbourhood
of the range of its target t: it closes in on that range geometrically, and never moves away.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from rnnstab.box import Box
from rnnstab.intervals import Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program.domain import domain
from rnnstab.program.evaluation import Enclosures, enclose_step, enclosed_result
from rnnstab.program.interpreter import interpret
from rnnstab.program.operations import STATE, Blend, Program

MAX_ROUNDS = 5_000
_NEIGHBOURHOOD = 2.0**-40


@dataclass(frozen=True, eq=False)
class Region:
    """One of a layer's nested boxes, with an enclosure of each register of a step from it."""

    layer: Network
    inputs: Interval
    rounds: int
    states: Interval
    registers: list[Interval]

    @property
    def program(self) -> Program:
        return self.layer.program


def layer_inputs(net: Network, earlier: Sequence[Interval], inputs: Interval) -> Interval:
    """What reaches the layer after those whose states are in the `earlier` boxes."""
    feed = net.feed(len(earlier))
    return inputs if feed is None else enclose_step(feed, side_by_side(earlier), inputs)


def side_by_side(states: Sequence[Interval]) -> Interval:
    return Interval.concatenate([Interval.everything(0), *states])


@quiet
def named_region(states: Interval, margins: int = 1) -> Box:
    """A little wider than the region, since another machine will round it differently."""
    ends = np.abs(np.concatenate([states.low, states.high]))
    slack = margins * (1e-9 * ends[np.isfinite(ends)].max(initial=0.0) + 1e-12)
    return Box(states.low - slack, states.high + slack)


def layer_regions(net: Network, inputs: Interval, rounds: Iterable[int]) -> Iterator[Region]:
    """Each layer's box after so many rounds, once the layers before it are in theirs."""
    states: list[Interval] = []
    for layer, count in zip(net.layers, rounds, strict=False):
        region = region_after(layer, layer_inputs(net, states, inputs), count)
        states.append(region.states)
        yield region


def nested_regions(layer: Network, inputs: Interval) -> Iterator[Region]:
    states = domain(layer.program, layer.reset_state)
    for rounds in range(1, MAX_ROUNDS + 1):
        states, registers = _shrink(layer.program, states, inputs)
        yield Region(layer, inputs, rounds, states, registers)


def region_after(layer: Network, inputs: Interval, rounds: int) -> Region:
    return next(islice(nested_regions(layer, inputs), rounds - 1, None))


@quiet
def _shrink(
    program: Program, states: Interval, inputs: Interval
) -> tuple[Interval, list[Interval]]:
    """The next box, and enclosures that hold for steps from it."""
    registers = interpret(program, _Confining(program), states, inputs)
    registers[STATE] = states.meet(enclosed_result(program, registers))
    return registers[STATE], registers


class _Confining(Enclosures):
    """Enclosures in which a state that averages itself with a target is near the target's range."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self._carriers = program.carriers

    def blend(self, operation: Blend, registers: list[Interval]) -> Interval:
        values, own = super().blend(operation, registers), self._carriers.get(len(registers))
        if own is None:
            return values
        return values.meet(_limit(operation, registers, kept_by_gate=own == operation.a))


def _limit(blend: Blend, registers: list[Interval], *, kept_by_gate: bool) -> Interval:
    gate = blend.gate.read(registers)
    step, other = (1.0 - gate, blend.b) if kept_by_gate else (gate, blend.a)
    target = Interval.of(0.0) if other is None else other.read(registers)
    if blend.added is not None:
        target = target + blend.added.read(registers) / step
    averaging = (gate.low >= 0) & (gate.high <= 1) & (step.low > 0)
    return target.widened(_NEIGHBOURHOOD).where(averaging, Interval.everything(blend.size))
