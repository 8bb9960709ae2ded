"""Two minimisers over named arrays. An objective returns its value and its gradient."""

from collections import deque
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from rnnstab.intervals import Array
from rnnstab.learning.mending.tape import Parameters

Objective: TypeAlias = Callable[[Parameters], tuple[float, Parameters]]


def _flat(parameters: Parameters) -> Array:
    return np.concatenate([value.ravel() for value in parameters.values()])


def _shaped(vector: Array, like: Parameters) -> Parameters:
    parts = np.split(vector, np.cumsum([value.size for value in like.values()])[:-1])
    return {name: part.reshape(like[name].shape) for name, part in zip(like, parts, strict=True)}


def least_distance(
    objective: Objective, start: Parameters, *, steps: int, tolerance: float, floor: float
) -> Parameters:
    """L-BFGS on a smooth squared distance.

    It stops below `floor`, or once five steps gain less than the fraction `tolerance`. SciPy's
    L-BFGS-B spends several times longer on its own bookkeeping than these objectives take.
    """

    def evaluate(x: Array) -> tuple[float, Array]:
        value, gradient = objective(_shaped(x, start))
        return value, _flat(gradient)

    x = _flat(start)
    value, gradient = evaluate(x)
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=6)
    history = [value]
    while len(history) <= steps and value > floor and gradient.any():
        if pairs:
            step = -_inverse_hessian_times(gradient, pairs)
        else:
            length = float(np.linalg.norm(gradient))
            step = -gradient * min(value / length, 1.0) / length
        for _ in range(30):
            new_value, new_gradient = evaluate(x + step)
            if new_value <= value + 1e-4 * (gradient @ step):
                break
            step = step / 3
        else:
            break
        change = new_gradient - gradient
        if (curvature := float(change @ step)) > 0:
            pairs.append((step, change, curvature))
        x, value, gradient = x + step, new_value, new_gradient
        history.append(value)
        if len(history) > 5 and history[-6] - value < tolerance * value:
            break
    return _shaped(x, start)


def _inverse_hessian_times(gradient: Array, pairs: deque[tuple[Array, Array, float]]) -> Array:
    result, shares = gradient.copy(), []
    for step, change, curvature in reversed(pairs):
        shares.append(step @ result / curvature)
        result -= shares[-1] * change
    _, change, curvature = pairs[-1]
    result *= curvature / (change @ change)
    for step, change, curvature in pairs:
        result += (shares.pop() - change @ result / curvature) * step
    return result


def adam(
    objective: Objective, start: Parameters, *, steps: int, rates: dict[str, float]
) -> Parameters:
    """Adam, for objectives with kinks or noise. Each array's learning rate decays to zero."""
    x = _flat(start)
    rate = _flat({name: np.full(value.shape, rates[name]) for name, value in start.items()})
    mean, square = np.zeros_like(x), np.zeros_like(x)
    for count in range(1, steps + 1):
        gradient = _flat(objective(_shaped(x, start))[1])
        mean += 0.1 * (gradient - mean)
        square += 0.02 * (gradient * gradient - square)
        schedule = min(count / 10, 1.0, 1.5 * (1 - count / (steps + 1)))
        size = np.sqrt(square / (1 - 0.98**count)) + 1e-12
        x = x - (schedule / (1 - 0.9**count)) * rate * mean / size
    return _shaped(x, start)
