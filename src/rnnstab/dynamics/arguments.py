"""Checks that fixed points, relaxation and sweeps share."""

from numbers import Integral
from typing import Any

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.networks import Network

MAX_START_ENTRIES = 2**26


def whole(value: Any, name: str, least: int = 0, most: int | None = None) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= (most or int(value)):
        span = f"from {least}" + (f" to {most:,}" if most else "")
        raise InputError(f"{name} must be a whole number {span}, not {value!r:.40}.")
    return int(value)


def start_count(net: Network, value: Any) -> int:
    return whole(value, "A number of starts", 1, MAX_START_ENTRIES // max(net.state_size, 64))


def state_rows(net: Network, states: Any, name: str) -> Array:
    """One state, or states along the last axis, as rows. A network of one state takes a list."""
    given = arrays.numbers(states, name)
    given = given[:, None] if given.ndim == 1 and net.state_size == 1 else given
    rows = net.as_states(given, name).reshape(-1, net.state_size)
    if not len(rows):
        raise InputError(f"{name} is empty. Give at least one state.")
    return rows
