"""The Kalman update of a weight vector, which is also recursive least squares (RLS).

A covariance of n weights is an (n + 2, n) array. The first n rows hold the blocks of a symmetric
matrix on and below the diagonal. Row n is a vector whose outer product is still to be subtracted,
so that each update reads the matrix only once. Row n + 1 is the last direction of correction.
"""

import math

from rnnstab.compiling import inlined
from rnnstab.intervals import Array
from rnnstab.learning.predictors.rows import add_multiple, dot, set_multiple, total
from rnnstab.networks.running.lanes import load, multiply_add, pointer_to, spread, store
from rnnstab.networks.running.lowering import LANES

FIRST_VARIANCE = 100.0  # of an RLS weight, on a signal of unit size
_LARGEST_VARIANCE = 1e9


@inlined
def project(covariance: Array, slopes: Array, start: int, used: int, growth: float) -> float:
    """Find the direction of correction for an output with these slopes, and return its variance.

    Only the first `used` weights count. The covariance is first multiplied by `growth`.
    """
    size = covariance.shape[1]
    entries, h = pointer_to(covariance), pointer_to(slopes)
    pending, direction = size * size, (size + 1) * size
    for block in range(0, size, LANES):
        store(entries, direction + block, spread(0.0))
    for i in range(used):
        row, diagonal = i * size, i & -LANES
        factor, slope, sums = -entries[pending + i], h[start + i], spread(0.0)
        for block in range(0, diagonal + 1, LANES):
            p = multiply_add(factor, load(entries, pending + block), load(entries, row + block))
            p = p * growth
            store(entries, row + block, p)
            sums = multiply_add(p, load(h, start + block), sums)
            if block < diagonal:
                mirrored = multiply_add(p, slope, load(entries, direction + block))
                store(entries, direction + block, mirrored)
        entries[direction + i] = total(sums)
    return dot(covariance, direction, slopes, start, size)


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
    for i in range(covariance.shape[0]):
        for j in range(covariance.shape[1]):
            covariance[i, j] = 0.0


@inlined
def least_squares(
    covariance: Array, weights: Array, line: Array, used: int, error: float, forgetting: float
) -> None:
    """One step of RLS on the first `used` entries of `line`."""
    largest = 0.0
    for i in range(used):
        largest = max(largest, covariance[i, i])
    # In directions that the signal does not excite, forgetting would grow it without limit.
    growth = 1.0 / forgetting if largest < _LARGEST_VARIANCE else 1.0
    variance = project(covariance, line, 0, used, growth)
    if variance >= 0.0:
        correct(covariance, weights, error, variance + 1.0)
    else:
        forget(covariance)
        for i in range(used):
            covariance[i, i] = FIRST_VARIANCE
