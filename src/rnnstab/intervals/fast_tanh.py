"""The rational function that Neural Amp Modeler's plug-in computes in place of tanh.

It is odd, and P(x) / Q(x) for x >= 0. It dips a little near 5.5, and tends to 1.008. Its constants
are float32 literals in NAM Core's `activations.h`.
"""

from fractions import Fraction
from typing import Any

import numpy as np

from rnnstab.intervals.interval import Interval
from rnnstab.intervals.rounding import TINY, Array

_LITERALS = (
    2.45550750702956,
    0.893229853513558,
    0.821226666969744,
    2.44506634652299,
    0.814642734961073,
)
_A, _B, _C, _D, _E = (Fraction(float(np.float32(literal))) for literal in _LITERALS)
# Highest power first. The slope is (P'Q - PQ') / Q², in whose numerator x^7 cancels.
_P: Any = np.array([_C, _B, _A, _A, 0], object)
_Q: Any = np.array([_E, 1, _D * _E, _D, _D], object)
_N: Any = (np.convolve(np.polyder(_P), _Q) - np.convolve(_P, np.polyder(_Q)))[1:]
NUMERATOR, DENOMINATOR, _SLOPE_NUMERATOR = (tuple(map(float, p)) for p in (_P, _Q, _N))

# Where the value, and then the slope, turn for x > 0.
TURNS, SLOPE_TURNS = (4.8407536026, 6.7264492008), (5.4983259478, 11.7815933264)
# Beyond these the function is within a rounding of its limit, and up to them nothing overflows.
REACH, SINGLE_REACH = 1e30, 1e8
# With u = 2^-53, Horner's rule of degree n on rounded coefficients is off by (2n + 1) u of the sum
# of its terms' sizes. That makes 19u for the value and 33u for the slope, and this allows 64u.
_ERROR = 2.0**-47
_FAR_SLOPE = 1e-60  # more than any slope beyond REACH
_STEEPEST = 2.0  # more than the first and the second derivative


def _horner(coefficients: tuple[float, ...], x: Array) -> Array:
    total = coefficients[0] * x
    for coefficient in coefficients[1:-1]:
        total = (total + coefficient) * x
    return total + coefficients[-1]


def _size(v: Array) -> Array:
    return np.minimum(np.abs(v), SINGLE_REACH if v.dtype == np.float32 else REACH)


def value(v: Array) -> Array:
    x = _size(v)
    return np.copysign(_horner(NUMERATOR, x) / _horner(DENOMINATOR, x), v)


def slope(v: Array, numerator: tuple[float, ...] = _SLOPE_NUMERATOR) -> Array:
    x = _size(v).astype(np.float64)
    return (_horner(numerator, x) / _horner(DENOMINATOR, x) ** 2).astype(v.dtype)


def enclose_narrow(v: Interval) -> Interval:
    """Enclose the values over a bounded interval. It is tight only if that is narrow."""
    y = value(v.low)
    return Interval.around(y, _ERROR * np.abs(y) + _STEEPEST * (v.high - v.low) + TINY)


def enclose_narrow_slope(v: Interval) -> Interval:
    sizes = slope(v.low, tuple(map(abs, _SLOPE_NUMERATOR)))
    return Interval.around(slope(v.low), _ERROR * sizes + _STEEPEST * (v.high - v.low) + _FAR_SLOPE)
