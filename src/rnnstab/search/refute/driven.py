"""Refute a network under one given input, constant or periodic."""

import numpy as np

from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.search.equilibria import orbits_from, solve_periodic, spread_out
from rnnstab.search.refute.constants import refute_at
from rnnstab.search.refute.search_space import SearchSpace
from rnnstab.search.refute.witnesses import Refutation, refute_with

_RUNS, _STEPS, _GUESSES = 24, 200, 4


@quiet
def refute_under(net: Network, cycle: Array, seed: int, budget: Budget) -> Refutation | None:
    """A witness whose inputs are the rows of `cycle`."""
    space = SearchSpace(net, Box(cycle.min(axis=0), cycle.max(axis=0)), seed)
    if space.is_point:
        return refute_at(space, cycle[0], budget)
    inputs = np.tile(cycle, (_RUNS, max(_STEPS // len(cycle), 1), 1))
    ends = orbits_from(net.program, space.starts(_RUNS), inputs)[:, -1]
    if not len(ends := ends[np.isfinite(ends).all(axis=1)]):
        return None
    guesses = ends[spread_out(ends, _GUESSES, 1e-3)]
    roots = solve_periodic(
        net.program, guesses, np.tile(cycle, (len(guesses), 1, 1)), budget=budget
    )
    return refute_with(net, roots.points[roots.converged], cycle, budget)
