"""The Gauss-Newton matrix of the output error, from a sample of its rows.

Its eigenvalues span seven decades or more: most changes of the weights can be made up for by
others. A step that knows this buys stability for far less error than one of Adam's.
"""

import numpy as np

from rnnstab.intervals import Array
from rnnstab.mending.axes import Axes

ROWS_PER_WEIGHT, MOST_ROWS, FEWEST_ROWS, MOST_NUMBERS = 4, 1536, 32, 2**24
FLOOR = 1e-3  # of the mean curvature, taken along an axis that the rows hardly touch
# New rows may show the last steps this much more curved than was thought, before damping rises.
SURPRISE, HASTE, LEAST_FACTOR, MOST_FACTOR = 3.0, 0.3, 0.8, 2.0
FIRST_DAMPING = 0.05  # of the mean curvature
KEPT = 8  # of the rows of each step
LEAST_DAMPING = 1e-10  # of the curvature's trace, for the sake of the factorisation


def rows_kept(weights: int) -> int:
    return max(min(ROWS_PER_WEIGHT * weights, MOST_ROWS, MOST_NUMBERS // weights), FEWEST_ROWS)


class Curvature:
    """The mean of `r rᵀ` over the latest rows r, plus a damping.

    The damping stands for what the sample has missed, so it has the shape of the first `rows`,
    along their `axes`. All algebra is in coordinates where that shape is the identity.
    """

    def __init__(self, axes: Axes, rows: Array) -> None:
        for count, row in enumerate(rows * axes.rates, 1):
            axes.observe(row, 1 / count)
        axes.turn()
        squares = np.mean(axes.turned(rows * axes.rates) ** 2, axis=0)
        self._axes, self._scales = axes, (squares / (squares.mean() or 1.0) + FLOOR) ** -0.5
        most = rows_kept(rows.shape[1])
        self._rows, self._gram = np.zeros((most, rows.shape[1])), np.zeros((most, most))
        self._count, self._damping = 0, FIRST_DAMPING * float(squares.mean())
        self._steps: list[Array] = []
        self._recent: list[Array] = []
        self.update(rows)

    def _inward(self, gradients: Array) -> Array:
        inward: Array = self._axes.turned(gradients * self._axes.rates) * self._scales
        return inward

    def _outward(self, moves: Array) -> Array:
        return self._axes.turned(moves * self._scales, back=True) * self._axes.rates

    def update(self, rows: Array) -> None:
        """Take in new rows, and those of the steps since the last ones."""
        from scipy.linalg import cho_factor

        rows, most = self._inward(rows), len(self._rows)
        if self._steps:
            steps = np.array(self._steps).T
            found = np.sum((rows @ steps) ** 2) / len(rows)
            thought = np.sum((self._rows @ steps) ** 2) / min(self._count, most)
            thought += self._damping * np.sum(steps**2) + 1e-300
            self._damping *= np.clip(
                (found / thought / SURPRISE) ** HASTE, LEAST_FACTOR, MOST_FACTOR
            )
        rows = np.vstack([rows, *self._recent])[: most // 2]
        self._steps, self._recent = [], []
        places = (self._count + np.arange(len(rows))) % most
        self._rows[places], self._count = rows, self._count + len(rows)
        self._gram[places] = products = rows @ self._rows.T
        self._gram[:, places] = products.T
        held = min(self._count, most)
        trace = float(np.trace(self._gram)) / held
        self._damping = max(self._damping, LEAST_DAMPING * trace, 1e-30)
        damped = self._gram.copy()
        damped.flat[:: most + 1] += self._damping * held
        self._factor = cho_factor(damped.T, lower=True, overwrite_a=True, check_finite=False)

    def _solved(self, vectors: Array) -> Array:
        from scipy.linalg import cho_solve

        shares = cho_solve(self._factor, self._rows @ vectors.T, check_finite=False)
        solved: Array = (vectors - shares.T @ self._rows) / self._damping
        return solved

    def uphill(self, gradients: Array) -> Array:
        """For each row, the way to raise that other function which disturbs the outputs least."""
        return self._outward(self._solved(self._inward(gradients)))

    def step(self, rows: Array, misses: Array, pace: float) -> Array:
        """The move that mends a share `pace` of the error, from the misses along some rows.

        It is a Kalman update, so no one row is overshot, however unlike the others it is.
        """
        rows = self._inward(rows)
        ways = self._solved(rows)
        system = rows @ ways.T + np.eye(len(rows)) * len(rows) / pace
        self._steps.append(move := -np.linalg.solve(system, misses) @ ways)
        self._recent.append(rows[:KEPT])
        return self._outward(move)
