"""A dense product, a few vectors of rows at a time, whose sums all stay in registers.

The code for each height of panel is written out here, since Numba has no loop over variables.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rnnstab.running.lanes import add_product, lanes_of, load_at, store_at

_BUSY = 4  # sums that keep the multipliers busy. A lower panel splits its columns among more


class _Panel:
    """Writes the code for one panel. Each of its `ways` holds a sum for each vector of rows."""

    def __init__(self, builder: Any, lanes: Any, height: int, memory: Any, weights: Any) -> None:
        self.builder, self.lanes, self.memory = builder, lanes, memory
        self.offsets = [cgutils.intp_t(k * lanes.code.count) for k in range(height + 1)]
        self.weights = cgutils.alloca_once_value(builder, weights)
        self.ways = [
            [cgutils.alloca_once_value(builder, lanes.code(None)) for _ in range(height)]
            for _ in range(max(1, _BUSY // height))
        ]

    def begin(self, added: Any) -> None:
        for total, offset in zip(self.ways[0], self.offsets, strict=False):
            self.builder.store(load_at(self.builder, self.lanes, added, offset), total)

    def add_columns(self, x: Any, count: Any, ways: int) -> None:
        """Backwards, because the first entry of a delay line is the last to be ready."""
        builder, whole = self.builder, cgutils.intp_t
        with cgutils.for_range_slice(builder, count, whole(0), whole(-ways), inc=False) as (k, _):
            for back, way in enumerate(self.ways[:ways], 1):
                entry = builder.add(x, builder.sub(k, whole(back)))
                self._add_column(way, builder.load(builder.gep(self.memory, [entry])))

    def _add_column(self, way: list[Any], factor: Any) -> None:
        builder, weights = self.builder, self.builder.load(self.weights)
        for total, offset in zip(way, self.offsets, strict=False):
            column = load_at(builder, self.lanes, weights, offset)
            builder.store(add_product(builder, builder.load(total), column, factor), total)
        builder.store(builder.gep(weights, self.offsets[-1:]), self.weights)

    def end(self, target: Any) -> None:
        for offset, *sums in zip(self.offsets, *self.ways, strict=False):
            totals = list(map(self.builder.load, sums))
            while len(totals) > 1:
                totals = list(map(self.builder.fadd, totals[::2], totals[1::2]))
            store_at(self.builder, self.lanes, target, offset, totals[0])


def _multiply_panels(typing: Any, height: Any, memory: Any, weights: Any, details: Any) -> Any:
    """`target = added + matrix @ x`, in panels of `height` vectors. That must be a literal.

    The `details` are the number of panels, whether to take them backwards, the places of target,
    added and the weights, and the place and size of each of two parts of x.
    """
    if not isinstance(height, types.IntegerLiteral):
        return None
    lanes, whole = lanes_of(memory), cgutils.intp_t

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, numbers, matrix, packed = arguments
        count, backwards, target, added, start, u, narrow, x, wide = cgutils.unpack_tuple(
            builder, packed
        )
        with cgutils.for_range(builder, count) as loop:
            mirrored = builder.sub(builder.sub(count, whole(1)), loop.index)
            number = builder.select(cgutils.is_true(builder, backwards), mirrored, loop.index)
            row = builder.mul(number, whole(height.literal_value * lanes.code.count))
            first = builder.add(start, builder.mul(row, builder.add(narrow, wide)))
            panel = _Panel(
                builder, lanes, height.literal_value, numbers, builder.gep(matrix, [first])
            )
            panel.begin(builder.gep(numbers, [builder.add(added, row)]))
            panel.add_columns(u, narrow, 1)
            spare = builder.urem(wide, whole(ways := len(panel.ways)))
            panel.add_columns(builder.add(x, spare), builder.sub(wide, spare), ways)
            panel.add_columns(x, spare, 1)
            panel.end(builder.gep(numbers, [builder.add(target, row)]))

    return types.void(height, memory, weights, details), emit


multiply_panels = intrinsic(prefer_literal=True)(_multiply_panels)
