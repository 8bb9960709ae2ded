"""Two minimisers over named arrays. An objective returns its value and its gradient."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from rnnstab.intervals import Array
from rnnstab.mending.tape import Parameters
from rnnstab.program.weights import refilled
from rnnstab.solvers.lbfgs import descend

Objective: TypeAlias = Callable[[Parameters], tuple[float, Parameters]]

MEMORY = 30  # pairs kept by L-BFGS
# Adam's decays. The second is short, since a fit lasts only some hundred steps.
MEAN_DECAY, SQUARE_DECAY = 0.9, 0.98
WARM_UP, STEADY_SHARE = 10, 1 / 3  # steps of rising rate, and the share of all before it falls


def _flat(parameters: Parameters) -> Array:
    return np.concatenate([value.ravel() for value in parameters.values()])


def _shaped(vector: Array, like: Parameters) -> Parameters:
    return dict(zip(like, refilled(list(like.values()), vector), strict=True))


def least_distance(
    objective: Objective, start: Parameters, *, steps: int, tolerance: float, floor: float
) -> Parameters:
    """L-BFGS on a smooth squared distance.

    It stops below `floor`, or once three steps gain less than the fraction `tolerance`.
    """

    def evaluate(x: Array) -> tuple[float, Array]:
        value, gradient = objective(_shaped(x, start))
        return value, _flat(gradient)

    points = descend(evaluate, _flat(start), lambda value, slope: min(value / slope, 1.0), MEMORY)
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
        mean += (1 - MEAN_DECAY) * (gradient - mean)
        square += (1 - SQUARE_DECAY) * (gradient * gradient - square)
        schedule = min(count / WARM_UP, 1.0, (1 - count / (steps + 1)) / (1 - STEADY_SHARE))
        size = np.sqrt(square / (1 - SQUARE_DECAY**count)) + 1e-12
        x = x - (schedule / (1 - MEAN_DECAY**count)) * rate * mean / size
    return _shaped(x, start)
