"""One step of a network in rational arithmetic, for claims that any rounding would spoil.

Over a box of states, each entry of each register is written as an exact sum of multiples of
symbols. A symbol is the number 1, or an entry that is not known to be such a sum, and is only known
to lie in its enclosure. Sums, products with a constant, and activations whose argument stays on one
straight piece are all carried out exactly; any other result becomes a new symbol. So each sum
equals its entry at every state of the box, and terms that cancel in it truly cancel.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from rnnstab.intervals import Array, Interval, Matrix
from rnnstab.program.evaluation import enclose
from rnnstab.program.interpreter import Rules, interpret
from rnnstab.program.operations import STATE, Activate, Affine, Blend, Program, Value
from rnnstab.proofs.fields import require

# The nonzero multiple of each symbol, which is a register and an entry.
Sum: TypeAlias = dict[tuple[int, int], Fraction]

ONE = (-1, 0)
MAX_PRODUCTS = 1_000_000


class Allowance:
    """Counts rational products, so that no proof takes long to check."""

    def __init__(self) -> None:
        self._left = MAX_PRODUCTS

    def spend(self, products: int) -> None:
        self._left -= products
        require(self._left >= 0, "its network is too large for exact arithmetic")


def entries(matrix: Matrix) -> Iterable[tuple[int, int, float]]:
    """The row, column and value of each nonzero entry."""
    if isinstance(matrix, np.ndarray):
        where = np.nonzero(matrix)  # one axis for a diagonal matrix
        return zip(where[0].tolist(), where[-1].tolist(), matrix[where].tolist(), strict=True)
    stored = matrix.tocoo()
    return zip(stored.row.tolist(), stored.col.tolist(), stored.data.tolist(), strict=True)


def constant(value: float | Fraction) -> Sum:
    return {ONE: Fraction(value)} if value else {}


def _value(total: Sum) -> Fraction | None:
    return total.get(ONE, Fraction()) if total.keys() <= {ONE} else None


def _read(value: Value | None, k: int, sums: list[list[Sum]]) -> Sum:
    return {} if value is None else sums[value.register][value.start + k]


class ExactStep(Rules[list[Sum]]):
    """`before` and `after` are the sums for the state and the next state, under the input `u`."""

    def __init__(self, program: Program, states: Interval, u: Array, allowance: Allowance) -> None:
        self._allowance, self._boxes = allowance, enclose(program, states, Interval.of(u))
        self.before = [
            constant(low) if low == high else {(STATE, j): Fraction(1)}
            for j, (low, high) in enumerate(zip(states.low, states.high, strict=True))
        ]
        sums = interpret(program, self, self.before, [constant(sample) for sample in u])
        self.after = [_read(part, k, sums) for part in program.outputs for k in range(len(part))]

    def combined(self, terms: Iterable[tuple[float | Fraction, Sum]]) -> Sum:
        total: Sum = {}
        for factor, term in terms:
            self._allowance.spend(1 + len(term))
            for symbol, multiple in term.items():
                total[symbol] = total.get(symbol, 0) + Fraction(factor) * multiple
        return {symbol: multiple for symbol, multiple in total.items() if multiple}

    def least(self, total: Sum, sign: int = 1) -> Fraction | float:
        """A lower bound on `sign * total` over the box; -inf if there is none."""
        bound = Fraction()
        for (register, k), multiple in total.items():
            box = self._boxes[register]
            ends = box.low if sign * multiple > 0 else box.high
            end = 1.0 if (register, k) == ONE else float(ends[k])
            if not math.isfinite(end):
                return -math.inf
            bound += sign * multiple * Fraction(end)
        return bound

    def affine(self, operation: Affine, registers: list[list[Sum]]) -> list[Sum]:
        bias = np.zeros(operation.size) if operation.bias is None else operation.bias
        rows = [[(1.0, constant(b))] for b in bias.tolist()]
        for matrix, value in operation.terms:
            self._allowance.spend(matrix.size)
            for i, j, weight in entries(matrix):
                rows[i].append((weight, _read(value, j, registers)))
        return [self.combined(row) for row in rows]

    def activate(self, operation: Activate, registers: list[list[Sum]]) -> list[Sum]:
        return [self._activated(operation, k, registers) for k in range(operation.size)]

    def blend(self, operation: Blend, registers: list[list[Sum]]) -> list[Sum]:
        return [self._blended(operation, k, registers) for k in range(operation.size)]

    def _activated(self, operation: Activate, k: int, sums: list[list[Sum]]) -> Sum:
        shape, argument = operation.activation.shape, _read(operation.argument, k, sums)
        slope = float(np.broadcast_to(shape.slope, operation.size)[k])
        v = self.combined([(slope, argument), (1, constant(shape.shift))])
        least, most = self.least(v), -self.least(v, -1)
        for low, high, rise, intercept in operation.activation.pieces:
            if low <= least and most <= high:
                y = self.combined([(rise, v), (1, constant(intercept))])
                return self.combined([(shape.gain, y), (1, constant(shape.offset))])
        return {(len(sums), k): Fraction(1)}

    def _blended(self, operation: Blend, k: int, sums: list[list[Sum]]) -> Sum:
        """`b + gate (a - b) + added` is a sum if either factor is a constant."""
        operands = operation.gate, operation.a, operation.b, operation.added
        gate, a, b, added = (_read(value, k, sums) for value in operands)
        span = self.combined([(1, a), (-1, b)])
        for factor, other in ((_value(gate), span), (_value(span), gate)):
            if factor is not None:
                return self.combined([(1, b), (factor, other), (1, added)])
        return {(len(sums), k): Fraction(1)}
