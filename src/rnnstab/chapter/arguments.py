"""Checks that the chapter's functions share."""

from typing import Any

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.networks import Network

# These functions work with dense matrices of the whole state.
MAX_STATES = 4096


def positive(value: Any, name: str) -> float:
    number = arrays.number(value, name)
    if number <= 0:
        raise InputError(f"{name} must be positive, not {number:g}.")
    return number


def small_network(net: Any) -> Network:
    if not isinstance(net, Network):
        raise InputError(f"Expected a network, such as rnnstab.NARMA([0.5]), not {net!r:.40}.")
    if net.state_size > MAX_STATES:
        raise InputError(f"{net.state_size} states is past the limit here, {MAX_STATES:,}.")
    return net


def one_state(net: Network, x: Any, name: str) -> Array:
    state = net.as_states(x, name)
    if state.ndim != 1:
        raise InputError(f"{name} must be one state, not an array of shape {state.shape}.")
    return state


def one_input(net: Network, u: Any) -> Array:
    constant = net.as_inputs(u)
    if constant.ndim != 1:
        raise InputError(f"input must be one vector, not an array of shape {constant.shape}.")
    return constant


def spectral_radius(matrix: Array) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max()) if np.isfinite(matrix).all() else np.inf
