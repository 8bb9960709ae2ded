"""Compiled arithmetic on padded rows. Offsets are into an array as if it were flat, unchecked.

Sums have a fixed order, so results do not depend on where an array lies in memory, and a
stored predictor goes on with the same numbers. Plain Numba loops give that up, since they vectorise
a sum only under `fastmath`. With them here and in `kalman` and `sensitivity`, and no `codegen`,
predictors of 2 to 11 neurons run at 0.65 to 0.87 of their speed, and take twice as long to compile.
"""

from rnnstab.compiling import inlined
from rnnstab.intervals import Array
from rnnstab.predictors.codegen import plain_loops, total
from rnnstab.running.lanes import load, multiply_add, pointer_to, spread, store
from rnnstab.running.lowering import LANES


@inlined
def dot(a: Array, a_start: int, b: Array, b_start: int, size: int) -> float:
    plain_loops()
    sums = spread(0.0)
    for i in range(0, size, LANES):
        x, y = load(pointer_to(a), a_start + i), load(pointer_to(b), b_start + i)
        sums = multiply_add(x, y, sums)
    result: float = total(sums)
    return result


@inlined
def add_multiple(a: Array, a_start: int, factor: float, b: Array, b_start: int, size: int) -> None:
    """`a += factor * b`."""
    plain_loops()
    for i in range(0, size, LANES):
        x, y = load(pointer_to(a), a_start + i), load(pointer_to(b), b_start + i)
        store(pointer_to(a), a_start + i, multiply_add(factor, y, x))


@inlined
def set_multiple(a: Array, a_start: int, factor: float, b: Array, b_start: int, size: int) -> None:
    """`a = factor * b`."""
    plain_loops()
    for i in range(0, size, LANES):
        store(pointer_to(a), a_start + i, load(pointer_to(b), b_start + i) * factor)


@inlined
def push(line: Array, start: int, length: int, value: float) -> None:
    """Put `value` at the head of a delay line in a padded row."""
    plain_loops()
    entries = pointer_to(line)
    for i in range(start + length - 1, start, -1):
        entries[i] = entries[i - 1]
    entries[start] = value
