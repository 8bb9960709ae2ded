"""Turn a `Program` into the instructions that the compiled kernel interprets.

The kernel works in one array: constants and registers, then a row of inputs for each step of a
chunk, then a row of state for each. It reads and writes whole vectors of 64 bytes, so every
region is padded, and what lies past the end of an operand never reaches a result.
"""

from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rnnstab.intervals import Array, Matrix
from rnnstab.program.curves import CURVES
from rnnstab.program.interpreter import Rules, interpret
from rnnstab.program.operations import INPUT, Activate, Affine, Blend, Operation, Program, Value
from rnnstab.running.arithmetics import FLOAT64, Arithmetic

VECTOR_BYTES = 64
LANES, _MOST_LANES = VECTOR_BYTES // 8, VECTOR_BYTES // 4  # of doubles, and of floats
PANEL_VECTORS = 4  # of rows of a dense matrix, that are summed side by side
COPY, PRODUCT, BLEND, DENSE, SPARSE, TO_HALF, TO_GRID, FIRST_CURVE = range(8)
CURVE_CODES = {name: code for code, name in enumerate(CURVES, FIRST_CURVE)} | {"identity": COPY}
# An instruction is: code, size, columns, where its weights and its indices start, and then the
# offset and stride of the target and of three operands.
FIELDS = 13
# From this many inputs on, their products are taken for a whole chunk at once, in BLAS.
_HOISTED_WIDTH = 8
_CHUNK_NUMBERS, _CHUNK_PRODUCTS = 2**15, 2**26


class Place(NamedTuple):
    """At step t of a chunk an operand starts at `offset + t * stride`, within its region."""

    offset: int
    region: int = 0


_FIXED, _FEED, _STATES = range(3)
_Instruction = tuple[list[int], list[Place]]


@dataclass(frozen=True, eq=False)
class Lowered:
    """What the kernel needs. A row of the feed is the input, then `input @ feed_matrix`.

    `code` has the instructions for even steps, and then those for odd ones.
    """

    code: NDArray[np.int64]
    weights: Array
    indices: NDArray[np.int64]
    constants: Array
    feed_matrix: Array | None
    feed_size: int
    state_size: int
    chunk: int

    def workspace(self) -> tuple[Array, Array, Array]:
        """Fresh memory for the kernel, and views of its feed and its states."""
        dtype = self.constants.dtype
        _, feed, states, end = _starts(
            len(self.constants), self.chunk, self.feed_size, self.state_size
        )
        memory = _aligned(end + _MOST_LANES, dtype)
        memory[:feed] = self.constants
        return (
            memory,
            memory[feed : feed + self.chunk * self.feed_size].reshape(self.chunk, self.feed_size),
            memory[states:end].reshape(self.chunk + 1, self.state_size),
        )


def _starts(fixed: int, chunk: int, feed_size: int, state_size: int) -> tuple[int, int, int, int]:
    states = fixed + _padded(chunk * feed_size)
    return 0, fixed, states, states + (chunk + 1) * state_size


def _padded(size: int, lanes: int = _MOST_LANES) -> int:
    return -(-size // lanes) * lanes


def _aligned(size: int, dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line."""
    spare = np.zeros(size + _MOST_LANES, dtype)
    skip = -spare.ctypes.data % VECTOR_BYTES // spare.itemsize
    return spare[skip : skip + size]


def _panels(matrix: Array, lanes: int) -> list[Array]:
    """Blocks of PANEL_VECTORS vectors of rows, then of one, each stored column by column."""
    (rows, columns), height = matrix.shape, PANEL_VECTORS * lanes
    padded = np.pad(matrix, ((0, _padded(rows, lanes) - rows), (0, 0)))
    wide = len(padded) // height * height
    parts = padded[:wide].reshape(-1, height, columns), padded[wide:].reshape(-1, lanes, columns)
    return [part.transpose(0, 2, 1) for part in parts]


class _Pool:
    """Arrays laid end to end. Those that are added together are padded to whole vectors."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.parts: list[tuple[int, Array]] = []
        self.size, self.dtype = 0, np.dtype(dtype)
        self.lanes = VECTOR_BYTES // self.dtype.itemsize

    def add(self, *arrays: Array) -> int:
        start = self.size
        for array in arrays:
            self.parts.append((self.size, array))
            self.size += array.size
        self.size = _padded(self.size, self.lanes)
        return start

    def joined(self) -> Any:
        whole = _aligned(self.size, self.dtype)
        for start, array in self.parts:
            whole[start : start + array.size].reshape(array.shape)[...] = array
        return whole


class _Assembler(Rules[Place]):
    def __init__(self, program: Program, arithmetic: Arithmetic) -> None:
        self.program, self.arithmetic = program, arithmetic
        self.fixed, self.weights = _Pool(arithmetic.dtype), _Pool(arithmetic.dtype)
        self.indices = _Pool(np.int64)
        self.instructions: list[_Instruction] = []
        # The instructions of each sum that needs only the state and the input.
        self.openings: list[list[_Instruction]] = []
        self.hoisted: list[Array] = []
        self.feed_size = program.input_size
        self.zeros = self.constant(0.0, max((op.size for op in program.operations), default=1))

    def constant(self, values: Array | float, size: int) -> Place:
        return Place(self.fixed.add(np.broadcast_to(values, size)))

    def place(self, value: Value | None, registers: list[Place]) -> Place:
        if value is None:
            return self.zeros
        offset, region = registers[value.register]
        return Place(offset + value.start, region)

    def emit(
        self, code: int, size: int, *operands: Place, matrix: tuple[int, int, int] = (0, 0, 0)
    ) -> Place:
        target = self.constant(0.0, size)
        self.instructions.append(([code, size, *matrix], [target, *operands]))
        return target

    def apply(self, operation: Operation, registers: list[Place]) -> Place:
        begun, place = len(self.instructions), super().apply(operation, registers)
        if (half := self.arithmetic.half) is not None:
            limits = np.array([half.smallest_normal, half.eps, half.max], np.float32)
            place = self.emit(TO_HALF, operation.size, place, self.constant(limits, 3))
        if isinstance(operation, Affine) and all(v.register <= INPUT for v in operation.operands):
            self.openings.append(self.instructions[begun:])
            del self.instructions[begun:]
        return place

    def keep(self, x: Place, start: int, stop: int) -> None:
        """Copy to the next state. A copy may spill past its end, where the next then writes."""
        size, grid = stop - start, self.arithmetic.grid or ()
        operands = [self.constant(values[start:stop], size) for values in grid]
        places = [Place(self.program.state_size + start, _STATES), x, *operands]
        self.instructions.append(([TO_GRID if grid else COPY, size, 0, 0, 0], places))

    def affine(self, operation: Affine, registers: list[Place]) -> Place:
        size, bias = operation.size, operation.bias
        total = self.zeros if bias is None else self.constant(bias, size)
        # The terms that were computed last go last, so that the others need not wait for them.
        for matrix, value in sorted(operation.terms, key=_readiness):
            total = self.term(matrix, value, self.place(value, registers), size, total)
        return total

    def term(self, matrix: Matrix, value: Value, x: Place, size: int, total: Place) -> Place:
        if matrix.ndim == 1:
            return self.emit(PRODUCT, size, self.constant(matrix, size), x, total)
        if not isinstance(matrix, np.ndarray):
            rows = matrix.tocsr()
            where = (0, self.weights.add(rows.data), self.indices.add(rows.indptr, rows.indices))
            return self.emit(SPARSE, size, x, total, matrix=where)
        if value.register == INPUT and len(value) >= _HOISTED_WIDTH:
            return self.add(size, self.hoist(matrix, value), total)
        where = (len(value), self.weights.add(*_panels(matrix, self.weights.lanes)), 0)
        return self.emit(DENSE, size, x, total, matrix=where)

    def hoist(self, matrix: Array, value: Value) -> Place:
        block = np.zeros((self.program.input_size, len(matrix)), self.weights.dtype)
        block[value.start : value.stop] = matrix.T
        self.hoisted.append(block)
        self.feed_size += len(matrix)
        return Place(self.feed_size - len(matrix), _FEED)

    def add(self, size: int, a: Place, b: Place) -> Place:
        return self.emit(PRODUCT, size, self.constant(1.0, size), a, b)

    def rescale(self, size: int, x: Place, factor: Array | float, added: float) -> Place:
        if np.all(factor == 1) and not added:
            return x
        return self.emit(PRODUCT, size, self.constant(factor, size), x, self.constant(added, size))

    def activate(self, operation: Activate, registers: list[Place]) -> Place:
        size, shape = operation.size, operation.activation.shape
        x = self.rescale(size, self.place(operation.argument, registers), shape.slope, shape.shift)
        y = self.emit(CURVE_CODES[shape.curve], size, x, self.constant(shape.parameter, 1))
        return self.rescale(size, y, shape.gain, shape.offset)

    def blend(self, operation: Blend, registers: list[Place]) -> Place:
        size, added = operation.size, self.place(operation.added, registers)
        gate, a = self.place(operation.gate, registers), self.place(operation.a, registers)
        if operation.b is None:
            return self.emit(PRODUCT, size, gate, a, added)
        mixed = self.emit(BLEND, size, gate, a, self.place(operation.b, registers))
        return mixed if operation.added is None else self.add(size, mixed, added)


def _readiness(term: tuple[Matrix, Value]) -> int:
    return -1 if term[1].register == INPUT else term[1].register


def lower(program: Program, arithmetic: Arithmetic = FLOAT64) -> Lowered:
    """The instructions for one step of a `program` that has been adapted to `arithmetic`."""
    assembler = _Assembler(program, arithmetic)
    registers = interpret(program, assembler, Place(0, _STATES), Place(0, _FEED))
    state_size, filled = program.state_size, 0
    for output in program.outputs:
        assembler.keep(assembler.place(output, registers), filled, filled + len(output))
        filled += len(output)
    # Odd steps go through the weights backwards, and so begin with those that are still in cache.
    openings = assembler.openings
    even, odd = ([*chain(*sums), *assembler.instructions] for sums in (openings, openings[::-1]))

    fixed, feed_size = assembler.fixed.size, assembler.feed_size
    fits = _CHUNK_NUMBERS // (state_size + feed_size)
    chunk = max(1, min(max(fits, 64), _CHUNK_PRODUCTS // (assembler.weights.size + fixed)))
    starts, strides = _starts(fixed, chunk, feed_size, state_size), (0, feed_size, state_size)
    code = np.zeros((2 * len(even), FIELDS), np.int64)
    for row, (fields, places) in zip(code, even + odd, strict=True):
        operands = ((starts[region] + offset, strides[region]) for offset, region in places)
        row[: len(fields) + 2 * len(places)] = [*fields, *chain(*operands)]
    return Lowered(
        code,
        assembler.weights.joined(),
        assembler.indices.joined(),
        assembler.fixed.joined(),
        np.hstack(assembler.hoisted) if assembler.hoisted else None,
        feed_size,
        state_size,
        chunk,
    )
