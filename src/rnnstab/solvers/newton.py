"""Damped Newton's method on many starts at once."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import UNLIMITED, Budget

Floats: TypeAlias = NDArray[np.floating[Any]]
Rows: TypeAlias = NDArray[np.intp]
# Takes points (k, n), and the index of the start that each one came from.
Batched: TypeAlias = Callable[[Floats, Rows], Floats]
# The same and their residuals, and gives the Newton steps to subtract.
Direction: TypeAlias = Callable[[Floats, Rows, Floats], Floats]

_MATRIX_ENTRIES = 2**20  # held at once, which also keeps the deadline and Ctrl-C prompt
_HALVINGS = 12
_LEAST_GAIN = 1e-4  # of the fall that the linearisation promises (Armijo)


class Roots(NamedTuple):
    """Where each start ended, the max norm of its residual, and whether that is within tol."""

    points: NDArray[np.float64]
    residuals: NDArray[np.float64]
    converged: NDArray[np.bool_]


def newton(
    residual: Batched,
    jacobian: Batched,
    starts: Floats,
    *,
    tol: float = 1e-12,
    max_steps: int = 50,
    budget: Budget = UNLIMITED,
) -> Roots:
    """Look for a zero of `residual` from each row of `starts`.

    `residual(x, rows)` gives (k, n) and `jacobian(x, rows)` its derivative, (k, n, n); `rows` lets
    each start have its own parameters. A step is halved until it lowers the residual's 2-norm. A
    start stops when it converges, when no step helps, or when the budget
    expires. A singular or overflowing start spoils no other.
    """

    def direction(x: Floats, rows: Rows, values: Floats) -> Floats:
        return solve_each(jacobian(x, rows), values)

    entries = np.shape(starts)[1] ** 2
    return damped(residual, direction, starts, entries, tol, max_steps, budget)


def damped(
    residual: Batched,
    direction: Direction,
    starts: Floats,
    entries_per_row: int,
    tol: float,
    max_steps: int,
    budget: Budget = UNLIMITED,
) -> Roots:
    """`newton`, for a caller whose `direction(x, rows, residuals)` solves the linear systems."""
    points = np.array(starts, dtype=np.float64)
    norms = np.full(len(points), np.inf)
    with np.errstate(all="ignore"):
        for rows in chunks(np.arange(len(points)), entries_per_row):
            values = np.array(residual(points[rows], rows))
            for step in range(max_steps + 1):
                norms[rows] = np.fmin(np.abs(values).max(axis=1), np.inf)
                going = (tol < norms[rows]) & (norms[rows] < np.inf)
                if not going.any() or step == max_steps or budget.expired:
                    break
                rows, values = rows[going], values[going]
                directions = direction(points[rows], rows, values)
                moved = _backtrack(residual, points, rows, values, directions)
                rows, values = rows[moved], values[moved]
    return Roots(points, norms, norms <= tol)


def _backtrack(
    residual: Batched, points: Floats, rows: Rows, values: Floats, directions: Floats
) -> NDArray[np.bool_]:
    """Update `points` and `values` in place, and tell which rows found a step that helps."""
    before = np.linalg.norm(values, axis=1)
    moved = np.zeros(len(rows), dtype=bool)
    for halvings in range(_HALVINGS):
        left, length = np.flatnonzero(~moved), 0.5**halvings
        if not len(left):
            break
        trial = points[rows[left]] - length * directions[left]
        after = residual(trial, rows[left])
        better = np.linalg.norm(after, axis=1) < (1.0 - _LEAST_GAIN * length) * before[left]
        points[rows[left[better]]], values[left[better]] = trial[better], after[better]
        moved[left[better]] = True
    return moved


def chunks(rows: Rows, entries_per_row: int) -> list[Rows]:
    """Split `rows` into runs whose matrices fit in a few megabytes."""
    size = max(_MATRIX_ENTRIES // max(entries_per_row, 1), 1)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def solve_each(matrices: Floats, vectors: Floats) -> Floats:
    """Solve each system; a singular one by least squares, and one that is not finite as NaN."""
    try:
        solutions: Floats = np.linalg.solve(matrices, vectors[..., None])[..., 0]
    except np.linalg.LinAlgError:
        if len(vectors) > 1:
            halves = zip(np.array_split(matrices, 2), np.array_split(vectors, 2), strict=True)
            return np.concatenate([solve_each(*half) for half in halves])
        if not (np.isfinite(matrices).all() and np.isfinite(vectors).all()):
            return np.full_like(vectors, np.nan)
        solutions = np.linalg.lstsq(matrices[0], vectors[0])[0][None]
    return solutions
