"""Refute with a constant input: run from many starts, then solve for the equilibria."""

import numpy as np

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.program.evaluation import step
from rnnstab.search.equilibria import affordable, solve_periodic, spread_out
from rnnstab.search.refute.runaway import refute_runaway
from rnnstab.search.refute.search_space import SearchSpace
from rnnstab.search.refute.witnesses import Refutation, refute_with

_STEPS = 200
_NEWTON_FLOPS = 3e8


@quiet
def refute_at(
    space: SearchSpace, u: Array, budget: Budget, *, effort: int = 1
) -> Refutation | None:
    """Search at one input. Some runs are first driven hard, as a user's signal might drive them."""
    net, count = space.net, 48 * effort
    starts = space.starts(count)
    if not space.is_point:
        driven = slice(count // 2, None)
        push = space.inputs(space.rng.uniform(-1.5, 1.5, (len(starts[driven]), net.input_size)))
        starts[driven] = _settle(space, starts[driven], push, _STEPS // 4, budget)[0]
    ends, centres = _settle(space, starts, u, _STEPS * effort, budget)
    most = min(affordable(net.program, 1, effort * _NEWTON_FLOPS), count)
    # Runs end at attractors, and circle around what repels them.
    guesses = [_distinct(points, 1 + most // 3) for points in (ends, centres)]
    guesses += [np.zeros((1, net.state_size)), starts[1 : 1 + most // 3]]
    points = np.vstack(guesses)
    roots = solve_periodic(net.program, points, np.tile(u, (len(points), 1, 1)), budget=budget)
    found = refute_with(net, roots.points[roots.converged], u[None], budget)
    return found or refute_runaway(space, u, ends, budget)


@quiet
def refute_constant(space: SearchSpace, budget: Budget) -> Refutation | None:
    """Search over constant inputs, and prefer small ones."""
    net, count, runs = space.net, 48, 6
    directions = space.rng.uniform(-1, 1, (count // 2, net.input_size))
    directions[::3] = np.sign(directions[::3])
    directions /= np.abs(directions).max(axis=1, keepdims=True)
    shares = np.linspace(0, 1, count // 2 + 1)[1:, None] ** 1.5 * directions
    inputs = space.inputs(np.stack([shares, -shares], axis=1).reshape(count, -1))
    starts = np.vstack([space.starts(runs) for _ in range(count)])
    ends, centres = _settle(space, starts, np.repeat(inputs, runs, axis=0), _STEPS, budget)
    ends, centres = (points.reshape(count, runs, -1) for points in (ends, centres))
    # Where the runs have neither met nor stopped, look first.
    unsettled = np.fmin(
        np.ptp(ends, axis=1).max(axis=1) + np.abs(ends - centres).max((1, 2)), 1e300
    )
    rows = np.sort(np.argsort(-unsettled)[: affordable(net.program, 1, _NEWTON_FLOPS) // 2 + 2])
    guesses = [np.vstack([_distinct(ends[k], 2), _distinct(centres[k], 1)]) for k in rows]
    owners = np.repeat(rows, [len(points) for points in guesses])
    roots = solve_periodic(net.program, np.vstack(guesses), inputs[owners, None], budget=budget)
    for k in rows:
        if budget.expired:
            break
        points = roots.points[roots.converged & (owners == k)]
        if found := refute_with(net, points, inputs[k, None], budget):
            return found
    worst = int(unsettled.argmax())
    return refute_runaway(space, inputs[worst], ends[worst], budget)


def _settle(
    space: SearchSpace, x: Array, u: Array, steps: int, budget: Budget
) -> tuple[Array, Array]:
    """Where each run ends, and its average over the last half. A run that blows up is held."""
    x, u = space.rough(x), space.rough(u)
    centre = x
    for k in range(steps):
        after = step(space.rough_program, x, u)
        if not np.abs(after).max() < 1e15:
            after = np.where((np.abs(after) < 1e15).all(axis=1, keepdims=True), after, x)
        before, x = x, after
        centre = x if 2 * k <= steps else centre + (x - centre) / (k - steps // 2)
        if k % 8 == 7 and np.abs(x - before).max() < 1e-6:
            return x.astype(np.float64), x.astype(np.float64)
        if budget.expired:
            break
    return x.astype(np.float64), centre.astype(np.float64)


def _distinct(points: Array, most: int) -> Array:
    return points[spread_out(points, most, 1e-3)]
