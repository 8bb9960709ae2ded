"""Whether a fixed point attracts. Computed eigenvalues do not settle that: on a kink each side has
its own, and those of a nearly defective matrix are far off."""

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array, Interval
from rnnstab.intervals.definite import dominates, is_definite
from rnnstab.intervals.rounding import above, quiet
from rnnstab.networks import Network
from rnnstab.program.differentials import enclose_jacobian
from rnnstab.program.evaluation import enclose
from rnnstab.program.operations import Activate
from rnnstab.solvers.newton import solve_each
from rnnstab.solvers.riccati import stein

_JUMP = 1e-4  # of a slope over a point's enclosure, as a share of the steepest


@quiet
def on_kinks(net: Network, boxes: Interval, u: Array) -> NDArray[np.bool_]:
    """Whether the Jacobian jumps within each box."""
    registers = enclose(net.program, boxes, Interval.of(u))
    jumps = np.zeros(len(boxes.low), dtype=bool)
    for op in net.program.all(Activate):
        slopes = op.activation.enclose_slope(op.argument.read(registers))
        jumps |= (slopes.radius > _JUMP * op.activation.slope_bound).any(axis=-1)
    for row in np.flatnonzero(jumps):  # a unit that is cut off may sit on its kink harmlessly
        jumps[row] = (
            not enclose_jacobian(net.program, boxes[row], Interval.of(u)).radius.max() < 1e-12
        )
    return jumps


@quiet
def attracts(net: Network, box: Interval, u: Array, radius: float) -> bool:
    """Prove that all the Jacobians over the box contract in one norm: an ellipsoid's, or a weighted
    max norm. `radius` is the computed spectral radius, below 1."""
    ball = enclose_jacobian(net.program, box, Interval.of(u))
    P = stein(ball.middle / (0.5 + 0.5 * radius))
    if P is not None and is_definite(P, np.zeros(len(P))) and dominates(P, (ball, P)):
        return True
    bound = ball.magnitude
    room = (0.99 + 0.01 * radius) * np.eye(len(bound)) - bound
    weights = solve_each(room[None], np.ones((1, len(bound))))[0]
    return bool(((weights > 0) & (above(bound @ weights, len(bound)) < weights)).all())
