"""Evaluate a program, in floats or in intervals. Batch axes come first and broadcast."""

from collections.abc import Sequence
from typing import Any

from rnnstab.intervals import Array, Interval
from rnnstab.intervals.interval import apply, blend, join
from rnnstab.intervals.rounding import check_mode, gamma, quiet
from rnnstab.program.interpreter import Rules, interpret
from rnnstab.program.operations import INPUT, Activate, Affine, Blend, Program, Value


class Floats(Rules[Any]):
    def affine(self, operation: Affine, registers: list[Any]) -> Any:
        total = operation.bias
        for matrix, value in reversed(operation.terms):  # the input is last and often unbatched
            x = value.read(registers)
            term = matrix * x if matrix.ndim == 1 else apply(matrix, x)
            total = term if total is None else total + term
        return total

    def activate(self, operation: Activate, registers: list[Any]) -> Any:
        return operation.activation(operation.argument.read(registers))

    def blend(self, operation: Blend, registers: list[Any]) -> Any:
        gate = operation.gate.read(registers)
        total = gate * operation.a.read(registers)
        if operation.b is not None:
            total = total + (1.0 - gate) * operation.b.read(registers)
        return total if operation.added is None else total + operation.added.read(registers)


class Enclosures(Rules[Interval]):
    def __init__(self) -> None:
        check_mode()  # every rigorous claim passes through here

    def affine(self, operation: Affine, registers: list[Interval]) -> Interval:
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

    def activate(self, operation: Activate, registers: list[Interval]) -> Interval:
        return operation.activation.enclose(operation.argument.read(registers))

    def blend(self, operation: Blend, registers: list[Interval]) -> Interval:
        z, a, b = operation.gate.read(registers), operation.a.read(registers), operation.b
        total: Interval = z * a if b is None else blend(z, a, b.read(registers))
        return total if operation.added is None else total + operation.added.read(registers)


_FLOATS = Floats()
_NOTHING = (Value(INPUT, 0, 0),)  # the result of the feed of a layer with no inputs


def evaluate(program: Program, x: Array, u: Array) -> list[Array]:
    """Every register."""
    return interpret(program, _FLOATS, x, u)


def result(program: Program, registers: Sequence[Array]) -> Array:
    """The outputs, end to end."""
    return join([output.read(registers) for output in program.outputs or _NOTHING])


def step(program: Program, x: Array, u: Array) -> Array:
    """The program's result, with no checks on the arguments."""
    return result(program, evaluate(program, x, u))


@quiet
def enclose(program: Program, x: Interval, u: Interval) -> list[Interval]:
    """An enclosure of every register over the boxes `x` and `u`."""
    return interpret(program, Enclosures(), x, u)


def enclosed_result(program: Program, registers: Sequence[Interval]) -> Interval:
    return Interval.concatenate([output.read(registers) for output in program.outputs or _NOTHING])


def enclose_step(program: Program, x: Interval, u: Interval) -> Interval:
    """An enclosure of the program's result."""
    return enclosed_result(program, enclose(program, x, u))
