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

_LN2_HIGH, _LN2_LOW = float.fromhex("0x1.62e42fee00000p-1"), float.fromhex("0x1.a39ef35793c76p-33")
# Pairs are for double and for single precision.
_EXP_LIMIT, _FAST_REACH = (700.0, 87.0), (REACH, SINGLE_REACH)
# Adding these rounds to an integer. The second leaves it plus the exponent's bias in the low bits.
_WHOLE, _ROUNDER = (1.5 * 2.0**52, 1.5 * 2.0**23), (1.5 * 2.0**52 + 1023, 1.5 * 2.0**23 + 127)
# Padé's e^r = P(r) / P(-r), of degrees 6 and 3, is within a tenth of a last place for |r| < 0.35.
_PADE = tuple(math.comb(6, k) / math.perm(12, k) for k in range(7))
_SINGLE_PADE = tuple(math.comb(3, k) / math.perm(6, k) for k in range(4))
_ATANH = tuple(2.0 / k for k in range(35, 0, -2))
_RARER = "ramp", "unit_clip", "clip", "elu", "softsign", "softplus", "silu"
_RAMP, _UNIT_CLIP, _CLIP, _ELU, _SOFTSIGN, _SOFTPLUS, _SILU = map(CURVE_CODES.get, _RARER)


@inlined
def _clip(x: Any, low: Any, high: Any) -> Any:
    return if_less(high, x, high, if_less(x, low, low, x))


@inlined
def _exp(x: Any) -> Any:
    """For x below the limit, the power of two s with e^x = s (even + odd) / (even - odd).

    A curve folds that quotient into its own, and so needs half the products of a series.
    """
    single = is_single(x)
    x = if_less(x, -_EXP_LIMIT[single], -_EXP_LIMIT[single], x)
    rounded = multiply_add(x, 1.0 / _LN2_HIGH, _ROUNDER[single])
    k = rounded - _ROUNDER[single]
    r = multiply_add(k, -_LN2_HIGH, x)
    if single:  # the rest of ln 2 shows only where e^x no longer matters
        r2, b = r * r, _SINGLE_PADE
        return as_exponent(rounded), multiply_add(r2, b[2], 1.0), r * multiply_add(r2, b[3], b[1])
    r = multiply_add(k, -_LN2_LOW, r)
    r2, c = r * r, _PADE
    even = multiply_add(multiply_add(r2, c[6], c[4]), r2 * r2, multiply_add(r2, c[2], 1.0))
    return as_exponent(rounded), even, multiply_add(multiply_add(r2, c[5], c[3]), r2 * r, r * c[1])


@inlined
def tanh(x: Any) -> Any:
    s, even, odd = _exp(copy_sign(x + x, -1.0))
    less, more = s - 1.0, s + 1.0
    return copy_sign(multiply_add(more, odd, less * even) / multiply_add(less, odd, more * even), x)


@inlined
def logistic(x: Any) -> Any:
    limit = _EXP_LIMIT[is_single(x)]
    s, even, odd = _exp(-0.0 - if_less(x, -limit, -limit, x))
    return (even - odd) / multiply_add(s, even + odd, even - odd)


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
    s, even, odd = _exp(copy_sign(x, -1.0))
    p = (odd + odd) / (even - odd)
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
def to_half(x: Any, memory: Any, at: int) -> Any:
    """Round to nearest, in a narrower type whose limits are in memory."""
    least_normal, epsilon, largest = memory[at], memory[at + 1], memory[at + 2]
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
