"""The network's step and its exact derivative in the weights: real-time recurrent learning.

One recursion covers every predictor. A perceptron has one neuron and several delays, a fully
connected network has one delay and a readout, and a pipeline has several modules.
"""

import math

from rnnstab.compiling import inlined
from rnnstab.predictors.layout import Memory, Plan
from rnnstab.predictors.rows import add_multiple, dot, push, set_multiple
from rnnstab.running.lanes import load, multiply_add, pointer_to, store
from rnnstab.running.lowering import LANES


@inlined
def step(plan: Plan, memory: Memory, differentiate: bool) -> None:
    """From the windows, find the next states and outputs, and the outputs' slopes if asked."""
    weights, states, drive, fresh = memory.weights, memory.states, memory.drive, memory.fresh
    neurons, width, first = plan.neurons, plan.width, plan.window + 1
    fed_back = states.shape[1]
    for i in range(plan.modules - 1, -1, -1):
        # The first feedback signal is the next module's new output, or the last module's own.
        source = min(i + 1, plan.modules - 1)
        set_multiple(drive, 0, 1.0, memory.windows, i * width, width)
        for m in range(fed_back):
            push(drive, first + m, 1, states[i if m else source, m])
        for j in range(neurons):
            v = dot(weights, j * width, drive, 0, width)
            y = 1.0 / (1.0 + math.exp(-v if plan.logistic else -2.0 * v))
            fresh[j] = y if plan.logistic else 2.0 * y - 1.0
        for m in range(fed_back - 1, -1, -1):
            states[i, m] = fresh[m] if m < neurons else states[i, m - neurons]
        if plan.has_readout:
            set_multiple(drive, width, 1.0, memory.windows, 0, width)
            for j in range(neurons):
                push(drive, width + first + j, 1, fresh[j])
            memory.outputs[i] = dot(weights, neurons * width, drive, width, width)
        else:
            memory.outputs[i] = fresh[0]
        if differentiate:
            _differentiate(plan, memory, i, source)


@inlined
def _differentiate(plan: Plan, memory: Memory, module: int, source: int) -> None:
    weights, old, new = memory.weights, memory.sensitivities, memory.fresh_sensitivities
    neurons, width, first = plan.neurons, plan.width, plan.window + 1
    fed_back, row = old.shape[1], old.shape[2]
    own, entries = module * fed_back * row, pointer_to(weights)
    past, chained = pointer_to(old), source * fed_back * row
    for j in range(0, neurons, 2):  # two neurons share each load; an odd last one is done twice
        k = min(j + 1, neurons - 1)
        slope_j, slope_k = _slope(plan, memory.fresh[j]), _slope(plan, memory.fresh[k])
        into_j, into_k = j * width + first, k * width + first
        for block in range(0, row, LANES):
            p = load(past, chained + block)
            sum_j, sum_k = p * entries[into_j], p * entries[into_k]
            for m in range(1, fed_back):
                p = load(past, own + m * row + block)
                sum_j = multiply_add(entries[into_j + m], p, sum_j)
                sum_k = multiply_add(entries[into_k + m], p, sum_k)
            store(pointer_to(new), j * row + block, sum_j * slope_j)
            store(pointer_to(new), k * row + block, sum_k * slope_k)
    for j in range(neurons):
        add_multiple(new, j * (row + width), _slope(plan, memory.fresh[j]), memory.drive, 0, width)
    for m in range(fed_back - 1, neurons - 1, -1):
        set_multiple(old, own + m * row, 1.0, old, own + (m - neurons) * row, row)
    set_multiple(old, own, 1.0, new, 0, neurons * row)

    share = weights[neurons, first] if plan.has_readout else 1.0
    set_multiple(memory.slopes, module * plan.size, share, new, 0, row)
    if plan.has_readout:
        for j in range(1, neurons):
            add_multiple(memory.slopes, 0, weights[neurons, first + j], new, j * row, row)
        set_multiple(memory.slopes, row, 1.0, memory.drive, width, width)


@inlined
def add_arrears(plan: Plan, memory: Memory) -> None:
    """After an update, note how far the states are from where the new weights would have led.

    The slopes assume that they are there. A Kalman filter would take the difference for an error
    of the weights, so the outputs make up for it. The states are left alone, to keep contracting.
    """
    arrears, row = memory.arrears, memory.sensitivities.shape[2]
    add_multiple(memory.former_weights, 0, -1.0, memory.weights, 0, row)
    for i in range(plan.modules):
        for m in range(arrears.shape[1]):
            start = (i * arrears.shape[1] + m) * row
            arrears[i, m] -= dot(memory.sensitivities, start, memory.former_weights, 0, row)


@inlined
def carry_arrears(plan: Plan, memory: Memory) -> None:
    """Take the arrears through the step just made, to first order, and add them to the outputs."""
    weights, arrears, fresh, first = memory.weights, memory.arrears, memory.fresh, plan.window + 1
    neurons, fed_back = plan.neurons, arrears.shape[1]
    for i in range(plan.modules - 1, -1, -1):
        source = min(i + 1, plan.modules - 1)
        for j in range(neurons):
            change = 0.0
            for m in range(fed_back):
                change += weights[j, first + m] * arrears[i if m else source, m]
            change *= _slope(plan, memory.states[i, j])
            fresh[j] = change if abs(change) > 1e-100 else 0.0  # denormals are slow
        for m in range(fed_back - 1, -1, -1):
            arrears[i, m] = fresh[m] if m < neurons else arrears[i, m - neurons]
        if plan.has_readout:
            for j in range(neurons):
                memory.outputs[i] += weights[neurons, first + j] * fresh[j]
        else:
            memory.outputs[i] += fresh[0]


@inlined
def _slope(plan: Plan, output: float) -> float:
    return output * (1.0 - output) if plan.logistic else 1.0 - output * output


@inlined
def pass_windows_on(plan: Plan, memory: Memory) -> None:
    """Each module sees the window that the one before it saw a step ago."""
    windows, width = memory.windows, plan.width
    for i in range(plan.modules - 1, 0, -1):
        set_multiple(windows, i * width, 1.0, windows, (i - 1) * width, width)
