"""The compiled loops. `advance` runs any network, from the instructions that `lowering` gives."""

from typing import Any

from rnnstab.compiling import compiled, inlined
from rnnstab.running import formulas, lowering
from rnnstab.running.lanes import (
    first_lane,
    lane_count,
    load,
    multiply_add,
    pointer_to,
    spread,
    spread_like,
    store,
)
from rnnstab.running.lowering import CURVE_CODES, FIELDS, PANEL_VECTORS

_TANH, _LOGISTIC, _FAST_TANH = map(CURVE_CODES.get, ("tanh", "logistic", "fast_tanh"))


@inlined
def _dense(
    memory: Any, target: int, x: int, added: int, weights: Any, start: int, shape: Any
) -> None:
    size, columns, backwards = shape
    lanes = lane_count(memory)
    height = PANEL_VECTORS * lanes
    panels = (size + lanes - 1) // height
    for panel in range(panels):
        row = height * (panels - 1 - panel if backwards else panel)
        at = start + row * columns
        a, b = load(memory, added + row), load(memory, added + row + lanes)
        c, d = load(memory, added + row + 2 * lanes), load(memory, added + row + 3 * lanes)
        for column in range(x, x + columns):
            factor = memory[column]
            a = multiply_add(load(weights, at), factor, a)
            b = multiply_add(load(weights, at + lanes), factor, b)
            c = multiply_add(load(weights, at + 2 * lanes), factor, c)
            d = multiply_add(load(weights, at + 3 * lanes), factor, d)
            at += height
        store(memory, target + row, a)
        store(memory, target + row + lanes, b)
        store(memory, target + row + 2 * lanes, c)
        store(memory, target + row + 3 * lanes, d)
    row = height * panels
    at = start + row * columns
    while row < size:
        # Backwards, because the first entry of a delay line is the last to be ready.
        a, column = load(memory, added + row), columns
        if column >= 8:
            b = c = d = spread_like(0.0, a)
            while column >= 5:
                column -= 4
                here = at + column * lanes
                a = multiply_add(load(weights, here), memory[x + column], a)
                b = multiply_add(load(weights, here + lanes), memory[x + column + 1], b)
                c = multiply_add(load(weights, here + 2 * lanes), memory[x + column + 2], c)
                d = multiply_add(load(weights, here + 3 * lanes), memory[x + column + 3], d)
            a = (a + b) + (c + d)
        while column > 0:
            column -= 1
            a = multiply_add(load(weights, at + column * lanes), memory[x + column], a)
        store(memory, target + row, a)
        at += columns * lanes
        row += lanes


@inlined
def _sparse(
    memory: Any, target: int, x: int, added: int, weights: Any, at: int, size: int, rows: Any
) -> None:
    indices, starts = rows
    columns = starts + size + 1
    for row in range(size):
        total = memory[added + row]
        for k in range(indices[starts + row], indices[starts + row + 1]):
            total += weights[at + k] * memory[x + indices[columns + k]]
        memory[target + row] = total


@compiled
def advance(code: Any, all_weights: Any, all_indices: Any, workspace: Any, steps: int) -> None:
    """Fill rows 1 to `steps` of the states in `workspace`, from row 0 and the feed."""
    fields, weights, memory = pointer_to(code), pointer_to(all_weights), pointer_to(workspace)
    indices, end, lanes = pointer_to(all_indices), code.size // 2, lane_count(memory)
    for t in range(steps):
        odd = t & 1
        for at in range(odd * end, (odd + 1) * end, FIELDS):
            kind, size = fields[at], fields[at + 1]
            target, a = fields[at + 5] + t * fields[at + 6], fields[at + 7] + t * fields[at + 8]
            if kind == lowering.COPY:
                for k in range(0, size, lanes):
                    store(memory, target + k, load(memory, a + k))
                continue
            b = fields[at + 9] + t * fields[at + 10]
            if kind == lowering.DENSE:
                _dense(memory, target, a, b, weights, fields[at + 3], (size, fields[at + 2], odd))
            elif kind == _LOGISTIC:
                for k in range(0, size, lanes):
                    store(memory, target + k, formulas.logistic(load(memory, a + k)))
            elif kind == _TANH:
                for k in range(0, size, lanes):
                    store(memory, target + k, formulas.tanh(load(memory, a + k)))
            elif kind == lowering.PRODUCT or kind == lowering.BLEND:
                c = fields[at + 11] + t * fields[at + 12]
                for k in range(0, size, lanes):
                    gate, rest = load(memory, a + k), load(memory, c + k)
                    if kind == lowering.BLEND:
                        rest = (1.0 - gate) * rest
                    store(memory, target + k, multiply_add(gate, load(memory, b + k), rest))
            elif kind == lowering.TO_HALF:
                for k in range(0, size, lanes):
                    y = formulas.to_half(
                        load(memory, a + k), memory[b], memory[b + 1], memory[b + 2]
                    )
                    store(memory, target + k, y)
            elif kind == _FAST_TANH:
                for k in range(0, size, lanes):
                    store(memory, target + k, formulas.fast_tanh(load(memory, a + k)))
            elif kind == lowering.TO_GRID:
                for k in range(0, size, lanes):
                    spacing, first = load(memory, b + k), load(memory, fields[at + 11] + k)
                    store(memory, target + k, formulas.to_grid(load(memory, a + k), spacing, first))
            elif kind == lowering.SPARSE:
                _sparse(
                    memory, target, a, b, weights, fields[at + 3], size, (indices, fields[at + 4])
                )
            else:
                for k in range(0, size, lanes):
                    y = formulas.rarer_curve(kind, load(memory, a + k), memory[b])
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
        y = formulas.tanh(v) * gain if is_tanh else formulas.logistic(v)
        rows[t * size] = first_lane(y)
        before, at = rows, t * size
