"""The share of random starts that reach the rest state."""

from dataclasses import dataclass

import numpy as np

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.running.long_runs import (
    Model,
    Runs,
    affordable_steps,
    random_starts,
    repeating,
    resolution,
    stages,
)

CONFIDENCE = 0.95
_BATCH, _MOST_STARTS = 20, 300  # with no failure, 300 starts bound the share above 99%
_CAPTURE = 1e-4  # a run that stays this near the rest state has reached it


@dataclass(frozen=True, eq=False)
class Basin:
    """Of `starts` random states, `reached` came to the rest state within `steps` steps.

    `stopped` came to rest elsewhere. `others` has the last state of each that did not arrive.
    """

    starts: int
    reached: int
    stopped: int
    steps: int
    others: Array

    @property
    def share(self) -> float:
        return self.reached / self.starts

    @property
    def lower_bound(self) -> float:
        """The true share is at least this, with 95% confidence (Clopper and Pearson, one-sided)."""
        from scipy.special import betaincinv

        failed = self.starts - self.reached
        return float(betaincinv(self.reached, failed + 1, 1 - CONFIDENCE)) if self.reached else 0.0


@quiet
def basin(
    net: Model,
    u: Array,
    rest: Array,
    *,
    tol: float,
    warmup: int,
    budget: Budget,
    rng: np.random.Generator,
) -> Basin | None:
    """Try batches of starts while the budget lasts. None if it does not cover even one batch.

    A batch that the deadline cuts off is left out: quick starts end first, so it would be biased.
    """
    feed, work = repeating(u[None]), affordable_steps(net, budget)
    fewest = 100 + 3 * warmup  # with less, a start that is merely slow would count as a failure
    if fewest * _BATCH > 10 * work:
        return None
    steps = max(fewest, min(1000 + 20 * warmup, 2 * work // _BATCH))
    rounding = float(resolution(net, rest).max())
    capture = max(tol, _CAPTURE, 4 * rounding)
    tried = reached = stopped = 0
    others: list[Array] = []
    while tried < _MOST_STARTS and work > 0:
        starts = random_starts(net, _BATCH, rest, rng)
        runs = Runs.of(net, starts, feed, stages(steps), budget, warmup * _MOST_STARTS // _BATCH)
        arrived, resting, ended = 0, 0, []
        for stretch in runs:
            work -= len(runs.x) * (stretch.stop - stretch.start)
            home = stretch.reach(rest) <= capture
            still = ~home & (stretch.width <= max(1e-3 * tol, rounding))
            still &= np.abs(stretch.last - rest).max(axis=1) > 10 * capture
            arrived, resting = arrived + int(home.sum()), resting + int(still.sum())
            lost = still | ~np.isfinite(stretch.width)
            ended.append(stretch.last[lost])
            runs.keep(~home & ~lost)
        if runs.out_of_time and len(runs.x):
            break
        tried, reached, stopped = tried + _BATCH, reached + arrived, stopped + resting
        others += [*ended, runs.x]
    return Basin(tried, reached, stopped, steps, np.concatenate(others)) if tried else None
