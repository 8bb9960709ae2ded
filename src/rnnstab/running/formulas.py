"""Each curve, and each way of rounding, on lanes of either precision.

A test holds the formulas to the curves' own.
"""

import math
from typing import Any

from rnnstab.compiling import inlined
from rnnstab.intervals.fast_tanh import DENOMINATOR, NUMERATOR, REACH, SINGLE_REACH
from rnnstab.running.arithmetics import LAST_LEVEL
from rnnstab.running.lanes import (
    as_exponent,
    binade,
    copy_sign,
    if_less,
    is_single,
    multiply_add,
    spread_like,
)
from rnnstab.running.lowering import CURVE_CODES

# Pairs are for double and for single precision.
_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1"), float.fromhex("0x1.62e4p-1")
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33"), math.log(2) - _LN2_HIGH[1]
_EXP_LIMIT, _FAST_REACH = (700.0, 87.0), (REACH, SINGLE_REACH)
# Adding these rounds to an integer. The second leaves it plus the exponent's bias in the low bits.
_WHOLE, _ROUNDER = (1.5 * 2.0**52, 1.5 * 2.0**23), (1.5 * 2.0**52 + 1023, 1.5 * 2.0**23 + 127)
_TAYLOR = tuple(1.0 / math.factorial(k) for k in range(14))
_ATANH = tuple(2.0 / k for k in range(35, 0, -2))
_RARER = "ramp", "unit_clip", "clip", "elu", "softsign", "softplus", "silu"
_RAMP, _UNIT_CLIP, _CLIP, _ELU, _SOFTSIGN, _SOFTPLUS, _SILU = map(CURVE_CODES.get, _RARER)


@inlined
def _clip(x: Any, low: Any, high: Any) -> Any:
    return if_less(high, x, high, if_less(x, low, low, x))


@inlined
def _exp(x: Any) -> Any:
    """The power of two s and the small p with e^x = s (1 + p)."""
    single = is_single(x)
    x = _clip(x, -_EXP_LIMIT[single], _EXP_LIMIT[single])
    rounded = multiply_add(x, 1.0 / _LN2_HIGH[0], _ROUNDER[single])
    k = rounded - _ROUNDER[single]
    r = multiply_add(k, -_LN2_LOW[single], multiply_add(k, -_LN2_HIGH[single], x))
    # Estrin's scheme, since each step waits for this result: Horner's takes three times as long.
    c, r2 = _TAYLOR, r * r
    r4 = r2 * r2
    low = multiply_add(multiply_add(r, c[3], c[2]), r2, r)
    middle = multiply_add(multiply_add(r, c[7], c[6]), r2, multiply_add(r, c[5], c[4]))
    p = multiply_add(middle, r4, low)
    if not single:
        high = multiply_add(multiply_add(r, c[11], c[10]), r2, multiply_add(r, c[9], c[8]))
        high = multiply_add(multiply_add(r, c[13], c[12]), r4, high)
        p = multiply_add(high, r4 * r4, p)
    return as_exponent(rounded), p


@inlined
def tanh(x: Any) -> Any:
    s, p = _exp(copy_sign(x + x, -1.0))
    return copy_sign(multiply_add(s, p, s - 1.0) / multiply_add(s, p, s + 1.0), x)


@inlined
def logistic(x: Any) -> Any:
    s, p = _exp(-0.0 - x)
    return 1.0 / multiply_add(s, p, s + 1.0)


@inlined
def fast_tanh(v: Any) -> Any:
    reach, x = _FAST_REACH[is_single(v)], copy_sign(v, 1.0)
    x = if_less(reach, x, reach, x)
    p, q = spread_like(NUMERATOR[0], x), spread_like(DENOMINATOR[0], x)
    for k in range(1, len(NUMERATOR)):
        p, q = multiply_add(p, x, NUMERATOR[k]), multiply_add(q, x, DENOMINATOR[k])
    return copy_sign(p / q, v)


@inlined
def rarer_curve(code: int, x: Any, parameter: float) -> Any:
    if code == _CLIP:
        return _clip(x, -parameter, parameter)
    if code == _UNIT_CLIP:
        return _clip(x, 0.0, 1.0)
    if code == _SILU:
        return x * logistic(x)
    if code == _RAMP:
        return if_less(x, 0.0, x * parameter if parameter else spread_like(0.0, x), x)
    if code == _SOFTSIGN:
        return x / (1.0 + copy_sign(x, 1.0))
    s, p = _exp(copy_sign(x, -1.0))
    if code == _ELU:
        return if_less(x, 0.0, multiply_add(s, p, s - 1.0) * parameter, x)
    if code != _SOFTPLUS:
        return spread_like(math.nan, x)
    # Through log(1 + e) = 2 atanh(e / (2 + e)).
    z = multiply_add(s, p, s) / multiply_add(s, p, s + 2.0)
    series = spread_like(0.0, x)
    for coefficient in _ATANH:
        series = multiply_add(series, z * z, coefficient)
    return multiply_add(z, series, if_less(x, 0.0, 0.0, x))


@inlined
def to_half(x: Any, least_normal: float, epsilon: float, largest: float) -> Any:
    """Round to nearest, in a narrower type with these `finfo`s."""
    spacing = _clip(binade(x), least_normal, largest) * epsilon
    y = _nearest_whole(x / spacing) * spacing
    return if_less(largest, copy_sign(y, 1.0), y * math.inf, y)


@inlined
def to_grid(x: Any, spacing: Any, first: Any) -> Any:
    return _nearest_whole(_clip(x / spacing, first, first + float(LAST_LEVEL))) * spacing


@inlined
def _nearest_whole(x: Any) -> Any:
    shift = _WHOLE[is_single(x)]
    return (x + shift) - shift
