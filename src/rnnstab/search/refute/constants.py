"""Refute with a constant input: run from many starts, then solve for the equilibria."""

import numpy as np

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.program.evaluation import step
from rnnstab.running.long_runs import Runs, Stretch, stages
from rnnstab.search.equilibria import affordable, solve_periodic, spread_out
from rnnstab.search.refute.runaway import refute_runaway
from rnnstab.search.refute.search_space import SearchSpace
from rnnstab.search.refute.witnesses import Refutation, refute_with

_STEPS = 200
_STARTS, _RUNS_PER_INPUT = 48, 6
_NEWTON_FLOPS = 3e8  # for one step on all the guesses
_STRIDE = 8  # steps between looks at whether the runs have stopped
_STOPPED, _BLOWN_UP = 1e-6, 1e15  # both well within single precision, whose squares must fit too


@quiet
def refute_at(
    space: SearchSpace, u: Array, budget: Budget, *, effort: int = 1
) -> Refutation | None:
    """Search at one input. Some runs are first driven hard, as a user's signal might drive them."""
    net, count = space.net, _STARTS * effort
    starts = space.starts(count)
    if not space.is_point:
        driven = slice(count // 2, None)
        push = space.inputs(space.rng.uniform(-1.5, 1.5, (len(starts[driven]), net.input_size)))
        starts[driven] = settle(space, starts[driven], push, _STEPS // 4, budget)[0]
    ends, centres = settle(space, starts, u, _STEPS * effort, budget)
    most = min(affordable(net.program, 1, effort * _NEWTON_FLOPS), count)
    # Runs end at attractors, and circle around what repels them.
    guesses = [_distinct(points, 1 + most // 3) for points in (ends, centres)]
    guesses += [np.zeros((1, net.state_size)), starts[1 : 1 + most // 3]]
    points = np.vstack(guesses)
    roots = solve_periodic(net.program, points, u[None], budget=budget)
    found = refute_with(net, roots.points[roots.converged], u[None], budget)
    return found or refute_runaway(space, u, ends, budget)


@quiet
def refute_constant(space: SearchSpace, budget: Budget) -> Refutation | None:
    """Search over constant inputs, and prefer small ones."""
    net, count, runs = space.net, _STARTS, _RUNS_PER_INPUT
    directions = space.rng.uniform(-1, 1, (count // 2, net.input_size))
    directions[::3] = np.sign(directions[::3])
    directions /= np.abs(directions).max(axis=1, keepdims=True)
    shares = np.linspace(0, 1, count // 2 + 1)[1:, None] ** 1.5 * directions
    inputs = space.inputs(np.stack([shares, -shares], axis=1).reshape(count, -1))
    starts = np.vstack([space.starts(runs) for _ in range(count)])
    ends, centres = settle(space, starts, np.repeat(inputs, runs, axis=0), _STEPS, budget)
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


def settle(
    space: SearchSpace, x: Array, u: Array, steps: int, budget: Budget
) -> tuple[Array, Array]:
    """Where each run ends, and its average over the last half. A run that blows up is held."""
    x, u = space.rough(x), space.rough(u)
    total = np.zeros(x.shape)

    def advance(x: Array, start: int, stop: int) -> Stretch:
        for k in range(start, stop):
            before, x = x, step(space.rough_program, x, u)
            if not np.abs(x).max() < _BLOWN_UP:
                x = np.where((np.abs(x) < _BLOWN_UP).all(axis=1, keepdims=True), x, before)
            if 2 * k > steps:
                np.add(total, x, out=total)
        return Stretch.between(stop - 1, stop, before, x)

    for last in Runs(advance, x, stages(steps, first=_STRIDE, growth=1), budget):
        ends = last.last.astype(np.float64)
        if last.width.max() < _STOPPED:
            return ends, ends
    averaged = last.stop - 1 - steps // 2
    return ends, total / averaged if averaged > 0 else ends


def _distinct(points: Array, most: int) -> Array:
    return points[spread_out(points, most, 1e-3)]
