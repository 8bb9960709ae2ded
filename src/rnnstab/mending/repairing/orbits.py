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
from rnnstab.program.differentials import jacobian
from rnnstab.program.operations import Program
from rnnstab.proofs import Witness
from rnnstab.running import pull_back_compiled
from rnnstab.search.equilibria import monodromy, orbits_from, solve_periodic
from rnnstab.search.refute.population import Lead
from rnnstab.solvers.newton import chunks

NEAR = -0.03  # growth a step, below which a mode is in no danger
NUDGE = 1e-6  # of a run, for the derivative of a Jacobian
SLOW = 0.02  # the orbit is taken not to follow along modes that are nearer than this to 1
NEWTON_STEPS, FIRST_NEWTON_STEPS, FOUND = 5, 25, 1e-4
BETWEEN = 9  # places from one attractor to the other, from which the ridge is sought
FIRST_STRIDE, LEAST_STRIDE, MOST_STRIDE = 0.03, 0.004, 0.15  # of the box, in an input's climb
MOST_ORBITS, LONGEST_REST = 64, 16
FOLLOWED, MOST_BOOST, ALIKE = 3, 0.15, 0.2
TOLERANCE = 1e-7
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
    uphill: Array | None = None  # the way in which the inputs make it repel more
    rests: int = 0  # looks to sit out, since it was safe
    rested: int = 0
    looks: int = 0
    safety: float = 0.0  # the least of its modes' decays, in margins

    def repeats(self, other: "Orbit") -> bool:
        return _is_alike(self.inputs, other.inputs) and abs(self.growth - other.growth) < -NEAR / 10


class Modes(NamedTuple):
    """For each mode, the log of its growth a step, that log's gradient, and its orbit."""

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
        orbit = _most_repelling(program, states, inputs, budget)
        if orbit is None or orbit.growth < 0:  # the runs part somewhere between the two
            orbit = Orbit(inputs, states[_radii(program, states, inputs).argmax()], PINNED_LOOKS)
        self._admit(orbit)

    @quiet
    def follow_up(self, program: Program, leads: list[Lead], budget: Budget) -> bool:
        """Watch the orbits of the first few leads that are new. True if one repels."""
        repels, tried = False, list[Orbit]()
        for inputs, states, boost in leads:
            if len(tried) == FOLLOWED or boost > MOST_BOOST:
                break
            known = tried if boost == 0 else tried + self.orbits
            if any(_is_alike(inputs, orbit.inputs) for orbit in known):
                continue
            tried.append(Orbit(inputs, states[0]))
            starts = np.linspace(*states, 3) if boost == 0 else states[:1]
            if (orbit := _most_repelling(program, starts, inputs, budget)) is not None:
                repels |= orbit.growth >= 0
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
        for _, group in itertools.groupby(sorted(due, key=_period), _period):
            if not budget.expired and (orbits := self._follow(program, list(group), box, budget)):
                found.append(_modes(program, orbits))
        return [modes for modes in found if modes is not None]

    def _follow(
        self, program: Program, orbits: list[Orbit], box: Box, budget: Budget
    ) -> list[Orbit]:
        """Those that are still there, under new inputs if they can be and the old ones if not."""
        lost = [orbit for orbit in orbits if not orbit.pinned]
        for climbs in (True, False):
            if not lost:
                break
            inputs = np.array([_climbed(orbit, box) if climbs else orbit.inputs for orbit in lost])
            starts = np.array([orbit.start for orbit in lost])
            steps = NEWTON_STEPS if climbs else FIRST_NEWTON_STEPS
            roots = solve_periodic(
                program, starts, inputs, tol=TOLERANCE, max_steps=steps, budget=budget
            )
            moves = np.abs(roots.points - starts) / (1 + np.abs(starts))
            there = (roots.residuals < FOUND) & (moves.max(axis=1) < JUMP)
            for row in np.flatnonzero(there):
                lost[row].inputs, lost[row].start = inputs[row], roots.points[row]
            lost = [orbit for orbit, found in zip(lost, there, strict=True) if not found]
            for orbit in lost:
                orbit.stride = max(orbit.stride / 4, LEAST_STRIDE)
        for orbit in orbits:
            orbit.pinned -= orbit.pinned > 0 and orbit.growth < 0
        # A ridge that has vanished would come back, unless the place where it was contracts.
        for orbit in lost:
            orbit.pinned = PINNED_LOOKS * (orbit.growth > NEAR / 10 and not orbit.was_pinned)
        for orbit in orbits:
            orbit.was_pinned = orbit.pinned > 0 or (orbit.was_pinned and orbit in lost)
        lost = [orbit for orbit in lost if not orbit.pinned]
        self.orbits = [orbit for orbit in self.orbits if orbit not in lost]
        return [orbit for orbit in orbits if orbit not in lost]


def _most_repelling(program: Program, starts: Array, inputs: Array, budget: Budget) -> Orbit | None:
    roots = solve_periodic(
        program, starts, inputs, tol=TOLERANCE, max_steps=FIRST_NEWTON_STEPS, budget=budget
    )
    if not len(points := roots.points[roots.residuals < FOUND]):
        return None
    radii = _radii(program, points, inputs)
    return Orbit(inputs, points[radii.argmax()], growth=float(np.log(radii.max())) / len(inputs))


def _is_alike(first: Array, second: Array) -> bool:
    """Whether two cycles of inputs are nearly one, whatever step each starts from."""
    if first.shape != second.shape:
        return False
    phases = np.arange(len(first))
    gaps = np.linalg.norm(first[(phases[:, None] + phases) % len(first)] - second, axis=(1, 2))
    return bool(gaps.min() <= ALIKE * np.linalg.norm(second))


def _period(orbit: Orbit) -> int:
    return len(orbit.inputs)


def _climbed(orbit: Orbit, box: Box) -> Array:
    if orbit.uphill is None:
        return orbit.inputs
    width = box.high - box.low
    blocked = np.where(orbit.uphill > 0, orbit.inputs >= box.high, orbit.inputs <= box.low)
    way = np.where(blocked, 0.0, orbit.uphill * width)
    way /= np.abs(way).max(initial=0.0) or 1.0
    inside: Array = np.clip(orbit.inputs + orbit.stride * width * way, box.low, box.high)
    return inside


def _linearised(program: Program, starts: Array, inputs: Array) -> tuple[Array, Array]:
    """The states of a period from each start, and the Jacobian of that whole period."""
    paths = orbits_from(program, starts, inputs)[:, :-1]
    parts = chunks(np.arange(len(paths)), paths[0].size * program.state_size)
    products = [monodromy(jacobian(program, paths[rows], inputs[rows])) for rows in parts]
    return paths, np.nan_to_num(np.concatenate(products), posinf=0.0, neginf=0.0)


def _radii(program: Program, starts: Array, inputs: Array) -> Array:
    products = _linearised(program, starts, np.tile(inputs, (len(starts), 1, 1)))[1]
    radii: Array = np.abs(np.linalg.eigvals(products)).max(axis=1, initial=0.0)
    return radii


def _modes(program: Program, orbits: list[Orbit]) -> Modes | None:
    from scipy.linalg import eig

    inputs = np.array([orbit.inputs for orbit in orbits])
    paths, products = _linearised(program, np.array([orbit.start for orbit in orbits]), inputs)
    period, rows, growths, rights, lefts = inputs.shape[1], [], [], [], []
    for row, (orbit, product) in enumerate(zip(orbits, products, strict=True)):
        values, left, right = eig(product, left=True, check_finite=False)
        rates = np.log(np.abs(values)) / period
        orbit.growth, orbit.rested = float(rates.max()), 0
        orbit.looks, orbit.safety = orbit.looks + 1, np.inf
        if orbit.looks > CLIMBING_LOOKS:
            orbit.rests = min(2 * orbit.rests + 1, LONGEST_REST)  # until a mode is found wanting
        # A harmless slow mode must not hide one that rings, so each kind has its turn.
        creeps = (values.imag == 0) & (values.real > 0)
        tops = [int(np.where(kind, rates, -np.inf).argmax()) for kind in (creeps, ~creeps)]
        for k in sorted({k for k in tops if rates[k] > NEAR}, key=rates.__getitem__):
            dual = left[:, k].conj()
            rows.append(row)
            growths.append(rates[k])
            rights.append(right[:, k])
            lefts.append(dual / (dual @ right[:, k] * values[k] * period))
    if not rows:
        return None
    vectors = np.array(rights), np.array(lefts)
    # With this Jacobian, a pinned state does not follow the weights.
    products[[orbit.pinned > 0 for orbit in orbits]] = np.eye(program.state_size)
    gradients, uphill = _gradients(program, paths[rows], inputs[rows], products[rows], *vectors)
    for row, way in dict(zip(rows, uphill, strict=True)).items():
        orbit = orbits[row]
        turned_back = orbit.uphill is not None and np.vdot(orbit.uphill, way) < 0
        orbit.stride = np.clip(
            orbit.stride * (0.4 if turned_back else 1.3), LEAST_STRIDE, MOST_STRIDE
        )
        orbit.uphill = way
    return Modes(np.array(growths), gradients, [orbits[row] for row in rows])


def _gradients(
    program: Program, paths: Array, inputs: Array, products: Array, right: Array, left: Array
) -> tuple[Array, Array]:
    """Of `Re(left · M right)` in the weights and the inputs, where M is a period's Jacobian.

    `M right` is a difference of runs, so the reverse mode of those runs is all that it takes.
    """
    count, period, size = paths.shape
    offsets = NUDGE * np.stack([0 * right.real, right.real, right.imag], axis=1)
    fed = np.repeat(inputs, 3, axis=0)
    runs = orbits_from(program, (paths[:, :1] + offsets).reshape(-1, size), fed)[:, :-1]

    def pulled(states: Array, u: Array, last: Array) -> tuple[Array, Array, Array]:
        cotangent = np.zeros((period, *last.shape))
        cotangent[-1] = last
        found = pull_back_compiled(
            program, states.swapaxes(0, 1), u.swapaxes(0, 1), cotangent, count
        )
        by_input = found.inputs.reshape(period, count, len(last) // count, u.shape[-1]).sum(axis=2)
        return found.weights, by_input.swapaxes(0, 1), found.start.reshape(count, -1, size).sum(1)

    ends = np.stack([left.imag - left.real, left.real, -left.imag], axis=1) / NUDGE
    weights, by_input, by_start = pulled(runs, fed, ends.reshape(-1, size))
    # The orbit moves too, by (I - M)⁻¹ times what a period does to its start.
    gaps = np.eye(size) - products
    damped = gaps @ gaps.mT + SLOW**2 * np.eye(size)
    damped += 1e-12 * damped.max(axis=(1, 2), keepdims=True) * np.eye(size)
    solved = np.linalg.solve(damped, np.nan_to_num(gaps @ by_start[..., None]))
    through = np.asarray(solved[..., 0], float)
    more_weights, more_input, _ = pulled(paths, inputs, through)
    totals = weights + more_weights, by_input + more_input
    return np.nan_to_num(totals[0], posinf=0, neginf=0), np.nan_to_num(
        totals[1], posinf=0, neginf=0
    )
