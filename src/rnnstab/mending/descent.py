"""L-BFGS and Adam over named arrays. An objective returns its value and its gradient."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array
from rnnstab.mending.tape import Parameters
from rnnstab.program.weights import refilled
from rnnstab.solvers.lbfgs import descend

Objective: TypeAlias = Callable[[Parameters], tuple[float, Parameters]]

MEMORY = 30  # pairs kept by L-BFGS
# Adam's decays. The second is short, since a fit lasts only some hundred steps.
MEAN_DECAY, SQUARE_DECAY = 0.9, 0.98
WARM_UP, STEADY_SHARE = 10, 1 / 3  # steps of rising rate, and the share of all before it falls
DAMPING = 1e-4  # of the greatest gradient, added to each
LONGEST_SIDE = 512  # of a matrix whose axes are turned; each turn costs its cube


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


class _Axes:
    """The principal axes of a matrix's gradients, on both its sides. `places` are its entries."""

    def __init__(self, places: NDArray[np.intp]) -> None:
        self.places = places
        self.left, self.right = map(np.eye, places.shape)
        self.rows, self.columns = 0 * self.left, 0 * self.right


class Adam:
    """Adam's moments for arrays of these `shapes`, laid end to end, each with its own rate.

    A recurrent layer's units move together, which leaves plain Adam crawling along narrow valleys.
    So after each `turn`, matrices are scaled along their gradients' principal axes instead of entry
    by entry (SOAP, by Vyas et al.). The arrays after a matrix that have as many rows join it.
    """

    def __init__(self, shapes: Sequence[tuple[int, ...]], rates: Sequence[float]) -> None:
        sizes = list(map(math.prod, shapes))
        self.rates: Array = np.repeat(np.array(rates, float), sizes)
        self._mean, self._square, self._count = 0 * self.rates, 0 * self.rates, 0
        places = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        moving = zip(places, shapes, rates, strict=True)
        arrays = [own.reshape(shape) for own, shape, rate in moving if rate and own.size]
        self._axes: list[_Axes] = []
        for rows, group in itertools.groupby(arrays, len):
            parts = list(group)
            joined = np.hstack([part.reshape(rows, -1) for part in parts])
            if parts[0].ndim > 1 and max(joined.shape) <= LONGEST_SIDE:
                self._axes.append(_Axes(joined))

    def observe(self, gradient: Array) -> None:
        gradient, self._count = gradient * self.rates, self._count + 1
        self._mean += (1 - MEAN_DECAY) * (gradient - self._mean)
        self._square += (1 - SQUARE_DECAY) * (self._turned(gradient) ** 2 - self._square)
        for axes in self._axes:
            own = gradient[axes.places]
            axes.rows += (1 - SQUARE_DECAY) * (own @ own.T - axes.rows)
            axes.columns += (1 - SQUARE_DECAY) * (own.T @ own - axes.columns)

    def turn(self) -> None:
        """Take the axes of the gradients so far."""
        for axes in self._axes:
            left, right = np.linalg.eigh(axes.rows)[1], np.linalg.eigh(axes.columns)[1]
            old = self._square[axes.places]
            self._square[axes.places] = (
                (left.T @ axes.left) ** 2 @ old @ (axes.right.T @ right) ** 2
            )
            axes.left, axes.right = left, right

    def move(self) -> Array:
        """The next step, at the full rates."""
        return -self._scaled(self._mean / (1 - MEAN_DECAY**self._count))

    def uphill(self, gradients: Array) -> Array:
        """For each row, the way to raise that other function which disturbs the objective least."""
        # The gradients' variance stands for the objective's curvature.
        return self._scaled(gradients * self.rates, power=2)

    def _scaled(self, gradient: Array, power: int = 1) -> Array:
        size = np.sqrt(self._square / (1 - SQUARE_DECAY**self._count))
        # Along an axis that no gradient has touched, there is only rounding to magnify.
        size += DAMPING * size.max(initial=0.0) + 1e-30
        return self.rates * self._turned(self._turned(gradient) / size**power, back=True)

    def _turned(self, vectors: Array, *, back: bool = False) -> Array:
        turned = vectors.copy()
        for axes in self._axes:
            left, right = (axes.left, axes.right.T) if back else (axes.left.T, axes.right)
            turned[..., axes.places] = left @ np.take(vectors, axes.places, axis=-1) @ right
        return turned
