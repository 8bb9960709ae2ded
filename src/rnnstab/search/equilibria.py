"""Newton's method on the map over one period; an equilibrium has period 1."""

from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import UNLIMITED, Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.program.differentials import jacobian
from rnnstab.program.evaluation import step
from rnnstab.program.operations import Program
from rnnstab.solvers.newton import Floats, Roots, Rows, newton


def orbits_from(program: Program, x: Floats, inputs: Array) -> Array:
    """For starts (k, n) and inputs (k, period, m), the starts and all the states that follow."""
    states = [np.asarray(x, np.float64)]
    for k in range(inputs.shape[1]):
        states.append(step(program, states[-1], inputs[:, k]))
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
) -> Roots:
    """From each start, look for a state that its row of `inputs` leads back to."""

    def residual(x: Floats, rows: Rows) -> Floats:
        return orbits_from(program, x, inputs[rows])[:, -1] - x

    def derivative(x: Floats, rows: Rows) -> Floats:
        states = orbits_from(program, x, inputs[rows, :-1]).swapaxes(0, 1)
        steps = map(partial(jacobian, program), states, inputs[rows].swapaxes(0, 1))
        return reduce(lambda product, J: J @ product, steps) - np.eye(program.state_size)

    points, residuals, _ = newton(
        residual, derivative, starts, tol=tol, max_steps=max_steps, budget=budget
    )
    return Roots(points, residuals, residuals <= 1e-9 * (1.0 + np.abs(points).max(axis=1)))


def polish(program: Program, starts: Array, inputs: Array, budget: Budget = UNLIMITED) -> Roots:
    """Go on until rounding stops all progress, as a proof near a bifurcation needs."""
    return solve_periodic(program, starts, inputs, tol=4e-16, max_steps=20, budget=budget)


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
    return max(int(flops / (period * (2 * size**3 + 300 * size**2 + 3e4))), 1)
