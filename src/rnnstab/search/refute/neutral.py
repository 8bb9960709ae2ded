"""Refute a network that keeps some part of its state exactly, or adds a constant to it."""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import Budget
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program.differentials import jacobian
from rnnstab.program.evaluation import enclose_step, step
from rnnstab.program.operations import Activate, Affine, Blend, Program
from rnnstab.proofs.small.neutral import pinned
from rnnstab.search.equilibria import monodromy, orbits_from, polish, spread_out
from rnnstab.search.refute.search_space import SearchSpace
from rnnstab.search.refute.witnesses import Refutation, accepted

MOST_STATES = 512
_RUNS, _STEPS, _TURNS = 16, 256, 60
_WIDENINGS = 100  # of a trap, before an end that still moves is sent to infinity
_PERIODS = (1, 2, 3, 4, 6)  # the only turns that a rational rotation of the plane can have
# Values on this grid stay exact when they are divided by a small whole number.
_GRID = 315 * 2.0**-20


@quiet
def refute_neutral(space: SearchSpace, budget: Budget, *, at_rest: bool) -> Refutation | None:
    """Try the rest input, or else some corners of the box."""
    net = space.net
    if net.state_size > MOST_STATES or not any(map(_can_be_neutral, net.layers)):
        return None
    inputs = space.rest[None]
    if not at_rest:
        shares = np.vstack(
            [np.ones(net.input_size), space.rng.choice([-1, 1], (3, net.input_size))]
        )
        inputs = np.unique(space.inputs(np.vstack([shares, -shares])), axis=0)
    x = np.tile(space.starts(_RUNS), (len(inputs), 1, 1))
    for _ in range(_STEPS):
        x = step(net.program, x, inputs[:, None])
        if budget.expired:
            return None
    for u, ends in zip(inputs, x, strict=True):
        ends = ends[(np.abs(ends) < 1e9).all(axis=1)]
        for end in ends[spread_out(ends, 3, 1e-7)] if len(ends) else ():
            if budget.expired:
                return None
            if found := _from(net, end, u, budget):
                return found
    return None


def _can_be_neutral(layer: Network) -> bool:
    """Whether a state can come back round without passing through a curved activation."""
    program = layer.program
    pieces = (piece for op in program.all(Activate) for piece in op.activation.pieces)
    # A leak also carries the state round, but never whole.
    kept = [op.a for op in program.all(Blend) if op.b is None and op not in program.gated]
    sources = [program.source(output) for output in program.outputs]
    kept += [value for op in sources if isinstance(op, Affine) for value in op.operands]
    carried = any(
        program.activation(v) is None and program.source(v) not in program.gated for v in kept
    )
    return carried or any(low < high for low, high, _, _ in pieces)


def _kept(matrix: Array) -> tuple[NDArray[np.intp], Array]:
    """Some entries, and for each a column that `matrix` keeps, 1 there and 0 at the others."""
    from scipy.linalg import qr

    _, values, rows = np.linalg.svd(np.nan_to_num(matrix) - np.eye(len(matrix)))
    basis = rows[values < 1e-13 * max(values[0], 1.0)]
    if not len(basis):
        return np.zeros(0, np.intp), basis.T
    entries = qr(basis, mode="r", pivoting=True)[1][: len(basis)]
    return entries, np.linalg.solve(basis[:, entries], basis).T


def _from(net: Network, x: Array, u: Array, budget: Budget) -> Refutation | None:
    """A run that circles does so around an equilibrium, which is the simpler witness."""
    run = orbits_from(net.program, x[None], np.tile(u, (_TURNS, 1)))[0]
    misses = np.abs(run[list(_PERIODS)] - x).max(axis=1)
    period = _PERIODS[int(np.argmax(misses <= 2 * misses.min() + 1e-12))]
    found = _two_orbits(net, run[1:].mean(axis=0), u[None], budget)
    if not found and period > 1:
        found = _two_orbits(net, x, np.tile(u, (period, 1)), budget)
    return found or refute_drifting(net, run, u, budget)


def _two_orbits(net: Network, x: Array, inputs: Array, budget: Budget) -> Refutation | None:
    """Two neighbours on the continuum of orbits that `x` is near, if there is one."""
    program = net.program
    run = orbits_from(program, x[None], inputs)[0]
    entries, directions = _kept(monodromy(jacobian(program, run[:-1], inputs)))
    if not len(entries):
        return None

    def orbit_at(shift: float) -> Array:
        wanted = np.round((x[entries] + shift * np.eye(len(entries))[0]) / _GRID) * _GRID
        start = x + directions @ (wanted - x[entries])
        start[entries] = wanted
        if len(inputs) == 1:
            held = pinned(program, np.isin(np.arange(len(x)), entries))
            start = polish(held, start[None], np.append(inputs, start)[None], budget).points[0]
        short = np.round(start * 2.0**30) * 2.0**-30
        start = np.where(np.abs(short - start) < 1e-13 * max(np.abs(x).max(), 1), short, start)
        orbit: Array = orbits_from(program, start[None], inputs)[0]
        return orbit

    closed: list[Array] = []
    for shift in (0, 0.5, -0.5, 0.06, -0.06, 0.005, -0.005):
        orbit = orbit_at(shift)
        closes = np.abs(orbit[-1] - orbit[0]).max() <= 1e-14 * max(np.abs(orbit).max(), 1.0)
        if not closes or not Interval.of(orbit).within(net.domain).all():
            continue
        for other in closed[:2]:
            pair = np.array([other, orbit[:-1]])
            if found := accepted(net, "two_orbits", inputs, pair, neutral=True):
                return found
            if budget.expired:
                return None
        closed.append(orbit[:-1])
    return None


def refute_drifting(net: Network, run: Array, u: Array, budget: Budget) -> Refutation | None:
    """A witness from the end of a run that does not slow down."""
    program = net.program
    first, last = run[1] - run[0], run[-1] - run[-2]
    steady = np.abs(last) > np.maximum(0.999 * np.abs(first), 1e-13 * np.abs(run[-1]))
    signs = np.sign(last) * (steady & (first * last > 0))
    if not signs.any() or not np.isfinite(run).all():
        return None
    start = run[-1]
    directions = list(_directions(jacobian(program, start, u), last * np.abs(signs)))
    if not directions or (box := _trap(program, start, signs, u)) is None:
        return None
    for direction in directions:
        if budget.expired:
            break
        # Rounded arithmetic shows most failures, for much less.
        image = enclose_step(program, box.where(direction == 0, Interval.of(start)), Interval.of(u))
        if not (image - start).transformed(direction[None]).low[0] > 0:
            continue
        drift = np.array([box.low, box.high, direction])
        if found := accepted(net, "escape", u[None], start[None, None], 1.0, drift=drift):
            return found
    return None


def _directions(J: Array, velocity: Array) -> Iterator[Array]:
    """States that add to themselves, sums of states that do, and a sum of all that move."""
    own = np.flatnonzero((np.abs(J.diagonal() - 1) < 1e-13) & (velocity != 0))
    candidates = list(np.eye(len(J))[own[:3]])
    for column in _kept(J.T)[1].T[:3]:
        ratios = [Fraction(entry).limit_denominator(1000) for entry in column]
        scale = math.lcm(*(ratio.denominator for ratio in ratios))
        if scale < 2**40 and sum(map(bool, ratios)) > 1:
            candidates.append(np.array([float(ratio * scale) for ratio in ratios]))
    # Where the moving states only push each other on, this sum grows. The series is Perron's.
    signs = total = np.sign(velocity)
    for _ in range(_TURNS):
        total = np.abs(signs) * (total + total @ J)
        total = total / np.abs(total).max() + 1e-3 * signs
    candidates.append(total)
    return (w * np.sign(w @ velocity) for w in candidates if w @ velocity)


def _trap(program: Program, start: Array, signs: Array, u: Array) -> Interval | None:
    """A box around the rest of the run, widened until it holds its image."""
    box = Interval(np.where(signs < 0, -np.inf, start), np.where(signs > 0, np.inf, start))
    for round_ in range(2 * _WIDENINGS):
        image = enclose_step(program, box, Interval.of(u))
        if image.within(box).all():
            return box
        under, over = image.low < box.low, image.high > box.high
        stretch = 1.0 if round_ < _WIDENINGS else np.inf
        low = np.where(under, image.low - stretch * (box.low - image.low), box.low)
        box = Interval(
            low, np.where(over, image.high + stretch * (image.high - box.high), box.high)
        )
    return None
