"""Long runs in constant memory, within a budget of work.

Networks and streams are run alike, and only this module tells them apart.
"""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab import running
from rnnstab.budget import UNLIMITED, Budget
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.program.operations import Program
from rnnstab.running.arithmetics import FLOAT64, Arithmetic
from rnnstab.running.streams import FlatStream

Model: TypeAlias = Network | FlatStream
# The inputs of the steps from `start` up to `stop`.
Feed: TypeAlias = Callable[[int, int], Array]

_CHUNK_NUMBERS, _CHUNK_SECONDS = 2**18, 0.01
_UNCOMPILED_STEPS = 128  # in a chunk, since each takes a hundred times as long
_LEAST_TIME_LIMIT = 1.0  # that leaves time to load the compiled loop
# Seconds that compiling must save a run. Checks of networks that settle fast then never load Numba.
_WORTH_COMPILING = 0.03
# A stream's own rounding moves its state by so many last places, or at most by this share.
_ROUNDING_ULPS, _COARSEST = 32, 2.0**-7


def affordable_steps(net: Model, budget: Budget, streams: int = 1) -> int:
    """How many steps of `streams` runs the budget's work pays for."""
    if isinstance(net, FlatStream):
        nanoseconds = 1e9 * net.step_seconds
    else:
        units = sum(operation.size for operation in net.program.operations)
        nanoseconds = 150 + 0.2 * net.program.weight_count + 2 * units
    return max(1, int(min(1e9 * budget.seconds / (nanoseconds * streams), sys.maxsize)))


def precision(net: Model) -> float:
    """The machine epsilon of a stream's state. A network's rounding is too fine to count."""
    return net.precision if isinstance(net, FlatStream) else 0.0


def resolution(net: Model, x: Array) -> Array:
    """For each entry of the states `x`, the least change that is more than a stream's rounding."""
    if not precision(net):
        return np.zeros(x.shape[-1])
    sizes = np.nan_to_num(np.abs(x), posinf=0)
    floor = np.minimum(sizes.max(axis=-1, keepdims=True, initial=0), 1)  # sums mix the entries
    least: Array = min(_ROUNDING_ULPS * precision(net), _COARSEST) * np.maximum(sizes, floor)
    return least


def runner(program: Program, steps: int, streams: int, budget: Budget) -> "partial[Array]":
    """For a run of `steps` steps in all, the function from a state and inputs to later states."""
    compiles = budget.time_limit > _LEAST_TIME_LIMIT
    compiles = compiles and running.seconds_saved(program, steps, streams) > _WORTH_COMPILING
    return partial(running.run_compiled if compiles else running.run_in_numpy, program)


def repeating(cycle: Array) -> Feed:
    """The rows of `cycle`, over and over."""

    def feed(start: int, stop: int) -> Array:
        first, steps = start % len(cycle), stop - start
        part = cycle[first : first + steps]
        return part if len(part) == steps else cycle[np.arange(start, stop) % len(cycle)]

    return feed


def playing(signal: Array) -> Feed:
    """The rows of `signal`, once."""
    return lambda start, stop: signal[start:stop]


def noise(low: Array, high: Array, rng: np.random.Generator, batch: tuple[int, ...] = ()) -> Feed:
    """Uniform white noise in a bounded box."""
    return lambda start, stop: mix(low, high, rng.random((stop - start, *batch, len(low))))


def mix(low: Array, high: Array, share: Array) -> Array:
    """The point at `share` of the way from `low` to `high`, whose difference may overflow."""
    return np.clip((1 - share) * low + share * high, low, high)


def random_starts(net: Model, count: int, around: Array, rng: np.random.Generator) -> Array:
    """Uniform states in the network's domain, each entry within ±max(1, |around|, |reset|)."""
    reach = np.maximum(1.0, np.maximum(np.abs(around), np.abs(net.reset_state)))
    low, high = np.maximum(-reach, net.domain.low), np.minimum(reach, net.domain.high)
    return mix(low, high, rng.random((count, net.state_size)))


def chunks(
    net: Model,
    x: Array,
    feed: Feed,
    start: int,
    stop: int,
    width: int = 0,
    *,
    budget: Budget = UNLIMITED,
    expected: int = 0,
    arithmetic: Arithmetic = FLOAT64,
) -> Iterator[tuple[Array, Array]]:
    """The inputs and states of the run from `x`, a few megabytes and milliseconds at a time.

    `width` is how many more numbers the caller will derive from each state. `expected` is how many
    steps it expects to take in all, over this run and others like it, if that is more than `stop`.
    `arithmetic` is for networks.
    """
    streams = math.prod(x.shape[:-1])
    numbers = _CHUNK_NUMBERS * 8 // np.dtype(arithmetic.dtype).itemsize
    fits = numbers // (streams * (net.state_size + net.input_size + width))
    size = max(1, min(fits, affordable_steps(net, Budget(_CHUNK_SECONDS), streams)))
    run: Callable[[Array, Array], Array]
    if isinstance(net, FlatStream):
        run = net.states
    else:
        chosen = runner(net.program, max(stop, expected), streams, budget)
        run = partial(chosen, arithmetic=arithmetic)
        size = size if chosen.func is running.run_compiled else min(size, _UNCOMPILED_STEPS)
    while start < stop:
        inputs = feed(start, min(start + size, stop))
        states = run(x, inputs)
        x, start = states[-1], start + len(states)
        yield inputs, states


class Played(NamedTuple):
    """Part of a run: the outputs from step `start` on, and the state that it ended in."""

    start: int
    outputs: Array
    last: Array

    @property
    def stop(self) -> int:
        return self.start + len(self.outputs)


def play(
    net: Model,
    x: Array,
    feed: Feed,
    start: int,
    stop: int,
    budget: Budget = UNLIMITED,
    expected: int = 0,
    arithmetic: Arithmetic = FLOAT64,
) -> Iterator[Played]:
    """The outputs of the run from `x`, a piece at a time. `expected` is as for `chunks`."""
    if isinstance(net, FlatStream):
        streams = math.prod(x.shape[:-1])
        fits = _CHUNK_NUMBERS // (streams * (net.input_size + net.output_size))
        size = max(1, min(fits, affordable_steps(net, Budget(5 * _CHUNK_SECONDS), streams)))
        for first in range(start, stop, size):
            x, outputs = arithmetic.stream_outputs(net, x, feed(first, min(first + size, stop)))
            yield Played(first, outputs, x)
        return
    width = sum(operation.size for operation in net.output_program.operations)
    for inputs, states in chunks(
        net, x, feed, start, stop, width, budget=budget, expected=expected, arithmetic=arithmetic
    ):
        inputs = np.expand_dims(inputs, tuple(range(1, 1 + states.ndim - inputs.ndim)))
        yield Played(start, arithmetic.output(net, states, inputs), states[-1].copy())
        start += len(states)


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

    @classmethod
    def between(cls, start: int, stop: int, first: Array, last: Array) -> "Stretch":
        """A stretch of which only the ends were looked at."""
        return cls(start, stop, first, last, np.minimum(first, last), np.maximum(first, last))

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


def follow(
    net: Model, x: Array, feed: Feed, start: int, stop: int, budget: Budget, expected: int = 0
) -> Stretch:
    """Run from `x`, the state at step `start`, until step `stop` or the deadline."""
    last = low = high = x
    reached = start
    for _, states in chunks(net, x, feed, start, stop, budget=budget, expected=expected):
        low, high = np.minimum(low, states.min(axis=0)), np.maximum(high, states.max(axis=0))
        last, reached = states[-1].copy(), reached + len(states)
        if budget.expired:
            break
    return Stretch(start, reached, x, last, low, high)


class Runs:
    """Runs that go on until they have settled. Iterating gives a `Stretch` for each of the `spans`.

    What counts as settled is the caller's business: it leaves the loop, or says which runs to
    `keep`. The loop also ends when none is left or time is up. `rows` numbers those that are left.
    """

    def __init__(
        self,
        advance: Callable[[Array, int, int], Stretch],
        x: Array,
        spans: Iterable[tuple[int, int]],
        budget: Budget = UNLIMITED,
    ) -> None:
        self.x, self.rows = x, np.arange(len(x))
        self._advance, self._spans, self._budget = advance, spans, budget
        self.out_of_time = False

    @classmethod
    def of(
        cls,
        net: Model,
        x: Array,
        feed: Feed,
        spans: Iterable[tuple[int, int]],
        budget: Budget,
        expected: int = 0,
    ) -> "Runs":
        """Runs of a network. `expected` is as for `chunks`."""

        def advance(x: Array, start: int, stop: int) -> Stretch:
            return follow(net, x, feed, start, stop, budget, expected)

        return cls(advance, x, spans, budget)

    def __iter__(self) -> Iterator[Stretch]:
        for start, stop in self._spans:
            stretch = self._advance(self.x, start, stop)
            self.x, self.out_of_time = stretch.last, self._budget.expired
            yield stretch
            if self.out_of_time or not len(self.x):
                return

    def keep(self, going: NDArray[np.bool_]) -> None:
        self.x, self.rows = self.x[going], self.rows[going]
