"""Newton's method on the map over one period; an equilibrium has period 1.

Periodic inputs are (period, m) if all the starts share them, and otherwise (starts, period, m).
"""

from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import UNLIMITED, Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.program.differentials import jacobian
from rnnstab.program.evaluation import step
from rnnstab.program.operations import Program
from rnnstab.solvers.newton import Direction, Floats, Roots, Rows, chunks, damped, newton

_SOLVED = 1e-9  # a relative residual that is worth trying to prove
ROUNDING = 4e-16  # a residual that no step can be expected to improve
_CELL_WEIGHTS = 16  # for each entry of the Jacobian; no plain cell has more
_FLOPS_PER_WEIGHT = 8  # and state, with the gains that go between the products


def orbits_from(program: Program, x: Floats, inputs: Array) -> Array:
    """The starts (k, n) and all the states that follow them, as (k, period + 1, n)."""
    states = [np.asarray(x, np.float64)]
    for u in np.moveaxis(inputs, -2, 0):
        states.append(step(program, states[-1], u))
    return np.stack(states, axis=1)


def monodromy(jacobians: Array) -> Array:
    """The Jacobian of a whole period, from those of its steps (..., period, n, n)."""
    product = jacobians[..., 0, :, :]
    for k in range(1, jacobians.shape[-3]):
        product = jacobians[..., k, :, :] @ product
    return product


@quiet
def solve_periodic(
    program: Program,
    starts: Array,
    inputs: Array,
    *,
    tol: float = 1e-11,
    max_steps: int = 25,
    budget: Budget = UNLIMITED,
    direction: Direction | None = None,
) -> Roots:
    """From each start, look for a state that its inputs lead back to.

    A caller who knows the Jacobian's structure solves the linear systems in `direction`.
    """

    def by_step(rows: Rows) -> Array:
        return inputs if inputs.ndim == 2 else inputs[rows].swapaxes(0, 1)

    def residual(x: Any, rows: Rows) -> Floats:
        gap: Floats = reduce(partial(step, program), by_step(rows), x) - x
        return gap

    def derivative(x: Any, rows: Rows) -> Floats:
        own = by_step(rows)
        own = own[:, None] if own.ndim == 2 else own
        states = np.array(list(accumulate(own[:-1], partial(step, program), initial=x)))
        spans = chunks(np.arange(len(own)), x.size * program.state_size)
        steps = (J for span in spans for J in jacobian(program, states[span], own[span]))
        whole: Floats = reduce(lambda product, J: J @ product, steps)
        return whole - np.eye(program.state_size)

    if direction is None:
        roots = newton(residual, derivative, starts, tol=tol, max_steps=max_steps, budget=budget)
    else:
        roots = damped(residual, direction, starts, program.state_size, tol, max_steps, budget)
    sizes = 1.0 + np.abs(roots.points).max(axis=1)
    return roots._replace(converged=roots.residuals <= _SOLVED * sizes)


def polish(program: Program, starts: Array, inputs: Array, budget: Budget = UNLIMITED) -> Roots:
    """Go on until rounding stops all progress, as a proof near a bifurcation needs."""
    return solve_periodic(program, starts, inputs, tol=ROUNDING, max_steps=20, budget=budget)


def spread_out(points: Array, most: int, apart: float) -> NDArray[np.intp]:
    """The first row, then each time the farthest from those chosen, while it is `apart` or more."""
    chosen, distances = [0], np.full(len(points), np.inf)
    while len(chosen) < most:
        latest = points[chosen[-1]]
        gaps = np.abs(points - latest) / (1.0 + np.abs(latest))
        distances = np.minimum(distances, gaps.max(axis=1))
        if not distances.max() >= apart:
            break
        chosen.append(int(distances.argmax()))
    return np.array(chosen)


def affordable(program: Program, period: int, flops: float) -> int:
    """How many starts a Newton search can have for about this much work a step."""
    size = program.state_size
    each = 2 * size**3 + 300 * size**2 + 3e4 + unrolling_cost(program)
    return max(int(flops / (period * each)), 1)


def unrolling_cost(program: Program) -> int:
    """What a Jacobian costs beyond a cell's, where a step runs a whole window of them."""
    size = program.state_size
    return _FLOPS_PER_WEIGHT * size * max(program.weight_count - _CELL_WEIGHTS * size**2, 0)
