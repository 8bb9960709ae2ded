"""Two minimisers over named arrays. An objective returns its value and its gradient."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from rnnstab.intervals import Array
from rnnstab.mending.tape import Parameters
from rnnstab.solvers.lbfgs import descend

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

    It stops below `floor`, or once three steps gain less than the fraction `tolerance`.
    """

    def evaluate(x: Array) -> tuple[float, Array]:
        value, gradient = objective(_shaped(x, start))
        return value, _flat(gradient)

    points = descend(evaluate, _flat(start), lambda value, slope: min(value / slope, 1.0), 30)
    history = []
    for x, value in points:  # noqa: B007
        history.append(value)
        stalled = len(history) > 3 and history[-4] - value < tolerance * value
        if stalled or value <= floor or len(history) > steps:
            break
    return _shaped(x, start)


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
