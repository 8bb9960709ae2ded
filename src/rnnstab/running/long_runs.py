"""Long runs in constant memory, within a budget of work."""

import math
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from rnnstab import running
from rnnstab.budget import UNLIMITED, Budget
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.program.operations import Affine, Program

# The inputs of the steps from `start` up to `stop`.
Feed: TypeAlias = Callable[[int, int], Array]

_CHUNK_NUMBERS, _CHUNK_SECONDS = 2**18, 0.01
_LOADING_SECONDS, _UNCOMPILED_STEPS = 1.0, 128


def affordable_steps(net: Network, budget: Budget, streams: int = 1) -> int:
    """How many steps of `streams` runs the budget's work pays for."""
    operations = net.program.operations
    weights = sum(m.size for op in operations if isinstance(op, Affine) for m, _ in op.terms)
    nanoseconds = 150 + 0.2 * weights + 2 * sum(op.size for op in operations)
    return max(1, int(min(1e9 * budget.seconds / (nanoseconds * streams), sys.maxsize)))


def affords_compiling(budget: Budget) -> bool:
    return budget.time_limit > _LOADING_SECONDS


def run_within(budget: Budget, program: Program, x: Array, inputs: Array) -> Array:
    run = running.run if affords_compiling(budget) else running.run_in_numpy
    return run(program, x, inputs)


def repeating(cycle: Array) -> Feed:
    """The rows of `cycle`, over and over."""
    return lambda start, stop: cycle[np.arange(start, stop) % len(cycle)]


def playing(signal: Array) -> Feed:
    """The rows of `signal`, once."""
    return lambda start, stop: signal[start:stop]


def noise(low: Array, high: Array, rng: np.random.Generator, batch: tuple[int, ...] = ()) -> Feed:
    """Uniform white noise in a bounded box."""
    return lambda start, stop: mix(low, high, rng.random((stop - start, *batch, len(low))))


def mix(low: Array, high: Array, share: Array) -> Array:
    """The point at `share` of the way from `low` to `high`, whose difference may overflow."""
    return np.clip((1 - share) * low + share * high, low, high)


def random_starts(net: Network, count: int, around: Array, rng: np.random.Generator) -> Array:
    """Uniform states in the network's domain, each entry within ±max(1, |around|, |reset|)."""
    reach = np.maximum(1.0, np.maximum(np.abs(around), np.abs(net.reset_state)))
    low, high = np.maximum(-reach, net.domain.low), np.minimum(reach, net.domain.high)
    return mix(low, high, rng.random((count, net.state_size)))


def chunks(
    net: Network,
    x: Array,
    feed: Feed,
    start: int,
    stop: int,
    width: int = 0,
    *,
    budget: Budget = UNLIMITED,
) -> Iterator[tuple[Array, Array]]:
    """The inputs and states of the run from `x`, a few megabytes and milliseconds at a time.

    `width` is how many more numbers the caller will derive from each state.
    """
    streams = math.prod(x.shape[:-1])
    fits = _CHUNK_NUMBERS // (streams * (net.state_size + net.input_size + width))
    size = max(1, min(fits, affordable_steps(net, Budget(_CHUNK_SECONDS), streams)))
    while start < stop:
        count = size if affords_compiling(budget) else min(size, _UNCOMPILED_STEPS)
        inputs = feed(start, min(start + count, stop))
        states = run_within(budget, net.program, x, inputs)
        x, start = states[-1], start + len(states)
        yield inputs, states


def stages(limit: int, first: int = 16, growth: float = 1.3) -> Iterator[tuple[int, int]]:
    """Spans of steps up to `limit`, each a fixed share of all that went before."""
    start = 0
    while start < limit:
        stop = min(limit, max(start + first, int(start * growth)))
        yield start, stop
        start = stop


class Stretch(NamedTuple):
    """Part of a run, or of a batch of runs: where it began and ended, and the box it filled."""

    start: int
    stop: int
    first: Array
    last: Array
    low: Array
    high: Array

    @property
    def width(self) -> Array:
        """The most that any entry moved. It is not finite if the run overflowed."""
        width: Array = (self.high - self.low).max(axis=-1)
        return width

    @property
    def velocity(self) -> Array:
        return (self.last - self.first) / (self.stop - self.start)

    def reach(self, target: Array) -> Array:
        """The farthest that the run was from `target`, in the max norm."""
        reach: Array = np.maximum(self.high - target, target - self.low).max(axis=-1)
        return reach


def follow(net: Network, x: Array, feed: Feed, start: int, stop: int, budget: Budget) -> Stretch:
    """Run from `x`, the state at step `start`, until step `stop` or the deadline."""
    last = low = high = x
    reached = start
    for _, states in chunks(net, x, feed, start, stop, budget=budget):
        low, high = np.minimum(low, states.min(axis=0)), np.maximum(high, states.max(axis=0))
        last, reached = states[-1].copy(), reached + len(states)
        if budget.expired:
            break
    return Stretch(start, reached, x, last, low, high)
