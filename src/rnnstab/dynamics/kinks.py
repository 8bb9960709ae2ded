"""Fixed points on a kink of an activation, where one Jacobian does not tell how runs behave."""

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.networks.differentials import enclose_jacobian
from rnnstab.networks.evaluation import enclose
from rnnstab.networks.program import Activate
from rnnstab.search.local import prove_local

_JUMP = 1e-4  # of a slope over a point's enclosure, as a share of the steepest


@quiet
def on_kinks(net: Network, boxes: Interval, u: Array) -> NDArray[np.bool_]:
    """Whether the Jacobian jumps within each box."""
    registers = enclose(net.program, boxes, Interval.of(u))
    jumps = np.zeros(len(boxes.low), dtype=bool)
    for op in net.program.operations:
        if isinstance(op, Activate):
            slopes = op.activation.enclose_slope(op.argument.read(registers))
            jumps |= (slopes.radius > _JUMP * op.activation.slope_bound).any(axis=-1)
    for row in np.flatnonzero(jumps):  # a unit that is cut off may sit on its kink harmlessly
        jumps[row] = (
            not enclose_jacobian(net.program, boxes[row], Interval.of(u)).radius.max() < 1e-12
        )
    return jumps


@quiet
def attracts_on_every_side(net: Network, box: Interval, u: Array) -> bool:
    """By a weighted max norm, or an ellipsoid, in which all the Jacobians contract."""
    bound = enclose_jacobian(net.program, box, Interval.of(u)).magnitude
    if not np.isfinite(bound).all():
        return False
    if np.abs(np.linalg.eigvals(bound)).max() < 1.0 - 1e-6:
        return True
    return prove_local(net, box.middle, u) is not None
