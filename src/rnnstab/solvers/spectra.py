"""Eigenvalues in floating point, which guide a search and prove nothing."""

import numpy as np

from rnnstab.solvers.newton import Floats


def eigenvalue_moduli(matrix: Floats) -> np.typing.NDArray[np.float64]:
    """Largest first; one infinite value if the matrix has overflowed."""
    if not np.isfinite(matrix).all():
        return np.array([np.inf])
    return np.sort(np.abs(np.linalg.eigvals(matrix)))[::-1].astype(np.float64)


def spectral_radius(matrix: Floats) -> float:
    return float(eigenvalue_moduli(matrix)[0])


def powers_die_out(matrix: Floats, squarings: int) -> bool:
    """Squaring shows most stable matrices to be so, for much less than their eigenvalues cost."""
    for _ in range(squarings):
        if not 0.5 < np.linalg.norm(matrix) < 1e6:
            break
        matrix = matrix @ matrix
    return bool(np.linalg.norm(matrix) <= 0.5)
