"""Run many starts at once, and tell where each ends. A run leaves the batch when it is trapped."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rnnstab.dynamics.attractors.flow import Flow
from rnnstab.dynamics.attractors.scout import Scout
from rnnstab.dynamics.attractors.traps import FREE, Kind, Trap, caught
from rnnstab.dynamics.fixed_points.domains import Targets, domains
from rnnstab.dynamics.fixed_points.velocity import Velocity
from rnnstab.intervals import Array
from rnnstab.running.long_runs import Runs, Stretch, stages
from rnnstab.solvers.newton import Rows
from rnnstab.solvers.spectra import spectral_radius

UNSETTLED, ESCAPED = FREE, -2
_FIRST_STAGE, _FIRST_SURVEY = 64, 128
_GROWING = 1.15  # of a run's age from one look at it to the next
_ROUGH_STEPS = 2048  # by when single precision may have stalled a slow run
_SETTLED_AGE = 2048  # a run that leaves chaos after this shows it to be a transient
_CHAOTIC_AGE = 8192  # and one that is still in it by now is counted there
_NUDGE, _GROWTH, _PARTED = 1e-10, 16.0, 1e-7  # in chaos a gap grows by about e^16: past 1e-7
_MOST_TWIN_STEPS = 8192
_TIME_CONSTANTS = 15  # that a run may need to come within a point's trap
_STEADY_PACE, _FAR = 0.9, 10.0  # a run escapes if it keeps its pace, at this many times its start


class Census:
    """After `take`, `ends` has for each start the index of its trap, UNSETTLED or ESCAPED.

    Runs take up to `limit` steps. With a `scout`, those that no trap holds are looked into, and
    `traps` grows.
    """

    def __init__(
        self, flow: Flow, traps: list[Trap], starts: Array, limit: int, scout: Scout | None
    ) -> None:
        self.flow, self.traps, self.scout, self.starts = flow, traps, scout, starts
        self.ends, self.steps, self.limit = np.full(len(starts), UNSETTLED), 0, limit
        # The chaos that a run was last seen in. It runs on, since it may yet leave.
        self._held = np.full(len(starts), FREE)
        self._scouted = np.zeros(len(starts), dtype=int)
        self._ahead = np.zeros(len(starts))  # steps that a scout has taken a run on by
        self._sizes: list[tuple[Array, Array]] = []
        self.largest = np.zeros(len(starts), dtype=np.intp)  # each run's entry, when last seen
        self._rng = np.random.default_rng(0)

    def take(self) -> None:
        flow, due = self.flow, _FIRST_SURVEY
        runs = Runs(self._advance, self.starts, self._spans(), flow.budget)
        for stretch in runs:
            self.steps = stretch.stop
            self._collect(runs)
            if len(runs.x) and self.steps >= min(due, self.limit):
                due = min(2 * self.steps, _CHAOTIC_AGE if self.steps < _CHAOTIC_AGE else self.limit)
                if self._survey(runs) and self.steps >= _CHAOTIC_AGE:
                    break
        free = self._held[runs.rows] == FREE
        if not flow.budget.expired:
            self._finish_slow(runs.x[free], runs.rows[free])
        self.ends[(self.ends == UNSETTLED) & self._drifts()] = ESCAPED
        left = (self.ends != UNSETTLED) & (self._held != FREE)
        lasting = (self.ends == UNSETTLED) & ~np.isin(self._held, self._held[left])
        self.ends[lasting] = self._held[lasting]

    def _spans(self) -> Iterator[tuple[int, int]]:
        period = self.flow.period
        for start, stop in stages(-(-self.limit // period), -(-_FIRST_STAGE // period), _GROWING):
            yield start * period, stop * period

    def _advance(self, x: Array, start: int, stop: int) -> Stretch:
        last, steps = self.flow.advance(x, stop - start, rough=stop <= _ROUGH_STEPS)
        return Stretch.between(start, start + steps, x, last)

    def _collect(self, runs: Runs) -> Array:
        """Drop the runs that have ended. Gives how remote the others are from every trap."""
        ends, remoteness = caught(self.traps, runs.x)
        ends[self.flow.has_escaped(runs.x)] = ESCAPED
        self.ends[runs.rows] = ends
        self.largest[runs.rows] = np.fmin(np.abs(runs.x), np.inf).argmax(axis=1)
        runs.keep(ends == UNSETTLED)
        return np.compress(ends == UNSETTLED, remoteness)

    def _survey(self, runs: Runs) -> bool:
        """Look for new attractors, until scouts stop finding any. Tells whether all is chaos."""
        sizes = np.full(len(self.starts), np.nan)
        sizes[runs.rows] = np.linalg.norm(runs.x, axis=1)
        self._sizes.append((self.steps + self._ahead, sizes))
        chaotic = np.zeros(len(self.starts), dtype=bool)
        chaotic[runs.rows] = self._in_chaos(runs)
        failures = 1 + self.steps // _SETTLED_AGE
        while self.scout and failures and not self.flow.budget.expired:
            remoteness = self._collect(runs)
            order = np.lexsort((-remoteness, self._scouted[runs.rows]))
            order = order[~chaotic[runs.rows[order]]]
            if not len(order):
                break
            k, row = order[0], runs.rows[order[0]]
            before = self.scout.steps
            runs.x[k], trap = self.scout.follow(runs.x[k], self.steps)
            self._ahead[row] += before - self.scout.steps
            self._scouted[row] += 1
            failures -= trap is None
            if trap is not None and trap.kind == Kind.CONTINUUM:
                self.ends[row] = len(self.traps) - 1
                runs.keep(runs.rows != row)
            elif trap is not None and trap.kind == Kind.CHAOS:
                chaotic[runs.rows] = self._in_chaos(runs)
        self._collect(runs)
        return bool(chaotic[runs.rows].all())

    def _in_chaos(self, runs: Runs) -> NDArray[np.bool_]:
        """Chaos in many dimensions has a wide trap, so a run must also be sensitive to a nudge."""
        labels, _ = caught(self.traps, runs.x, chaotic=True)
        near = np.flatnonzero(labels != FREE)
        if len(near) and self.steps >= min(_SETTLED_AGE, self.limit):
            slowest = min(trap.exponent for trap in self.traps if trap.exponent)
            steps = self.flow.whole(min(int(_GROWTH / slowest) + 1, _MOST_TWIN_STEPS))
            x = runs.x[near]
            units = np.maximum(np.abs(x), 1.0)
            twins = np.vstack([x, x + _NUDGE * units * self._rng.standard_normal(x.shape)])
            own, other = np.split(self.flow.advance(twins, steps)[0], 2)
            labels[near[~((np.abs(own - other) / units).max(axis=1) > _PARTED)]] = FREE
            self._held[runs.rows[labels != FREE]] = labels[labels != FREE]
        return np.asarray(labels != FREE)

    def _finish_slow(self, x: Array, rows: Rows) -> None:
        """Runs that creep towards a very slow point are carried on as `domains` does it."""
        points = [k for k, trap in enumerate(self.traps) if trap.kind == Kind.POINT]
        if self.flow.period > 1 or not points or not len(x):
            return
        net, u = self.flow.net, self.flow.inputs[0]
        states = np.vstack([self.traps[k].states for k in points])
        if not self.flow.budget.affords_eigenvalues(net.state_size, len(x) + len(points)):
            return
        slowest = -1 / np.log(max(spectral_radius(net.jacobian(state, u)) for state in states))
        if _TIME_CONSTANTS * slowest > self.steps:
            every = np.ones(len(points), dtype=bool)
            targets = Targets(Velocity(net, u), states, every, (None,) * len(points), slowest)
            reached = domains(targets, x, None, 0).ends
            self.ends[rows[reached >= 0]] = np.array(points)[reached[reached >= 0]]

    def _drifts(self) -> NDArray[np.bool_]:
        """The runs that are far out, and grew at an undiminished pace over the last surveys."""
        if len(self._sizes) < 4:
            return np.zeros(len(self.starts), dtype=bool)
        ages, sizes = map(np.array, zip(*self._sizes[-4:], strict=True))
        paces = np.diff(sizes, axis=0) / np.diff(ages, axis=0)
        steady = (paces[0] > 0) & (paces[1:] > _STEADY_PACE * paces[:-1]).all(axis=0)
        return np.asarray(steady & (sizes[-1] > _FAR * self.flow.size))
