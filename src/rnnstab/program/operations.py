"""One step of a network as a straight-line program over three operations.

A cell writes its equations once, on a `Builder`. The float step, the interval step, the Jacobian,
the compiled run and every proof are readings of the resulting `Program`.

Register 0 holds the state, register 1 the input, and register `k + 2` the result of operation `k`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from rnnstab.intervals import Array, Matrix
from rnnstab.program.activations import Activation

STATE, INPUT, FIRST_RESULT = 0, 1, 2


@dataclass(frozen=True, slots=True)
class Value:
    """A run of entries of a register."""

    register: int
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, part: slice) -> Value:
        start, stop, _ = part.indices(len(self))
        return Value(self.register, self.start + start, self.start + max(start, stop))

    def split(self, count: int) -> list[Value]:
        size = len(self) // count
        return [self[k * size : (k + 1) * size] for k in range(count)]

    def read(self, registers: Sequence[Any]) -> Any:
        return registers[self.register][..., self.start : self.stop]


@dataclass(frozen=True, eq=False)
class Affine:
    """`sum(matrix @ value) + bias`. A matrix is dense, CSR, or a vector for a diagonal one."""

    size: int
    terms: tuple[tuple[Matrix, Value], ...]
    bias: Array | None

    @property
    def operands(self) -> list[Value]:
        return [value for _, value in self.terms]

    @cached_property
    def absolute(self) -> tuple[Matrix, ...]:
        return tuple(abs(matrix) for matrix, _ in self.terms)


@dataclass(frozen=True, eq=False)
class Activate:
    """`activation(argument)`."""

    size: int
    activation: Activation
    argument: Value

    @property
    def operands(self) -> list[Value]:
        return [self.argument]


@dataclass(frozen=True, eq=False)
class Blend:
    """`gate*a + (1-gate)*b + added`, elementwise. An operand that is None is zero."""

    size: int
    gate: Value
    a: Value
    b: Value | None
    added: Value | None

    @property
    def operands(self) -> list[Value]:
        return [value for value in (self.gate, self.a, self.b, self.added) if value is not None]


Operation: TypeAlias = Affine | Activate | Blend
Kind = TypeVar("Kind", Affine, Activate, Blend)


@dataclass(frozen=True, eq=False)
class Program:
    """The result, which for a step is the next state, is the `outputs` end to end."""

    state_size: int
    input_size: int
    operations: tuple[Operation, ...]
    outputs: tuple[Value, ...]

    @property
    def result_size(self) -> int:
        return sum(map(len, self.outputs))

    def source(self, value: Value) -> Operation | None:
        """The operation that gives `value`; None for the state and the input."""
        index = value.register - FIRST_RESULT
        return self.operations[index] if index >= 0 else None

    def all(self, kind: type[Kind]) -> list[Kind]:
        """The operations of one kind."""
        return [operation for operation in self.operations if isinstance(operation, kind)]

    def constant(self, value: Value) -> Array | None:
        """The numbers of `value`, if it is a constant."""
        source = self.source(value)
        if isinstance(source, Affine) and source.bias is not None and not source.terms:
            return source.bias[value.start : value.stop]
        return None

    def activation(self, value: Value) -> Activation | None:
        """The activation that gives `value`, if one does."""
        source = self.source(value)
        return source.activation if isinstance(source, Activate) else None

    def reads(self, values: Iterable[Value]) -> set[Value]:
        """These values, and all that they are computed from."""
        found, pending, seen = set(), list(values), {STATE, INPUT}
        while pending:
            found.add(value := pending.pop())
            if value.register not in seen:
                seen.add(value.register)
                pending += self.operations[value.register - FIRST_RESULT].operands
        return found

    @cached_property
    def gated(self) -> list[Blend]:
        """The blends whose gates vary."""
        return [blend for blend in self.all(Blend) if self.constant(blend.gate) is None]

    @cached_property
    def spent(self) -> list[list[int]]:
        """For each operation, the registers that no later one reads, nor any output."""
        last = {v.register: k for k, op in enumerate(self.operations) for v in op.operands}
        spent: list[list[int]] = [[] for _ in self.operations]
        for register in last.keys() - {output.register for output in self.outputs}:
            spent[last[register]].append(register)
        return spent

    @cached_property
    def weight_count(self) -> int:
        return sum(int(matrix.size) for affine in self.all(Affine) for matrix, _ in affine.terms)

    @cached_property
    def carriers(self) -> dict[int, Value]:
        """For each blend that keeps a part of the state and is that part's next value, the part."""
        carriers, start = {}, 0
        for output in self.outputs:
            source, part = self.source(output), Value(STATE, start, start + len(output))
            if isinstance(source, Blend) and part in (source.a, source.b):
                carriers[output.register] = part
            start += len(output)
        return carriers


@dataclass
class Builder:
    """Records the operations that a cell's equations ask for."""

    operations: list[Operation] = field(default_factory=list)

    def affine(self, *terms: tuple[Matrix, Value], bias: Array | None = None) -> Value:
        size = terms[0][0].shape[0] if bias is None else len(bias)
        used = tuple((matrix, value) for matrix, value in terms if len(value))
        if not used and bias is None:
            bias = np.zeros(size)
        keep_bias = bias is not None and (bias.any() or not used)
        return self.record(Affine(size, used, bias if keep_bias else None))

    def constant(self, values: Array) -> Value:
        return self.affine(bias=values)

    def sum(self, *values: Value) -> Value:
        return self.affine(*((np.ones(len(value)), value) for value in values))

    def activate(self, activation: Activation, argument: Value) -> Value:
        return self.record(Activate(len(argument), activation, argument))

    def product(self, gate: Value, a: Value, added: Value | None = None) -> Value:
        """`gate*a + added`."""
        return self.record(Blend(len(a), gate, a, None, added))

    def blend(self, gate: Value, a: Value, b: Value, added: Value | None = None) -> Value:
        """`gate*a + (1-gate)*b + added`."""
        return self.record(Blend(len(a), gate, a, b, added))

    def record(self, operation: Operation) -> Value:
        self.operations.append(operation)
        return Value(FIRST_RESULT + len(self.operations) - 1, 0, operation.size)


def trace(
    equations: Callable[[Builder, Value, Value], list[Value]], state_size: int, input_size: int
) -> Program:
    """The program that `equations` records."""
    ops = Builder()
    outputs = equations(ops, Value(STATE, 0, state_size), Value(INPUT, 0, input_size))
    return Program(state_size, input_size, tuple(ops.operations), tuple(filter(len, outputs)))
