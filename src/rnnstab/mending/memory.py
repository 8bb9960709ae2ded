"""The rate to ask of a network, from how long it remembers."""

import numpy as np

from rnnstab.data import is_audio
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.mending import behaviour
from rnnstab.mending.nearest import least_leak
from rnnstab.networks import Network
from rnnstab.running.long_runs import play, repeating

RATES = 0.99, 0.999, 0.9999  # past the last, float32 weights no longer keep a proof
FADED = 0.01  # of the gap between two runs' outputs; that takes about five time constants
LONGEST, STARTS = 2048, 4


@quiet
def own_rate(net: Network, records: Array) -> float:
    """The least of `RATES` whose time constant is as long as the outputs take to forget.

    A model that never forgets has no memory that a stable one could keep, and gets the least.
    Sound has the greatest: an amplifier's coupling capacitors hold for thousands of samples.
    """
    if is_audio(net, net.sample_rate):
        return RATES[-1]
    leak = min(map(least_leak, net.layers))
    rates = [rate for rate in RATES if 1 - rate < leak / 2] or [1 - leak / 10]
    steps = fading_steps(net, records)
    return next((rate for rate in rates if steps * (1 - rate) <= 1), rates[-1])


@quiet
def fading_steps(net: Network, records: Array) -> int:
    """Until runs from states that a record visits agree with that from reset; 0 if never."""
    signal = records[:LONGEST, :1]
    visited = behaviour.respond(net, signal)[1]
    starts, widest = np.vstack([net.reset_state, visited[:: behaviour.PROBES // STARTS]]), 0.0
    for piece in play(net, starts, repeating(signal), 0, LONGEST):
        gaps = np.ptp(piece.outputs, axis=1).max(axis=1)
        if not np.isfinite(widest := max(widest, gaps.max())):
            break
        if gaps[len(gaps) // 2 :].max() <= FADED * widest:
            return piece.start + int(np.flatnonzero(gaps > FADED * widest).max(initial=0))
    return 0
