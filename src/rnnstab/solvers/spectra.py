"""Eigenvalues in floating point, which guide a search and prove nothing."""

import numpy as np
from numpy.typing import NDArray


def spectral_radius(matrix: NDArray[np.float64]) -> float:
    """The largest modulus of an eigenvalue; infinite if the matrix has overflowed."""
    return float(np.abs(np.linalg.eigvals(matrix)).max()) if np.isfinite(matrix).all() else np.inf
