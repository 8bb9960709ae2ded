"""Refute with a constant input at which the rest state jumps.

A latch may hold for so narrow a band of inputs that no sample falls in it, but samples on its two
sides rest far apart. So lines across the box are narrowed down to their largest jump, and the
states of both sides are carried into it.
"""

import numpy as np

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.program.adjoint import pull_back
from rnnstab.program.evaluation import evaluate
from rnnstab.search.equilibria import solve_periodic
from rnnstab.search.refute.constants import settle
from rnnstab.search.refute.search_space import SearchSpace
from rnnstab.search.refute.witnesses import Refutation, refute_with

_AIMED_LINES, _RANDOM_LINES = 8, 4
_POINTS, _NARROWINGS, _STEPS = 9, 5, 120
_KEPT = 0.3  # of a jump after one narrowing; a smooth change keeps an eighth
_TRIED = 2  # lines after each narrowing


@quiet
def refute_at_jumps(space: SearchSpace, budget: Budget) -> Refutation | None:
    """Search lines of constant inputs."""
    net, ends = space.net, _lines(space)
    sides, before = np.tile(space.starts(1), (len(ends), 2, 1)), np.zeros(len(ends))
    for narrowings in range(_NARROWINGS + 1):
        inputs = space.clipped(np.linspace(ends[:, 0], ends[:, 1], _POINTS, axis=1))
        x = np.repeat(sides, _POINTS, axis=0).reshape(-1, net.state_size)
        u = np.repeat(inputs, 2, axis=1).reshape(len(x), -1)
        rests = settle(space, x, u, _STEPS, budget)[0].reshape(len(ends), _POINTS, 2, -1)
        jumps = np.abs(rests[:, :-1, 0] - rests[:, 1:, 1]).max(axis=-1)
        order = np.argsort(-jumps.max(axis=1))
        lines = order[jumps.max(axis=1)[order] > _KEPT * before[order]]
        if not len(lines) or budget.expired:
            break
        for line in lines[:_TRIED] if narrowings else ():
            point = np.ptp(rests[line], axis=1).max(axis=1).argmax()
            pair, held = rests[line, point], inputs[line, point, None]
            guesses = np.vstack([pair, pair.mean(axis=0)])
            roots = solve_periodic(net.program, guesses, held, max_steps=10, budget=budget)
            if found := refute_with(net, roots.points[roots.converged], held, budget):
                return found
        places, before = jumps[lines].argmax(axis=1)[:, None] + [0, 1], jumps[lines].max(axis=1)
        ends, sides = inputs[lines[:, None], places], rests[lines[:, None], places, [0, 1]]
    return None


def _lines(space: SearchSpace) -> Array:
    """Their ends: the corners that push some one state hardest, then points on opposite faces."""
    net, rng = space.net, space.rng
    states = rng.permutation(net.state_size)[:_AIMED_LINES]
    x, u = (np.tile(row, (len(states), 1)) for row in (space.starts(1), space.rest))
    chosen = (states[:, None] == np.arange(net.state_size)).astype(np.float64)
    pushes = pull_back(net.program, evaluate(net.program, x, u), chosen)[1]
    corners = np.where(pushes < 0, -1.0, 1.0)
    corners *= corners[:, :1]
    chords = rng.uniform(-1, 1, (_RANDOM_LINES, 2, net.input_size))
    chords[np.arange(_RANDOM_LINES), :, np.arange(_RANDOM_LINES) % net.input_size] = -1, 1
    shares = np.concatenate([np.stack([-corners, corners], axis=1), chords])
    return np.unique(space.inputs(shares), axis=0)
