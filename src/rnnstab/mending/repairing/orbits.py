"""The orbits behind witnesses, followed as the weights move, and what would make them attract.

Runs stay apart under a periodic input because some orbit repels: the centre of an oscillation, or
the ridge between two attractors. So each multiplier near 1 gives one inequality in the weights.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.mending.repairing.manifold import TOLERANCE, Linearised, Surface
from rnnstab.program.differentials import jacobian
from rnnstab.program.operations import Program
from rnnstab.proofs import Witness
from rnnstab.search.equilibria import monodromy, orbits_from, solve_periodic
from rnnstab.search.refute.population import Lead

NEAR = -0.08  # growth a step, below which a mode is in no danger
CRITICAL = 0.003  # growth a step that is as good as none
FOUND = 2e-5  # the residual of an orbit; off it by more, a slow mode can seem to grow
BETWEEN = 9  # places from one attractor to the other, from which the ridge is sought
FIRST_STRIDE, LEAST_STRIDE, MOST_STRIDE = 0.03, 0.004, 0.15  # of the box, in an input's climb
MOST_ORBITS, LONGEST_REST = 64, 16
FOLLOWED, MOST_BOOST = 3, 0.15  # leads of one round, and how far from real trouble they may be
ALIKE = 0.2  # of their size, for two cycles of inputs
CLIMBING_LOOKS = 8  # before a new orbit may rest
JUMP = 0.3  # a move of the state after which Newton's method has found another orbit
PINNED_LOOKS = 24  # for which a state that is on no orbit must contract, before it is let go


@dataclass(eq=False)
class Orbit:
    """`inputs` (period, m) lead from `start` back to it, unless it is `pinned` for some looks."""

    inputs: Array
    start: Array
    pinned: int = 0
    was_pinned: bool = False
    growth: float = np.inf
    stride: float = FIRST_STRIDE
    uphill: Array | None = None  # the way along its surface in which it repels more
    rests: int = 0  # looks to sit out, since it was safe
    rested: int = 0
    looks: int = 0
    offences: int = 0  # looks at which it repelled
    mode: Array | None = None  # the direction of its own trouble, which a slower mode may hide
    safety: float = 0.0  # the decay of that mode, in margins

    @property
    def point(self) -> Array:
        return np.concatenate([self.start, self.inputs], axis=None)

    def next_stride(self) -> Array:
        way = 0 * self.point if self.uphill is None else self.uphill
        return self.stride * way / (np.abs(way).max() or 1.0)

    def repeats(self, other: "Orbit") -> bool:
        return _is_alike(self.inputs, other.inputs) and abs(self.growth - other.growth) < CRITICAL


class Modes(NamedTuple):
    """For each mode, the log of its growth a step, that log's gradient, and its orbit.

    An orbit's own mode is the last of its modes.
    """

    growths: Array
    gradients: Array
    orbits: list[Orbit]


class Watch:
    """The orbits that have been trouble. At each look, their inputs climb towards more of it."""

    def __init__(self) -> None:
        self.orbits: list[Orbit] = []

    @quiet
    def add(self, program: Program, witness: Witness, budget: Budget) -> None:
        inputs, states = witness.inputs, witness.states
        if len(states) > 1:
            states = np.linspace(states[0], states[1], BETWEEN)
        if len(inputs) > 1 and not np.ptp(inputs, axis=0).any():  # a cycle, round an equilibrium
            inputs, states = inputs[:1], np.vstack([states, witness.orbits[0].mean(axis=0)])
        roots = solve_periodic(program, states, inputs, tol=TOLERANCE, budget=budget)
        orbit = _most_repelling(program, roots.points[roots.residuals < FOUND], inputs)
        if orbit is None or orbit.growth < 0:  # the runs part somewhere between the two
            orbit = Orbit(inputs, states[_radii(program, states, inputs).argmax()], PINNED_LOOKS)
        self._admit(orbit)

    @quiet
    def follow_up(self, program: Program, leads: list[Lead], box: Box, budget: Budget) -> bool:
        """Watch the orbits of the first few leads that are new. True if one repels."""
        repels, tried = False, list[Array]()
        for inputs, states, boost in leads:
            if len(tried) == FOLLOWED or boost > MOST_BOOST:
                break
            known = tried if boost == 0 else tried + [orbit.inputs for orbit in self.orbits]
            if any(_is_alike(inputs, other) for other in known):
                continue
            tried.append(inputs)
            starts = np.linspace(states[0], states[1], 3) if boost == 0 else states[:1]
            surface = Surface(program, box, len(inputs))
            points = np.hstack([starts, np.tile(inputs.ravel(), (len(starts), 1))])
            roots = surface.nearest(points, budget)
            if orbit := _most_repelling(
                program, *surface.split(roots.points[roots.residuals < FOUND])
            ):
                repels, orbit.mode = repels or orbit.growth >= 0, states[1] - states[0]
                if orbit.growth > NEAR and not any(orbit.repeats(old) for old in self.orbits):
                    self._admit(orbit)
        return repels

    def _admit(self, orbit: Orbit) -> None:
        self.orbits.append(orbit)
        if len(self.orbits) > MOST_ORBITS:
            self.orbits.remove(max(self.orbits[:-1], key=lambda orbit: orbit.safety))

    def wake(self) -> None:
        for orbit in self.orbits:
            orbit.rested = orbit.rests

    @quiet
    def look(self, program: Program, box: Box, budget: Budget) -> list[Modes]:
        """Find the orbits again in `program`, and give their modes that are in danger."""
        for orbit in self.orbits:
            orbit.rested += 1
        due = [orbit for orbit in self.orbits if orbit.rested > orbit.rests]
        found = []
        for period, group in itertools.groupby(sorted(due, key=_period), _period):
            surface = Surface(program, box, period)
            if not budget.expired and (orbits := self._follow(surface, list(group), budget)):
                found.append(_modes(surface, orbits))
        return [modes for modes in found if modes is not None]

    def _follow(self, surface: Surface, orbits: list[Orbit], budget: Budget) -> list[Orbit]:
        """Those that are still there, further uphill if they can be."""
        lost = [orbit for orbit in orbits if not orbit.pinned]
        for climbs in (True, False):
            if not lost:
                break
            points = surface.inside(np.array([orbit.point for orbit in lost]))
            strides = np.array([climbs * orbit.next_stride() for orbit in lost])
            scales = surface.scales(points)
            roots = surface.nearest(surface.inside(points + strides * scales), budget)
            near = (np.abs(roots.points - points) <= JUMP * scales).all(axis=1)
            there = (roots.residuals < FOUND) & near
            for row, start, inputs in zip(
                np.flatnonzero(there), *surface.split(roots.points[there]), strict=True
            ):
                lost[row].start, lost[row].inputs = start, inputs
            lost = [orbit for orbit, found in zip(lost, there, strict=True) if not found]
            for orbit in lost:
                orbit.stride = max(orbit.stride / 4, LEAST_STRIDE)
        for orbit in orbits:
            orbit.pinned -= orbit.pinned > 0 and orbit.growth < 0
        # A ridge that has vanished would come back, unless the place where it was contracts.
        for orbit in lost:
            orbit.pinned = PINNED_LOOKS * (orbit.growth > 0 and not orbit.was_pinned)
        for orbit in orbits:
            orbit.was_pinned = orbit.pinned > 0 or (orbit.was_pinned and orbit in lost)
        lost = [orbit for orbit in lost if not orbit.pinned]
        self.orbits = [orbit for orbit in self.orbits if orbit not in lost]
        return [orbit for orbit in orbits if orbit not in lost]


def _most_repelling(program: Program, starts: Array, inputs: Array) -> Orbit | None:
    """Each start has its own cycle of inputs, or they share one."""
    if not len(starts):
        return None
    cycles = np.broadcast_to(inputs, (len(starts), *inputs.shape[-2:]))
    row = (radii := _radii(program, starts, cycles)).argmax()
    return Orbit(cycles[row], starts[row], growth=float(np.log(radii[row])) / len(cycles[row]))


def _is_alike(first: Array, second: Array) -> bool:
    """Whether two cycles of inputs are nearly one, whatever step each starts from."""
    if first.shape != second.shape:
        return False
    phases = np.arange(len(first))
    gaps = np.linalg.norm(first[(phases[:, None] + phases) % len(first)] - second, axis=(1, 2))
    return bool(gaps.min() <= ALIKE * np.linalg.norm(second))


def _period(orbit: Orbit) -> int:
    return len(orbit.inputs)


def _radii(program: Program, starts: Array, inputs: Array) -> Array:
    paths = orbits_from(program, starts, inputs)[:, :-1]
    cycles = np.broadcast_to(inputs, (len(starts), *inputs.shape[-2:]))
    products = np.array(
        [monodromy(jacobian(program, *run)) for run in zip(paths, cycles, strict=True)]
    )
    radii: Array = np.abs(np.linalg.eigvals(np.nan_to_num(products, posinf=0, neginf=0))).max(1)
    return radii


def _modes(surface: Surface, orbits: list[Orbit]) -> Modes | None:
    from scipy.linalg import eig

    points = surface.inside(np.array([orbit.point for orbit in orbits]))
    at = surface.linearised(points)
    period, rows, growths, rights, lefts = _period(orbits[0]), [], [], [], []
    for row, (orbit, product) in enumerate(zip(orbits, at.monodromies, strict=True)):
        values, left, right = eig(product, left=True, check_finite=False)
        rates = np.log(np.abs(values)) / period
        orbit.growth, orbit.rested = float(rates.max()), 0
        orbit.offences += orbit.growth > 0 and orbit.looks > 0
        orbit.looks, orbit.safety = orbit.looks + 1, np.inf
        if orbit.looks > CLIMBING_LOOKS:
            orbit.rests = min(2 * orbit.rests + 1, LONGEST_REST)  # until a mode is found wanting
        # A harmless slow mode must not hide one that rings, so each kind has its turn.
        creeps = (values.imag == 0) & (values.real > 0)
        tops = [int(np.where(kind, rates, -np.inf).argmax()) for kind in (creeps, ~creeps)]
        own = int(rates.argmax())
        if orbit.mode is not None and orbit.growth < 0:
            own = int(np.where(rates > NEAR, np.abs(orbit.mode.conj() @ right), -1.0).argmax())
        orbit.mode = right[:, own]
        others = [k for k in set(tops) if rates[k] != rates[own]]
        for k in (k for k in [*others, own] if rates[k] > NEAR):
            dual = left[:, k].conj()
            rows.append(row)
            growths.append(rates[k])
            rights.append(right[:, k])
            lefts.append(dual / (dual @ right[:, k] * values[k] * period))
    if not rows:
        return None
    follows = np.array([not orbits[row].pinned for row in rows])
    at = Linearised(at.paths[rows], at.derivatives[rows])
    gradients, uphill = surface.gradients(
        points[rows], at, np.array(rights), np.array(lefts), follows
    )
    for row, way in dict(zip(rows, uphill, strict=True)).items():
        orbit = orbits[row]
        turned_back = orbit.uphill is not None and np.vdot(orbit.uphill, way) < 0
        orbit.stride = np.clip(
            orbit.stride * (0.4 if turned_back else 1.3), LEAST_STRIDE, MOST_STRIDE
        )
        orbit.uphill = way
    return Modes(np.array(growths), gradients, [orbits[row] for row in rows])
