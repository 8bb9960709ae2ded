"""Domains of attraction: which fixed point each of many runs comes to. This is a measurement."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnstab import arguments
from rnnstab.arguments import start_count, state_rows, whole
from rnnstab.dynamics.fixed_points.continua import lies_on
from rnnstab.dynamics.fixed_points.starts import typical_size
from rnnstab.dynamics.fixed_points.velocity import Velocity, magnitude, rms, squared_distances
from rnnstab.dynamics.plans import step_plan
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.running.long_runs import Runs, Stretch, random_starts, stages
from rnnstab.solvers.newton import Rows, chunks

MOVING, ELSEWHERE = -1, -2
_CAPTURE = 1e-3  # a run this near an attractor, for its size, has reached it
_AT_REST = 1e-12  # and one that moves less than this has stopped
_WORK = 2**34  # runs, times steps, times the cost of a step
_LONGEST, _MOST_STRIDES = 200_000, 100


class Targets(NamedTuple):
    """The fixed points that runs may come to, and the longest time constant of an attractor."""

    velocity: Velocity
    states: Array
    attracting: NDArray[np.bool_]
    continua: tuple[Array | None, ...]
    slowest: float


@dataclass(frozen=True, eq=False, repr=False)
class Domains:
    """`ends` has, for each of the `starts`, the index of the fixed point that its run came to.

    It is -1 for a run that still moved after `steps` steps, or that overflowed, and -2 for one that
    came to rest at a state that is not listed. `shares` has each fixed point's share of the runs.
    `forwarded` runs were too slow to follow step by step, and were finished by long implicit steps.
    """

    starts: Array
    ends: Rows
    shares: Array
    steps: int
    forwarded: int

    @property
    def moving(self) -> float:
        return float(np.mean(self.ends == MOVING))

    @property
    def elsewhere(self) -> float:
        return float(np.mean(self.ends == ELSEWHERE))

    def __repr__(self) -> str:
        reached = np.count_nonzero(self.shares)
        return f"Domains({len(self.ends)} runs, {reached} points reached, {self.moving:.0%} moving)"


@quiet
def domains(found: Targets, given: Any, max_steps: int | None, seed: int) -> Domains:
    net, rng = found.velocity.net, np.random.default_rng(arguments.seed(seed))
    if given is None:
        given = int(np.clip(2**26 // net.state_size**2, 32, 500))
    if np.isscalar(given):
        reach = np.abs(found.states).max(axis=0, initial=0.0)
        starts = random_starts(net, start_count(net, given), reach, rng)
    else:
        starts = state_rows(net, given, "starts")
    steps, enough = _patience(found, len(starts))
    if max_steps is not None:
        steps, enough = whole(max_steps, "max_steps", 1), True
    judge, plan = _Judge(found, rng), step_plan(net.program, found.velocity.u)
    ends, forwarded = np.full(len(starts), MOVING), 0

    def advance(x: Array, start: int, stop: int) -> Stretch:
        return Stretch.between(start, stop, x, plan(x, stop - start))

    for batch in chunks(np.arange(len(starts)), 16 * net.state_size + len(found.states)):
        runs = Runs(advance, starts[batch], stages(steps, first=8, growth=1.2))
        for _ in runs:
            ends[batch[runs.rows]] = reached = judge(runs.x)
            runs.keep((reached == MOVING) & np.isfinite(runs.x).all(axis=1))
        if len(rows := batch[runs.rows]) and not enough:
            ends[rows] = _fast_forward(judge, runs.x)
            forwarded += int(np.count_nonzero(ends[rows] != MOVING))
    shares = np.bincount(ends[ends >= 0], minlength=len(found.states)) / len(ends)
    return Domains(starts, ends, shares, steps, forwarded)


def _patience(found: Targets, runs: int) -> tuple[int, bool]:
    """The plain steps to take, and whether they cover the slowest attractor's approach."""
    size, slowest = found.velocity.net.state_size, found.slowest
    affordable = int(np.clip(_WORK // ((runs + 64) * (size + 64) * (size + 4)), 500, _LONGEST))
    if 15 * slowest > max(affordable, 20 * size):  # about what the implicit steps cost
        return 500, False
    return int(min(2000 + 30 * slowest, max(affordable, 15 * slowest))), True


def _fast_forward(judge: "_Judge", x: Array) -> Rows:
    """Carry on the runs that only creep, by long implicit steps. These can end on a saddle, so
    only an attractor counts."""
    velocity, reach = judge.velocity, 0.05 * typical_size(judge.found.states)
    ends, speeds = np.full(len(x), MOVING), rms(velocity(x))
    rows = np.flatnonzero(speeds < 0.1 * reach)
    x, shifts = x[rows], np.maximum(2.0 * speeds[rows] / reach, 1e-5)
    for _ in range(_MOST_STRIDES):
        if not len(rows):
            break
        x, shifts = velocity.stride(x, shifts, reach)
        reached = judge(x)
        home = np.isin(reached, np.flatnonzero(judge.attracting))
        ends[rows[home]] = reached[home]
        going = (reached == MOVING) & (shifts < 1.0)
        rows, x, shifts = rows[going], x[going], shifts[going]
    return ends


class _Judge:
    """Tells where states have arrived."""

    def __init__(self, found: Targets, rng: np.random.Generator) -> None:
        self.found, self.rng = found, rng
        self.velocity, self.attracting = found.velocity, found.attracting
        # An attractor captures only what is far nearer to it than any other fixed point is.
        self.reach = _CAPTURE * magnitude(found.states)
        for row in np.flatnonzero(self.attracting):
            gaps = np.delete(np.abs(found.states - found.states[row]).max(axis=1), row)
            self.reach[row] = min(self.reach[row], 0.05 * gaps.min(initial=np.inf))
        continua = {k: points for k, points in enumerate(found.continua) if points is not None}
        self.members = np.vstack([found.states[:0], *continua.values()])
        self.owners = np.repeat(list(continua), [len(points) for points in continua.values()])

    def __call__(self, x: Array) -> Rows:
        states, ends = self.found.states, np.full(len(x), MOVING)
        resting: NDArray[np.bool_] = self.velocity.residuals(x) <= _AT_REST * magnitude(x)
        resting &= np.isfinite(x).all(axis=1)
        if len(states):
            nearest = squared_distances(x, states).argmin(axis=1)
            near = np.abs(x - states[nearest]).max(axis=1) <= self.reach[nearest]
            near &= self.attracting[nearest] | resting
            ends[near] = nearest[near]
        rows = np.flatnonzero(resting & (ends == MOVING))
        ends[rows] = ELSEWHERE
        if len(self.members) and len(rows):
            nearest = squared_distances(x[rows], self.members).argmin(axis=1)
            on = lies_on(self.velocity, x[rows], self.members[nearest], self.rng)
            ends[rows[on]] = self.owners[nearest[on]]
        return ends
