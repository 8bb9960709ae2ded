"""Enclosures of the exponential and its relatives, from IEEE operations alone.

NumPy's `exp` and `tanh` promise no error bound, and Arb takes microseconds for each number.

With u = 2^-53, write x = k ln 2 + r, |r| < 0.35. `k * _LN2_HIGH` is exact, so r is off by less
than u, and is exact when k = 0. Horner's rule on 14 terms of (e^r - 1)/r has a relative error
below 6u, since each inner error is damped by |r|/2; the terms left out add less than u/100. So
e^x = 2^k (1 + (e^r - 1)) is within 6u, and e^x - 1 within 16u (for k < 0, |e^x - 1| > 0.29). No
function below more than doubles that or adds more than 30u, and `_ERROR` allows 64u.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals.interval import Interval
from rnnstab.intervals.rounding import TINY, Array

_ERROR = 2.0**-47
_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_TAYLOR = [1.0 / math.factorial(k) for k in range(14, 0, -1)]
# Below this the exponential is less than TINY / 1000, which every enclosure allows for.
_FLOOR = -702.0


def _reduced(x: Array) -> tuple[NDArray[np.int32], Array]:
    """For x <= 0, the k and p with e^x = 2^k (1 + p)."""
    x = np.maximum(x, _FLOOR)
    k = np.rint(x * (1.0 / _LN2_HIGH))
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    p = r * _TAYLOR[0]
    for coefficient in _TAYLOR[1:]:
        p += coefficient
        p *= r
    return k.astype(np.int32), p


def _exp(x: Array) -> Array:
    k, p = _reduced(x)
    return np.ldexp(1.0 + p, k)


def _expm1(x: Array) -> Array:
    k, p = _reduced(x)
    return np.where(k == 0, p, np.ldexp(1.0 + p, k) - 1.0)


def _ends(v: Interval) -> Array:
    return np.array([v.low, v.high])


def _between(ends: Array, floor: float, ceiling: float) -> Interval:
    """From approximate values at the two ends to an enclosure, within the function's range."""
    slack = np.abs(ends) * _ERROR + TINY
    return Interval(np.maximum(ends[0] - slack[0], floor), np.minimum(ends[1] + slack[1], ceiling))


def exp_of_negative(v: Interval) -> Interval:
    """Enclose exp(min(v, 0))."""
    return _between(_exp(np.minimum(_ends(v), 0.0)), 0.0, 1.0)


def expm1_of_negative(v: Interval) -> Interval:
    """Enclose exp(min(v, 0)) - 1."""
    return _between(_expm1(np.minimum(_ends(v), 0.0)), -1.0, 0.0)


def tanh(v: Interval) -> Interval:
    ends = _ends(v)
    m = _expm1(-2.0 * np.abs(ends))
    return _between(np.copysign(m / (2.0 + m), ends), -1.0, 1.0)


def logistic(v: Interval) -> Interval:
    ends = _ends(v)
    e = _exp(-np.abs(ends))
    return _between(np.where(ends < 0, e, 1.0) / (1.0 + e), 0.0, 1.0)


def logistic_slope(v: Interval) -> Interval:
    e = _exp(-np.array([v.magnitude, v.mignitude]))
    return _between(e / ((1.0 + e) * (1.0 + e)), 0.0, 0.25)


def tanh_slope(v: Interval) -> Interval:
    quarter = logistic_slope(Interval(2.0 * v.low, 2.0 * v.high))  # powers of two are exact
    return Interval(4.0 * quarter.low, 4.0 * quarter.high)


def softplus(v: Interval) -> Interval:
    ends = np.maximum(_ends(v), _FLOOR)
    e = _exp(-np.abs(ends))
    # log(1 + e) = 2 atanh(s), whose series gains a factor of at least 9 with each term.
    s = e / (2.0 + e)
    series = np.zeros_like(s)
    for k in range(39, 0, -2):
        series = series * s * s + 1.0 / k
    return _between(np.maximum(ends, 0.0) + 2.0 * s * series, 0.0, np.inf)
