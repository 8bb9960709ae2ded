"""The bound on the feedback weights, under which every step contracts in one fixed norm.

A fully connected network keeps `L ‖F‖₂ ≤ rate`. A perceptron or a pipeline keeps, in each row,
`Σ L |w| rate^-delay ≤ 1`, which is a contraction by `rate` in a weighted max norm. The 2-norm bound
would not carry over to a pipeline, whose modules read each other within a step.
"""

import math

import numpy as np

from rnnstab.compiling import inlined
from rnnstab.intervals import Array
from rnnstab.predictors.layout import Memory, Plan

_POWER_STEPS = 3


def column_costs(plan: Plan) -> Array:
    """What a unit of each feedback column adds to the gain, where a gain of 1 is the bound."""
    delays = np.repeat(np.arange(1.0, plan.delays + 1), plan.neurons)
    rate = plan.rate if 0 < plan.rate < 1 else 1.0
    return (0.25 if plan.logistic else 1.0) / np.maximum(rate**delays, 1e-100)


def squashed(plan: Plan, free: Array) -> Array:
    """Map any matrix one to one on to the feedback inside the bound."""
    return _stretched(plan, free, 1.0) / column_costs(plan)


def unsquashed(plan: Plan, feedback: Array) -> Array:
    """The inverse of `squashed`. It is not finite for feedback that is not inside the bound."""
    with np.errstate(all="ignore"):
        return _stretched(plan, feedback * column_costs(plan), -1.0)


def squashed_slopes(plan: Plan, free: Array) -> Array:
    """The Jacobian of `squashed` at one matrix, with both flattened."""
    changes = np.eye(free.size).reshape(-1, *free.shape)
    if math.isinf(plan.rate):
        slopes = changes
    elif plan.has_readout:  # a function of a symmetric matrix, by Daleckii and Krein's formula
        squares, vectors = np.linalg.eigh(free.T @ free)
        roots, turned, moved = np.sqrt(1 + squares), free @ vectors, changes @ vectors
        half = turned.T @ moved
        inner = (half + half.mT) / (roots * roots[:, None] * (roots + roots[:, None]))
        slopes = (moved / roots - turned @ inner) @ vectors.T
    else:
        sums = np.abs(free).sum(axis=-1, keepdims=True)
        growth = (np.sign(free) * changes).sum(axis=-1, keepdims=True)
        slopes = (changes - free * sums * growth / (1 + sums**2)) / np.sqrt(1 + sums**2)
    return np.asarray((slopes / column_costs(plan)).reshape(free.size, -1).T)


def _stretched(plan: Plan, matrix: Array, sign: float) -> Array:
    if math.isinf(plan.rate):
        return matrix
    if plan.has_readout:
        squares, vectors = np.linalg.eigh(matrix.mT @ matrix)
        result = matrix @ (vectors / np.sqrt(1 + sign * squares)[..., None, :]) @ vectors.mT
    else:
        result = matrix / np.sqrt(1 + sign * np.abs(matrix).sum(axis=-1, keepdims=True) ** 2)
    return np.asarray(result)


@inlined
def breach(plan: Plan, memory: Memory) -> float:
    """0 inside the bound. Otherwise a gain of about 1 or more, with its gradient in `normal`."""
    weights, costs, first = memory.weights, memory.costs, plan.window + 1
    left, right = plan.neurons, plan.neurons + 1
    if plan.has_readout:
        last = _failing_pivot(plan, memory)
        if last < 0:
            return 0.0
        gain = _leading_vectors(plan, memory, last)
        for j in range(plan.neurons):
            for m in range(plan.neurons):
                slope = memory.factor[left, j] * memory.factor[right, m] * costs[0]
                memory.normal[j * plan.width + first + m] = slope
        return gain * float(costs[0])
    for row in range(plan.neurons):
        gain = 0.0
        for m in range(costs.shape[0]):
            gain += abs(weights[row, first + m]) * costs[m]
        if not gain <= 1.0:
            for j in range(plan.neurons):
                for m in range(costs.shape[0]):
                    slope = math.copysign(costs[m], weights[j, first + m]) if j == row else 0.0
                    memory.normal[j * plan.width + first + m] = slope
            return gain
    return 0.0


@inlined
def _failing_pivot(plan: Plan, memory: Memory) -> int:
    """Factor `bound² I - F Fᵀ` as L D Lᵀ, and return the first row where it is not definite."""
    weights, factor, first = memory.weights, memory.factor, plan.window + 1
    limit = 1.0 / (memory.costs[0] * memory.costs[0])
    squares = 0.0
    for a in range(plan.neurons):
        for m in range(first, first + plan.neurons):
            squares += weights[a, m] * weights[a, m]
    if squares < limit:
        return -1
    # L is below the diagonal, D on it, and D Lᵀ above.
    for a in range(plan.neurons):
        for b in range(a + 1):
            entry = limit if a == b else 0.0
            for m in range(first, first + plan.neurons):
                entry -= weights[a, m] * weights[b, m]
            for c in range(b):
                entry -= factor[c, a] * factor[b, c]
            factor[b, a] = entry
            if b < a:
                factor[a, b] = entry / factor[b, b]
        if not factor[a, a] > 0.0:
            return a
    return -1


@inlined
def _leading_vectors(plan: Plan, memory: Memory, last: int) -> float:
    """From a failed factorisation, estimate F's largest singular value and its two vectors."""
    weights, factor, first = memory.weights, memory.factor, plan.window + 1
    neurons, left, right = plan.neurons, plan.neurons, plan.neurons + 1
    for a in range(neurons - 1, -1, -1):
        entry = 1.0 if a == last else 0.0
        for b in range(a + 1, last + 1):
            entry -= factor[b, a] * factor[left, b]
        factor[left, a] = entry
    length = 0.0
    for turn in range(2 * _POWER_STEPS):
        source, target = (right, left) if turn & 1 else (left, right)
        squares = 0.0
        for a in range(neurons):
            entry = 0.0
            for b in range(neurons):
                weight = weights[a, first + b] if turn & 1 else weights[b, first + a]
                entry += weight * factor[source, b]
            factor[target, a] = entry
            squares += entry * entry
        length = math.sqrt(squares)
        for a in range(neurons):
            factor[target, a] /= length
    return length
