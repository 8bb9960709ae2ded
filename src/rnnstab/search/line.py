"""Cut the interval of a one-variable map until it is proved stable, or shows a second orbit."""

from typing import NamedTuple

import numpy as np

from rnnstab.budget import Budget
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.proofs.small.scalar import Cuts, ScalarMap
from rnnstab.proofs.stable.regions import Region, region_after
from rnnstab.search.refute.witnesses import Refutation, refute_with

_FIRST_PARTS, _PARTS = 256, 8
_MOST_CELLS = 2**18
_MOST_ROUNDS = 60
_MOST_TAPS = 256
_FAR = 1e100  # stands in for an infinite end, with room for products


class Survey(NamedTuple):
    """The cuts made, in order, and whether every cell between them passed."""

    cuts: Array
    complete: bool


@quiet
def line_metric(region: Region, target: float, budget: Budget) -> tuple[float, Cuts] | None:
    """A rate below `target` and its proof, if the region's step is a stable map of one variable."""
    if not ScalarMap.applies(region):
        return None
    f = ScalarMap(region)
    ends = np.clip([f.span.low, f.span.high], -_FAR, _FAR)
    point = _crossings(f, ends[:1], ends[1:], np.ones(1), steps=1)[0]
    size = max(abs(point), 1.0)
    brackets = (point + np.array([-width, width]) for width in size * np.geomspace(1e-12, 0.1, 12))
    rated = ((f.rate_between(bracket), bracket) for bracket in brackets)
    slope, bracket = next((pair for pair in rated if pair[0] < np.inf), (np.inf, ends))
    tails = Interval(np.array([-np.inf, _FAR]), np.array([-_FAR, np.inf]))
    endless = np.isinf([f.span.low, f.span.high])
    if endless.any():
        slope = max(slope, f(tails[endless])[1].magnitude.max())
    rate = float(slope + 1e-6 * (target - slope))
    if not rate < target:
        return None
    cuts, complete = _survey(f, rate, budget)
    return (rate, Cuts(cuts, bracket)) if complete else None


@quiet
def refute_on_line(net: Network, u: Array, budget: Budget) -> Refutation | None:
    """A witness among the fixed points and 2-cycles, if `net` has one variable under `u`."""
    if len(net.layers) > 1 or net.hidden_size > 1 or net.state_size > _MOST_TAPS:
        return None
    region = region_after(net, Interval.of(u), net.state_size + 1)
    if not ScalarMap.applies(region):
        return None
    fixed, cycling = _orbits(ScalarMap(region), budget)
    found = refute_with(net, fixed, u[None], budget)
    return found or refute_with(net, cycling, np.array([u, u]), budget)


def _orbits(f: ScalarMap, budget: Budget) -> tuple[Array, Array]:
    """States at the fixed points, and at points of 2-cycles, that subdivision shows."""
    cuts = _survey(f, 1.0, budget).cuts
    cuts = np.concatenate([[max(f.span.low, -_FAR)], cuts, [min(f.span.high, _FAR)]])
    signs = _signs(f, cuts, 2)
    # The region holds its image, so at its own ends the iterates can only point inward.
    signs[0], signs[-1] = signs[0] or 1, signs[-1] or -1
    cuts, signs = cuts[signs != 0], signs[signs != 0]
    changes = np.flatnonzero(signs[1:] != signs[:-1])
    left, right = cuts[changes], cuts[changes + 1]
    points = _crossings(f, left, right, signs[changes], steps=2)
    fixed = np.abs(_iterated(f, points, 1).middle - points) <= 1e-9 * np.maximum(np.abs(points), 1)
    return f.states(points[fixed]), f.states(points[~fixed])


def _iterated(f: ScalarMap, x: Array, steps: int) -> Interval:
    image = Interval.of(x)
    for _ in range(steps):
        image = f.values(image)
    return image


def _signs(f: ScalarMap, x: Array, steps: int) -> Array:
    """Which way each point has moved after so many steps; 0 if rounding hides it."""
    image = _iterated(f, x, steps)
    signs: Array = (image.low > x) * 1.0 - (image.high < x)
    return signs


def _crossings(f: ScalarMap, left: Array, right: Array, signs: Array, steps: int) -> Array:
    """In each interval, a point where the move, of the given sign at its left end, changes sign."""
    rows = np.arange(len(left))
    for _ in range(_MOST_ROUNDS):
        if (right - left <= 2.0**-50 * np.maximum(np.abs(left), 1e-3)).all():
            break
        grid = _divided(left, right, 128)
        moves = _iterated(f, grid.ravel(), steps).middle.reshape(grid.shape) - grid
        crossed = ~(moves[:, 1:] * signs[:, None] > 0)
        crossed[:, -1] = True
        first = crossed.argmax(axis=1)
        left, right = grid[rows, first], grid[rows, first + 1]
    return 0.5 * left + 0.5 * right


def _divided(low: Array, high: Array, parts: int) -> Array:
    """A row of edges for each interval: even, or evenly spaced in magnitude if it is vast."""
    start, stop = np.maximum(low, -_FAR), np.minimum(high, _FAR)
    even = np.linspace(start, stop, parts + 1, axis=1)
    spread = np.sinh(np.linspace(np.arcsinh(start), np.arcsinh(stop), parts + 1, axis=1))
    vast = np.arcsinh(stop) - np.arcsinh(start) > 4
    edges: Array = np.clip(np.where(vast[:, None], spread, even), low[:, None], high[:, None])
    edges[:, 0], edges[:, -1] = low, high
    return np.sort(edges)


def _survey(f: ScalarMap, rate: float, budget: Budget) -> Survey:
    cells, cuts = f.span[None], np.empty(0)
    first_fall, last_rise = np.inf, -np.inf
    for round_ in range(_MOST_ROUNDS):
        edges = _divided(cells.low, cells.high, _PARTS if round_ else _FIRST_PARTS)
        new, cells = edges[:, 1:-1].ravel(), Interval(edges[:, :-1].ravel(), edges[:, 1:].ravel())
        cuts, signs = np.union1d(cuts, new), _signs(f, new, 2)
        first_fall = new[signs < 0].min(initial=first_fall)
        last_rise = new[signs > 0].max(initial=last_rise)
        if first_fall < last_rise:  # runs part between these two points
            break
        cells = cells[~f.settled(cells, rate)]
        if not len(cells.low):
            return Survey(cuts, complete=True)
        too_many = len(cuts) + _PARTS * len(cells.low) > _MOST_CELLS
        if too_many or (cells.low == cells.high).any() or budget.expired:
            break
    return Survey(cuts, complete=False)
