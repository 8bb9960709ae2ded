"""A program under constant inputs, as a short list of NumPy calls in one precision.

Whatever does not depend on the state is worked out once.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rnnstab.intervals import Array, Matrix
from rnnstab.intervals.interval import apply, join
from rnnstab.networks import Activation
from rnnstab.program.differentials import Algebra, differentiate
from rnnstab.program.interpreter import Rules, interpret
from rnnstab.program.operations import INPUT, Activate, Affine, Blend, Program, Value

# An int is the slot of a value that depends on the state; anything else is the value itself.
Operand = Any


class Precision:
    """A floating-point type, with the transposed weights in it."""

    def __init__(self, dtype: type[np.floating[Any]]) -> None:
        self.dtype = dtype
        self._weights: dict[int, Matrix] = {}

    def transposed(self, matrix: Matrix) -> Matrix:
        if self.dtype is np.float64:
            return matrix.T
        if id(matrix) not in self._weights:
            dense = isinstance(matrix, np.ndarray)
            copy = matrix.T.astype(self.dtype, order="C") if dense else matrix.astype(self.dtype).T
            self._weights[id(matrix)] = copy
        return self._weights[id(matrix)]


DOUBLE = Precision(np.float64)


class Plan(Algebra[Operand]):
    """A function of the state: one vector, or a row for each row of the constants."""

    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        self.slots: list[Any] = [None]
        self.code: list[tuple[Callable[[Any, Any], Any], int, int, int]] = []
        self.by_row: list[int] = []
        self.result = 0

    def __call__(self, x: Array, times: int = 1) -> Array:
        slots, code, result = self.slots, self.code, self.result
        for _ in range(times):
            slots[0] = x
            for function, a, b, out in code:
                slots[out] = function(slots[a], slots[b])
            x = slots[result]
        return x

    def keep(self, rows: Any) -> None:
        """Go on with only these rows."""
        for slot in self.by_row:
            self.slots[slot] = self.slots[slot][rows]

    def part(self, d: Operand, value: Value) -> Operand:
        return self._apply(operator.getitem, d, np.s_[..., value.start : value.stop])

    def map(self, matrix: Matrix, d: Operand) -> Operand:
        if matrix.ndim == 1:
            return self.scale(matrix, d)
        transposed = self.precision.transposed(matrix)
        d = d if type(d) is int else d.astype(self.precision.dtype, copy=False)
        return self._apply(np.dot if type(matrix) is np.ndarray else operator.matmul, d, transposed)

    def scale(self, gain: Operand, d: Operand) -> Operand:
        return self._combine(np.multiply, gain, d)

    def add(self, parts: list[Operand]) -> Operand:
        total = parts[0]
        for part in parts[1:]:
            total = self._combine(np.add, total, part)
        return total

    def mix(self, gate: Operand, a: Operand, b: Operand) -> Operand:
        return self.add([self.scale(gate, a), self.scale(self._combine(np.subtract, 1.0, gate), b)])

    def activate(self, activation: Activation, v: Operand) -> Operand:
        _, slope, *others, parameter = activation.shape
        if type(slope) is float and (slope, *others) == (1.0, 0.0, 1.0, 0.0):
            return self._apply(activation.curve.value, v, parameter)
        dtype = self.precision.dtype
        return self._apply(lambda v, _: activation(v).astype(dtype, copy=False), v, None)

    def finish(self, parts: Sequence[Operand]) -> None:
        """Make the result these parts, end to end."""
        zero = self._apply(lambda x, _: np.zeros_like(x[..., :1]), 0, None) if _fixed(parts) else 0
        whole, *rest = (part if type(part) is int else self.add([zero, part]) for part in parts)
        for part in rest:
            whole = self._combine(lambda a, b: np.concatenate((a, b), axis=-1), whole, part)
        self.result = whole

    def _apply(self, function: Callable[[Any, Any], Any], a: Operand, setting: Any) -> Operand:
        if type(a) is not int:
            return function(a, setting)
        self.slots.append(setting)
        return self._record(function, a, len(self.slots) - 1)

    def _combine(self, function: Callable[[Any, Any], Any], a: Operand, b: Operand) -> Operand:
        if type(a) is not int and type(b) is not int:
            return function(a, b)
        return self._record(function, self._slot(a), self._slot(b))

    def _slot(self, operand: Operand) -> int:
        if type(operand) is int:
            return operand
        self.slots.append(np.asarray(operand, self.precision.dtype))
        if self.slots[-1].ndim == 2:
            self.by_row.append(len(self.slots) - 1)
        return len(self.slots) - 1

    def _record(self, function: Callable[[Any, Any], Any], a: int, b: int) -> int:
        self.code.append((function, a, b, len(self.slots)))
        self.slots.append(None)
        return len(self.slots) - 1


def _fixed(parts: Sequence[Operand]) -> bool:
    return any(type(part) is not int for part in parts)


class _Planning(Rules[Operand]):
    """Writes each operation into a plan."""

    def __init__(self, program: Program, plan: Plan) -> None:
        self.plan = plan
        self.sizes = [program.state_size, program.input_size]
        self.sizes += [operation.size for operation in program.operations]

    def read(self, value: Value, registers: list[Operand]) -> Operand:
        whole = registers[value.register]
        return whole if len(value) == self.sizes[value.register] else self.plan.part(whole, value)

    def affine(self, operation: Affine, registers: list[Operand]) -> Operand:
        parts = [] if operation.bias is None else [operation.bias]
        # The input's term is last; taken first, it joins the bias as one constant.
        parts += [self.plan.map(m, self.read(v, registers)) for m, v in operation.terms[::-1]]
        return self.plan.add(parts)

    def activate(self, operation: Activate, registers: list[Operand]) -> Operand:
        return self.plan.activate(operation.activation, self.read(operation.argument, registers))

    def blend(self, operation: Blend, registers: list[Operand]) -> Operand:
        plan, b, added = self.plan, operation.b, operation.added
        gate, a = self.read(operation.gate, registers), self.read(operation.a, registers)
        mixed = plan.scale(gate, a) if b is None else plan.mix(gate, a, self.read(b, registers))
        return mixed if added is None else plan.add([mixed, self.read(added, registers)])


def step_plan(program: Program, u: Array, precision: Precision = DOUBLE) -> Plan:
    """`x -> step(x, u)`."""
    rules = _Planning(program, Plan(precision))
    registers = interpret(program, rules, 0, u)
    rules.plan.finish([rules.read(output, registers) for output in program.outputs])
    return rules.plan


def correction_plan(
    program: Program, registers: Sequence[Array], residuals: Array, precision: Precision
) -> Plan:
    """`d -> step(x + d) - x` to first order, where `registers` are those of a step from x."""
    plan = Plan(precision)
    parts = differentiate(program, registers, plan, 0, None)
    zeros = [np.zeros(len(output)) for output in program.outputs]
    plan.finish([zero if part is None else part for part, zero in zip(parts, zeros, strict=True)])
    plan.result = plan.add([plan.result, residuals])
    return plan


def premultiplied(program: Program) -> tuple[Program, Callable[[Array], Array]]:
    """A program that takes the products of the input matrices and the input in place of the input,
    and the function that works them out. Repeated steps then skip those products."""
    products: list[tuple[Matrix, Value]] = []
    operations, width = list(program.operations), 0
    others = list(program.outputs)
    for index, operation in enumerate(operations):
        if not isinstance(operation, Affine):
            others += operation.operands
            continue
        terms = []
        for matrix, value in operation.terms:
            if value.register == INPUT:
                products.append((_compact(matrix), value))
                matrix, value = np.ones(operation.size), Value(INPUT, width, width + operation.size)
                width = value.stop
            terms.append((matrix, value))
        operations[index] = replace(operation, terms=tuple(terms))
    if not products or any(value.register == INPUT for value in others):
        return program, lambda u: u

    def drives(u: Array) -> Array:
        parts = [(m, u[:, value.start : value.stop]) for m, value in products]
        return join([m * part if m.ndim == 1 else apply(m, part) for m, part in parts])

    return replace(program, input_size=width, operations=tuple(operations)), drives


def _compact(matrix: Matrix) -> Matrix:
    """A diagonal matrix as a vector: equilibrium models often inject their input unit by unit."""
    square = isinstance(matrix, np.ndarray) and matrix.shape == (len(matrix),) * 2
    if square and np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
        return matrix.diagonal().copy()
    return matrix
