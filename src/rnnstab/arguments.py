"""Every check of a caller's argument. Each returns the clean value or raises `InputError`.

Networks and boxes are imported where they are used, since predictors start faster without them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from rnnstab import arrays
from rnnstab.budget import MAX_DENSE_STATES, MAX_START_ENTRIES
from rnnstab.errors import InputError
from rnnstab.intervals import Array

if TYPE_CHECKING:
    from rnnstab.box import Box
    from rnnstab.networks import Network

T = TypeVar("T")

_FOREVER = 1e9  # seconds; unlike infinity, it can be turned into a count of steps
_MOST_STEPS = 1e15  # of a duration: centuries of sound, and still counted exactly
_LEAST_START_COST = 64  # entries that one start counts as, however small the state


def whole(value: Any, name: str, least: int = 0, most: int | None = None) -> int:
    is_count = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_count or not least <= value <= (math.inf if most is None else most):
        span = f"from {least}" + ("" if most is None else f" to {most:,}")
        raise InputError(f"{name} must be a whole number {span}, not {value!r:.40}.")
    return int(value)


def seed(value: Any) -> int:
    return whole(value, "seed")


def positive(value: Any, name: str) -> float:
    is_plain = type(value) is float and math.isfinite(value)  # `relax` counts its microseconds
    number: float = value if is_plain else arrays.number(value, name)
    if number <= 0:
        raise InputError(f"{name} must be positive, not {number:g}.")
    return number


def between(value: Any, name: str, least: float, most: float, *, below: bool = False) -> float:
    """A number from `least` to `most`, which `below` leaves out."""
    number = arrays.number(value, name)
    if not least <= number <= most or (below and number == most):
        top = "below" if below else "at most"
        raise InputError(f"{name} must be at least {least:g} and {top} {most:g}, not {number:g}.")
    return number


def choice(value: Any, name: str, choices: Mapping[Any, T]) -> T:
    """What `choices` holds for `value`. Case and outer spaces of a word do not matter."""
    key = value.strip().lower() if isinstance(value, str) else value
    if not isinstance(key, str | int | float | np.generic | None) or key not in choices:
        listed = ", ".join(map(repr, choices))
        raise InputError(f"{name} must be one of {listed}, not {value!r:.40}.")
    return choices[key]


def norm(value: Any) -> float:
    """The p of a vector norm."""
    if value not in (1, 2, math.inf):
        raise InputError(f"norm must be 1, 2 or inf, not {value!r:.40}.")
    return float(value)


def rate(value: Any) -> float:
    """A rate of contraction."""
    number = arrays.number(value, "rate")
    if not 0 < number < 1:
        raise InputError(
            f"rate must be above 0 and below 1, not {number:g}. It is the factor by which two runs "
            "close in at each step; 0.99 is usual."
        )
    return number


def time_limit(value: Any) -> float:
    seconds = arrays.numbers(value, "time_limit", infinite=True)
    if seconds.ndim or not seconds > 0:
        raise InputError(f"time_limit must be a positive number of seconds, not {value!r:.40}.")
    return min(float(seconds), _FOREVER)


def duration(value: Any, sample_rate: float | None) -> int:
    """A number of steps, or a time such as "90s", "10min" or "1h" at so many steps a second."""
    try:
        steps = float(value)
    except (TypeError, ValueError):
        seconds = _seconds(value)
        if sample_rate is None:
            raise InputError(
                f"The duration {value!s:.40} needs a sample rate. Give --sample-rate, or a number "
                "of steps."
            ) from None
        steps = round(seconds * sample_rate)
    if isinstance(value, bool) or not 1 <= steps <= _MOST_STEPS:
        raise InputError(f"duration must be from 1 to {_MOST_STEPS:g} steps, not {value!r:.40}.")
    return round(steps)


def _seconds(value: Any) -> float:
    import pandas

    try:
        seconds: float = pandas.Timedelta(value).total_seconds()
    except (AttributeError, TypeError, ValueError, OverflowError):
        seconds = math.nan
    if math.isnan(seconds) or (isinstance(value, str) and "," in value):  # pandas drops commas
        raise InputError(
            f"duration must be steps, as in 100000, or a time such as 90s, 10min or 1.5h, not "
            f"{value!r:.40}."
        )
    return seconds


def network(net: Any) -> Network:
    from rnnstab.networks import Network

    if not isinstance(net, Network):
        raise InputError(
            f"Expected a network, not a {type(net).__name__}. Open files and live models with "
            "rnnstab.load."
        )
    if not net.state_size:
        raise InputError(
            "This model has no state, so on its own it has nothing to forget. If its output goes "
            "back to an input, close that loop with rnnstab.feed_back, or --feedback."
        )
    return net


def small_network(net: Any) -> Network:
    """A network small enough for dense matrices of its whole state."""
    checked = network(net)
    if checked.state_size > MAX_DENSE_STATES:
        raise InputError(
            f"{checked.state_size:,} states is past the limit here, {MAX_DENSE_STATES:,}."
        )
    return checked


def start_count(net: Network, value: Any) -> int:
    most = MAX_START_ENTRIES // max(net.state_size, _LEAST_START_COST)
    return whole(value, "A number of starts", 1, most)


def state_rows(net: Network, states: Any, name: str) -> Array:
    """One state, or states along the last axis, as rows. A network of one state takes a list."""
    given = arrays.numbers(states, name)
    given = given[:, None] if given.ndim == 1 and net.state_size == 1 else given
    rows = net.as_states(given, name).reshape(-1, net.state_size)
    if not len(rows):
        raise InputError(f"{name} is empty. Give at least one state.")
    return rows


def one_state(net: Network, x: Any, name: str) -> Array:
    state = net.as_states(x, name)
    if state.ndim != 1:
        raise InputError(f"{name} must be one state, not an array of shape {state.shape}.")
    return state


def one_input(net: Network, u: Any) -> Array:
    """A constant input. None means zeros."""
    point = None if u is None else arrays.numbers(u, "The input")
    if point is not None and point.ndim > 1:
        raise InputError(f"The input must be one vector, but has shape {point.shape}.")
    return net.as_inputs(point)


def input_box(net: Network, input: Any = None, input_range: Any = None) -> Box:
    """The box that a caller means, with one entry for each input: by default the network's own."""
    from rnnstab.box import Box

    size = network(net).input_size
    if input is not None:
        point = one_input(net, input)
        return Box(point, point)
    return Box.of(net.input_range if input_range is None else input_range).for_channels(size)
