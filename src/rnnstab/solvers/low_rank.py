"""Notice that a matrix is a rounded product of thin factors."""

import numpy as np

from rnnstab.solvers.convergence import Array

# Weights stored in single precision, or printed to six digits, are this far from their product.
_REMAINDER = 1e-5
_MOST_RANK = 32
_SPARE_PROBES = 8  # make it all but certain that random probes span the rows


def low_rank_factors(
    matrix: Array, most: int, remainder: float = _REMAINDER
) -> tuple[Array, Array] | None:
    """L and R, with orthonormal rows and at most `most` of them, such that `L @ R` is `matrix`
    but for the fraction `remainder` of its norm. None if there are none."""
    most = min(most, _MOST_RANK)
    if most < 1:
        return None
    probes = np.random.default_rng(0).standard_normal((most + _SPARE_PROBES, len(matrix)))
    basis = np.linalg.qr((probes @ matrix).T)[0]
    _, values, directions = np.linalg.svd(matrix @ basis, full_matrices=False)
    rank = max(int((values > remainder * values[0]).sum()), 1)
    if rank > most:
        return None
    R = directions[:rank] @ basis.T
    L = matrix @ R.T
    close = np.linalg.norm(matrix - L @ R) <= 10 * remainder * values[0]
    return (L, R) if close else None
