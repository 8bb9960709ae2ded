"""Prove that an equilibrium attracts its neighbourhood."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rnnstab.bounds.regional import RegionalCertificate
from rnnstab.intervals import Array, Ball, Interval
from rnnstab.intervals.definite import dominates
from rnnstab.intervals.rounding import above, down, quiet
from rnnstab.networks import Network
from rnnstab.program.tight import enclose_jacobian
from rnnstab.proofs.stable.quadratic import Quadratic


@dataclass(frozen=True, eq=False)
class LocalProof:
    """Under the constant `input`, an equilibrium lies within rounding of `state`, and every run
    that starts within `radius` of `state` (max norm) closes in on it as `C * rate**k`.

    `certificate` can be saved and verified. It is None where an ellipsoid proved more.
    """

    state: Array
    input: Array
    rate: float
    radius: float
    certificate: RegionalCertificate | None = None

    def around(self, state: Array) -> "LocalProof | None":
        """This proof, with a radius that also holds around `state`; None if that is too far."""
        distance = (Interval.of(self.state) - state).magnitude.max()
        radius = float(down(self.radius - distance))
        return replace(self, radius=radius) if radius > 0 else None


class Ellipsoids:
    """Tests ellipsoids `eᵀ P e <= size²` around an equilibrium that is within `error` of `state`.

    They prove far less than ranges do, but serve networks that are too large for those.
    P is symmetric.
    """

    @quiet
    def __init__(self, net: Network, state: Array, u: Array, error: Array, P: Array) -> None:
        self._net, self._state, self._input, self._error, self._P = net, state, u, error, P
        metric = Quadratic(P, np.empty(0))
        self._reach = metric.reach()  # finite only if P is definite
        self._cube = float(metric.length(np.ones(len(state))))

    @quiet
    def attracts(self, radius: float, rate: float) -> LocalProof | None:
        """An ellipsoid that holds the cube, and on which the step contracts, is never left."""
        size = above((radius + self._error.max()) * self._cube, 2)
        extent = above(size * self._reach + self._error, 2)
        if not (radius > 0 and 0 < rate < 1 and np.isfinite(extent).all()):
            return None
        box = Interval.around(self._state, extent)
        J = enclose_jacobian(self._net.program, box, Interval.of(self._input))
        # |(J + Δ) e|² <= (1 + ε) (|J e|² + |Δ e|² / ε), which is far tighter than bounding the
        # cross term entry by entry when P is ill-conditioned. ε = 4^-k keeps the scaling exact.
        k = math.ceil(-math.log(1.0 - rate, 4))
        spread = Ball(np.zeros(J.shape), np.ldexp(J.radius, k))
        outer = (Interval.of(rate) * rate / (Interval.of(4.0**-k) + 1.0)).low * self._P
        if not dominates(outer, (Ball.of(J.middle), self._P), (spread, self._P)):
            return None
        return LocalProof(self._state, self._input, rate, radius)
