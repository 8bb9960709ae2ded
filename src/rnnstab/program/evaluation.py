"""Evaluate a program, in floats or in intervals. Batch axes come first and broadcast."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rnnstab.intervals import Array, Interval
from rnnstab.intervals.interval import apply, blend, join
from rnnstab.intervals.rounding import check_mode, gamma, quiet
from rnnstab.program.operations import Activate, Affine, Blend, Operation, Program


def evaluate(program: Program, x: Array, u: Array) -> list[Array]:
    """Every register."""
    registers = [x, u]
    for operation in program.operations:
        registers.append(_evaluate(operation, registers))
    return registers


def result(program: Program, registers: Sequence[Array]) -> Array:
    """The outputs, end to end."""
    return join([output.read(registers) for output in program.outputs])


def step(program: Program, x: Array, u: Array) -> Array:
    """The program's result, with no checks on the arguments."""
    return result(program, evaluate(program, x, u))


def in_single_precision(program: Program) -> Program:
    """A copy that keeps float32 arguments in float32, for searches that need little accuracy."""

    def lowered(operation: Operation) -> Operation:
        if not isinstance(operation, Affine):
            return operation
        terms = tuple((matrix.astype(np.float32), value) for matrix, value in operation.terms)
        bias: Any = None if operation.bias is None else operation.bias.astype(np.float32)
        return Affine(operation.size, terms, bias)

    return replace(program, operations=tuple(map(lowered, program.operations)))


def _evaluate(operation: Operation, registers: Sequence[Array]) -> Array:
    total: Any
    if isinstance(operation, Activate):
        return operation.activation(operation.argument.read(registers))
    if isinstance(operation, Affine):
        total = operation.bias
        for matrix, value in reversed(operation.terms):  # the input is last and often unbatched
            x = value.read(registers)
            term = matrix * x if matrix.ndim == 1 else apply(matrix, x)
            total = term if total is None else total + term
    else:
        gate = operation.gate.read(registers)
        total = gate * operation.a.read(registers)
        if operation.b is not None:
            total = total + (1.0 - gate) * operation.b.read(registers)
        if operation.added is not None:
            total = total + operation.added.read(registers)
    answer: Array = total
    return answer


@quiet
def enclose(program: Program, x: Interval, u: Interval) -> list[Interval]:
    """An enclosure of every register over the boxes `x` and `u`."""
    registers = [x, u]
    for operation in program.operations:
        registers.append(enclose_operation(operation, registers))
    return registers


def enclosed_result(program: Program, registers: Sequence[Interval]) -> Interval:
    return Interval.concatenate([output.read(registers) for output in program.outputs])


def enclose_step(program: Program, x: Interval, u: Interval) -> Interval:
    """An enclosure of the program's result."""
    return enclosed_result(program, enclose(program, x, u))


def enclose_operation(operation: Operation, registers: Sequence[Interval]) -> Interval:
    check_mode()  # every rigorous claim passes through here
    match operation:
        case Activate(activation=activation, argument=argument):
            return activation.enclose(argument.read(registers))
        case Affine():
            return _enclose_affine(operation, registers)
        case Blend(gate=gate, a=a, b=b, added=added):
            z, first = gate.read(registers), a.read(registers)
            total: Interval = z * first if b is None else blend(z, first, b.read(registers))
            return total if added is None else total + added.read(registers)


def _enclose_affine(operation: Affine, registers: Sequence[Interval]) -> Interval:
    parts: list[Interval] = [
        value.read(registers) * matrix
        if matrix.ndim == 1
        else value.read(registers).transformed(matrix, absolute)
        for (matrix, value), absolute in zip(operation.terms, operation.absolute, strict=True)
    ]
    if operation.bias is not None:
        # A bias may be the rounded sum of a file's two; the exact sum is enclosed too.
        bias = Interval.of(operation.bias)
        parts.append(bias.widened(gamma(0)) if parts else bias)
    return sum(parts[1:], parts[0])
