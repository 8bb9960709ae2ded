"""The Kalman update of a weight vector, which is also recursive least squares (RLS).

A covariance of n weights is an (n + 2, n) array. The first n rows hold the blocks of a symmetric
matrix on and below the diagonal. Row n is a vector whose outer product is still to be subtracted,
so that each update reads the matrix only once. Row n + 1 is the last direction of correction.
"""

import math
from typing import Any

from rnnstab.compiling import inlined
from rnnstab.intervals import Array
from rnnstab.predictors.codegen import plain_loops, total
from rnnstab.predictors.rows import add_multiple, dot, set_multiple
from rnnstab.running.lanes import load, multiply_add, pointer_to, spread, store
from rnnstab.running.lowering import LANES

FIRST_VARIANCE = 100.0  # of an RLS weight, on a signal of unit size
_LARGEST_VARIANCE = 1e9


@inlined
def project(covariance: Array, slopes: Array, used: int, growth: float) -> float:
    """Find the direction of correction for an output with these slopes, and return its variance.

    Only the first `used` weights count. The covariance is first multiplied by `growth`.
    """
    plain_loops()
    size = covariance.shape[1]
    entries, h = pointer_to(covariance), pointer_to(slopes)
    pending, direction = size * size, (size + 1) * size
    for block in range(0, size, LANES):
        store(entries, direction + block, spread(0.0))
    # Four rows at a time share their loads. Each block serves its mirror image too.
    for i in range(0, used, 4):
        row, diagonal = i * size, i & -LANES
        f0, f1, f2, f3 = _four(entries, pending + i)
        h0, h1, h2, h3 = _four(h, i)
        s0 = s1 = s2 = s3 = spread(0.0)
        for block in range(0, diagonal + 1, LANES):
            u, at = load(entries, pending + block), row + block
            p0 = _refreshed(entries, at, f0, u, growth)
            p1 = _refreshed(entries, at + size, f1, u, growth)
            p2 = _refreshed(entries, at + 2 * size, f2, u, growth)
            p3 = _refreshed(entries, at + 3 * size, f3, u, growth)
            mirrored = multiply_add(p1, h1, p0 * h0) + multiply_add(p3, h3, p2 * h2)
            store(entries, direction + block, load(entries, direction + block) + mirrored)
            if block < diagonal:
                x = load(h, block)
                s0, s1 = multiply_add(p0, x, s0), multiply_add(p1, x, s1)
                s2, s3 = multiply_add(p2, x, s2), multiply_add(p3, x, s3)
        if diagonal:
            entries[direction + i] += total(s0)
            entries[direction + i + 1] += total(s1)
            entries[direction + i + 2] += total(s2)
            entries[direction + i + 3] += total(s3)
    return dot(covariance, direction, slopes, 0, size)


@inlined
def _four(entries: Any, at: int) -> tuple[float, float, float, float]:
    return entries[at], entries[at + 1], entries[at + 2], entries[at + 3]


@inlined
def _refreshed(entries: Any, at: int, factor: float, pending: Any, growth: float) -> Any:
    """A block of a row, brought up to date."""
    block = multiply_add(-factor, pending, load(entries, at)) * growth
    store(entries, at, block)
    return block


@inlined
def correct(covariance: Array, weights: Array, error: float, variance: float) -> None:
    """After `project`, learn from an error that was expected to have this variance."""
    size = covariance.shape[1]
    pending, direction = size * size, (size + 1) * size
    add_multiple(weights, 0, error / variance, covariance, direction, size)
    set_multiple(covariance, pending, 1.0 / math.sqrt(variance), covariance, direction, size)


@inlined
def forget(covariance: Array) -> None:
    """Zero a covariance that rounding has made indefinite. The caller fills its diagonal."""
    plain_loops()
    for i in range(covariance.shape[0]):
        for j in range(covariance.shape[1]):
            covariance[i, j] = 0.0


@inlined
def least_squares(
    covariance: Array, weights: Array, line: Array, used: int, error: float, forgetting: float
) -> float:
    """One step of RLS on the first `used` entries of `line`. Returns the step's divisor."""
    plain_loops()
    largest = 0.0
    for i in range(used):
        largest = max(largest, covariance[i, i])
    # In directions that the signal does not excite, forgetting would grow it without limit.
    growth = 1.0 / forgetting if largest < _LARGEST_VARIANCE else 1.0
    variance = project(covariance, line, used, growth)
    if variance >= 0.0:
        correct(covariance, weights, error, variance + 1.0)
        return variance + 1.0
    forget(covariance)
    for i in range(used):
        covariance[i, i] = FIRST_VARIANCE
    return math.inf
