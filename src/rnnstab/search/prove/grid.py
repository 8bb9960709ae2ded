"""Narrow the region of a layer with a few states on grids, until it is seen to contract."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from rnnstab.budget import Budget
from rnnstab.errors import InvalidProof
from rnnstab.intervals import Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.program.evaluation import enclose, step
from rnnstab.proofs.small.grid import MAX_AXES, MAX_CELLS, MAX_GRIDS, Grids, axes_of, narrowed
from rnnstab.proofs.stable.quadratic import open_loop
from rnnstab.proofs.stable.regions import Region
from rnnstab.search.prove.circle import CircleSearch
from rnnstab.search.prove.max_norm import max_norm_metric

_FIRST_CELLS = 2**11
_MOST_STATES = 32
_PROGRESS = 0.85  # a grid that leaves every side wider than this share is too coarse
_RUNS, _STEPS = 64, 400


@quiet
def grid_metric(region: Region, target: float, budget: Budget) -> tuple[float, Grids] | None:
    """A rate below `target` and its proof. Grids stay coarse for as long as they make progress."""
    axes = len(axes_of(region))
    small = 0 < axes <= MAX_AXES and region.program.state_size <= _MOST_STATES
    bounded = region.states.is_bounded and region.inputs.is_bounded
    if not (small and bounded and _contraction(_visited(region), target, budget)):
        return None
    sizes: list[int] = []
    cells = _FIRST_CELLS
    while cells <= MAX_CELLS and len(sizes) < MAX_GRIDS and not budget.expired:
        sizes.append(int(cells ** (1 / axes)))
        try:
            before, region = region, narrowed(region, sizes[-1])
        except InvalidProof:
            return None
        if found := _contraction(region, target, budget):
            return found[0], Grids(tuple(sizes), found[1])
        if not (region.states.radius < _PROGRESS * before.states.radius).any():
            cells *= 8
    return None


def _visited(region: Region) -> Region:
    """The box of some long runs. No grid can do better, so a test must at least pass here."""
    random, states, inputs = np.random.default_rng(0), region.states, region.inputs
    x = random.uniform(states.low, states.high, (_RUNS, len(states.low)))
    u = np.where(random.random((_RUNS, len(inputs.low))) < 0.5, inputs.low, inputs.high)
    for _ in range(_STEPS):
        x = step(region.program, x, u)
    box = Interval(x.min(axis=0), x.max(axis=0)).widened(1e-6)
    return replace(region, states=box, registers=enclose(region.program, box, inputs))


def _contraction(region: Region, target: float, budget: Budget) -> tuple[float, Any] | None:
    rate, norm = max_norm_metric(region, target, tighten=False, budget=budget)
    if rate < target:
        return rate, norm
    try:
        circle = CircleSearch(open_loop(region), budget)
    except InvalidProof:
        return None
    found = circle.first(target)
    # In a tiny region the lowest rate may be lost in rounding.
    for rate, metric in (circle.lowered(*found, 0.1), found) if found else ():
        with contextlib.suppress(InvalidProof):
            metric.check(region, rate)
            return rate, metric
    return None
