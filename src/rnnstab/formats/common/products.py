"""Matrix products that give the same bits on every machine.

BLAS kernels add in different orders, and a proof is tied to every bit of the weights.
"""

import math

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common.files import Tensor, check_shape

MAX_MULTIPLICATIONS = 2**33  # two square matrices of 2,048 rows
CALL_COST = 1000  # the multiplications that take as long as a call to NumPy


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, summed from first to last in float64 and rounded to the factors' type."""
    if not left.ndim or not right.ndim:
        raise ValueError("a number is no matrix")
    a, b = (left[None] if left.ndim == 1 else left), (right[:, None] if right.ndim == 1 else right)
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"shapes {left.shape} and {right.shape} do not fit")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = check_shape((*batch, a.shape[-2], b.shape[-1]))
    if a.shape[-1] * max(math.prod(shape), CALL_COST) > MAX_MULTIPLICATIONS:
        raise InputError(
            f"the product of shapes {left.shape} and {right.shape} is past the limit of "
            f"{MAX_MULTIPLICATIONS:,} multiplications. Save the product itself."
        )
    total, b = np.zeros(shape), np.ascontiguousarray(b, np.float64)
    for k in range(a.shape[-1]):
        total += a[..., :, k, None] * b[..., k, None, :]
    added = (-2,) * (left.ndim == 1) + (-1,) * (right.ndim == 1)
    return total.squeeze(added).astype(np.result_type(left, right), copy=False)
