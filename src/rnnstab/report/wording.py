"""Quantities as a report words them."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

import numpy as np

from rnnstab.intervals import Array
from rnnstab.networks import Network

_LISTED = 4


def values(vector: Array, digits: int = 4) -> str:
    """One number, a few in brackets, or the range of many."""
    if len(vector) > _LISTED:
        low, high = vector.min() + 0.0, vector.max() + 0.0
        span = f"{low:.{digits}g}" if low == high else f"from {low:.{digits}g} to {high:.{digits}g}"
        return f"({len(vector)} values{', all' if low == high else ''} {span})"
    listed = ", ".join(f"{value + 0.0:.{digits}g}" for value in vector)
    return listed if len(vector) == 1 else f"({listed})"


def at_most(value: float, digits: int = 4) -> str:
    """An upper bound, rounded up. A rate near 1 gets the digits that tell it from 1."""
    if 0.9 < value < 1:
        digits = max(digits, 2 - math.floor(math.log10(1 - value)) - 1)
    return _directed(value, digits, ROUND_CEILING)


def at_least(value: float, digits: int = 2) -> str:
    """A lower bound, rounded down."""
    return _directed(value, digits, ROUND_FLOOR)


def _directed(value: float, digits: int, rounding: str) -> str:
    return repr(float(Context(digits, rounding).plus(Decimal(repr(float(value)))))).removesuffix(
        ".0"
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(steps: int, sample_rate: float | None) -> str:
    """Steps, and the time that they take if the sample rate is known."""
    if sample_rate is None or not steps:
        return counted(steps, "step")
    seconds = steps / sample_rate
    shown = f"{seconds:,.0f} s" if seconds >= 100 else f"{seconds:.3g} s"
    return f"{counted(steps, 'step')} ({f'{1e3 * seconds:.3g} ms' if seconds < 0.999 else shown})"


def under(inputs: Array) -> str:
    """A periodic input, (period, input_size), as a phrase with a space before it."""
    if not inputs.shape[1]:
        return ""
    if len(inputs) == 1:
        return f" under the constant input {values(inputs[0])}"
    return f" under an input of period {len(inputs)} and peak {np.abs(inputs).max():.3g}"


def architecture(net: Network) -> str:
    """Such as `GRU of 8 units, 1 input`."""
    layers = [
        f"{type(layer).__name__} ({counted(layer.state_size, 'state')})" for layer in net.layers
    ]
    return f"{', then '.join(layers)} with {counted(net.input_size, 'input')}"
