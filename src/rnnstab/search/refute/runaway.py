"""Refute with a run that grows without bound along a fixed or periodic direction."""

import numpy as np

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.program.differentials import jacobian
from rnnstab.program.evaluation import step
from rnnstab.search.equilibria import monodromy, orbits_from
from rnnstab.search.refute.neutral import MOST_STATES, refute_drifting
from rnnstab.search.refute.search_space import SearchSpace
from rnnstab.search.refute.witnesses import Refutation, accepted
from rnnstab.solvers.riccati import stein

_FAR = 1e30  # where a bias is lost in rounding
_SHRINKING = -0.05  # a direction whose smoothed growth falls below this is dropped
_STEPS = 400
_LONGEST_PERIOD = 12


@quiet
def refute_runaway(space: SearchSpace, u: Array, seeds: Array, budget: Budget) -> Refutation | None:
    """Follow directions far from the origin, where biases no longer count (power iteration)."""
    program = space.net.program
    if space.is_bounded:
        return None
    x = np.vstack([seeds[np.argsort(-np.abs(seeds).max(axis=1))[:8]], space.starts(9)[1:]])
    growth = np.zeros(len(x))
    for k in range(_STEPS):
        sizes = np.abs(x).max(axis=1)
        growth = 0.95 * growth + 0.05 * np.log(sizes / _FAR) * (k > 0)
        going = growth > _SHRINKING
        x, growth = x[going] / sizes[going, None], growth[going]
        if not len(x) or budget.expired:
            return None
        x = step(program, _FAR * x, u)
    directions = [x[k] / np.abs(x[k]).max() for k in np.argsort(-growth)[:3] if growth[k] > 0]
    for direction in directions:
        if found := _along(space, direction, u):
            return found
    # With no one fastest direction there is no narrow cone, but there may be an orthant.
    for direction in directions if space.net.state_size <= MOST_STATES else ():
        run = orbits_from(program, 1e6 * direction[None], np.tile(u, (_LONGEST_PERIOD, 1)))[0]
        if found := refute_drifting(space.net, run, u, budget):
            return found
    return None


def _along(space: SearchSpace, direction: Array, u: Array) -> Refutation | None:
    program, inputs = space.net.program, np.tile(u, (_LONGEST_PERIOD, 1))
    run = orbits_from(program, _FAR * direction[None], inputs)[0]
    misses = np.abs(run[1:] / np.abs(run[1:]).max(axis=1, keepdims=True) - direction).max(axis=1)
    period = 1 + int(np.argmax(misses <= 3 * np.nanmin(misses, initial=np.inf) + 1e-3))
    M = monodromy(jacobian(program, run[:period], inputs[:period]))
    if not np.isfinite(M).all():
        return None
    values, vectors = np.linalg.eig(M)
    top, *others = np.argsort(-np.abs(values))
    fastest, floor = values[top].real, max(1.0, np.abs(values[others]).max(initial=0.0))
    if not fastest > floor:
        return None
    direction = vectors[:, top].real * np.sign(vectors[:, top].real @ direction)
    lead = int(np.abs(direction).argmax())
    direction = direction / abs(direction[lead])
    across = M - np.outer(direction, M[lead] * direction[lead])
    Q = stein(across / (floor + 0.3 * (fastest - floor)))
    if Q is None:
        return None
    growth, domain = float(floor + 0.6 * (fastest - floor)), space.net.domain
    for size in (1e3, 1e6, 1e10, 1e16, _FAR):
        start = np.clip(size * direction, domain.low, domain.high)[None, None]
        if found := accepted(space.net, "escape", inputs[:period], start, growth, 2.0 * Q[None]):
            return found
    return None
