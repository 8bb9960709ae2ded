"""Riccati and Stein equations by doubling: each round doubles the horizon that is summed."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import UNLIMITED, Budget

Floats: TypeAlias = NDArray[np.float64]

_ROUNDS = 40


class System(NamedTuple):
    """`x' = A x + B w`, `y = C x + D w`."""

    A: Floats
    B: Floats
    C: Floats
    D: Floats


class BoundedReal:
    """Looks for P ≻ 0 with `[A B]ᵀ P [A B] + [C D]ᵀ [C D] ≺ diag(rate² P, I)`.

    One exists exactly when the system, slowed by `rate`, is stable with a gain below 1.
    """

    def __init__(self, system: System) -> None:
        A, B, C, D = system
        self._possible = True
        if D.any():
            try:
                whiten = np.linalg.inv(np.linalg.cholesky(np.eye(len(D.T)) - D.T @ D))
            except np.linalg.LinAlgError:
                self._possible = False
                return
            B, direct = B @ whiten.T, whiten @ (D.T @ C)
            A, C = A + B @ direct, np.vstack([C, direct])
        self._A, self._G, self._H = A, B @ B.T, C.T @ C

    def solve(self, rate: float, slack: float, budget: Budget = UNLIMITED) -> Floats | None:
        """The least P that leaves `slack` on the state's diagonal, or None."""
        if not self._possible:
            return None
        identity = np.eye(len(self._A))
        A, G, H = self._A / rate, self._G / rate**2, self._H + slack * identity
        probe = np.cos(np.arange(len(A)))
        for _ in range(_ROUNDS):
            loop = G @ H
            probe, gain = _power_steps(loop, H, probe)
            if not gain < 1 or budget.expired:
                return None
            try:
                closed = np.linalg.inv(identity - loop)
            except np.linalg.LinAlgError:
                return None
            onward = closed @ A
            increment = A.T @ (H @ onward)
            H = H + 0.5 * (increment + increment.T)
            doubled = A @ onward
            if not np.diagonal(increment).min() > -slack:
                return None
            if np.vdot(doubled, doubled) * np.diagonal(H).max() < 0.05 * slack:
                return H / rate**2
            A, G = doubled, G + A @ (closed @ G) @ A.T
        return None


def _power_steps(loop: Floats, H: Floats, probe: Floats) -> tuple[Floats, float]:
    """A lower bound on the top eigenvalue of `loop`, which is symmetric in the product of H."""
    for _ in range(3):
        probe = loop @ probe
        probe /= np.abs(probe).max() + 1e-300
    weighted = H @ probe
    return probe, float(weighted @ (loop @ probe) / (weighted @ probe + 1e-300))


def stein(A: Floats, Q: Floats | None = None) -> Floats | None:
    """The solution of `P = Aᵀ P A + Q`, where Q is I by default. None if A is not stable."""
    P = np.eye(len(A)) if Q is None else Q
    for _ in range(_ROUNDS):
        P, A = P + A.T @ P @ A, A @ A
        size = np.vdot(A, A)
        if not size < 1e100:
            return None
        if size < 1e-4:
            return 0.5 * (P + P.T)
    return None
