"""How long populations of inputs climb, and on how many threads.

Everything here is counted. The clock can only cut the search short, and threads only run the same
rounds sooner, so a seed gives the same witness on any number of cores.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, field
from itertools import chain, cycle
from threading import Event

from rnnstab.budget import Budget
from rnnstab.search.refute.population import CLIMBS_PER_ROUND, Lead, Population
from rnnstab.search.refute.search_space import SearchSpace
from rnnstab.search.refute.witnesses import Refutation

# For each lane's populations in turn; the periods divide them. Short ones climb the faster.
_WINDOWS, _LARGE_WINDOWS = ((48,), (12, 12, 12, 40, 12, 42)), ((12,), (12, 24))
_ROUND_STEPS = 48  # that a lane's round spends on each climb, in as many windows as fit
_CONSTANT_WINDOW = 16
_PROOF_FLOPS = 1e10  # verifying an orbit costs period² n³, so large networks get short periods
_TINY = 12  # states, whose few modes the first rounds have all tried
_SMALL = 48  # states, up to which the time goes on calls, and not on arithmetic
_LARGE = 128  # states, past which a population is halved
_CANDIDATES = 48
_THREADED_NUMBERS = 8_000  # in a mean operation; with fewer, threads only wait for each other
_CONSTANT_WORK, _PERIODIC_WORK = 0.15, 0.5  # shares of the budget; the rest is room for load
_PROGRESS, _LEAST_PROGRESS = 0.1, 0.004  # the fall in the distance to a witness that counts
_CHEAP_PATIENCE = 3.5  # times the usual, where rounds are cheap: a narrow fault takes luck
_NEAR = 0.15  # a distance that earns twice the patience
_STALLED = 5  # rounds without progress, after which a population starts afresh


def climb_constants(
    space: SearchSpace, rounds: int, budget: Budget, *, persist: bool
) -> Iterator[Refutation | None]:
    """The outcome of each round on constant inputs. No seed plays a part."""
    lanes = [constant_lane(space.seeded(0, lane)) for lane in range(2)]
    work = _CONSTANT_WORK * budget.seconds if persist else 0.0
    return _climb(lanes, math.ceil(rounds / 3), work, budget)


def climb_periodic(
    space: SearchSpace, seed: int, rounds: int, budget: Budget, *, persist: bool
) -> Iterator[Refutation | None]:
    """The outcome of each round on inputs of longer periods."""
    if not (lanes := periodic_lanes(space, seed)):
        return iter(())
    work = _PERIODIC_WORK * budget.seconds if persist else 0.0
    return _climb(lanes, rounds, work, budget)


def constant_lane(space: SearchSpace) -> "Lane":
    return Lane(space, [_CONSTANT_WINDOW], True)


def periodic_lanes(space: SearchSpace, seed: int, *, at_once: bool = False) -> list["Lane"]:
    """Two that take the windows in turn, or `at_once` one for each window."""
    if _longest_period(space) < 2:
        return []
    each: Sequence[Sequence[int]] = _WINDOWS if space.net.state_size <= _LARGE else _LARGE_WINDOWS
    if at_once:
        each = [[window] for window in dict.fromkeys(chain(*each))]
    return [Lane(space.seeded(seed, k, 1), windows, False) for k, windows in enumerate(each)]


def _longest_period(space: SearchSpace) -> int:
    return math.isqrt(int(_PROOF_FLOPS / space.net.state_size**3))


@dataclass
class _Record:
    """The least distance to a witness so far, and the rounds since it last fell by much."""

    least: float = math.inf
    idle: int = 0

    def note(self, distance: float) -> None:
        self.idle += 1
        if distance < min((1 - _PROGRESS) * self.least, self.least - _LEAST_PROGRESS):
            self.least, self.idle = distance, 0


class Lane:
    """One population after another, each for as long as it gains."""

    def __init__(self, space: SearchSpace, windows: Sequence[int], constant: bool) -> None:
        self.space, self._windows, self._constant = space, cycle(windows), constant
        self._count = _CANDIDATES if space.net.state_size <= _LARGE else _CANDIDATES // 2
        self._population: Population | None = None
        self._record, self.distance = _Record(), math.inf
        program = space.amplified_program
        numbers = 2 * self._count * sum(operation.size for operation in program.operations)
        self.is_worth_a_thread = numbers > _THREADED_NUMBERS * len(program.operations)
        # In nanoseconds on a nominal machine, forwards and back.
        step = 2e4 * len(program.operations) + 10 * numbers + self._count * program.weight_count / 5
        self._steps = _CONSTANT_WINDOW if constant else _ROUND_STEPS
        self.round_seconds = 1e-9 * step * self._steps * CLIMBS_PER_ROUND

    def round(self, budget: Budget) -> Refutation | None:
        steps, found = 0, None
        while not found and steps < 0.8 * self._steps:
            found = (population := self._current()).round(budget)
            self._note(population.distance)
            steps += population.window * population.count // self._count
        return found

    def scout(self, space: SearchSpace, budget: Budget) -> list[Lead]:
        """As `Population.scout`."""
        self.space = space
        leads = (population := self._current()).scout(space, budget)
        self._note(population.distance)
        return leads

    def _note(self, distance: float) -> None:
        self.distance = distance
        self._record.note(distance)

    def _current(self) -> Population:
        if self._population is None or self._record.idle >= _STALLED:
            window = next(self._windows)
            longer = range(2, min(window, _longest_period(self.space)) + 1)
            periods = [1] if self._constant else [p for p in longer if window % p == 0]
            # If it is small, what a short window saves is best spent on a crowd.
            crowd = max(self._steps // window, 1) if self.space.net.state_size <= _SMALL else 1
            self._population = Population(self.space, crowd * self._count, window, periods)
            self._record = _Record()
        return self._population


def _climb(
    lanes: list[Lane], rounds: int, work: float, budget: Budget
) -> Iterator[Refutation | None]:
    """Up to `rounds` rounds or `work` seconds' worth, until about `rounds` have gained nothing."""
    is_tiny = lanes[0].space.net.state_size <= _TINY
    if is_tiny or (rounds <= _STALLED and not work):  # too few rounds to share
        lanes = lanes[:1]
    threaded = len(lanes) > 1 and lanes[0].is_worth_a_thread
    most = max(rounds, work * (len(lanes) if threaded else 1) / lanes[0].round_seconds)
    patience = min(max(rounds, most / 3), _CHEAP_PATIENCE * rounds)
    patience = math.ceil(rounds / 3) if is_tiny else patience
    record, done = _Record(), 0
    while done < most and record.idle < patience * (2 if record.least < _NEAR else 1):
        outcomes = _side_by_side(lanes, budget) if threaded else (k.round(budget) for k in lanes)
        for lane, found in zip(lanes, outcomes, strict=True):
            yield found
            record.note(lane.distance)
            done += 1


@dataclass(frozen=True)
class _Revocable(Budget):
    revoked: Event = field(default_factory=Event)

    @property
    def remaining(self) -> float:
        return -math.inf if self.revoked.is_set() else super().remaining


def _side_by_side(lanes: list[Lane], budget: Budget) -> list[Refutation | None]:
    """A round of each lane. The others stop once the first has a witness, or is interrupted."""
    from threadpoolctl import threadpool_limits

    theirs = _Revocable(*astuple(budget))
    # The filters of warnings are shared, so threads that each set their own could leave one behind.
    silenced = warnings.catch_warnings(action="ignore")
    with silenced, threadpool_limits(1), ThreadPoolExecutor(len(lanes) - 1) as pool:
        try:
            futures = [pool.submit(lane.round, theirs) for lane in lanes[1:]]
            if found := lanes[0].round(budget):
                return [found] * len(lanes)
            return [None, *(future.result() for future in futures)]
        finally:
            theirs.revoked.set()
