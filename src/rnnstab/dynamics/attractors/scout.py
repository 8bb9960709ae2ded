"""Follow single runs until it shows what they have settled on."""

import numpy as np

from rnnstab.dynamics.attractors.flow import Flow
from rnnstab.dynamics.attractors.orbits import orbit_near, orbit_trap, pull, returning_lag
from rnnstab.dynamics.attractors.recurrence import recurrent_trap
from rnnstab.dynamics.attractors.traps import FREE, Kind, Trap, caught
from rnnstab.intervals import Array

PATH_NUMBERS = 2**23  # in one stretch of a run
FEWEST_PERIODS = 4
_FIRST_STRETCH = 128
_PATIENCE = 16  # a scout's longest stretch, over the age of the other runs
_GUESS_FROM = 1024  # steps in a stretch; a run that closes in faster needs no Newton's method
_NUDGE = 1e-6
_ONE_WAY = 0.95  # of its range: an entry that crosses this much from end to end does not return
_OVERLAP = 0.1  # two samples of chaos with this share in common are of one


class Scout:
    """Adds what it finds to `traps`. All its runs together take at most about `steps` steps."""

    def __init__(self, flow: Flow, traps: list[Trap], steps: int, rng: np.random.Generator) -> None:
        self.flow, self.traps, self.steps, self.rng = flow, traps, steps, rng
        # Of the run in hand: the saddle that it was nudged off, and the periods guessed for it.
        self._left: Array | None = None
        self._tried: set[int] = set()

    def follow(self, x: Array, age: int) -> tuple[Array, Trap | None]:
        """Where the run from `x` got to, and any new attractor that it showed."""
        flow, self._left, self._tried = self.flow, None, set()
        steps = max(flow.whole(_FIRST_STRETCH), FEWEST_PERIODS * flow.period)
        longest = max(steps, min(_PATIENCE * age, PATH_NUMBERS // len(x)))
        while steps <= longest and self.steps > 0 and not flow.budget.expired:
            path = flow.path(x, steps)
            x, self.steps = path[-1].copy(), self.steps - steps
            trapped = caught(self.traps, x[None])[0][0] != FREE
            if trapped or flow.has_escaped(x) or flow.budget.expired:
                break
            lag = returning_lag(flow, path[:: flow.period], guess=steps >= _GUESS_FROM)
            trap = self._orbit(x, *lag) if lag else None
            if lag and lag[1] and trap is None:  # it sits on a saddle
                x *= 1 + _NUDGE * self.rng.standard_normal(len(x))
                x += _NUDGE * self.rng.standard_normal(len(x))
                continue
            creeps = _goes_one_way(path[:: flow.period])
            if not creeps and (trap is None or trap.kind == Kind.CONTINUUM):
                trap = self._recurrent(path) or trap
            if trap is not None:
                if self._is_known(trap):
                    break
                self.traps.append(trap)
                return x, trap
            if creeps and steps >= max(age, _GUESS_FROM):
                break
            steps *= 2
        return x, None

    def _orbit(self, x: Array, lag: int, closed: bool) -> Trap | None:
        if not closed and lag in self._tried:
            return None
        self._tried.add(lag)
        orbit = orbit_near(self.flow, x, lag, closed)
        if orbit is None:
            return None
        trap, strength = orbit_trap(self.flow, orbit), pull(self.flow, orbit)
        if not closed:
            return trap if strength > 0 and not self._is_known(trap) else None
        # On a kink the multipliers are one side's. A run that is nudged and returns knows better.
        if strength < 0 and (self._left is None or trap.remoteness(self._left[None])[0] > 1):
            self._left = x.copy()
            return None
        return trap if strength else trap._replace(kind=Kind.CONTINUUM)

    def _recurrent(self, path: Array) -> Trap | None:
        """Failing all else, a run may be winding slowly in to a point."""
        if np.ptp(path[-FEWEST_PERIODS * self.flow.period :], axis=0).max() < _NUDGE**1.5:
            return None
        trap = recurrent_trap(self.flow, path, self.rng)
        if trap is None and len(path) > 2 * _GUESS_FROM:
            return self._orbit(path[:: self.flow.period].mean(axis=0), 1, closed=False)
        return trap

    def _is_known(self, trap: Trap) -> bool:
        if trap.kind == Kind.CONTINUUM:
            return False
        cloud = trap.cloud
        states = cloud.centre + cloud.scale * cloud.points[:: len(cloud.points) // 64 + 1]
        labels, _ = caught(self.traps, states, chaotic=trap.kind == Kind.CHAOS)
        return bool(np.mean(labels != FREE) > (_OVERLAP if trap.kind == Kind.CHAOS else 0.5))


def _goes_one_way(strobes: Array) -> bool:
    ranges = np.ptp(strobes, axis=0)
    entry = ranges.argmax()
    return bool(abs(strobes[-1, entry] - strobes[0, entry]) >= _ONE_WAY * ranges[entry])
