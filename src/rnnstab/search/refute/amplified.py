"""A step whose weights can be turned up, by a gain that each run has for itself."""

from collections.abc import Sequence

import numpy as np

from rnnstab.intervals import Matrix
from rnnstab.program.operations import INPUT, STATE, Affine, Builder, Program, Value, trace
from rnnstab.program.rewriting import Copy, inline
from rnnstab.program.weights import entries


def amplified(program: Program) -> Program:
    """The same step with one more input, which multiplies the weights that the state reaches."""

    def equations(ops: Builder, x: Value, u: Value) -> list[Value]:
        return inline(ops, program, [x], u[:-1], _Amplify(ops, program, u[-1:]))

    return trace(equations, program.state_size, program.input_size + 1)


class _Amplify(Copy):
    def __init__(self, ops: Builder, program: Program, gain: Value) -> None:
        super().__init__(ops)
        self._gain, self._spread = gain, dict[int, Value]()
        self._reached = {STATE}
        for register, operation in enumerate(program.operations, INPUT + 1):
            if any(value.register in self._reached for value in operation.operands):
                self._reached.add(register)

    def affine(self, operation: Affine, registers: list[Sequence[Value]]) -> Sequence[Value]:
        terms = []
        for matrix, value in operation.terms:
            moved = self._moved(value, registers)
            if value.register in self._reached and _is_weight(matrix):
                moved = self.ops.product(self._gains(len(moved)), moved)
            terms.append((matrix, moved))
        return [self.ops.record(Affine(operation.size, tuple(terms), operation.bias))]

    def _gains(self, size: int) -> Value:
        if size not in self._spread:
            self._spread[size] = self.ops.affine((np.ones((size, 1)), self._gain))
        return self._spread[size]


def _is_weight(matrix: Matrix) -> bool:
    """Leaks are diagonal, and delay lines hold only zeros and ones."""
    return matrix.ndim == 2 and not np.isin(entries(matrix), (0, 1)).all()
