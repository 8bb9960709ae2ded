"""The chain rule over a program, written once for floats and for enclosures."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from rnnstab.arrays import dense
from rnnstab.intervals import Array, Ball, Interval, Matrix
from rnnstab.intervals.interval import apply
from rnnstab.intervals.rounding import quiet
from rnnstab.program.evaluation import enclose, evaluate
from rnnstab.program.interpreter import Rules, interpret_outputs
from rnnstab.program.operations import Activate, Affine, Blend, Program, Value

D = TypeVar("D")
Gain: TypeAlias = Any  # an Array or an Interval, as the registers are
Gaps: TypeAlias = Mapping[Blend, Interval] | None
_MOST_BLOCKS = 16  # in a sum; a cell state that is unrolled over a window gains some at each step


class Algebra(ABC, Generic[D]):
    """How differentials of type D are sliced, mapped, scaled and added."""

    @abstractmethod
    def part(self, d: D, value: Value) -> D: ...

    @abstractmethod
    def map(self, matrix: Matrix, d: D) -> D: ...

    @abstractmethod
    def scale(self, gain: Gain, d: D) -> D: ...

    @abstractmethod
    def add(self, parts: list[D]) -> D: ...

    def mix(self, gate: Gain, a: D, b: D) -> D:
        return self.add([self.scale(gate, a), self.scale(1.0 - gate, b)])


class ChainRule(Rules[D | None]):
    """Differentials at the `values` of a step's registers. None stands for zero.

    `gaps` has `a - b` for those blends where more is known of it than of `a` and `b`.
    """

    def __init__(self, algebra: Algebra[D], values: Sequence[Any], gaps: Gaps = None) -> None:
        self.algebra, self.values, self.gaps = algebra, values, gaps or {}

    def affine(self, operation: Affine, registers: list[D | None]) -> D | None:
        terms = ((matrix, self.read(value, registers)) for matrix, value in operation.terms)
        return self._total([self.algebra.map(matrix, d) for matrix, d in terms if d is not None])

    def activate(self, operation: Activate, registers: list[D | None]) -> D | None:
        curve, v = operation.activation, operation.argument.read(self.values)
        if (d := self.read(operation.argument, registers)) is None:
            return None
        slope = curve.enclose_slope(v) if isinstance(v, Interval) else curve.derivative(v)
        return self.algebra.scale(slope, d)

    def blend(self, operation: Blend, registers: list[D | None]) -> D | None:
        algebra, gate, a, b = self.algebra, operation.gate, operation.a, operation.b
        z, (da, db, dz) = gate.read(self.values), (self.read(v, registers) for v in (a, b, gate))
        parts: list[D | None] = []
        if da is not None:
            parts.append(algebra.scale(z, da) if db is None else algebra.mix(z, da, db))
        elif db is not None:
            parts.append(algebra.scale(1.0 - z, db))
        if dz is not None:
            gap = a.read(self.values) if b is None else a.read(self.values) - b.read(self.values)
            parts.append(algebra.scale(self.gaps.get(operation, gap), dz))
        return self._total([*parts, self.read(operation.added, registers)])

    def read(self, value: Value | None, registers: list[D | None]) -> D | None:
        d = None if value is None else registers[value.register]
        return None if d is None or value is None else self.algebra.part(d, value)

    def _total(self, parts: Sequence[D | None]) -> D | None:
        present = [part for part in parts if part is not None]
        return self.algebra.add(present) if len(present) > 1 else next(iter(present), None)


def differentiate(
    program: Program,
    registers: Sequence[Any],
    algebra: Algebra[D],
    dx: D | None,
    du: D | None,
    gaps: Gaps = None,
) -> list[D | None]:
    """The differential of each output. None stands for zero."""
    rules = ChainRule(algebra, registers, gaps)
    differentials = interpret_outputs(program, rules, dx, du)
    return [rules.read(output, differentials) for output in program.outputs]


class Tangents(Algebra[Any]):
    """Differentials along one direction, in floats or enclosed."""

    def part(self, d: Any, value: Value) -> Any:
        return d[..., value.start : value.stop]

    def map(self, matrix: Matrix, d: Any) -> Any:
        if matrix.ndim == 1:
            return d * matrix
        return d.transformed(matrix) if isinstance(d, Interval) else apply(matrix, d)

    def scale(self, gain: Gain, d: Any) -> Any:
        return gain * d

    def add(self, parts: list[Any]) -> Any:
        return sum(parts[1:], parts[0])


class Block(NamedTuple):
    """`diag(gain) @ matrix`, on the variables from `column` on. None is an identity factor.

    Keeping the factors apart makes scaling a vector operation, and encloses it more tightly.
    """

    rows: int
    column: int
    gain: Gain | None = None
    matrix: Any = None

    @property
    def columns(self) -> slice:
        width = self.rows if self.matrix is None else self.matrix.shape[-1]
        return slice(self.column, self.column + width)


class Blocks(Algebra[list[Block]]):
    """Differentials as matrices, each a sum of blocks. If `rigorous`, they are enclosed."""

    def __init__(self, *, rigorous: bool) -> None:
        self.rigorous = rigorous

    def part(self, d: list[Block], value: Value) -> list[Block]:
        if len(value) == d[0].rows:
            return d
        rows = slice(value.start, value.stop)
        return [
            Block(
                len(value),
                column + (value.start if matrix is None else 0),
                None if gain is None else gain[..., rows],
                None if matrix is None else matrix[..., rows, :],
            )
            for _, column, gain, matrix in d
        ]

    def map(self, matrix: Matrix, d: list[Block]) -> list[Block]:
        if matrix.ndim == 1:
            return self.scale(matrix, d)
        matrix, rows = dense(matrix), matrix.shape[0]
        if len(d) == 1 and d[0].matrix is None:
            _, column, gain, _ = d[0]
            factor = matrix if gain is None else self._number(gain)[..., None, :] * matrix
            return [Block(rows, column, None, factor)]
        merged = self._merged(d)
        return [Block(rows, merged.column, None, matrix @ merged.matrix)]

    def _merged(self, d: list[Block]) -> Block:
        first = min(block.column for block in d)
        moved = [block._replace(column=block.column - first) for block in d]
        width = max(block.columns.stop for block in moved)
        return Block(d[0].rows, first, None, self.assemble([moved], [d[0].rows], width))

    def scale(self, gain: Gain, d: list[Block]) -> list[Block]:
        gain = Interval.of(gain) if self.rigorous else gain
        return [b._replace(gain=gain if b.gain is None else gain * b.gain) for b in d]

    def add(self, parts: list[list[Block]]) -> list[Block]:
        blocks = [block for part in parts for block in part]
        return blocks if len(blocks) <= _MOST_BLOCKS else [self._merged(blocks)]

    def assemble(
        self,
        parts: Sequence[list[Block] | None],
        heights: Sequence[int],
        width: int,
        batch: tuple[int, ...] = (),
    ) -> Any:
        """The parts as one matrix, top to bottom: an Array, or a Ball if rigorous."""
        blocks = [block for part in parts for block in part or ()]
        batch = np.broadcast_shapes(batch, *(shape for b in blocks for shape in self._batches(b)))
        shape = (*batch, sum(heights), width)
        whole: Any = Ball.zeros(shape) if self.rigorous else np.zeros(shape)
        top = 0
        for part, height in zip(parts, heights, strict=True):
            written: list[slice] = []
            # Dense blocks go first: the first to reach its columns needs no addition.
            for block in sorted(part or (), key=lambda block: block.matrix is None):
                index, entries = self._entries(block, top)
                span = block.columns
                overlaps = any(s.start < span.stop and span.start < s.stop for s in written)
                whole[index] = whole[index] + entries if overlaps else entries
                written.append(span)
            top += height
        return whole

    def _entries(self, block: Block, top: int) -> tuple[Any, Any]:
        gain = None if block.gain is None else self._number(block.gain)
        if block.matrix is None:
            steps = np.arange(block.rows)
            index = (..., top + steps, block.column + steps)
            return index, np.ones(block.rows) if gain is None else gain
        entries = block.matrix if gain is None else gain[..., None] * block.matrix
        return (..., slice(top, top + block.rows), block.columns), entries

    def _batches(self, block: Block) -> list[tuple[int, ...]]:
        gain: Any = block.gain.low if isinstance(block.gain, Interval) else block.gain
        return [np.shape(gain)[:-1], () if block.matrix is None else block.matrix.shape[:-2]]

    def _number(self, gain: Gain) -> Any:
        return Ball.of(gain) if self.rigorous else gain


def _jacobian(program: Program, registers: Sequence[Any], batch: tuple[int, ...]) -> Any:
    algebra = Blocks(rigorous=isinstance(registers[0], Interval))
    parts = differentiate(program, registers, algebra, [Block(program.state_size, 0)], None)
    return algebra.assemble(parts, [len(v) for v in program.outputs], program.state_size, batch)


def jacobian(program: Program, x: Array, u: Array) -> Array:
    """The derivative of the result in the state."""
    batch = np.broadcast_shapes(x.shape[:-1], u.shape[:-1])
    matrix: Array = _jacobian(program, evaluate(program, x, u), batch)
    return matrix


def full_jacobian(program: Program, x: Array, u: Array) -> Array:
    """The derivative of the result in the state and then in the input, side by side."""
    n, m, algebra = program.state_size, program.input_size, Blocks(rigorous=False)
    dx, du = [Block(n, 0)], [Block(m, n)] if m else None
    parts = differentiate(program, evaluate(program, x, u), algebra, dx, du)
    batch = np.broadcast_shapes(x.shape[:-1], u.shape[:-1])
    matrix: Array = algebra.assemble(parts, [len(v) for v in program.outputs], n + m, batch)
    return matrix


@quiet
def enclose_jacobian(program: Program, x: Interval, u: Interval) -> Ball:
    """A ball that holds every Jacobian over the boxes, and every average of them.

    So for x1 and x2 in the box, `step(x1) - step(x2) = J (x1 - x2)` for some J in it, kinks or not.
    """
    batch = np.broadcast_shapes(x.low.shape[:-1], u.low.shape[:-1])
    ball: Ball = _jacobian(program, enclose(program, x, u), batch)
    return ball
