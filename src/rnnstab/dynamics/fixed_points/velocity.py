"""The velocity `step(x) - x` under a constant input, and local ways to make it small."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnstab.dynamics.linearised import Linearised, tangent
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program import evaluation
from rnnstab.program.adjoint import pull_back
from rnnstab.program.rewriting import in_single_precision
from rnnstab.search.equilibria import ROUNDING, solve_periodic
from rnnstab.solvers.newton import Rows

# A state is a fixed point if no entry moves by more than this, relative to max(1, its max norm).
TOLERANCE = 1e-11
SINGULAR = 1e6  # a gain of the inverse of J - I that suggests a continuum


class Velocity:
    """A function of states, which are rows. Callers silence NumPy's warnings of overflow."""

    @quiet
    def __init__(self, net: Network, u: Array) -> None:
        self.net, self.u, self.domain = net, u, net.domain
        self._linearised = Linearised(net)
        self._single = in_single_precision(net.program)

    @property
    def solve_cost(self) -> int:
        """The cube of the dimension in which linear systems are solved."""
        return self._linearised.cost

    def __call__(self, x: Array) -> Array:
        return evaluation.step(self.net.program, x, self.u) - x

    def residuals(self, x: Array) -> Array:
        residuals: Array = np.abs(self(x)).max(axis=1)
        return residuals

    def is_fixed(self, x: Array) -> NDArray[np.bool_]:
        inside = np.abs(x - self.confine(x)).max(axis=1) <= TOLERANCE
        fixed: NDArray[np.bool_] = inside & (self.residuals(x) <= TOLERANCE * magnitude(x))
        return fixed

    def confine(self, x: Array) -> Array:
        return np.clip(x, self.domain.low, self.domain.high)

    def solve(self, x: Array, b: Array, shift: Array | float = 1e-14) -> Array:
        """For each row, the d with `(J - (1 + shift) I) d = b`."""
        return self._linearised.solve(x, self.u, b, shift) if len(x) else b

    def solve_roughly(self, x: Array, b: Array) -> Array:
        d = self._linearised.solve(x, self.u, b, 1e-12, rough=True)
        singular = ~np.isfinite(d.sum(axis=1))
        d[singular] = self.solve(x[singular], b[singular], 1e-9)
        return d

    def stride(self, x: Array, shifts: Array, reach: float) -> tuple[Array, Array]:
        """One implicit step that stands for `1 / shift` plain ones, and the shifts for the next,
        which keep a step's root mean square within `reach`."""
        d = self._linearised.solve(x, self.u, -self(x), shifts, rough=True)
        length = rms(d)
        x = self.confine(x + np.fmin(1.0, reach / length)[:, None] * d)
        return x, shifts * np.clip(2.0 * length / reach, 0.3, 3.0)

    def polish(self, x: Array) -> Array:
        """Newton's method to the limit of the arithmetic, with steps that do not slide along a
        continuum of fixed points."""

        def direction(points: Any, _: Rows, values: Any) -> Array:
            return self.solve(points, values, np.clip(np.abs(values).max(axis=1), 1e-9, 1e-4))

        return self._solved(x, direction, 0.01 * TOLERANCE)

    def sharpen(self, x: Array) -> Array:
        """Full Newton steps, which also settle the slowest directions."""
        return self._solved(x, lambda points, _, values: self.solve(points, values), ROUNDING)

    def _solved(self, x: Array, direction: Any, tol: float) -> Array:
        program, inputs = self.net.program, self.u[None]
        return solve_periodic(program, x, inputs, tol=tol, max_steps=40, direction=direction).points

    def descend(self, starts: Array, steps: int) -> Array:
        """Lower the speed by gradient descent with momentum, in single precision.

        A step takes two matrix products for the whole batch, about a hundredth of a Newton step.
        """
        program, u = self._single, self.u.astype(np.float32)
        x: Any = starts.astype(np.float32)
        motion, momentum = np.zeros_like(x), np.float32(1.0 - min(0.1, 12.0 / steps))
        for k in range(steps):
            registers = evaluation.evaluate(program, x, u)  # type: ignore[arg-type]
            r = evaluation.result(program, registers) - x
            gradient, speed = pull_back(program, registers, r)[0] - r, np.vecdot(r, r)
            if k == 0:
                bent = tangent(program, registers, gradient) - gradient
                rate = np.vecdot(gradient, gradient) / (np.vecdot(bent, bent) + 1e-30)
                rate, first, best = 0.7 * np.fmin(rate, np.median(rate)), speed, x.copy()
                lowest = speed.copy()
            if k % 10 == 9:
                better, wild = speed < lowest, ~(speed <= first)
                best[better], lowest[better] = x[better], speed[better]
                x[wild], motion[wild], gradient[wild] = best[wild], 0.0, 0.0
                rate[wild] *= 0.3
            gradient *= rate[:, None]
            motion *= momentum
            motion -= gradient
            x += motion
        return self.confine(best.astype(np.float64))


def magnitude(x: Array) -> Array:
    """The max norm of each row, or 1 if that is more."""
    sizes: Array = np.abs(x).max(axis=1, initial=1.0)
    return sizes


def rms(x: Array) -> Array:
    sizes: Array = np.sqrt(np.vecdot(x, x) / x.shape[-1])
    return sizes


def squared_distances(a: Array, b: Array) -> Array:
    """Between each row of `a` and each of `b`, good to 1e-15 of their squared norms."""
    squares: Array = np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2.0 * (a @ b.T)
    return squares


def distinct(x: Array, apart: float | Array) -> Rows:
    """The rows that are farther than `apart`, in the max norm, from every earlier such row."""
    weights = np.random.default_rng(0).standard_normal(x.shape[1])
    keys = x @ (weights / np.abs(weights).sum())  # rows are at least as far apart as their keys
    order, reach = np.argsort(keys), np.broadcast_to(apart, len(x))
    lows = np.searchsorted(keys[order], keys - reach, side="left")
    highs = np.searchsorted(keys[order], keys + reach, side="right")
    kept = np.ones(len(x), dtype=bool)
    for row in np.flatnonzero(highs - lows > 1):
        if kept[row]:
            near = order[lows[row] : highs[row]]
            near = near[(near > row) & kept[near]]
            kept[near[np.abs(x[near] - x[row]).max(axis=1) <= reach[row]]] = False
    return np.flatnonzero(kept)
