"""States from which to look for attractors."""

import numpy as np

from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.program.evaluation import step
from rnnstab.running.long_runs import random_starts, repeating

_PILOTS, _PILOT_STEPS = 8, 64
_WIDEST = 1e6  # times the size of the starts; a run beyond that is escaping
_JITTER = 1e-3  # since a reset state often is an equilibrium, attracting or not


def drawn_starts(net: Network, inputs: Array, count: int, rng: np.random.Generator) -> Array:
    """The first is beside the reset state. Half of the others are in the usual box, and half in one
    that also holds where a few runs from there get to."""
    usual = random_starts(net, max(count, _PILOTS), net.reset_state, rng)
    x, reach = usual[:_PILOTS], np.abs(usual).max(axis=0)
    for u in repeating(inputs)(0, _PILOT_STEPS):
        x = step(net.program, x, u)
    bounded = np.abs(x[np.abs(x).max(axis=1) < _WIDEST * reach.max()])
    starts = usual[:count]
    starts[1::2] = random_starts(net, count // 2, bounded.max(axis=0, initial=0.0), rng)
    jittered = net.reset_state + _JITTER * rng.standard_normal(net.state_size)
    starts[0] = np.clip(jittered, net.domain.low, net.domain.high)
    return starts


def joining_later(net: Network, inputs: Array, starts: Array, rng: np.random.Generator) -> Array:
    """Where the starts are at the end of a period, if each joins the input at a random phase."""
    joins, x = np.sort(rng.integers(len(inputs), size=len(starts))), rng.permutation(starts)
    for k, u in enumerate(inputs):
        running = np.searchsorted(joins, k, side="right")
        x[:running] = step(net.program, x[:running], u)
    return np.where(np.abs(x) < _WIDEST * np.abs(starts).max(initial=1.0), x, starts)
