"""Turn a `Program` into the instructions that the compiled kernel interprets.

The kernel works in one array: constants and registers, then a row of inputs for each step of a
chunk, then a row of state for each step of the run. It reads and writes whole vectors, so every
region is padded, and what lies past the end of an operand never reaches a result.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rnnstab.intervals import Array, Matrix
from rnnstab.program.curves import CURVES
from rnnstab.program.interpreter import Rules, interpret
from rnnstab.program.operations import INPUT, Activate, Affine, Blend, Operation, Program, Value
from rnnstab.running.arithmetics import FLOAT64, Arithmetic

# Dense products take long vectors. The rest take short ones, which waste less on a layer's end.
VECTOR_BYTES, SHORT_BYTES = 64, 32
LANES, _MOST_LANES = VECTOR_BYTES // 8, VECTOR_BYTES // 4  # of doubles, and of floats
# Vectors of rows of a dense matrix that are summed side by side. More would not fit in registers.
_PANEL_HEIGHTS = 4, 5, 6
COPY, PRODUCT, BLEND, DENSE, SPARSE, TO_HALF, TO_GRID, FIRST_CURVE = range(8)
CURVE_CODES = {name: code for code, name in enumerate(CURVES, FIRST_CURVE)} | {"identity": COPY}
TANH = CURVE_CODES["tanh"]  # which also multiplies by its second operand
# An instruction is: code, size, four details, and the offset and stride of the target and of three
# operands. A dense one's size is in panels, and its details are their height, where its weights
# start, and the sizes of its two parts of x. A sparse one's are 0, and where its weights and its
# indices start.
FIELDS = 14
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

    `code` has the instructions for even steps, and then those for odd ones. Adding `shift` to it
    moves it on by a row of the states.
    """

    code: NDArray[np.int64]
    shift: NDArray[np.int64]
    weights: Array
    indices: NDArray[np.int64]
    constants: Array
    feed_matrix: Array | None
    feed_size: int
    state_size: int
    chunk: int

    def workspace(self, steps: int) -> tuple[Array, Array, Array]:
        """Fresh memory for a run of so many steps, and views of its feed and its states."""
        _, feed, states = _starts(len(self.constants), self.chunk, self.feed_size)
        end = states + (steps + 1) * self.state_size
        memory = _aligned(end + _MOST_LANES * max(_PANEL_HEIGHTS), self.constants.dtype)
        memory[:feed] = self.constants
        return (
            memory,
            memory[feed : feed + self.chunk * self.feed_size].reshape(self.chunk, self.feed_size),
            memory[states:end].reshape(steps + 1, self.state_size),
        )


def _starts(fixed: int, chunk: int, feed_size: int) -> tuple[int, int, int]:
    return 0, fixed, fixed + _padded(chunk * feed_size)


def _padded(size: int, lanes: int = _MOST_LANES) -> int:
    return -(-size // lanes) * lanes


def _aligned(size: int, dtype: DTypeLike) -> Array:
    """An empty array that starts on a cache line."""
    spare = np.empty(size + _MOST_LANES, dtype)
    skip = -spare.ctypes.data % VECTOR_BYTES // spare.itemsize
    return spare[skip : skip + size]


def _panels(matrix: Array, lanes: int) -> Array:
    """Blocks of rows, each stored column by column, of the height that takes the fewest loads."""
    vectors = -(-len(matrix) // lanes)
    height = min(_PANEL_HEIGHTS, key=lambda height: -(-vectors // height) * (height + 0.5))
    rows = lanes * min(height, vectors)
    padded = np.pad(matrix, ((0, -len(matrix) % rows), (0, 0)))
    return padded.reshape(-1, rows, matrix.shape[1]).transpose(0, 2, 1)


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
        whole[:] = 0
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
        self.waiting = {(a.argument.register, a.argument.start): a for a in program.all(Activate)}
        self.activated: dict[Activate, Place] = {}
        read = chain(program.outputs, *(op.operands for op in program.operations))
        self.uses = Counter(value.register for value in read)
        self.zeros = self.constant(0.0, max((op.size for op in program.operations), default=1))

    def constant(self, values: Array | float, size: int) -> Place:
        return Place(self.fixed.add(np.broadcast_to(values, size)))

    def place(self, value: Value | None, registers: list[Place]) -> Place:
        if value is None:
            return self.zeros
        offset, region = registers[value.register]
        return Place(offset + value.start, region)

    def emit(
        self, code: int, size: int, *operands: Place, details: tuple[int, ...] = (), room: int = 0
    ) -> Place:
        target = self.constant(0.0, room or size)
        self.instructions.append(([code, size, *details], [target, *operands]))
        return target

    def apply(self, operation: Operation, registers: list[Place]) -> Place:
        begun, place = len(self.instructions), super().apply(operation, registers)
        if (half := self.arithmetic.half) is not None:
            limits = np.array([float(half.smallest_normal), float(half.eps), float(half.max)])
            place = self.emit(TO_HALF, operation.size, place, self.constant(limits, 3))
        if isinstance(operation, Affine) and all(v.register <= INPUT for v in operation.operands):
            self.openings.append(self.instructions[begun:])
            del self.instructions[begun:]
        return place

    def keep(self, places: list[Place]) -> None:
        """Put the outputs, which are at these places, in the next state."""
        sizes, grid = [len(output) for output in self.program.outputs], self.arithmetic.grid or ()
        # A write may spill past its end. Then the next must come after it, as only a copy does.
        whole = not grid and not any(
            size * self.fixed.dtype.itemsize % SHORT_BYTES for size in sizes
        )
        made = {(at[0], fields[1]) for fields, at in self.instructions if fields[0] != DENSE}
        moved: dict[Place, Place] = {}
        for x, size, start in zip(places, sizes, accumulate([0, *sizes]), strict=False):
            home = self.program.state_size + start
            if whole and (x, size) in made and x not in moved:
                moved |= {Place(x.offset + k): Place(home + k, _STATES) for k in range(size)}
                continue
            levels = [self.constant(values[start : start + size], size) for values in grid]
            fields = [TO_GRID if grid else COPY, size]
            self.instructions.append((fields, [Place(home, _STATES), x, *levels]))
        for _, operands in self.instructions:
            operands[:] = (moved.get(place, place) for place in operands)

    def affine(self, operation: Affine, registers: list[Place]) -> Place:
        size, bias = operation.size, operation.bias
        total = self.zeros if bias is None else self.constant(bias, size)
        dense: list[tuple[Array, Place]] = []
        # The terms that were computed last go last, so that the others need not wait for them.
        for matrix, value in sorted(operation.terms, key=_readiness):
            x = self.place(value, registers)
            if matrix.ndim == 1:
                total = self.emit(PRODUCT, size, self.constant(matrix, size), x, total)
            elif not isinstance(matrix, np.ndarray):
                total = self.sparse(matrix.tocsr(), x, total)
            elif value.register == INPUT and len(value) >= _HOISTED_WIDTH:
                total = self.add(size, self.hoist(matrix, value), total)
            else:
                dense.append((matrix, x))
        for first in range(0, len(dense), 2):
            total = self.dense(dense[first : first + 2], total)
        return total

    def sparse(self, rows: Matrix, x: Place, total: Place) -> Place:
        where = (0, self.weights.add(rows.data), self.indices.add(rows.indptr, rows.indices))
        return self.emit(SPARSE, rows.shape[0], x, total, details=where)

    def dense(self, terms: list[tuple[Array, Place]], total: Place) -> Place:
        """One or two terms at once, as a cell has for its input and its state."""
        matrices, places = zip(*terms[::-1], strict=True)
        panels = _panels(np.hstack(matrices)[:, ::-1], self.weights.lanes)
        (count, _, rows), widths = panels.shape, (matrix.shape[1] for matrix in matrices)
        details = (rows // self.weights.lanes, self.weights.add(panels), *widths)
        return self.emit(DENSE, count, total, *places, details=details, room=count * rows)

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
        if operation in self.activated:
            return self.activated.pop(operation)
        group, shape = self.side_by_side(operation), operation.activation.shape
        size, code = sum(member.size for member in group), CURVE_CODES[shape.curve]
        x = self.rescale(size, self.place(operation.argument, registers), shape.slope, shape.shift)
        y = self.emit(code, size, x, self.constant(1.0 if code == TANH else shape.parameter, size))
        y = self.rescale(size, y, shape.gain, shape.offset)
        for member in group[1:]:
            skipped = member.argument.start - operation.argument.start
            self.activated[member] = Place(y.offset + skipped)
        return y

    def side_by_side(self, first: Activate) -> list[Activate]:
        """This operation, and those with its activation on the entries that follow, as gates do."""
        group, register = [first], first.argument.register
        self.waiting.pop((register, first.argument.start), None)
        while not np.ndim(first.activation.shape.slope):
            place = register, group[-1].argument.stop
            if place not in self.waiting or self.waiting[place].activation != first.activation:
                break
            group.append(self.waiting.pop(place))
        return group

    def is_last_tanh(self, value: Value, x: Place) -> bool:
        """Whether the last instruction is a tanh that gives just `value`, for just one use."""
        if not self.instructions or self.uses[value.register] > 1:
            return False
        fields, places = self.instructions[-1]
        is_curve = self.program.activation(value) is not None
        return is_curve and fields == [TANH, len(value)] and places[0] == x

    def blend(self, operation: Blend, registers: list[Place]) -> Place:
        size, added = operation.size, self.place(operation.added, registers)
        gate, a = self.place(operation.gate, registers), self.place(operation.a, registers)
        if operation.b is None and operation.added is None and self.is_last_tanh(operation.a, a):
            self.instructions[-1][1][2] = gate
            return a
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
    assembler.keep([assembler.place(output, registers) for output in program.outputs])
    # Odd steps go through the weights backwards, and so begin with those that are still in cache.
    openings = assembler.openings
    even, odd = ([*chain(*sums), *assembler.instructions] for sums in (openings, openings[::-1]))

    fixed, feed_size, state_size = assembler.fixed.size, assembler.feed_size, program.state_size
    fits = _CHUNK_NUMBERS // max(feed_size, LANES)
    chunk = max(1, min(max(fits, 64), _CHUNK_PRODUCTS // (assembler.weights.size + fixed)))
    starts, strides = _starts(fixed, chunk, feed_size), (0, feed_size, state_size)
    code, shift = np.zeros((2, 2 * len(even), FIELDS), np.int64)
    for row, moves, (fields, places) in zip(code, shift, even + odd, strict=True):
        row[: len(fields)] = fields
        for at, (offset, region) in zip(range(6, FIELDS, 2), places, strict=False):
            row[at : at + 2] = starts[region] + offset, strides[region]
            moves[at] = state_size * (region == _STATES)
    return Lowered(
        code,
        shift,
        assembler.weights.joined(),
        assembler.indices.joined(),
        assembler.fixed.joined(),
        np.hstack(assembler.hoisted) if assembler.hoisted else None,
        feed_size,
        state_size,
        chunk,
    )
