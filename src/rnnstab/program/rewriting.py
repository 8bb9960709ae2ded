"""Programs made from programs. Each is a copy with some operations written differently."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from rnnstab.intervals import Array, Matrix
from rnnstab.program.activations import Activation
from rnnstab.program.interpreter import Rules, interpret
from rnnstab.program.operations import (
    INPUT,
    Activate,
    Affine,
    Blend,
    Builder,
    Operation,
    Program,
    Value,
)


class Copy(Rules[Sequence[Value]]):
    """Records each operation again. A register holds the places of its copy, end to end."""

    def __init__(self, ops: Builder) -> None:
        self.ops = ops

    def affine(self, operation: Affine, registers: list[Sequence[Value]]) -> Sequence[Value]:
        terms = tuple((matrix, self._moved(value, registers)) for matrix, value in operation.terms)
        return [self.ops.record(Affine(operation.size, terms, operation.bias))]

    def activate(self, operation: Activate, registers: list[Sequence[Value]]) -> Sequence[Value]:
        return [self.ops.activate(operation.activation, self._moved(operation.argument, registers))]

    def blend(self, operation: Blend, registers: list[Sequence[Value]]) -> Sequence[Value]:
        gate, a = self._moved(operation.gate, registers), self._moved(operation.a, registers)
        b, added = (v and self._moved(v, registers) for v in (operation.b, operation.added))
        return [self.ops.record(Blend(operation.size, gate, a, b, added))]

    def _moved(self, value: Value, places: list[Sequence[Value]]) -> Value:
        return joined(self.ops, places[value.register], value.start, value.stop)


def inline(
    ops: Builder, program: Program, x: Sequence[Value], u: Value, rules: Copy | None = None
) -> list[Value]:
    """Record `program` on `ops`, with the parts `x` as its state and `u` as its input."""
    places = interpret(program, rules or Copy(ops), x, [u])
    return [part for v in program.outputs for part in _between(places[v.register], v.start, v.stop)]


def joined(ops: Builder, parts: Sequence[Value], start: int = 0, stop: int | None = None) -> Value:
    """Entries of the parts, end to end, as one value. They are copied only if they lie apart."""
    parts = _between(parts, start, sum(map(len, parts)) if stop is None else stop)
    if len(parts) < 2:
        return parts[0] if parts else Value(INPUT, 0, 0)
    ends = np.cumsum([0, *map(len, parts)])
    places = (np.eye(ends[-1], len(part), -first) for part, first in zip(parts, ends, strict=False))
    return ops.affine(*zip(places, parts, strict=True))


def _between(parts: Sequence[Value], start: int, stop: int) -> list[Value]:
    found: list[Value] = []
    for part in parts:
        piece, start, stop = part[max(start, 0) : max(stop, 0)], start - len(part), stop - len(part)
        if (
            piece
            and found
            and (found[-1].register, found[-1].stop) == (piece.register, piece.start)
        ):
            found[-1] = Value(piece.register, found[-1].start, piece.stop)
        elif piece:
            found.append(piece)
    return found


def with_arrays(program: Program, change: Callable[[Matrix], Matrix]) -> Program:
    """A copy with each matrix and bias changed, in the order in which they are used."""

    def changed(operation: Operation) -> Operation:
        if not isinstance(operation, Affine):
            return operation
        terms = tuple((change(matrix), value) for matrix, value in operation.terms)
        bias: Array | None = None if operation.bias is None else change(operation.bias)
        return Affine(operation.size, terms, bias)

    return replace(program, operations=tuple(map(changed, program.operations)))


def with_activations(program: Program, change: Callable[[Activation], Activation]) -> Program:
    """A copy with each activation changed."""
    operations = tuple(
        replace(op, activation=change(op.activation)) if isinstance(op, Activate) else op
        for op in program.operations
    )
    return replace(program, operations=operations)


def in_single_precision(program: Program) -> Program:
    """A copy that keeps float32 arguments in float32, for searches that need little accuracy."""
    return with_arrays(program, lambda array: array.astype(np.float32))
