"""Programs made from programs. Each is a copy with some operations written differently."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from rnnstab.intervals import Array, Matrix
from rnnstab.program.activations import Activation
from rnnstab.program.interpreter import Rules, interpret
from rnnstab.program.operations import Activate, Affine, Blend, Builder, Operation, Program, Value


class _Copy(Rules[Value]):
    """Records each operation again. A register holds the place of its copy."""

    def __init__(self, ops: Builder) -> None:
        self.ops = ops

    def affine(self, operation: Affine, registers: list[Value]) -> Value:
        terms = tuple((matrix, _moved(value, registers)) for matrix, value in operation.terms)
        return self.ops.record(Affine(operation.size, terms, operation.bias))

    def activate(self, operation: Activate, registers: list[Value]) -> Value:
        return self.ops.activate(operation.activation, _moved(operation.argument, registers))

    def blend(self, operation: Blend, registers: list[Value]) -> Value:
        gate, a = _moved(operation.gate, registers), _moved(operation.a, registers)
        b, added = (v and _moved(v, registers) for v in (operation.b, operation.added))
        return self.ops.record(Blend(operation.size, gate, a, b, added))


def _moved(value: Value, places: Sequence[Value]) -> Value:
    return places[value.register][value.start : value.stop]


def inline(ops: Builder, program: Program, x: Value, u: Value) -> list[Value]:
    """Record `program` on `ops`, with `x` as its state and `u` as its input. Gives its outputs."""
    places = interpret(program, _Copy(ops), x, u)
    return [_moved(output, places) for output in program.outputs]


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
