"""The period, frequency and swing of a run that has settled but does not rest. All measured."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rnnstab.budget import UNLIMITED, Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program.evaluation import step
from rnnstab.running.long_runs import chunks, repeating
from rnnstab.solvers.convergence import find_cycle

_TAPER = 14.0  # Kaiser's β: a tone leaks 1e-5 of itself, beyond 4.6 bins
_LEAST_TURNS = 5  # so a slower tone cannot be told from a trend
_PADDING = 4  # with less, a parabola misplaces a peak by over 1e-4 of a bin
_CHANNELS = 8  # that move most. More add time to a spectrum, and hardly any peaks
_BAND = 0.05  # of a frequency, to either side
_KEPT_NUMBERS = 2**23
_ROUNDING = 1e-12  # a relative motion below this has no frequency


class Oscillation(NamedTuple):
    """`swing` is the peak-to-peak range of the output that moves most, from `low` to `high`.

    `frequency` is that of the outputs' strongest tone, in cycles a step; None if they rest or only
    drift. `period` is in steps: whole if the state `repeats` exactly, and else 1 / frequency.
    """

    period: float | None
    frequency: float | None
    swing: float
    low: Array
    high: Array
    repeats: bool


@quiet
def oscillation(
    net: Network, x: Array, u: Array, steps: int = 4096, budget: Budget = UNLIMITED
) -> Oscillation | None:
    """Measure the run from `x` under a constant input, or one period of shape (period, inputs).

    Tones with fewer than five turns in `steps` are not seen. None if the run overflows.
    """
    inputs, parts = np.atleast_2d(u), []
    steps = min(steps, _KEPT_NUMBERS // net.state_size)
    for _, states in chunks(net, x, repeating(inputs), 0, steps, budget=budget):
        parts.append(states)
        if budget.expired:
            break
    path = np.concatenate(parts)
    outputs = step(net.output_program, path, repeating(inputs)(0, len(path)))
    if not (np.isfinite(path).all() and np.isfinite(outputs).all()):
        return None
    turn = find_cycle(path[:: len(inputs)])
    period = None if turn is None else len(turn) * len(inputs)
    return oscillation_of(outputs if period is None else outputs[-period:], period is not None)


@quiet
def oscillation_of(outputs: Array, repeats: bool) -> Oscillation:
    """From consecutive outputs, (steps, outputs), which are exactly one period if it `repeats`."""
    low, high = outputs.min(axis=0), outputs.max(axis=0)
    swing, frequency = float((high - low).max()), None
    if swing > _ROUNDING * np.abs(outputs).max():
        if repeats:
            power = _power(_liveliest(outputs), len(outputs))
            frequency = (1 + int(power[1:].argmax())) / len(outputs)
        else:
            frequency = next(iter(tones(outputs, 1)), None)
    period = len(outputs) if repeats else frequency and 1 / frequency
    return Oscillation(period, frequency, swing, low, high, repeats)


@lru_cache(maxsize=8)
def taper(length: int) -> Array:
    """Weights whose mean over a few turns of an oscillation is all but exact."""
    weights: Array = np.kaiser(length, _TAPER)
    return weights / float(weights.sum())


@quiet
def tones(path: Array, most: int) -> list[float]:
    """The frequencies of the strongest peaks in the spectrum of (steps, channels), in order."""
    moving, weights, size = _liveliest(path), taper(len(path)), _PADDING * len(path)
    power = _power(weights[:, None] * (moving - weights @ moving), size)
    levels = np.log(np.append(power, power[-2:-1]))  # the spectrum is mirrored at one half
    before, here, after = levels[:-2], levels[1:-1], levels[2:]
    peaks = np.flatnonzero((here > before) & (here >= after))
    peaks = peaks[np.argsort(-here[peaks])]
    # What a trend or a slow tone leaks is no tone.
    peaks = peaks[(peaks >= _PADDING * _LEAST_TURNS) & (power[peaks + 1] > 1e-6 * power.max())]
    shifts = 0.5 * (before - after)[peaks] / (before - 2 * here + after)[peaks]
    return [float(f) for f in (peaks + 1 + np.nan_to_num(shifts))[:most] / size]


def power_near(path: Array, frequency: float) -> float:
    """The share of the variance of (steps, channels) that lies in the band around a frequency."""
    power = _power(_liveliest(path), len(path))[1:]
    offsets = np.abs(np.arange(1, len(power) + 1) - frequency * len(path))
    return float(power[offsets <= 1 + _BAND * frequency * len(path)].sum() / power.sum())


def _liveliest(path: Array) -> Array:
    """The channels that move most, at a size whose square cannot overflow."""
    ranges = np.ptp(path, axis=0)
    chosen = path[:, np.argsort(-ranges, kind="stable")[:_CHANNELS]]
    scaled: Array = (chosen - chosen[0]) / ranges.max()
    return scaled


def _power(signal: Array, size: int) -> Array:
    power: Array = (np.abs(np.fft.rfft(signal.T, size)) ** 2).sum(axis=0)
    return power
