"""Follow attractors from one value of a parameter to the next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rnnstab.dynamics.attractors.result import Attractor
from rnnstab.dynamics.fixed_points.velocity import squared_distances
from rnnstab.intervals import Array

_JUMP = 0.75  # of the larger one's size: two attractors that differ by more are not of one branch


class Branch(NamedTuple):
    """One attractor at neighbouring `values`. It rests at all of them, or moves at all of them."""

    values: list[float]
    attractors: list[Attractor]


def branches(columns: Sequence[tuple[float, Sequence[Attractor]]]) -> list[Branch]:
    """Join the attractors at neighbouring values that are each other's nearest, and alike."""
    found: list[Branch] = []
    open_ended: list[Branch] = []
    for value, attractors in columns:
        pairs = _pairs([branch.attractors[-1] for branch in open_ended], attractors)
        carried = [
            open_ended[pairs[k]] if k in pairs else Branch([], []) for k in range(len(attractors))
        ]
        found += [branch for branch in carried if not branch.values]
        for branch, attractor in zip(carried, attractors, strict=True):
            branch.values.append(value)
            branch.attractors.append(attractor)
        open_ended = carried
    return found


def _pairs(earlier: Sequence[Attractor], later: Sequence[Attractor]) -> dict[int, int]:
    """For each later attractor that goes on from an earlier one, that one's index."""
    if not earlier or not later:
        return {}
    a, b = (np.array([_outline(attractor) for attractor in side]) for side in (earlier, later))
    gaps = squared_distances(a, b)
    gaps[np.not_equal.outer([x.moves for x in earlier], [x.moves for x in later])] = np.inf
    sizes = np.maximum(np.maximum.outer(np.vecdot(a, a), np.vecdot(b, b)), 1.0)
    return {
        j: int(i)
        for j, i in enumerate(gaps.argmin(axis=0))
        if gaps[i].argmin() == j and gaps[i, j] < _JUMP**2 * sizes[i, j]
    }


def _outline(attractor: Attractor) -> Array:
    """Each entry's mean and spread, which do not depend on the phase."""
    return np.concatenate([attractor.states.mean(axis=0), attractor.states.std(axis=0)])
