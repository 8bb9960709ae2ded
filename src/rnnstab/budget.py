"""Limits on time, work and size. Nothing else reads the clock."""

import math
import time
from dataclasses import dataclass, field

# Sizes past which a job is refused or passed over. A method's own limits stay beside the method.
MAX_DENSE_STATES = 4096  # for whatever needs dense matrices of the whole state
MAX_START_ENTRIES = 2**26  # numbers in one batch of starts: half a gigabyte
MAX_SWEEP_VALUES = 10_000


def _now() -> float:
    return time.monotonic()


@dataclass(frozen=True)
class Budget:
    """`seconds` of work on a nominal machine, cut short when the clock passes `deadline`.

    Work is planned from `seconds` alone, so a result repeats exactly unless it meets the deadline.
    Every part of a budget remembers the caller's `time_limit`.
    """

    seconds: float = math.inf
    deadline: float = math.inf
    time_limit: float = math.inf

    @staticmethod
    def lasting(seconds: float) -> "Budget":
        """A budget that starts now. `Budget(seconds)` has the same work and no deadline."""
        return Budget(seconds, _now() + seconds, seconds)

    def ending_in(self, seconds: float) -> "Budget":
        """The same work, with a deadline `seconds` from now."""
        return Budget(self.seconds, _now() + seconds, self.time_limit)

    def part(self, share: float, work: float = 1.0) -> "Budget":
        """A budget that ends after `share` of the remaining time, with `work` times the work."""
        deadline = _now() + share * self.remaining
        return Budget(work * self.seconds, deadline, self.time_limit)

    def at_most(self, seconds: float) -> "Budget":
        """This budget, ending no later than `seconds` from now."""
        deadline = min(self.deadline, _now() + seconds)
        return Budget(min(self.seconds, seconds), deadline, self.time_limit)

    @property
    def remaining(self) -> float:
        return self.deadline - _now()

    @property
    def expired(self) -> bool:
        return self.remaining < 0

    def affords_eigenvalues(self, size: int, times: float = 1.0) -> bool:
        """Whether there is time for `times` as much dense algebra, which cannot be interrupted."""
        needed = times * (2e-9 * size**3 + 1e-6 * size**2)
        return needed < max(0.01, min(self.seconds, self.remaining))


UNLIMITED = Budget()


@dataclass(frozen=True)
class Stopwatch:
    """How long something has taken, for telling the user."""

    _began: float = field(default_factory=_now)

    @property
    def seconds(self) -> float:
        return _now() - self._began
