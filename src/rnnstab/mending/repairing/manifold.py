"""Periodic orbits of one period, as points (start, inputs) on the surface where a run closes.

Under fixed inputs an orbit vanishes at a fold, though the trouble has only moved to other inputs.
On this surface it can be followed round the fold, and so can its modes.
"""

from typing import Any, NamedTuple

import numpy as np

from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.program.differentials import full_jacobian
from rnnstab.program.operations import Program
from rnnstab.running import pull_back_compiled, run_compiled
from rnnstab.solvers.newton import Roots, Rows, chunks, damped

NUDGE = 1e-6  # of a run, for the derivative of a Jacobian
SLOW = 2e-4  # an orbit is taken not to follow where its equations are nearer than this to singular
NEWTON_STEPS, TOLERANCE = 8, 1e-7


class Linearised(NamedTuple):
    """The states of a period from each point, and the derivatives of its end in that point."""

    paths: Array
    derivatives: Array

    @property
    def monodromies(self) -> Array:
        return self.derivatives[..., : self.paths.shape[-1]]


class Surface:
    """A point is a row: the start, and then the inputs of `period` steps, which are in `box`."""

    def __init__(self, program: Program, box: Box, period: int) -> None:
        self._program, self._period, self._size = program, period, program.state_size
        free = np.full(self._size, np.inf)
        self._low, self._high = np.r_[-free, *[box.low] * period], np.r_[free, *[box.high] * period]

    def split(self, points: Array) -> tuple[Array, Array]:
        """The starts, and the inputs as (points, period, m)."""
        starts, inputs = np.hsplit(self.inside(points), [self._size])
        return starts, inputs.reshape(len(points), self._period, self._program.input_size)

    def inside(self, points: Array) -> Array:
        clipped: Array = np.clip(points, self._low, self._high)
        return clipped

    def scales(self, points: Array) -> Array:
        """What counts as a whole unit of each coordinate."""
        return np.where(np.isfinite(widths := self._high - self._low), widths, 1 + np.abs(points))

    def _runs(self, starts: Array, inputs: Array) -> Array:
        """(period + 1, points, n)."""
        return np.concatenate(
            [starts[None], run_compiled(self._program, starts, inputs.swapaxes(0, 1))]
        )

    def linearised(self, points: Array) -> Linearised:
        starts, inputs = self.split(points)
        paths, size, whole = self._runs(starts, inputs)[:-1].swapaxes(0, 1), self._size, []
        for rows in chunks(np.arange(len(paths)), self._period * size * (size + inputs.shape[2])):
            steps = full_jacobian(self._program, paths[rows], inputs[rows]).swapaxes(0, 1)
            parts = [steps[-1]]
            for step in steps[-2::-1]:
                parts.append(parts[-1][..., :size] @ step)
            by_input = (part[..., size:] for part in parts[::-1])
            whole.append(np.concatenate([parts[-1][..., :size], *by_input], axis=-1))
        return Linearised(paths, np.nan_to_num(np.concatenate(whole), posinf=0.0, neginf=0.0))

    def _normals(self, points: Array, derivatives: Array) -> tuple[Array, Array]:
        """The derivatives of a run's failure to close, and the way back for each such failure.

        That is the shortest way, and leaves inputs alone that are at an end of their range.
        """
        normals = derivatives - np.eye(*derivatives.shape[1:])
        free = (self._low < points) & (points < self._high)
        leaning = normals * (free * self.scales(points) ** 2)[:, None]
        gram = leaning @ normals.mT
        damping = SLOW**2 + 1e-12 * np.abs(gram).max(axis=(1, 2), keepdims=True)
        return normals, np.linalg.solve(gram + damping * np.eye(self._size), leaning)

    def nearest(self, points: Array, budget: Budget) -> Roots:
        """The points of the surface that are near these."""

        def residual(points: Any, _: Rows) -> Array:
            runs = self._runs(*self.split(points))
            gaps: Array = runs[-1] - runs[0]
            return gaps

        def direction(points: Any, _: Rows, gaps: Any) -> Array:
            ways = self._normals(points, self.linearised(points).derivatives)[1]
            moves: Array = (gaps[:, None] @ ways)[:, 0]
            return moves

        entries = self._size * points.shape[1]
        roots = damped(residual, direction, points, entries, TOLERANCE, NEWTON_STEPS, budget)
        return roots._replace(points=self.inside(roots.points))

    def gradients(
        self, points: Array, at: Linearised, right: Array, left: Array, follows: Array
    ) -> tuple[Array, Array]:
        """Of `Re(left · M right)`, with M the monodromy: in the weights, and along the surface.

        A point stays on the surface as the weights move, if it `follows`. `M right` is a difference
        of runs, so the reverse mode of those runs is all that it takes.
        """
        (starts, inputs), count = self.split(points), len(points)
        offsets = NUDGE * np.stack([0 * right.real, right.real, right.imag], axis=1)
        fed = np.repeat(inputs, 3, axis=0)
        runs = self._runs((starts[:, None] + offsets).reshape(-1, self._size), fed)[:-1]

        def pulled(states: Array, u: Array, last: Array) -> tuple[Array, Array]:
            cotangent = np.zeros(states.shape)
            cotangent[-1] = last.reshape(-1, self._size)
            found = pull_back_compiled(self._program, states, u.swapaxes(0, 1), cotangent, count)
            by_point = np.hstack([found.start, *found.inputs]).reshape(count, -1, points.shape[1])
            return found.weights, np.nan_to_num(by_point.sum(axis=1), posinf=0, neginf=0)

        ends = np.stack([left.imag - left.real, left.real, -left.imag], axis=1) / NUDGE
        weights, by_point = pulled(runs, fed, ends)
        normals, ways = self._normals(points, at.derivatives)
        through = -(ways @ by_point[..., None])[..., 0] * follows[:, None]
        weights = weights + pulled(at.paths.swapaxes(0, 1), inputs, through)[0]
        along = by_point + (through[:, None] @ normals)[:, 0]
        blocked = np.where(along > 0, points >= self._high, points <= self._low)
        uphill = np.where(blocked, 0.0, along * self.scales(points)) * follows[:, None]
        return np.nan_to_num(weights, posinf=0, neginf=0), uphill
