"""The feedback matrices that pass the circle criterion, as the image of free parameters.

A loop of slopes in [0, 1] round a transfer matrix G contracts at `rate` if, for a diagonal D,
`I - Herm(D G(z) D⁻¹)` is positive on `|z| = rate`. By the Fejér-Riesz theorem it is then
`Z(z)* Z(z)` for a matrix polynomial Z whose stacked coefficients have orthonormal columns. So any
such stack and any D give a stable matrix, and every matrix that passes the test arises so.
With one delay and no leak, `W = -2 rate D⁻¹ Z₀ᵀ Z₁ D`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rnnstab.intervals import Array
from rnnstab.mending.descent import least_distance
from rnnstab.mending.tape import NUMPY, Backend, Parameters, Tensor, gradients, leaves
from rnnstab.networks import Tanh

# The entries of D lie within exp(±this), where a search that does not know them finds them soon.
LOG_SCALE_LIMIT = 2.5
RIDGE = 1e-9  # keeps the factorisation defined; it only moves the result inward
# The projection ends once three steps gain under 1%, which is finer than a user would notice.
MOST_STEPS, TOLERANCE = 500, 1e-2


@dataclass(frozen=True, eq=False)
class PassiveSet:
    """Matrices `[W_1; ...; W_delays]`, stacked by rows, for `units` units.

    `slope` bounds the activation's. It acts on W's rows, or on its columns in a rate network.
    A leak needs one delay, and `rate > 1 - leak`. Unequal leaks get the smaller set of a gain test.
    """

    units: int
    rate: float
    delays: int = 1
    leak: float | Array = 1.0
    slope: float | Array = 1.0
    activation_first: bool = False

    @cached_property
    def _unequal_leaks(self) -> bool:
        return np.ndim(self.leak) > 0

    @cached_property
    def _mixing(self) -> tuple[float, float]:
        """The entries of [[1, -k], [-k, 1]]^(-1/2), which centres the circle that a leak traces."""
        k = 0.0 if self._unequal_leaks else float(1 - self.leak) / self.rate
        wide, narrow = (1 - k) ** -0.5, (1 + k) ** -0.5
        return (wide + narrow) / 2, (wide - narrow) / 2

    @cached_property
    def _gains(self) -> tuple[Array, Array]:
        """Factors of W's rows and columns, on top of those in D."""
        kept, ones = 1 - self.leak, np.ones(self.units)
        if self._unequal_leaks:
            loop = (self.rate - kept) / self.leak
        else:
            loop = -2 * (self.rate**2 - kept**2) / (self.leak * self.rate)
        before, after = ones / self.slope, ones * loop
        rows, columns = (after, before) if self.activation_first else (before, after)
        return np.outer(self.rate ** np.arange(self.delays), rows)[..., None], columns

    def scales(self, ops: Backend, log_scales: Tensor) -> Tensor:
        """The diagonal of D."""
        return (ops.activate(Tanh(), log_scales / LOG_SCALE_LIMIT) * LOG_SCALE_LIMIT).exp()

    def is_whole_near(self, scales: Array) -> bool:
        """Whether nothing but the test limits the set around a member with these scales."""
        return not self._unequal_leaks and np.ptp(np.log(scales)) < LOG_SCALE_LIMIT

    def matrix(self, ops: Backend, factors: Tensor, log_scales: Tensor) -> Tensor:
        """The member given by `factors` ((delays + 1) units, units) and `log_scales` (units)."""
        n, Z = self.units, ops.orthonormalize(factors, RIDGE)
        own, other = self._mixing
        if self._unequal_leaks:
            core = Z[n:]
        elif other:
            X, Y = Z[:n], Z[n:]
            core = (X * own + Y * other).T @ (X * other + Y * own)
        else:
            lags = range(n, (self.delays + 1) * n, n)
            core = ops.concatenate([Z[:-lag].T @ Z[lag:] for lag in lags])
        d, (rows, columns) = self.scales(ops, log_scales), map(ops.constant, self._gains)
        return (core.reshape(-1, n, n) * (rows / d[:, None]) * (columns * d)).reshape(-1, n)

    def nearest(self, W: Array) -> Parameters:
        """The parameters of the member nearest to W in the Frobenius norm."""
        # Shorter steps in D even out the curvature, as each entry moves a whole row and column.
        pace = 1 / max(1.0, float(np.linalg.norm(W)) / np.sqrt(self.units))

        def distance(parameters: Parameters) -> tuple[float, Parameters]:
            nodes = leaves(parameters)
            member = self.matrix(NUMPY, nodes["factors"], nodes["log_scales"] * pace)
            gap = member.value - W
            return float(np.vdot(gap, gap)) / 2, gradients(member, gap, nodes)

        start = {"factors": self._first_guess(W), "log_scales": np.zeros(self.units)}
        floor = 1e-16 * float(np.vdot(W, W))
        found = least_distance(distance, start, steps=MOST_STEPS, tolerance=TOLERANCE, floor=floor)
        Z = NUMPY.orthonormalize(NUMPY.constant(found["factors"]), RIDGE).value
        return {"factors": Z, "log_scales": found["log_scales"] * pace}

    def _first_guess(self, W: Array) -> Array:
        """Factors that are right to first order in W."""
        (rows, columns), n = self._gains, self.units
        X, Y = np.eye(n), (W.reshape(-1, n, n) / rows / columns).reshape(-1, n)
        Y = Y / max(1.0, 2 * float(np.linalg.norm(Y)) / np.sqrt(n))
        own, other = self._mixing
        if other:
            X, Y = X * own - Y * other, Y * own - X * other
        guess: Array = NUMPY.orthonormalize(NUMPY.constant(np.vstack([X, Y])), RIDGE).value
        return guess
