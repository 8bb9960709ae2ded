"""How the output changes with the time since the reset, when the same inputs come again."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import Budget
from rnnstab.dynamics.measure.levels import Difference, Reference, Tally
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.running.long_runs import Model, play, repeating, resolution

LEVELLED_DB = 1.0  # a level that stays this near its last value has levelled off
_ROUNDING_DB = -110.0  # lower levels count as equal: in float32 they are rounding, which wanders
_SAME = 1e-13  # of the state's size: a run that comes back this near to itself repeats
_SPACING = 256  # late passes are compared when the age has grown by one part in this many


@dataclass(frozen=True, eq=False)
class Aging:
    """Passes over the same inputs with no reset, each compared with the first on its second half.

    `levels` are in dB, at the `ages` in steps where those halves begin. `last` is the difference
    that the last pass made, after `steps` steps in all. `repeats` says that the run came back to
    an earlier state, so that no longer run would differ.
    """

    steps: int
    ages: NDArray[np.int64]
    levels: Array
    last: Difference
    within_db: float
    repeats: bool

    @property
    def db(self) -> float:
        return self.last.db

    @property
    def peak(self) -> float:
        return self.last.peak

    @property
    def changed(self) -> int | None:
        return self.last.changed

    @property
    def compared(self) -> int:
        return self.last.compared

    @property
    def levels_off_after(self) -> int | None:
        """The age from which the level stays within 1 dB of its last; None if it still rises."""
        levels = np.maximum(self.levels, _ROUNDING_DB)
        if not np.isfinite(levels[-1]):
            return None
        halfway = max(0, int(np.searchsorted(self.ages, self.ages[-1] / 2, "right")) - 1)
        rising = len(levels) < 2 or levels[-1] > levels[halfway:].min() + LEVELLED_DB
        if rising and not self.repeats:
            return None
        if levels.max() <= _ROUNDING_DB:
            return 0
        away = np.flatnonzero(np.abs(levels - levels[-1]) > LEVELLED_DB)
        return int(self.ages[away[-1] + 1 if len(away) else 0])

    @property
    def reset_interval(self) -> int | None:
        """The age at which the level first passes `within_db`; None if it never does."""
        above = np.flatnonzero(self.levels > self.within_db)
        return int(self.ages[above[0]]) if len(above) else None


@quiet
def aging(
    model: Model,
    first: Reference,
    passes: int,
    within_db: float,
    budget: Budget,
    *,
    roughly: bool = False,
    tell: Callable[[float], None] = lambda _: None,
) -> Aging | None:
    """Loop the inputs of the `first` pass, for so many `passes` in all. None if no second ended.

    With `roughly`, a stream that repeats to within its own rounding is followed no further.
    `tell` is given the share that is done.
    """
    length, half, feed = len(first.samples), first.half, repeating(first.samples)
    total, scale = passes * length, float(np.abs(first.last).max())

    def same(x: Array, earlier: Array) -> bool:
        slack = np.maximum(_SAME * max(scale, _SAME), roughly * resolution(model, x))
        return bool((np.abs(x - earlier) <= slack).all())

    def run(x: Array, start: int, stop: int, tally: Tally | None = None) -> Array | None:
        for piece in play(model, x, feed, start, stop, budget, first.expected):
            if tally is not None:
                tally.add(piece.outputs, first.outputs[piece.start - start : piece.stop - start])
            x = piece.last
            tell(piece.stop / total)
            if budget.expired and piece.stop < stop:
                return None
        return x

    x, middle, done = first.last, first.middle, length
    differences: list[Difference] = []
    ages, repeats = [], False
    for number in _compared_passes(passes):
        age, tally = number * length + half, Tally(first)
        later = run(x, done, age)
        if later is None:
            break
        if repeats := same(later, middle):  # then this half is the last one over again
            if not differences:
                tally.add(first.outputs, first.outputs)
                ages, differences = [age], [tally.difference]
            break
        end = run(later, age, (number + 1) * length, tally)
        if end is None:
            break
        # Only a return from one pass to the next shows that all later passes are alike.
        middle = later if number < _SPACING else np.full_like(later, np.nan)
        repeats = done == number * length and same(end, x)
        x, done = end, (number + 1) * length
        ages.append(age)
        differences.append(tally.difference)
        if repeats or not np.isfinite(x).all():
            break
    if not differences:
        return None
    levels = np.array([difference.db for difference in differences])
    steps = total if repeats else done
    return Aging(steps, np.array(ages), levels, differences[-1], within_db, repeats)


def _compared_passes(passes: int) -> Iterator[int]:
    """Their numbers from 0: every early pass, ever fewer late ones, and the last."""
    numbers = itertools.accumulate(itertools.count(), lambda k, _: k + 1 + k // _SPACING, initial=1)
    yield from itertools.takewhile(lambda number: number < passes - 1, numbers)
    if passes > 1:
        yield passes - 1


@quiet
def reset_cost(model: Model, first: Reference, budget: Budget) -> Difference:
    """What a reset halfway through the first pass does to the rest of it."""
    tally, feed = Tally(first), repeating(first.samples)
    start, stop = first.half, len(first.samples)
    for piece in play(model, model.reset_state, feed, start, stop, budget, first.expected):
        tally.add(piece.outputs, first.outputs[piece.start - start : piece.stop - start])
        if budget.expired:
            break
    return tally.difference
