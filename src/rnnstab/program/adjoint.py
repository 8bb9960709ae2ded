"""The chain rule over a program, backwards."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rnnstab.intervals import Array
from rnnstab.program.operations import FIRST_RESULT, INPUT, STATE, Activate, Affine, Program, Value


def pull_back(program: Program, registers: Sequence[Array], weights: Array) -> tuple[Array, Array]:
    """The gradients of `weights · result` in the state and in the input, for a batch of rows."""
    gradients: list[Any] = [None] * len(registers)

    def add(value: Value, gradient: Array) -> None:
        width = registers[value.register].shape[-1]
        if gradients[value.register] is None:
            gradients[value.register] = np.zeros((len(weights), width), weights.dtype)
        gradients[value.register][:, value.start : value.stop] += gradient

    start = 0
    for output in program.outputs:
        add(output, weights[:, start : start + len(output)])
        start += len(output)
    for register, operation in reversed(list(enumerate(program.operations, FIRST_RESULT))):
        g = gradients[register]
        if g is None:
            continue
        if isinstance(operation, Affine):
            for matrix, value in operation.terms:
                add(value, g * matrix if matrix.ndim == 1 else g @ matrix)
        elif isinstance(operation, Activate):
            v = operation.argument
            add(v, g * operation.activation.derivative(v.read(registers)))
        else:
            gate, gap = operation.gate.read(registers), operation.a.read(registers)
            add(operation.a, kept := g * gate)
            if operation.b is not None:
                add(operation.b, g - kept)
                gap = gap - operation.b.read(registers)
            add(operation.gate, g * gap)
            if operation.added is not None:
                add(operation.added, g)
    dx, du = (
        np.zeros((len(weights), size), weights.dtype) if gradients[k] is None else gradients[k]
        for k, size in ((STATE, program.state_size), (INPUT, program.input_size))
    )
    return dx, du
