"""A step whose cells cannot count far.

A trained LSTM has cells that add up their input for thousands of steps. A gap in one never closes,
which looks like a witness and is none, and Newton's method cannot cross the distance. Such a cell
has saturated all that reads it, so holding it at a limit changes nothing else.
"""

import math

from rnnstab.program.activations import HardTanh
from rnnstab.program.operations import Activate, Blend, Builder, Program, Value

LIMIT = 6.0


def leashed(program: Program) -> Program:
    """With each such cell clipped. It is `program` itself if there is none."""
    if not (held := [value for value in program.outputs if _is_cell(program, value)]):
        return program
    ops, clip = Builder(list(program.operations)), HardTanh(limit=LIMIT)
    outputs = tuple(ops.activate(clip, v) if v in held else v for v in program.outputs)
    return Program(program.state_size, program.input_size, tuple(ops.operations), outputs)


def _is_cell(program: Program, value: Value) -> bool:
    """Whether it is a gated sum over time, which a curve that levels off reads."""
    source = program.source(value)
    sums = isinstance(source, Blend) and source.b is None and value.register in program.carriers
    return sums and any(
        op.argument == value and all(map(math.isfinite, op.activation.range))
        for op in program.all(Activate)
    )
