"""The compiled loops. `advance` runs any network, from the instructions that `lowering` gives."""

import math
from typing import Any

from rnnstab.compiling import compiled, inlined
from rnnstab.running import lowering
from rnnstab.running.lanes import (
    as_exponent,
    copy_sign,
    first_lane,
    if_less,
    load,
    multiply_add,
    pointer_to,
    spread,
    store,
)
from rnnstab.running.lowering import FIELDS, LANES, PANEL

_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
# Adding this rounds to an integer, and leaves it plus the exponent's bias in the low bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
_TAYLOR = tuple(1.0 / math.factorial(k) for k in range(14))
_ATANH = tuple(2.0 / k for k in range(35, 0, -2))
_EXP_LIMIT = 700.0
# Each curve has a formula on lanes below. A test holds them to the curves' own.
_TANH, _LOGISTIC, _RAMP, _UNIT_CLIP, _CLIP, _ELU, _SOFTSIGN, _SOFTPLUS, _SILU = (
    lowering.CURVE_CODES[name]
    for name in (
        "tanh",
        "logistic",
        "ramp",
        "unit_clip",
        "clip",
        "elu",
        "softsign",
        "softplus",
        "silu",
    )
)


@inlined
def _clip(x: Any, low: float, high: float) -> Any:
    return if_less(high, x, high, if_less(x, low, low, x))


@inlined
def _exp(x: Any) -> Any:
    """The power of two s and the small p with e^x = s (1 + p)."""
    x = _clip(x, -_EXP_LIMIT, _EXP_LIMIT)
    rounded = multiply_add(x, 1.0 / _LN2_HIGH, _ROUNDER)
    k = rounded - _ROUNDER
    r = multiply_add(k, -_LN2_LOW, multiply_add(k, -_LN2_HIGH, x))
    # Estrin's scheme, since each step waits for this result: Horner's takes three times as long.
    c, r2 = _TAYLOR, r * r
    r4 = r2 * r2
    low = multiply_add(multiply_add(r, c[3], c[2]), r2, r)
    middle = multiply_add(multiply_add(r, c[7], c[6]), r2, multiply_add(r, c[5], c[4]))
    high = multiply_add(multiply_add(r, c[11], c[10]), r2, multiply_add(r, c[9], c[8]))
    high = multiply_add(multiply_add(r, c[13], c[12]), r4, high)
    return as_exponent(rounded), multiply_add(high, r4 * r4, multiply_add(middle, r4, low))


@inlined
def _tanh(x: Any) -> Any:
    s, p = _exp(copy_sign(x + x, -1.0))
    return copy_sign(multiply_add(s, p, s - 1.0) / multiply_add(s, p, s + 1.0), x)


@inlined
def _logistic(x: Any) -> Any:
    s, p = _exp(-0.0 - x)
    return 1.0 / multiply_add(s, p, s + 1.0)


@inlined
def _rarer_curve(code: int, x: Any, parameter: float) -> Any:
    if code == _CLIP:
        return _clip(x, -parameter, parameter)
    if code == _UNIT_CLIP:
        return _clip(x, 0.0, 1.0)
    if code == _SILU:
        return x * _logistic(x)
    if code == _RAMP:
        return if_less(x, 0.0, x * parameter if parameter else spread(0.0), x)
    if code == _SOFTSIGN:
        return x / (1.0 + copy_sign(x, 1.0))
    s, p = _exp(copy_sign(x, -1.0))
    if code == _ELU:
        return if_less(x, 0.0, multiply_add(s, p, s - 1.0) * parameter, x)
    if code != _SOFTPLUS:
        return spread(math.nan)
    # Through log(1 + e) = 2 atanh(e / (2 + e)).
    z = multiply_add(s, p, s) / multiply_add(s, p, s + 2.0)
    series = spread(0.0)
    for coefficient in _ATANH:
        series = multiply_add(series, z * z, coefficient)
    return multiply_add(z, series, if_less(x, 0.0, 0.0, x))


@inlined
def _dense(
    memory: Any, target: int, x: int, added: int, weights: Any, at: int, size: int, columns: int
) -> None:
    row = 0
    while size - row > PANEL - LANES:
        a, b = load(memory, added + row), load(memory, added + row + LANES)
        c, d = load(memory, added + row + 2 * LANES), load(memory, added + row + 3 * LANES)
        for column in range(x, x + columns):
            factor = memory[column]
            a = multiply_add(load(weights, at), factor, a)
            b = multiply_add(load(weights, at + LANES), factor, b)
            c = multiply_add(load(weights, at + 2 * LANES), factor, c)
            d = multiply_add(load(weights, at + 3 * LANES), factor, d)
            at += PANEL
        store(memory, target + row, a)
        store(memory, target + row + LANES, b)
        store(memory, target + row + 2 * LANES, c)
        store(memory, target + row + 3 * LANES, d)
        row += PANEL
    while row < size:
        # Backwards, because the first entry of a delay line is the last to be ready.
        a, column = load(memory, added + row), columns
        if column >= 8:
            b = c = d = spread(0.0)
            while column >= 5:
                column -= 4
                here = at + column * LANES
                a = multiply_add(load(weights, here), memory[x + column], a)
                b = multiply_add(load(weights, here + LANES), memory[x + column + 1], b)
                c = multiply_add(load(weights, here + 2 * LANES), memory[x + column + 2], c)
                d = multiply_add(load(weights, here + 3 * LANES), memory[x + column + 3], d)
            a = (a + b) + (c + d)
        while column > 0:
            column -= 1
            a = multiply_add(load(weights, at + column * LANES), memory[x + column], a)
        store(memory, target + row, a)
        at += columns * LANES
        row += LANES


@inlined
def _sparse(
    memory: Any, target: int, x: int, added: int, weights: Any, at: int, size: int, rows: Any
) -> None:
    indices, starts = rows
    columns = starts + (size + LANES) // LANES * LANES
    for row in range(size):
        total = memory[added + row]
        for k in range(indices[starts + row], indices[starts + row + 1]):
            total += weights[at + k] * memory[x + indices[columns + k]]
        memory[target + row] = total


@compiled
def advance(code: Any, all_weights: Any, all_indices: Any, workspace: Any, steps: int) -> None:
    """Fill rows 1 to `steps` of the states in `workspace`, from row 0 and the feed."""
    fields, weights, memory = pointer_to(code), pointer_to(all_weights), pointer_to(workspace)
    indices, end = pointer_to(all_indices), code.size
    for t in range(steps):
        for at in range(0, end, FIELDS):
            kind, size = fields[at], fields[at + 1]
            target, a = fields[at + 5] + t * fields[at + 6], fields[at + 7] + t * fields[at + 8]
            if kind == lowering.COPY:
                for k in range(0, size, LANES):
                    store(memory, target + k, load(memory, a + k))
                continue
            b = fields[at + 9] + t * fields[at + 10]
            if kind == lowering.DENSE:
                _dense(memory, target, a, b, weights, fields[at + 3], size, fields[at + 2])
            elif kind == _LOGISTIC:
                for k in range(0, size, LANES):
                    store(memory, target + k, _logistic(load(memory, a + k)))
            elif kind == _TANH:
                for k in range(0, size, LANES):
                    store(memory, target + k, _tanh(load(memory, a + k)))
            elif kind == lowering.PRODUCT or kind == lowering.BLEND:
                c = fields[at + 11] + t * fields[at + 12]
                for k in range(0, size, LANES):
                    gate, rest = load(memory, a + k), load(memory, c + k)
                    if kind == lowering.BLEND:
                        rest = (1.0 - gate) * rest
                    store(memory, target + k, multiply_add(gate, load(memory, b + k), rest))
            elif kind == lowering.SPARSE:
                _sparse(
                    memory, target, a, b, weights, fields[at + 3], size, (indices, fields[at + 4])
                )
            else:
                for k in range(0, size, LANES):
                    y = _rarer_curve(kind, load(memory, a + k), memory[b])
                    store(memory, target + k, y)


@compiled
def advance_perceptron(
    is_tanh: bool, unit: Any, sources: Any, start: Any, samples: Any, states: Any
) -> None:
    """Fill `states` for a `Perceptron`. Its output stays in a register from step to step."""
    weights, source, size = pointer_to(unit), pointer_to(sources), len(start)
    input_weight, bias, gain = unit[size], unit[size + 1], unit[size + 2]
    rows, y = pointer_to(states), spread(start[0])
    before, at = pointer_to(start), 0
    for t in range(len(states)):
        sample = samples[t, 0] if samples.shape[1] else 0.0
        total = input_weight * sample + bias
        for j in range(size - 1, 0, -1):
            total += weights[j] * before[at + j]
            rows[t * size + j] = sample if source[j] < 0 else before[at + source[j]]
        v = multiply_add(y, weights[0], total)
        y = _tanh(v) * gain if is_tanh else _logistic(v)
        rows[t * size] = first_lane(y)
        before, at = rows, t * size
