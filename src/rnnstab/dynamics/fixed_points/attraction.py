"""Whether a fixed point or a cycle attracts. Computed eigenvalues do not settle that: on a kink
each side has its own, and those of a nearly defective matrix are far off."""

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array, Interval
from rnnstab.intervals.definite import dominates, is_definite
from rnnstab.intervals.rounding import above, quiet
from rnnstab.networks import Network
from rnnstab.program.operations import Activate
from rnnstab.program.tight import enclose, enclose_jacobian
from rnnstab.search.equilibria import monodromy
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
def attracts(net: Network, boxes: Interval, inputs: Array, radius: float) -> bool:
    """Prove that a period's Jacobians, over a box and an input for each step, contract in one norm:
    an ellipsoid's, or a weighted max norm. `radius` is the computed spectral radius, below 1."""
    balls = enclose_jacobian(net.program, boxes, Interval.of(inputs))
    P, period = _metrics(balls.middle, radius), len(inputs)
    if (
        P is not None
        and is_definite(P[0])
        and all(dominates(P[k], (balls[k], P[(k + 1) % period])) for k in range(period))
    ):
        return True
    bounds = balls.magnitude
    room = (0.99 + 0.01 * radius) * np.eye(net.state_size) - monodromy(bounds)
    image = weights = solve_each(room[None], np.ones((1, net.state_size)))[0]
    for bound in bounds:
        image = above(bound @ image, len(bound))
    return bool(((weights > 0) & (image < weights)).all())


def _metrics(J: Array, radius: float) -> list[Array] | None:
    """A symmetric P for each step, with `P_k - J_kᵀ P_{k+1} J_k` above the identity."""
    J = J / (0.5 + 0.5 * radius) ** (1 / len(J))  # which leaves room in proportion to P
    total = identity = np.eye(J.shape[-1])
    for step in J[-2::-1]:
        total = identity + step.T @ total @ step
    if (first := stein(monodromy(J), total)) is None:
        return None
    metrics = [first]
    for step in J[:0:-1]:
        P = identity + step.T @ metrics[-1] @ step
        metrics.append(0.5 * (P + P.T))
    return [metrics[0], *metrics[:0:-1]]
