"""The compiled loops. `advance` runs any network, from the instructions that `lowering` gives."""

from typing import Any

from rnnstab.compiling import compiled, inlined
from rnnstab.running import formulas, lowering
from rnnstab.running.lanes import (
    first_lane,
    item_size,
    multiply_add,
    pointer_to,
    spread,
    store,
)
from rnnstab.running.lanes import load_short as load
from rnnstab.running.lowering import CURVE_CODES, FIELDS, SHORT_BYTES
from rnnstab.running.panels import multiply_panels

_TANH, _LOGISTIC, _FAST_TANH = map(CURVE_CODES.get, ("tanh", "logistic", "fast_tanh"))


@inlined
def _dense(height: int, memory: Any, weights: Any, details: Any) -> None:
    if height == 4:
        multiply_panels(4, memory, weights, details)
    elif height == 5:
        multiply_panels(5, memory, weights, details)
    elif height == 6:
        multiply_panels(6, memory, weights, details)
    elif height == 3:
        multiply_panels(3, memory, weights, details)
    elif height == 2:
        multiply_panels(2, memory, weights, details)
    else:
        multiply_panels(1, memory, weights, details)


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


@inlined
def _place(fields: Any, at: int, t: int) -> Any:
    return fields[at] + t * fields[at + 1]


@compiled
def advance(code: Any, all_weights: Any, all_indices: Any, workspace: Any, steps: int) -> None:
    """Fill `steps` rows of the states in `workspace`, from the row before them and the feed."""
    fields, weights, memory = pointer_to(code), pointer_to(all_weights), pointer_to(workspace)
    indices, end = pointer_to(all_indices), code.size // 2
    lanes = SHORT_BYTES // item_size(memory)
    for t in range(steps):
        odd = t & 1
        for at in range(odd * end, (odd + 1) * end, FIELDS):
            kind, size, target = fields[at], fields[at + 1], _place(fields, at + 6, t)
            a, b = _place(fields, at + 8, t), _place(fields, at + 10, t)
            if kind == lowering.DENSE:
                c = _place(fields, at + 12, t)
                details = size, odd, target, a, fields[at + 3], c, fields[at + 5], b, fields[at + 4]
                _dense(fields[at + 2], memory, weights, details)
            elif kind == _LOGISTIC:
                for k in range(0, size, lanes):
                    store(memory, target + k, formulas.logistic(load(memory, a + k)))
            elif kind == _TANH:
                for k in range(0, size, lanes):
                    y = formulas.tanh(load(memory, a + k))
                    store(memory, target + k, y * load(memory, b + k))
            elif kind == lowering.PRODUCT or kind == lowering.BLEND:
                c = _place(fields, at + 12, t)
                for k in range(0, size, lanes):
                    gate, rest = load(memory, a + k), load(memory, c + k)
                    if kind == lowering.BLEND:
                        rest = (1.0 - gate) * rest
                    store(memory, target + k, multiply_add(gate, load(memory, b + k), rest))
            elif kind == lowering.COPY:
                for k in range(0, size, lanes):
                    store(memory, target + k, load(memory, a + k))
            elif kind == lowering.TO_HALF:
                for k in range(0, size, lanes):
                    store(memory, target + k, formulas.to_half(load(memory, a + k), memory, b))
            elif kind == _FAST_TANH:
                for k in range(0, size, lanes):
                    store(memory, target + k, formulas.fast_tanh(load(memory, a + k)))
            elif kind == lowering.TO_GRID:
                c = _place(fields, at + 12, t)
                for k in range(0, size, lanes):
                    x, spacing = load(memory, a + k), load(memory, b + k)
                    store(memory, target + k, formulas.to_grid(x, spacing, load(memory, c + k)))
            elif kind == lowering.SPARSE:
                rows = (indices, fields[at + 4])
                _sparse(memory, target, a, b, weights, fields[at + 3], size, rows)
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
