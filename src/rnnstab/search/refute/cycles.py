"""Refute with a cycle that runs fall into under a constant input.

Where a network is steep, the equilibrium inside the cycle is too narrow for Newton's method to hit.
"""

import numpy as np

from rnnstab.budget import Budget
from rnnstab.intervals.rounding import quiet
from rnnstab.program.evaluation import step
from rnnstab.search.refute.search_space import SearchSpace
from rnnstab.search.refute.witnesses import Refutation, refute_with
from rnnstab.solvers.convergence import find_cycle

_RUNS, _STEPS = 4, 512
_LONGEST_PERIOD = 64


@quiet
def refute_cycle(space: SearchSpace, budget: Budget) -> Refutation | None:
    """Two phases of one cycle are two orbits of the rest input, repeated over its period."""
    states = [space.starts(_RUNS)]
    for _ in range(_STEPS):
        states.append(step(space.net.program, states[-1], space.rest))
        if budget.expired:
            return None
    for path in np.stack(states[-2 * _LONGEST_PERIOD :], axis=1):
        turn = find_cycle(path)
        if turn is None or not np.ptp(turn, axis=0).max() > 1e-9:
            continue
        if found := refute_with(space.net, turn[:2], np.tile(space.rest, (len(turn), 1)), budget):
            return found
    return None
