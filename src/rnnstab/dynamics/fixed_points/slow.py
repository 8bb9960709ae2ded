"""Slow points: local minima of the speed `|step(x) - x|` that are not fixed points."""

import numpy as np

from rnnstab.dynamics.fixed_points.velocity import Velocity, distinct, magnitude, rms
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.program.differentials import jacobian
from rnnstab.solvers.newton import chunks, solve_each

_STARTS, _MOST_STEPS = 256, 100
_SHARES = (0.1, 0.3, 0.5, 0.7)  # of the way to a slower point, where a wall is looked for
_WORK = 2**29  # candidates times the cube of the state's size


@quiet
def slow_points(velocity: Velocity, starts: Array, scale: float) -> Array:
    """Those of the minima below `starts` that move at under half the usual speed, slowest first."""
    starts, size = velocity.confine(starts[:_STARTS]), starts.shape[1]
    around = starts + scale * np.random.default_rng(0).standard_normal(starts.shape)
    usual = np.median(rms(velocity(velocity.confine(around))))
    x = velocity.descend(starts, 300)
    x = x[distinct(x, 0.05 * scale)]
    # One Newton step tells the points that are merely still on their way to a fixed point.
    r = velocity(x)
    after = rms(velocity(x - velocity.solve(x, r)))
    order = np.argsort(np.where(after < 0.3 * rms(r), np.inf, rms(r)))
    x = x[order[: np.clip(_WORK // size**3, 2, 64)]]
    parts = [_minimise(velocity, x[rows]) for rows in chunks(np.arange(len(x)), size**2)]
    x = np.vstack([starts[:0], *parts])
    speeds = rms(velocity(x))
    x = x[np.argsort(speeds)[: int((speeds < 0.5 * usual).sum())]]
    x = x[~velocity.is_fixed(x)]
    x = x[distinct(x, 0.02 * scale)]
    return x[[_is_walled_off(velocity, x[row], x[:row]) for row in range(len(x))]]


def _is_walled_off(velocity: Velocity, point: Array, slower: Array) -> bool:
    """Descent can stall anywhere along a flat valley or a kink; only the slowest point counts."""
    between = [rms(velocity(point + share * (slower - point))) for share in _SHARES]
    return bool((np.max(between, axis=0) > 1.01 * rms(velocity(point))).all())


def _minimise(velocity: Velocity, x: Array) -> Array:
    """Levenberg and Marquardt's method. Only the rows that come to rest are returned."""
    eye, damping = np.eye(x.shape[1]), np.full(len(x), 1e-3)
    r, rows = velocity(x), np.arange(len(x))
    for _ in range(_MOST_STEPS):
        A = jacobian(velocity.net.program, x[rows], velocity.u) - eye
        normal = A.mT @ A + damping[rows, None, None] * eye
        d = -solve_each(normal, (r[rows, None, :] @ A)[:, 0])
        trial = velocity.confine(x[rows] + d)
        after = velocity(trial)
        gain = 1.0 - rms(after) / rms(r[rows])
        better = gain > 0
        x[rows[better]], r[rows[better]] = trial[better], after[better]
        damping[rows] *= np.where(better, 0.4, 4.0)
        moving = np.abs(d).max(axis=1) > 1e-5 * magnitude(trial)
        rows = rows[(moving & (np.abs(gain) > 1e-8)) | (gain > 1e-4)]
        if not len(rows):
            break
    return np.delete(x, rows, axis=0)
