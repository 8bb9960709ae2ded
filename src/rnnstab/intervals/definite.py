"""Proofs that symmetric matrices are positive definite, by one Cholesky factorisation."""

import numpy as np

from rnnstab.intervals.ball import Ball
from rnnstab.intervals.rounding import TINY, Array, above, down, gamma, quiet

# Entries are kept this far from overflow and underflow, so that neither can hide an error.
_LARGEST = 2.0**200


@quiet
def is_definite(matrix: Array, slack: Array | float = 0.0) -> bool:
    """Prove that `S - diag(slack)` is positive definite, for the symmetric S whose lower triangle
    is that of `matrix`.

    If Cholesky runs to the end on T, then T + E is positive semidefinite for an E with
    |E_ij| <= g sqrt(T_ii T_jj), where g is about n roundings (Demmel; Rump, "Verification of
    positive definiteness", 2006). So lowering the diagonal by the fraction n g suffices.
    """
    size = len(matrix)
    diagonal = np.diagonal(matrix)
    if not ((np.abs(matrix) < _LARGEST).all() and (diagonal > 1.0 / _LARGEST).all()):
        return False
    shift = above(slack + diagonal * (size * gamma(size + 1)), 3)
    shifted = matrix.copy()
    np.fill_diagonal(shifted, down(diagonal - shift))
    try:
        factor = np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return False
    return bool(np.isfinite(np.diagonal(factor)).all())


@quiet
def dominates(outer: Array, *sandwiches: tuple[Ball, Array]) -> bool:
    """Prove that `outer - sum(F.T @ P @ F)` is positive definite for all F in their balls.

    Each sandwich is (F, P), with P symmetric, or a vector for a diagonal matrix. `outer` is
    symmetric and may be off by two roundings in each entry.
    """
    factors = [outer, *(a for F, P in sandwiches for a in (F.middle, F.radius, P))]
    if not all((np.abs(factor) < _LARGEST).all() for factor in factors):
        return False
    middle = outer.copy()
    for F, P in sandwiches:
        middle -= F.middle.T @ (P[:, None] * F.middle if P.ndim == 1 else P @ F.middle)
    diagonal = np.diagonal(middle)
    if not (diagonal > 1.0 / _LARGEST).all():
        return False
    # The error is below a symmetric nonnegative R entrywise, hence below diag(R w / w) as a form,
    # for any positive w. That takes only products with vectors.
    w = 1.0 / np.sqrt(diagonal)
    roundings = len(outer) + 2 * max(F.shape[0] for F, _ in sandwiches) + 2 * len(sandwiches) + 4
    error = gamma(roundings) * (np.abs(outer) @ w)
    for F, P in sandwiches:
        size, weight = np.abs(F.middle), np.abs(P)
        sized, spread = size @ w, F.radius @ w
        inner = np.stack([gamma(roundings) * sized + spread, sized + spread], axis=1)
        inner = weight[:, None] * inner if P.ndim == 1 else weight @ inner
        error += inner[:, 0] @ size + inner[:, 1] @ F.radius
    underflow = TINY * _LARGEST**3
    return is_definite(middle, above(error / w, 3 * roundings) + underflow)
