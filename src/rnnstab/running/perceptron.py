"""Recognise a program that is one sigmoid unit with delay lines, such as a NARMA perceptron.

Such a step takes 20 to 50 ns. The general kernel takes 1.5 to 2.7 times as long on perceptrons of
order 1 to 20, since it decodes each instruction and keeps the output in memory.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array
from rnnstab.program.operations import FIRST_RESULT, INPUT, STATE, Activate, Affine, Program

# With longer delay lines, the general kernel's vector copies win.
_MAX_STATES = 64


class Perceptron(NamedTuple):
    """`unit` is the state's weights, the input's weight, the bias and the gain.

    The unit's output comes first in the next state. Each later entry is a copy of the entry that
    `sources` names, or of the input where that is negative.
    """

    is_tanh: bool
    unit: Array
    sources: NDArray[np.int64]

    @property
    def chunk(self) -> int:
        return 2**13


def as_perceptron(program: Program) -> Perceptron | None:
    match program.operations:
        case (Affine(size=1) as drive, Activate(activation=activation, argument=argument)):
            shape, size = activation.shape, program.state_size
        case _:
            return None
    first, *lines = program.outputs
    if not (
        size <= _MAX_STATES
        and program.input_size <= 1
        and shape.curve in ("tanh", "logistic")
        and not (shape.shift or shape.offset)
        and (shape.gain == 1 or shape.curve == "tanh")
        and (argument.register, first.register) == (FIRST_RESULT, FIRST_RESULT + 1)
        and all(line.register in (STATE, INPUT) for line in lines)
        and all(isinstance(matrix, np.ndarray) for matrix, _ in drive.terms)
    ):
        return None
    unit = np.zeros(size + 2)
    for matrix, value in drive.terms:
        start = value.start if value.register == STATE else size
        unit[start : start + len(value)] += matrix.ravel()
    unit[-1] = 0.0 if drive.bias is None else drive.bias[0]
    sources = [0]
    for line in lines:
        sources += range(line.start, line.stop) if line.register == STATE else [-1]
    unit = np.append(unit * shape.slope, shape.gain)
    return Perceptron(shape.curve == "tanh", unit, np.array(sources, np.int64))
