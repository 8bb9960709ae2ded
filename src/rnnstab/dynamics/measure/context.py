"""How many past steps the output needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import Budget
from rnnstab.dynamics.measure.levels import Difference, Reference, Tally
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.running.long_runs import Model, Played, affordable_steps, play

_FEWEST_RUNS, _MOST_RUNS = 8, 512  # that a level is averaged over
_TOGETHER = 128  # runs in a batch
_FIRST_LENGTH, _GROWTH = 16, 4
_CLEAR = 1.5  # runs go on this many times the context, since the level may rise again
_SURE = 0.9  # of the longest run; a dip in the level any later than this may be chance
_LAGS_KEPT = 400  # for plotting


@dataclass(frozen=True, eq=False)
class Context:
    """`levels` are those of runs that were reset `lags` steps earlier, against the unbroken run.

    From `steps` on they are all within the level asked for. It is None if runs of `longest` steps
    were too short to show that.
    """

    steps: int | None
    longest: int
    lags: NDArray[np.intp]
    levels: Array


class Window(NamedTuple):
    """A model that is reset `steps` steps before each output. `kept` is what not resetting changes.

    It is None if the data is no longer than the window, or if time ran out.
    """

    steps: int
    enough: bool | None
    kept: Difference | None


@quiet
def context(model: Model, first: Reference, within_db: float, budget: Budget) -> Context | None:
    """The context at points of the second half of the `first` pass. None if time ran out."""
    found, length = None, min(_FIRST_LENGTH, first.half)
    work = affordable_steps(model, budget)
    while length and (found is None or length * _FEWEST_RUNS <= work):
        count = int(np.clip(work // (2 * length), _FEWEST_RUNS, _MOST_RUNS))
        levels = _levels(model, first, length, count, budget)
        if levels is None:
            break
        above = np.flatnonzero(levels > within_db)
        steps = int(above[-1]) + 2 if len(above) else 1
        lags = np.unique(np.geomspace(1, length, _LAGS_KEPT).round().astype(np.intp))
        found = Context(
            steps if steps <= max(_SURE * length, 1) else None, length, lags, levels[lags - 1]
        )
        if _CLEAR * steps <= length or length == first.half:
            break
        longer = length * (_GROWTH if found.steps is None else 2)
        longest = min(first.half, work // _FEWEST_RUNS)
        if longest <= length:
            break
        length = min(longer, longest)
    return found


def _levels(
    model: Model, first: Reference, length: int, count: int, budget: Budget
) -> Array | None:
    """The level at each of the `length` steps after a reset, over about `count` runs."""
    half, total = first.half, len(first.samples)
    starts = _spread(half - length + 1, total, count)
    squares, points = np.zeros(length), np.zeros(length)
    for batch, piece in _from_reset(model, first, starts, length, budget):
        if budget.expired:
            return None
        times = np.arange(piece.start, piece.stop)[:, None] + batch
        counts = (half <= times) & (times < total)
        errors = piece.outputs - first.outputs[np.clip(times, half, total - 1) - half]
        squares[piece.start : piece.stop] += np.square(errors).mean(axis=2).sum(1, where=counts)
        points[piece.start : piece.stop] += counts.sum(axis=1)
    return first.levels(squares / points)


@quiet
def window(model: Model, first: Reference, steps: int, within_db: float, budget: Budget) -> Window:
    """Compare the last output of windows of so many `steps` with the unbroken run's."""
    total = len(first.samples)
    if total <= steps:
        return Window(steps, None, None)
    count = int(np.clip(affordable_steps(model, budget) // steps, _FEWEST_RUNS, _MOST_RUNS))
    starts, tally = _spread(max(1, first.half - steps + 1), total - steps + 1, count), Tally(first)
    for batch, piece in _from_reset(model, first, starts, steps, budget):
        if piece.stop == steps:
            tally.add(piece.outputs[-1], first.outputs[batch + steps - 1 - first.half])
        if budget.expired:
            break
    kept = tally.difference
    return Window(steps, kept.db <= within_db, kept) if kept.compared else Window(steps, None, None)


def _spread(start: int, stop: int, count: int) -> NDArray[np.intp]:
    """Steps all over a span. They are not evenly spaced, since the data may have that period."""
    if stop - start <= count:
        return np.arange(start, stop)
    shares = (np.arange(count) + np.random.default_rng(0).random(count)) / count
    return np.unique(start + (shares * (stop - start)).astype(np.intp))


def _from_reset(
    model: Model, first: Reference, starts: NDArray[np.intp], length: int, budget: Budget
) -> Iterator[tuple[NDArray[np.intp], Played]]:
    """Runs that are reset at each of the `starts`, in batches that each span all the data."""
    batches, last = -(-len(starts) // _TOGETHER), len(first.samples) - 1
    for batch in (starts[k::batches] for k in range(batches)):

        def feed(start: int, stop: int, batch: NDArray[np.intp] = batch) -> Array:
            rows: Array = first.samples[np.minimum(np.arange(start, stop)[:, None] + batch, last)]
            return rows

        x = np.tile(model.reset_state, (len(batch), 1))
        for piece in play(model, x, feed, 0, length, budget, length * batches):
            yield batch, piece
