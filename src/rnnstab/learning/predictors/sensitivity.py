"""The network's step and its exact derivative in the weights: real-time recurrent learning.

One recursion covers every predictor. A perceptron has one neuron and several delays, a fully
connected network has one delay and a readout, and a pipeline has several modules.
"""

import math

from rnnstab.compiling import inlined
from rnnstab.learning.predictors.layout import Memory, Plan
from rnnstab.learning.predictors.rows import add_multiple, dot, set_multiple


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
            drive[0, first + m] = states[i if m else source, m]
        for j in range(neurons):
            v = dot(weights, j * width, drive, 0, width)
            y = 1.0 / (1.0 + math.exp(-v if plan.logistic else -2.0 * v))
            fresh[j] = y if plan.logistic else 2.0 * y - 1.0
        for m in range(fed_back - 1, -1, -1):
            states[i, m] = fresh[m] if m < neurons else states[i, m - neurons]
        if plan.has_readout:
            set_multiple(drive, width, 1.0, memory.windows, 0, width)
            for j in range(neurons):
                drive[1, first + j] = fresh[j]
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
    own = module * fed_back * row
    for j in range(neurons):
        y = memory.fresh[j]
        slope = y * (1.0 - y) if plan.logistic else 1.0 - y * y
        set_multiple(new, j * row, slope * weights[j, first], old, source * fed_back * row, row)
        for m in range(1, fed_back):
            add_multiple(new, j * row, slope * weights[j, first + m], old, own + m * row, row)
        add_multiple(new, j * row + j * width, slope, memory.drive, 0, width)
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
def pass_windows_on(plan: Plan, memory: Memory) -> None:
    """Each module sees the window that the one before it saw a step ago."""
    windows, width = memory.windows, plan.width
    for i in range(plan.modules - 1, 0, -1):
        set_multiple(windows, i * width, 1.0, windows, (i - 1) * width, width)
