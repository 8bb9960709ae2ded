"""Nested boxes of states, each of which every run enters and none leaves.

The first is the network's domain. If a box has that property, so has its intersection with an
enclosure of its image. A leak or gate can keep the image as large as the box, so a state that
moves as `x' = (1-s) x + s t`, with s in [δ, 1] and δ > 0, is also confined to any neighbourhood
of the range of its target t: it closes in on that range geometrically, and never moves away.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from rnnstab.intervals import Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program.evaluation import enclose_operation, enclose_step, enclosed_result
from rnnstab.program.operations import FIRST_RESULT, STATE, Blend, Program, Value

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

    @property
    def outputs(self) -> Interval:
        """What the layer passes on, once a run is here."""
        return enclose_step(self.layer.output_program, self.states, self.inputs)


def nested_regions(layer: Network, inputs: Interval) -> Iterator[Region]:
    states, carriers = layer.domain, _carriers(layer.program)
    for rounds in range(1, MAX_ROUNDS + 1):
        states, registers = _shrink(layer.program, carriers, states, inputs)
        yield Region(layer, inputs, rounds, states, registers)


def region_after(layer: Network, inputs: Interval, rounds: int) -> Region:
    return next(islice(nested_regions(layer, inputs), rounds - 1, None))


def _carriers(program: Program) -> dict[int, Value]:
    """For each register that is a part of the next state, the same part of the present state."""
    carriers, start = {}, 0
    for output in program.outputs:
        source = program.source(output)
        if source is not None and len(output) == source.size:
            carriers[output.register] = Value(STATE, start, start + len(output))
        start += len(output)
    return carriers


@quiet
def _shrink(
    program: Program, carriers: dict[int, Value], states: Interval, inputs: Interval
) -> tuple[Interval, list[Interval]]:
    """The next box, and enclosures that hold for steps from it."""
    registers = [states, inputs]
    for register, operation in enumerate(program.operations, FIRST_RESULT):
        values = enclose_operation(operation, registers)
        own = carriers.get(register)
        if isinstance(operation, Blend) and own is not None and own in (operation.a, operation.b):
            values = values.meet(_limit(operation, registers, kept_by_gate=own == operation.a))
        registers.append(values)
    registers[STATE] = states.meet(enclosed_result(program, registers))
    return registers[STATE], registers


def _limit(blend: Blend, registers: list[Interval], *, kept_by_gate: bool) -> Interval:
    gate = blend.gate.read(registers)
    step, other = (1.0 - gate, blend.b) if kept_by_gate else (gate, blend.a)
    target = Interval.of(0.0) if other is None else other.read(registers)
    if blend.added is not None:
        target = target + blend.added.read(registers) / step
    averaging = (gate.low >= 0) & (gate.high <= 1) & (step.low > 0)
    return target.widened(_NEIGHBOURHOOD).where(averaging, Interval.everything(blend.size))
