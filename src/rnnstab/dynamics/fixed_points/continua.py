"""Group the points that lie on one continuum of fixed points, such as a line attractor.

This is a measurement: the group is connected, and extends, to within the residual tolerance.
"""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from rnnstab.dynamics.fixed_points.velocity import (
    SINGULAR,
    Velocity,
    magnitude,
    rms,
    squared_distances,
)
from rnnstab.intervals import Array
from rnnstab.solvers.newton import Rows

_HALVINGS = 2  # so a path is checked at seven points
_MOST_PIECES = 40  # that are compared pair by pair
_PROBES = (0.1, 0.01)  # a short segment is missed by the long probe


def is_singular(velocity: Velocity, points: Array, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Whether the velocity stays zero, to first order, in some direction."""
    gains = np.linalg.norm(velocity.solve(points, rng.standard_normal(points.shape)), axis=1)
    singular: NDArray[np.bool_] = ~(gains < SINGULAR)
    return singular


def groups(velocity: Velocity, points: Array) -> list[Rows]:
    """The rows that are joined by paths of fixed points."""
    if not len(points):
        return []
    children, parents = _spanning_tree(points)
    joined = _joined(velocity, points[children], points[parents], _HALVINGS)
    labels = np.arange(len(points))
    for child, parent in zip(children[joined], parents[joined], strict=True):
        labels[child] = labels[parent]
    # Where samples are sparse, a point's nearest neighbour may lie on another continuum.
    pieces = _pieces(labels)
    if 1 < len(pieces) <= _MOST_PIECES:
        a, b = np.transpose([_closest(points, *pair) for pair in combinations(pieces, 2)])
        joined = _joined(velocity, points[a], points[b], _HALVINGS)
        for first, second in zip(a[joined], b[joined], strict=True):
            labels[labels == labels[second]] = labels[first]
    return _pieces(labels)


def lies_on(
    velocity: Velocity, points: Array, members: Array, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Whether each fixed point is on a continuum, given the member of one that is nearest to it."""
    on = is_singular(velocity, points, rng)
    on[~on] = _joined(velocity, points[~on], members[~on], _HALVINGS)  # at an end, on a kink
    return on


def _pieces(labels: Rows) -> list[Rows]:
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _closest(points: Array, a: Rows, b: Rows) -> tuple[int, int]:
    row, column = divmod(int(squared_distances(points[a], points[b]).argmin()), len(b))
    return a[row], b[column]


def _spanning_tree(points: Array) -> tuple[Rows, Rows]:
    """The shortest one, by Prim's method. Each parent is listed before its children."""
    centred = points - np.median(points, axis=0)
    gaps, parents = np.full(len(points), np.inf), np.zeros(len(points), dtype=np.intp)
    outside, order = np.ones(len(points), dtype=bool), [0]
    squares = np.vecdot(centred, centred)
    for _ in range(len(points) - 1):
        newest = order[-1]
        outside[newest] = False
        distances = squares + squares[newest] - 2.0 * (centred @ centred[newest])
        nearer = outside & ~(distances >= gaps)
        gaps[nearer], parents[nearer] = distances[nearer], newest
        left = np.flatnonzero(outside)
        order.append(int(left[gaps[left].argmin()]))
    children = np.array(order[1:], dtype=np.intp)
    return children, parents[children]


def _joined(velocity: Velocity, a: Array, b: Array, halvings: int) -> NDArray[np.bool_]:
    """Whether there is a fixed point about midway, and again between it and each end."""
    middle = velocity.polish(0.5 * (a + b))
    farther = np.maximum(rms(middle - a), rms(middle - b))
    joined = velocity.is_fixed(middle) & (farther <= 0.85 * rms(a - b))
    for end in (a, b) if halvings and joined.any() else ():
        joined[joined] = _joined(velocity, middle[joined], end[joined], halvings - 1)
    same: NDArray[np.bool_] = np.abs(a - b).max(axis=1) <= 1e-6 * magnitude(a)
    return joined | same


def centre(velocity: Velocity, members: Array) -> Array:
    """The member in the midst of a continuum; of a lone degenerate point, the most accurate."""
    if np.ptp(members, axis=0).max() < _PROBES[-1]:
        return _roundest(velocity, members[velocity.residuals(members).argmin()])
    middle: Array = members[squared_distances(members, np.median(members, axis=0)[None]).argmin()]
    return middle


def _roundest(velocity: Velocity, point: Array) -> Array:
    """Rounding blurs a multiple root. Of the states that are as good, take the fewest digits."""
    units = 2.0 ** -np.arange(4, 40, 2)[:, None]
    rounded = np.vstack([np.round(point / units) * units + 0.0, point])
    good = velocity.residuals(rounded) <= velocity.residuals(point[None])
    good &= np.abs(rounded - point).max(axis=1) < 0.1 * _PROBES[-1]
    best: Array = rounded[good.argmax()] if good.any() else point
    return best


def gathered(
    velocity: Velocity, points: Array, rng: np.random.Generator
) -> tuple[Array, list[Array | None]]:
    """A centre for each group of the points, and the group's members if it is a continuum."""
    pieces = [points[rows] for rows in groups(velocity, points)]
    centres = np.vstack([points[:0], *(centre(velocity, piece) for piece in pieces)])
    wide = extends(velocity, centres, rng)
    if len(pieces) > _MOST_PIECES and wide.any():
        # Samples are too sparse to trace continua of many dimensions, so these count as one.
        broad = _is_broad(velocity, centres, rng)
        if (broad & wide).any():
            whole = np.vstack([pieces[k] for k in np.flatnonzero(broad)])
            pieces = [*(pieces[k] for k in np.flatnonzero(~broad)), whole]
            centres = np.vstack([centres[~broad], centre(velocity, centres[broad & wide])])
            wide = np.append(wide[~broad], True)
    return centres, [
        piece if is_wide else None for piece, is_wide in zip(pieces, wide, strict=True)
    ]


def _is_broad(velocity: Velocity, points: Array, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Whether the velocity stays zero, to first order, in two directions or more."""
    a, b = (velocity.solve(points, rng.standard_normal(points.shape), 1e-10) for _ in range(2))
    across = b - a * (np.vecdot(a, b) / np.vecdot(a, a))[:, None]
    return np.asarray(np.linalg.norm(across, axis=1) > SINGULAR)


def extends(velocity: Velocity, points: Array, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Whether each point has a path of others leading away in its softest direction."""
    soft = velocity.solve(points, rng.standard_normal(points.shape), 1e-12)
    soft /= np.abs(soft).max(axis=1, keepdims=True)
    found = np.zeros(len(points), dtype=bool)
    for length in (*_PROBES, *np.negative(_PROBES)):
        start = points[~found]
        end = velocity.polish(start + length * soft[~found])
        away = velocity.is_fixed(end) & (np.abs(end - start).max(axis=1) > 0.7 * abs(length))
        away[away] = _joined(velocity, start[away], end[away], _HALVINGS)
        found[~found] = away
    return found
