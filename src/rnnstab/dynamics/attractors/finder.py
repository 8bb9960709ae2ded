"""`attractors`: check the arguments, draw the starts, and list where they end."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnnstab import arguments, arrays
from rnnstab.budget import Budget
from rnnstab.dynamics.attractors.result import Attractors, take_census
from rnnstab.dynamics.attractors.scout import FEWEST_PERIODS, PATH_NUMBERS
from rnnstab.dynamics.attractors.starts import drawn_starts
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.running.long_runs import affordable_steps

_FEWEST_STARTS, _MOST_STARTS, _START_ENTRIES = 32, 512, 12_800  # by default
_STEPS, _PERIODS, _FEWEST_STEPS = 16_384, 256, 1024  # that a run may take by default


@quiet
def attractors(
    net: Network,
    input: ArrayLike | None = None,
    *,
    starts: ArrayLike | int | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    time_limit: float = 20,
) -> Attractors:
    """Find where runs end up: at points, on cycles, invariant circles or tori, or in chaos.

    `input` is a constant, zero by default, or one period of shape (period, inputs). `starts` are
    states to run from, or how many to draw. A run is given up after `max_steps` steps, and all are
    after `time_limit` seconds. Points and cycles are proved when that is first asked of them.
    """
    inputs = one_period(arguments.small_network(net), input)
    rng = np.random.default_rng(arguments.seed(seed))
    budget = Budget.lasting(arguments.time_limit(time_limit))
    if starts is None or np.isscalar(starts):
        count = default_count(net) if starts is None else arguments.start_count(net, starts)
        rows = drawn_starts(net.as_run, inputs, count, rng)
    else:
        rows = arguments.state_rows(net, starts, "starts")
    if max_steps is None:
        affordable = max(affordable_steps(net, budget, len(rows)) // 2, _FEWEST_STEPS)
        limit = min(max(_STEPS, _PERIODS * len(inputs)), affordable)
    else:
        limit = arguments.whole(max_steps, "max_steps", 1)
    found = take_census(net.as_run, inputs, rows, limit, budget, rng)
    return replace(found, fast_tanh=net.as_run is not net)


def default_count(net: Network) -> int:
    return int(np.clip(_START_ENTRIES // net.state_size, _FEWEST_STARTS, _MOST_STARTS))


def one_period(net: Network, input: Any) -> Array:
    """The input as (period, inputs), cut to its shortest exact period."""
    given = None if input is None else arrays.numbers(input, "The input")
    if given is None or given.ndim == 0 or (given.ndim == 1 and net.input_size != 1):
        return arguments.one_input(net, given)[None]
    inputs = given[:, None] if given.ndim == 1 else given
    if inputs.ndim != 2 or inputs.shape[1] != net.input_size or not len(inputs):
        raise InputError(
            f"The input must be a constant, or one period of shape (period, {net.input_size}), "
            f"not shape {given.shape}."
        )
    length = len(inputs)
    divisors = np.flatnonzero(length % np.arange(1, length + 1) == 0) + 1
    period = next(int(p) for p in divisors if np.array_equal(inputs[p:], inputs[: length - p]))
    if period > (most := PATH_NUMBERS // (FEWEST_PERIODS * net.state_size)):
        raise InputError(
            f"A period of {period:,} steps is past the limit of {most:,} for this network. Give "
            "one period of the input, not a whole recording."
        )
    return inputs[:period]
