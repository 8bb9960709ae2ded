"""Keep a mended network's initial state at rest if the original's was, or it would click."""

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import Budget
from rnnstab.dynamics.measure.settling import settle
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network

# A layer is at rest if its output moves less than this (-60 dB) in so many steps. Exporters store
# the end of a run in float32, so a stored state is never an exact equilibrium.
AT_REST, WATCHED_STEPS = 1e-3, 256
SETTLED = 1e-9  # finer than a float32 file holds
SETTLING_SECONDS = 3.0


def restarted(old: Network, new: Network, rest_input: Array) -> Network:
    """`new`, with its start refreshed if one was stored. Zeros are a default, and no such start."""
    if new is old or not old.reset_state.any():
        return new
    return new.replace(reset_state=refreshed_start(old, new, rest_input))


def refreshed_start(old: Network, new: Network, rest_input: Array) -> Array:
    """The start of `new`: its rest state in each layer where `old` started at rest.

    A file's state may be at rest under no input, or under the user's `rest_input`.
    """
    inputs = (rest_input, np.zeros(old.input_size))
    resting, u = max(((_resting(old, u), u) for u in inputs), key=lambda pair: pair[0].sum())
    start: Array = new.reset_state
    if not resting.any():
        return start
    found = settle(new.as_run, u, tol=SETTLED, budget=Budget(SETTLING_SECONDS))
    return start if found.state is None else np.where(resting, found.state, start)


@quiet
def _resting(net: Network, u: Array) -> NDArray[np.bool_]:
    """For each entry of the state, whether its layer stays still from the reset state."""
    x, moved = net.reset_state, np.zeros(net.state_size)
    for _ in range(WATCHED_STEPS):
        x = np.nan_to_num(net.step(x, u))
        moved = np.maximum(moved, np.abs(x - net.reset_state))
    resting = np.zeros(net.state_size, bool)
    for layer, span in zip(net.layers, net.spans, strict=True):
        # Only outputs count: an LSTM's saturated cell may grow for ever and never be heard.
        resting[span] = moved[span][: layer.hidden_size].max() < AT_REST
    return resting
