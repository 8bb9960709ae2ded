"""Narrow a region's ranges by relaxation, and look for a quadratic certificate on them."""

import numpy as np

from rnnstab.budget import Budget
from rnnstab.errors import InvalidProof
from rnnstab.intervals.rounding import quiet
from rnnstab.program.evaluation import step
from rnnstab.proofs.stable.regions import Region
from rnnstab.proofs.stable.relaxation import completed, loop_on, ranges_of
from rnnstab.proofs.stable.tightened import Tightened, tightenings
from rnnstab.search.equilibria import polish
from rnnstab.search.prove.circle import CircleSearch
from rnnstab.search.prove.sizes import affords_ranges

_STEPS = 50  # towards an equilibrium, before Newton's method
_STALLED, _WORTHWHILE = 0.005, 0.1  # the mean fall in the log of the ranges: of a round, and of all


@quiet
def tightened_metric(
    region: Region, target: float, budget: Budget
) -> tuple[float, Tightened] | None:
    """A checked metric and its rate. It gives up at once where the ranges hardly shrink."""
    program = region.program
    bounded = all(register.is_bounded for register in region.registers)
    if not (bounded and affords_ranges(program, budget.part(0.5, work=0.1))):
        return None
    x, u = region.states.middle, region.inputs.middle
    for _ in range(_STEPS):
        x = step(program, x, u)
    x = polish(program, x[None], u[None]).points[0]
    registers, falls = completed(program, region.registers), list[float]()
    try:
        for narrower in tightenings(region, x, u):
            before, after = (ranges_of(program, r).radius + 1e-9 for r in (registers, narrower))
            registers, falls = narrower, [*falls, float(np.log(before / after).mean())]
            if not falls[-1] > _STALLED or budget.expired:
                break
        if not sum(falls) > _WORTHWHILE:
            return None
        loop = loop_on(program, registers)
    except InvalidProof:
        return None
    circle = CircleSearch(loop, budget)
    found = circle.first(target) or circle.optimised(target)
    if found is None:
        return None
    candidates = (circle.lowered(*found, 0.1), found)
    fitting = ((rate, metric) for rate, metric in candidates if metric.fits(loop, rate))
    return next(((rate, Tightened(x, u, len(falls), metric)) for rate, metric in fitting), None)
