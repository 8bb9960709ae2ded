"""L-BFGS and Adam over named arrays. An objective returns its value and its gradient."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from rnnstab.intervals import Array
from rnnstab.mending.axes import Axes
from rnnstab.mending.tape import Parameters
from rnnstab.program.weights import refilled
from rnnstab.solvers.lbfgs import descend

Objective: TypeAlias = Callable[[Parameters], tuple[float, Parameters]]

MEMORY = 30  # pairs kept by L-BFGS
# Adam's decays. The second is short, since a fit lasts only some hundred steps.
MEAN_DECAY, SQUARE_DECAY = 0.9, 0.98
WARM_UP, STEADY_SHARE = 10, 1 / 3  # steps of rising rate, and the share of all before it falls
DAMPING = 1e-4  # of the greatest gradient, added to each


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


def schedule(count: int, steps: float) -> float:
    """The share of the full learning rate at step `count` of `steps`, counted from 1."""
    return min(count / WARM_UP, 1.0, (1 - count / (steps + 1)) / (1 - STEADY_SHARE))


def adam(
    objective: Objective, start: Parameters, *, steps: int, rates: dict[str, float]
) -> Parameters:
    """Adam, for objectives with kinks or noise. Each array's learning rate decays to zero."""
    x, moments = _flat(start), Adam([(a.size,) for a in start.values()], [rates[n] for n in start])
    for count in range(1, steps + 1):
        moments.observe(_flat(objective(_shaped(x, start))[1]))
        x = x + schedule(count, steps) * moments.move()
    return _shaped(x, start)


class Adam:
    """Adam's moments along `Axes`, which stay where they are until the first `turn`."""

    def __init__(self, shapes: Sequence[tuple[int, ...]], rates: Sequence[float]) -> None:
        self._axes = Axes(shapes, rates)
        self._mean, self._square, self._count = 0 * self._axes.rates, 0 * self._axes.rates, 0

    def observe(self, gradient: Array) -> None:
        gradient, self._count = gradient * self._axes.rates, self._count + 1
        self._mean += (1 - MEAN_DECAY) * (gradient - self._mean)
        self._square += (1 - SQUARE_DECAY) * (self._axes.turned(gradient) ** 2 - self._square)
        self._axes.observe(gradient, 1 - SQUARE_DECAY)

    def turn(self) -> None:
        self._axes.turn(self._square)

    def move(self) -> Array:
        """The next step, at the full rates."""
        size = np.sqrt(self._square / (1 - SQUARE_DECAY**self._count))
        # Along an axis that no gradient has touched, there is only rounding to magnify.
        size += DAMPING * size.max(initial=0.0) + 1e-30
        mean = self._axes.turned(self._mean / (1 - MEAN_DECAY**self._count))
        return -self._axes.rates * self._axes.turned(mean / size, back=True)
