"""Prove that a list of equilibria is complete, by subdividing a box of at most three dimensions.

A box is done when it holds no equilibrium, or when it and a listed equilibrium lie in one box on
which every Jacobian of `map - identity` is regular: two equilibria there would differ by a null
vector of one of them.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rnnstab.bounds.absorbing import absorbing_box
from rnnstab.budget import UNLIMITED, Budget
from rnnstab.intervals import Array, Ball, Interval
from rnnstab.intervals.rounding import above, quiet
from rnnstab.networks import Network
from rnnstab.program.differentials import enclose_jacobian
from rnnstab.program.evaluation import enclose_step

MAX_DIMENSION = 3
_MOST_BOXES = 2**17  # in hand at once
_BATCH_ENTRIES = 2**14
_NARROWEST = 1e-10
_CUT = 0.5 - 2**-0.5 / 16  # off centre, since equilibria often lie at round numbers


class Coordinates(Protocol):
    """A few numbers that determine an equilibrium, and a map that keeps them in place."""

    units: int  # a measure of the work for one box
    weights: Array  # how much each coordinate's width matters

    def region(self, budget: Budget) -> Interval | None:
        """A bounded box that holds the coordinates of every equilibrium, if one can be proved."""

    def image(self, points: Interval, boxes: Interval) -> Interval:
        """Enclose, over `points`, the map of any equilibrium in `boxes`."""

    def slopes(self, boxes: Interval) -> Ball:
        """Enclose the average Jacobians of those maps, and a J with `a - b = J (a - b)` for any
        two equilibria in a box."""

    def locate(self, states: Interval) -> Interval:
        """The coordinates of the equilibria in these boxes of states."""

    def lift(self, points: Array) -> Array:
        """Roughly, the states that have these coordinates."""


class Coverage(NamedTuple):
    """Whether the list is proved complete. If not, `suspects` are states to search from."""

    complete: bool
    suspects: Array


class WholeState:
    """The state as its own coordinates."""

    def __init__(self, net: Network, u: Array) -> None:
        self.net, self.u = net, Interval.of(u)
        self.units = 4 * sum(operation.size for operation in net.program.operations)
        self.weights = np.ones(net.state_size)

    def region(self, budget: Budget) -> Interval | None:
        # An equilibrium is a run, and every run enters the nested boxes.
        whole = absorbing_box(self.net, self.u, rounds=8)
        return whole if whole.is_bounded else None

    def image(self, points: Interval, boxes: Interval) -> Interval:
        return enclose_step(self.net.program, points, self.u)

    def slopes(self, boxes: Interval) -> Ball:
        return enclose_jacobian(self.net.program, boxes, self.u)

    def locate(self, states: Interval) -> Interval:
        return states

    def lift(self, points: Array) -> Array:
        return points


@quiet
def cover(coordinates: Coordinates, known: Interval, budget: Budget = UNLIMITED) -> Coverage:
    """Show that there are no equilibria but those in the rows of `known`, each of which must be
    proved to hold one."""
    region, roots = coordinates.region(budget), coordinates.locate(known)
    if region is None:
        return Coverage(False, known.low[:0])
    boxes, aside = region[None], [roots.low[:0]]
    while len(boxes.low):
        if len(boxes.low) > _MOST_BOXES:
            aside.append(boxes.middle[:: len(boxes.low) // 256])
            break
        open_parts = []
        for batch in batches(boxes, coordinates.units + len(roots.low)):
            if budget.expired:
                return Coverage(False, coordinates.lift(np.vstack(aside)))
            left, hopeless = _examine(coordinates, batch, roots)
            aside.append(left.middle[hopeless])
            open_parts.append(left[~hopeless])
        boxes = halves(stacked(open_parts), coordinates.weights)
    suspects = np.vstack(aside)
    return Coverage(not len(suspects), coordinates.lift(suspects))


def _examine(
    coordinates: Coordinates, boxes: Interval, roots: Interval
) -> tuple[Interval, NDArray[np.bool_]]:
    """The boxes that are not done, and which of those no further cutting would settle."""
    boxes = boxes[~coordinates.image(boxes, boxes).apart_from(boxes).any(axis=1)]
    centres, radii = boxes.middle, boxes.radius[..., None]
    value = Ball.of(coordinates.image(Interval.of(centres), boxes) - centres)[..., None]
    slopes = _less_identity(coordinates.slopes(boxes))
    Y = _inverses(slopes.middle)
    step, scaled = Y @ value, Y @ slopes
    done = _excludes_zero(value, slopes, radii) | _excludes_zero(step, scaled, radii)
    # Krawczyk's condition: the box holds an equilibrium.
    inward = step.magnitude + _less_identity(scaled).magnitude @ radii < radii
    hopeless = np.asarray(inward.all(axis=(1, 2)))
    if len(roots.low):
        gaps = (np.abs(centres[:, None] - roots.middle) * coordinates.weights).max(axis=2)
        near = ~done & (gaps.min(axis=1) < 3 * (boxes.radius * coordinates.weights).max(axis=1))
        hulls = boxes[near].hull(roots[gaps[near].argmin(axis=1)])
        done[near] = _is_regular(_less_identity(coordinates.slopes(hulls)))
        hopeless &= ~near
    hopeless |= (boxes.radius <= _NARROWEST * (1.0 + np.abs(centres))).all(axis=1)
    return boxes[~done], hopeless[~done]


def _less_identity(matrices: Ball) -> Ball:
    return matrices - np.eye(matrices.shape[-1])


def _inverses(matrices: Array) -> Array:
    """Near the inverses where there are any. No proof depends on how near."""
    usable = np.abs(np.linalg.det(matrices)) > 0
    eye = np.eye(matrices.shape[-1])
    return np.linalg.inv(np.where(usable[:, None, None], matrices, eye)).astype(np.float64)


def _excludes_zero(value: Ball, slopes: Ball, radii: Array) -> NDArray[np.bool_]:
    reach = above(value.radius + slopes.magnitude @ radii, radii.shape[1] + 1)
    return np.asarray((np.abs(value.middle) > reach).any(axis=(1, 2)))


def _is_regular(matrices: Ball) -> NDArray[np.bool_]:
    """By `|I - Y M| w < w` for a positive w."""
    defect = _less_identity(_inverses(matrices.middle) @ matrices).magnitude
    w = np.ones((*defect.shape[:-1], 1))
    for _ in range(8):
        w = 1.0 + defect @ w
    return np.asarray((above(defect @ w, w.shape[1]) < w).all(axis=(1, 2)))


def batches(boxes: Interval, units: int) -> list[Interval]:
    size = max(_BATCH_ENTRIES // units, 16)
    return [boxes[start : start + size] for start in range(0, len(boxes.low), size)]


def stacked(parts: list[Interval]) -> Interval:
    return Interval(np.vstack([p.low for p in parts]), np.vstack([p.high for p in parts]))


def halves(boxes: Interval, weights: Array) -> Interval:
    """Each box cut across its widest side. Both parts hold the cut."""
    side = np.arange(len(boxes.low)), (boxes.radius * weights).argmax(axis=1)
    lower_tops, upper_floors = boxes.high.copy(), boxes.low.copy()
    low, high = boxes.low[side], boxes.high[side]
    lower_tops[side] = upper_floors[side] = np.clip((1 - _CUT) * low + _CUT * high, low, high)
    return stacked([Interval(boxes.low, lower_tops), Interval(upper_floors, boxes.high)])
