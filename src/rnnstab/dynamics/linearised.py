"""Newton steps towards fixed points, using whatever structure a network's Jacobian has.

A stack is solved layer by layer. States that no dense matrix reads, such as an LSTM's cells, are
eliminated. A recurrent matrix of low rank is solved in that many dimensions.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rnnstab.arrays import dense
from rnnstab.intervals import Array, Matrix
from rnnstab.intervals.interval import join
from rnnstab.networks import Network
from rnnstab.program import evaluation
from rnnstab.program.differentials import Algebra, Tangents, differentiate, jacobian
from rnnstab.program.operations import Program, Value
from rnnstab.solvers.low_rank import low_rank_factors
from rnnstab.solvers.newton import chunks, solve_each

# From this size on, single-precision LAPACK beats NumPy's batched solve, which is always double.
_SINGLE_FROM = 24


def tangent(
    program: Program, registers: Sequence[Array], dx: Array | None, du: Array | None = None
) -> Array:
    """The Jacobian at the evaluated `registers`, times (dx, du)."""
    parts = differentiate(program, registers, Tangents(), dx, du)
    return join(
        [
            np.zeros(len(output), registers[0].dtype) if part is None else part
            for part, output in zip(parts, program.outputs, strict=True)
        ]
    )


class _Term(NamedTuple):
    """`diag(left) @ matrix[top:top+rows] @ diag(right)` on the states from `column` on."""

    rows: int
    column: int
    left: Any = 1.0
    matrix: Matrix | None = None
    top: int = 0
    right: Any = None


class _Unstructured(Exception):
    """The Jacobian is not a sum of such terms."""


class _Terms(Algebra[list[_Term]]):
    def part(self, d: list[_Term], value: Value) -> list[_Term]:
        return [
            term._replace(
                rows=len(value),
                column=term.column + (value.start if term.matrix is None else 0),
                left=term.left[..., value.start : value.stop] if np.ndim(term.left) else term.left,
                top=term.top + value.start,
            )
            for term in d
        ]

    def map(self, matrix: Matrix, d: list[_Term]) -> list[_Term]:
        if matrix.ndim == 1:
            return self.scale(matrix, d)
        if len(d) > 1 or d[0].matrix is not None:
            raise _Unstructured
        right = d[0].left if np.ndim(d[0].left) else None
        return [_Term(matrix.shape[0], d[0].column, 1.0, matrix, 0, right)]

    def scale(self, gain: Array, d: list[_Term]) -> list[_Term]:
        return [term._replace(left=gain * term.left) for term in d]

    def add(self, parts: list[list[_Term]]) -> list[_Term]:
        return [term for part in parts for term in part]


def _terms(program: Program, x: Array, u: Array) -> list[list[_Term]]:
    registers = evaluation.evaluate(program, x, u)
    parts = differentiate(program, registers, _Terms(), [_Term(program.state_size, 0)], None)
    return [part or [] for part in parts]


class _Dense:
    """Any program, through its whole Jacobian."""

    def __init__(self, program: Program) -> None:
        self.program, self.size = program, program.state_size

    def solve(self, x: Array, u: Array, b: Array, shift: Array, rough: bool) -> Array:
        steps = []
        for rows in chunks(np.arange(len(x)), 4 * self.size**2):
            matrices = jacobian(self.program, x[rows], u[rows] if u.ndim > 1 else u)
            steps.append(_solve(matrices, -shift[rows], b[rows], rough))
        return np.concatenate(steps)


class _Structured:
    """A state of one or two parts of equal size, of which dense matrices read only the first."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.size = units = len(program.outputs[0])
        parts = _terms(program, np.zeros((1, program.state_size)), np.zeros(program.input_size))
        wide = [term for part in parts for term in part if term.matrix is not None]
        narrow = {term.column for part in parts for term in part if term.matrix is None}
        matrices: list[Any] = [term.matrix for term in wide]
        if not (
            [len(output) for output in program.outputs] in ([units], [units, units])
            and {term.column for term in wide} == {0}
            and {matrix.shape[1] for matrix in matrices} == {units}
            and narrow <= {program.state_size - units}
            and (len(wide) == 1 or all(term.right is None for term in wide))
        ):
            raise _Unstructured
        blocks = {_key(t): dense(t.matrix)[t.top : t.top + units] for t in wide}
        self.index = {key: k for k, key in enumerate(blocks)}
        self.blocks = np.stack(list(blocks.values()), axis=1)
        self.single_blocks = self.blocks.astype(np.float32)
        self.factors = low_rank_factors(self.blocks[:, 0], units // 4) if len(blocks) == 1 else None
        if self.factors is not None:
            self.size = self.factors[0].shape[1]

    def solve(self, x: Array, u: Array, b: Array, shift: Array, rough: bool) -> Array:
        parts = _terms(self.program, x, u)
        right = next(term.right for part in parts for term in part if term.matrix is not None)
        gains, diagonal = self._gather(parts[0], len(x))
        if len(parts) == 1:
            return self._solve_first(gains, right, diagonal - shift, b, rough)
        b, tail_b = np.split(b, 2, axis=1)
        tail_gains, pivot = self._gather(parts[1], len(x))
        pivot -= shift
        ratio = diagonal / pivot
        gains -= ratio[..., None] * tail_gains
        head = self._solve_first(gains, right, -shift, b - ratio * tail_b, rough)
        read = head if right is None else head * right
        drive = (read @ self.blocks.reshape(-1, head.shape[1]).T).reshape(gains.shape)
        return np.hstack([head, (tail_b - np.einsum("kng,kng->kn", tail_gains, drive)) / pivot])

    def _gather(self, terms: list[_Term], count: int) -> tuple[Array, Array]:
        """The gain on each row of each block, and the diagonal."""
        gains = np.zeros((count, *self.blocks.shape[:2]))
        diagonal = np.zeros(gains.shape[:2])
        for term in terms:
            total = diagonal if term.matrix is None else gains[..., self.index[_key(term)]]
            total += term.left
        return gains, diagonal

    def _solve_first(
        self, gains: Array, right: Array | None, diagonal: Array, b: Array, rough: bool
    ) -> Array:
        if self.factors is not None:
            return self._woodbury(gains[..., 0] / diagonal, right, b / diagonal)
        blocks = self.single_blocks if rough and self.size >= _SINGLE_FROM else self.blocks
        gains, steps = gains.astype(blocks.dtype, copy=False), []
        right = None if right is None else np.broadcast_to(right, b.shape).astype(blocks.dtype)
        for rows in chunks(np.arange(len(b)), 2 * self.size**2):
            matrices = np.empty((len(rows), self.size, self.size), blocks.dtype)
            if blocks.shape[1] == 1:
                np.multiply(gains[rows], blocks[:, 0], out=matrices)
            else:
                np.matmul(gains[rows].swapaxes(0, 1), blocks, out=matrices.swapaxes(0, 1))
            if right is not None:
                matrices *= right[rows, None, :]
            steps.append(_solve(matrices, diagonal[rows], b[rows], rough))
        return np.concatenate(steps)

    def _woodbury(self, left: Array, right: Array | None, b: Array) -> Array:
        """Solve `(I + diag(left) L R diag(right)) d = b`."""
        assert self.factors is not None
        L, R = self.factors
        both, read = (left, b) if right is None else (left * right, b * right)
        inner = [
            solve_each((both[rows, None, :] * R) @ L + np.eye(len(R)), read[rows] @ R.T)
            for rows in chunks(np.arange(len(b)), R.size)
        ]
        step: Array = b - left * (np.concatenate(inner) @ L.T)
        return step


def _key(term: _Term) -> tuple[int, int]:
    return id(term.matrix), term.top


def _solve(matrices: Any, diagonal: Array, b: Array, rough: bool) -> Array:
    """Solve each `(matrix + diag(diagonal)) d = b`, overwriting the matrices."""
    np.einsum("kii->ki", matrices)[...] += diagonal
    if not rough or b.shape[1] < _SINGLE_FROM:
        return solve_each(matrices, b).astype(np.float64, copy=False)
    from scipy.linalg.lapack import sgetrf, sgetrs

    steps = b.astype(np.float32)
    for matrix, step in zip(matrices.astype(np.float32, copy=False), steps, strict=True):
        factors, pivots, _ = sgetrf(matrix.T, True)
        sgetrs(factors, pivots, step, 1, True)
    return steps.astype(np.float64)


def _solver(program: Program) -> _Dense | _Structured:
    try:
        return _Structured(program)
    except _Unstructured:
        return _Dense(program)


class Linearised:
    """Solves linear systems in a network's Jacobian J."""

    def __init__(self, net: Network) -> None:
        self.layers = net.layers
        self.spans, self.feeds = net.spans, list(map(net.feed, range(len(net.layers))))
        self.solvers = [_solver(layer.program) for layer in net.layers]
        self.cost = sum(solver.size**3 for solver in self.solvers)

    def solve(
        self, x: Array, u: Array, b: Array, shift: Array | float, *, rough: bool = False
    ) -> Array:
        """For each row, the d with `(J - (1 + shift) I) d = b`; if `rough`, to a few digits."""
        scale = 1.0 + np.broadcast_to(shift, len(x))[:, None]
        if self.feeds == [None]:
            return self.solvers[0].solve(x, u, b, scale, rough)
        steps: list[Array] = []
        earlier = moved = x[:, :0]  # the new states of the layers so far, and how d moves them
        parts = zip(self.layers, self.spans, self.feeds, self.solvers, strict=True)
        for layer, span, feed, solver in parts:
            own, received, du = b[:, span], u, None
            if feed is not None:
                registers = evaluation.evaluate(feed, earlier, u)
                received = evaluation.result(feed, registers)
                du = tangent(feed, registers, moved) if steps and feed.outputs else None
            registers = evaluation.evaluate(layer.program, x[:, span], received)
            rest = own if du is None else own - tangent(layer.program, registers, None, du)
            steps.append(solver.solve(x[:, span], received, rest, scale, rough))
            earlier = join([earlier, evaluation.result(layer.program, registers)])
            moved = join([moved, own + scale * steps[-1]])
        return np.hstack(steps)
