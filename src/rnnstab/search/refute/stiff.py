"""Reach periodic orbits of a leashed program, where its slow cells defeat Newton's method.

A long run tells runs that stay apart from those that are only slow to meet. Implicit steps that
grow ever longer then follow one to its end, or to the orbit round which it swings.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.program.differentials import jacobian
from rnnstab.program.evaluation import step
from rnnstab.program.operations import Program
from rnnstab.search.equilibria import monodromy, orbits_from
from rnnstab.search.refute.leashed import LIMIT
from rnnstab.solvers.newton import solve_each

_STEPS = 1500  # of the long run, whose second half is what counts
_SWINGING = 4.0  # times its net move, that a run must travel
_KEPT, _WIDE = 0.7, 1.0  # the share of a gap that must outlast that half, and its least length
_IMPLICIT_STEPS, _SETTLED = 36, 1e-6
_FIRST_SPAN, _MOVE = 100.0, 1.0  # periods in an implicit step, and how far it should move a state


class LongRuns(NamedTuple):
    """For each pair of runs: where they end, the first's mean, and whether they stay apart."""

    ends: Array
    centres: Array
    swings: NDArray[np.bool_]
    lasts: NDArray[np.bool_]


def run_on(program: Program, pairs: Array, inputs: Array, budget: Budget) -> LongRuns:
    """`pairs` are (2, k, n), and `inputs` (k, window, m) are repeated."""
    window, x, marks = np.tile(inputs.swapaxes(0, 1), (1, 2, 1)), np.concatenate(pairs), [pairs]
    for _ in range(_STEPS // len(window)):
        for u in window:
            x = step(program, x, u)
        marks.append(x.reshape(pairs.shape))
        if budget.expired:
            break
    late = np.array(marks[len(marks) // 2 :], np.float64)
    before, after = np.linalg.norm(late[[0, -1], 0] - late[[0, -1], 1], axis=-1)
    travelled = np.abs(np.diff(late[:, 0], axis=0)).sum(axis=(0, 2))
    swings = travelled > _SWINGING * np.abs(late[-1, 0] - late[0, 0]).sum(axis=1) + _WIDE
    lasts = swings | (after > np.maximum(_KEPT * before, _WIDE))
    return LongRuns(late[-1], late[:, 0].mean(axis=0), swings, lasts)


def settled(program: Program, x: Array, inputs: Array, budget: Budget) -> Array | None:
    """A state that the cycle of `inputs` leads back to, by pseudo-transient continuation."""
    span, identity = _FIRST_SPAN, np.eye(len(x))
    for _ in range(_IMPLICIT_STEPS):
        path = orbits_from(program, x[None], inputs)[0]
        if np.abs(gap := path[-1] - x).max() < _SETTLED:
            return x
        if budget.expired:
            break
        system = (1 + 1 / span) * identity - monodromy(jacobian(program, path[:-1], inputs))
        length = np.abs(move := solve_each(system[None], gap[None])[0]).max()
        x = np.clip(x + move * min(1.0, 2 * _MOVE / length), -LIMIT, LIMIT)
        span *= np.clip(_MOVE / length, 0.3, 4.0)
    return None
