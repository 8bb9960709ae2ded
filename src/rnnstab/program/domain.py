"""The starts that a verdict covers, derived from the equations.

Every real start is covered, with one exception. Take a part of the state that moves as
`x' = z x + (1-z) n`, where z is in [0, 1] and depends on x, and n is an activation's value, as in a
GRU. From far enough out its gate shuts for as long as one likes, so it starts in the least box that
holds the range of n and the reset state. Being an average, it stays in that box under any input.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import TINY
from rnnstab.program.activations import Activation
from rnnstab.program.operations import FIRST_RESULT, STATE, Blend, Program, Value

_INEXACT = 2.0**-20  # more than any curve's enclosure exceeds its range by


def domain(program: Program, reset_state: Array) -> Interval:
    """A box that holds every allowed start. No run leaves it."""
    ranges = [
        (part, candidate.range)
        for part, gate, candidate in _gated_parts(program)
        if gate.range[0] >= 0 and gate.range[1] <= 1
    ]
    return _box(ranges, reset_state)


def allowed_starts(program: Program, reset_state: Array) -> Interval:
    """A box that holds only allowed starts. With gates in [0, 1] it is all but the domain."""
    ranges = [(part, _attained_range(candidate)) for part, _, candidate in _gated_parts(program)]
    return _box(ranges, reset_state)


def _attained_range(candidate: Activation) -> tuple[float, ...]:
    """An end is exact if it is the level of a flat piece, or a plain curve's limit of 0 or ±1."""
    shape, exact = candidate.shape, set[float]()
    if shape.gain == 1 and not shape.offset:
        levels = {level for _, _, slope, level in candidate.pieces if not slope}
        exact = levels if shape.parameter else {0.0, 1.0, -1.0}
    return tuple(
        end if end in exact else end * (1.0 - _INEXACT) - np.sign(end) * TINY
        for end in candidate.range
    )


def _box(ranges: Sequence[tuple[Value, tuple[float, ...]]], reset_state: Array) -> Interval:
    box = Interval.everything(len(reset_state))
    for part, ends in ranges:
        box.low[part.start : part.stop], box.high[part.start : part.stop] = ends
    return box.hull(Interval.of(reset_state))


def _gated_parts(program: Program) -> Iterator[tuple[Value, Activation, Activation]]:
    """Each such part of the state, with the activations of its gate and its candidate."""
    for register, part in program.carriers.items():
        blend = program.operations[register - FIRST_RESULT]
        if not isinstance(blend, Blend) or blend.b is None or blend.added is not None:
            continue
        gate = program.activation(blend.gate)
        candidate = program.activation(blend.b if part == blend.a else blend.a)
        if gate and candidate and _reads(program, blend.gate, part):
            yield part, gate, candidate


def _reads(program: Program, value: Value, part: Value) -> bool:
    return any(
        v.register == STATE and v.start < part.stop and part.start < v.stop
        for v in program.reads([value])
    )
