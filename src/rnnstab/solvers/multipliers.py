"""The multipliers of a system's channels under which its gain from input to output is least.

Let Z and Y be the transfer matrices from the channels and the inputs to the channels and to the
outputs. At each frequency, `S = diag(λ, t I) - Z* diag(λ) Z - Y* Y` must be positive definite, and
the gain is then √t. That is linear in λ and t, so a primal-dual interior-point method solves it,
with one unknown for each channel. A semidefinite solver would have one for each entry of P.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import Budget
from rnnstab.solvers.riccati import Floats

Responses: TypeAlias = NDArray[np.complex128]

_GAP = 0.06  # of t, at which to stop; the gain is then well within half as much of the least
_MOST_STEPS = 60
_INSIDE, _SHORTER = 0.9, 0.7  # the share of the way to the boundary, and of a step that crosses it
_LEAST = 1e-60  # keeps a system with no path from input to output well posed


def least_gain(responses: Responses, start: Floats, budget: Budget) -> tuple[Floats, float] | None:
    """Multipliers, and the gain that they give on these frequencies.

    `responses` is (frequencies, channels and outputs, channels and inputs). The multipliers in
    `start` must hold the loop's own gain below 1, or the result is None.
    """
    problem = _Problem(responses, len(start))
    try:
        multipliers = problem.solve(problem.inside(start), budget)[:-1] if len(start) else start
        return multipliers, float(np.sqrt(problem.least_t(multipliers)))
    except np.linalg.LinAlgError:
        return None


class _Problem:
    """The unknowns x are λ and then t. X is the dual of S, and `duals` that of x > 0."""

    def __init__(self, responses: Responses, count: int) -> None:
        self.count, self.Z, self.Y = count, responses[:, :count], responses[:, count:]
        self.Z_star, self.outputs = _adjoint(self.Z), _adjoint(self.Y) @ self.Y
        self.entries = np.arange(responses.shape[2])
        self.firsts = np.arange(count + 1)  # all inputs share t

    def linear(self, x: Floats) -> Responses:
        """The part of S that depends on x."""
        S: Responses = (self.Z_star * -x[:-1]) @ self.Z
        S[:, self.entries, self.entries] += x[np.minimum(self.entries, self.count)]
        return S

    def least_t(self, multipliers: Floats) -> float:
        S = self.linear(np.append(multipliers, 0.0)) - self.outputs
        w, u = slice(self.count), slice(self.count, None)
        needed = S[:, u, w] @ np.linalg.solve(S[:, w, w], S[:, w, u]) - S[:, u, u]
        return max(float(np.linalg.eigvalsh(needed).max()), _LEAST)

    def inside(self, multipliers: Floats) -> Floats:
        """A point with room to spare: multipliers large enough to pay for the outputs too."""
        w = slice(self.count)
        loop = self.linear(np.append(multipliers, 0.0))[:, w, w]
        shares = np.linalg.solve(np.linalg.cholesky(loop), _adjoint(self.Y[:, :, w]))
        multipliers = multipliers * max(2 * (np.abs(shares) ** 2).sum(axis=(1, 2)).max(), _LEAST)
        return np.append(multipliers, 2 * self.least_t(multipliers))

    def solve(self, x: Floats, budget: Budget) -> Floats:
        """Follow the central path in the HKM direction. Every x on the way is feasible."""
        S = self.linear(x) - self.outputs
        pairs = len(S) * len(self.entries) + len(x)
        mean, shrink, infeasible = x[-1] / pairs, 0.5, 1.0
        X, duals = mean * np.linalg.inv(S), mean / x
        for _ in range(_MOST_STEPS):
            mean = (np.vdot(X, S).real + duals @ x) / pairs
            if max(mean * pairs / x[-1], infeasible) < _GAP or budget.expired:
                break
            inverse, target = np.linalg.inv(S).astype(np.complex128, copy=False), shrink * mean
            schur, slopes = self._newton(X, inverse)
            wanted = target * (slopes * x + 1.0)  # in units of x, whose entries differ vastly
            wanted[-1] -= x[-1]
            dx = x * np.linalg.solve(schur * np.outer(x, x) + np.diag(duals * x), wanted)
            dS = self.linear(dx)
            coupled = X @ dS @ inverse
            dX = target * inverse - X - 0.5 * (coupled + _adjoint(coupled))
            d_duals = (target - duals * (x + dx)) / x
            forward, dual = _length(S, dS, x, dx), _length(X, dX, duals, d_duals)
            if not forward:
                break
            x, S = x + forward * dx, S + forward * dS
            X, duals, infeasible = X + dual * dX, duals + dual * d_duals, infeasible * (1 - dual)
            shrink = max(1.0 - min(forward, dual), 0.1)
        return x

    def _newton(self, X: Responses, inverse: Responses) -> tuple[Floats, Floats]:
        """`tr(A_i X A_j S⁻¹)` and `tr(A_i S⁻¹)`, where each `A_i = ∂S/∂x_i` has a low rank."""
        count, firsts = self.count, self.firsts
        mixed = self.Z @ X, self.Z @ inverse
        far = mixed[0] @ self.Z_star, mixed[1] @ self.Z_star
        schur, cross = _products(X, inverse), _products(*mixed)
        schur[:count] -= cross
        schur[:, :count] -= cross.T
        schur[:count, :count] += _products(*far)
        slopes = np.einsum("fii->i", inverse).real.copy()
        slopes[:count] -= np.einsum("fii->i", far[1]).real
        schur = np.add.reduceat(np.add.reduceat(schur, firsts, 0), firsts, 1)
        return schur, np.add.reduceat(slopes, firsts)


def _length(matrices: Responses, change: Responses, vector: Floats, step: Floats) -> float:
    """How far, up to 1, a step can go while both stay well inside their cones."""
    length = 1.0 / max(_INSIDE, float((-step / vector).max()))
    while length > 1e-6:
        try:
            np.linalg.cholesky(matrices + length * change)
            return _INSIDE * length if np.isfinite(step).all() else 0.0
        except np.linalg.LinAlgError:
            length *= _SHORTER
    return 0.0


def _products(a: Responses, b: Responses) -> Floats:
    total: Floats = (a * b.conj()).real.sum(axis=0)
    return total


def _adjoint(matrices: Responses) -> Responses:
    return matrices.conj().transpose(0, 2, 1)
