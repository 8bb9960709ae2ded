"""The principal axes of weight matrices' gradients.

A recurrent layer's units move together, which leaves a descent that scales each weight by itself
crawling along narrow valleys. Scaling along these axes does not (SOAP, by Vyas et al.).
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array

LONGEST_SIDE = 512  # of a matrix whose axes are turned; each turn costs its cube


class _Matrix:
    """The entries at `places`, with the products of their gradients and the axes on both sides."""

    def __init__(self, places: NDArray[np.intp]) -> None:
        self.places = places
        self.left, self.right = map(np.eye, places.shape)
        self.rows, self.columns = 0 * self.left, 0 * self.right


class Axes:
    """For arrays of these `shapes`, laid end to end, each with its own rate.

    The arrays after a matrix that have as many rows join it.
    """

    def __init__(self, shapes: Sequence[tuple[int, ...]], rates: Sequence[float]) -> None:
        sizes = list(map(math.prod, shapes))
        self.rates: Array = np.repeat(np.array(rates, float), sizes)
        places = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        moving = zip(places, shapes, rates, strict=True)
        arrays = [own.reshape(shape) for own, shape, rate in moving if rate and own.size]
        self._matrices: list[_Matrix] = []
        for rows, group in itertools.groupby(arrays, len):
            parts = list(group)
            joined = np.hstack([part.reshape(rows, -1) for part in parts])
            if parts[0].ndim > 1 and max(joined.shape) <= LONGEST_SIDE:
                self._matrices.append(_Matrix(joined))

    def observe(self, gradient: Array, share: float) -> None:
        """Let this gradient be a `share` of all that the next `turn` goes by."""
        for matrix in self._matrices:
            own = gradient[matrix.places]
            matrix.rows += share * (own @ own.T - matrix.rows)
            matrix.columns += share * (own.T @ own - matrix.columns)

    def turn(self, squares: Array | None = None) -> None:
        """Take the axes of the gradients so far. `squares` along the old ones are carried over."""
        for matrix in self._matrices:
            left, right = np.linalg.eigh(matrix.rows)[1], np.linalg.eigh(matrix.columns)[1]
            if squares is not None:
                squares[matrix.places] = (
                    (left.T @ matrix.left) ** 2
                    @ squares[matrix.places]
                    @ (matrix.right.T @ right) ** 2
                )
            matrix.left, matrix.right = left, right

    def turned(self, vectors: Array, *, back: bool = False) -> Array:
        """The vectors' coordinates along the axes, or with `back` the reverse."""
        turned = vectors.copy()
        for matrix in self._matrices:
            left, right = (matrix.left, matrix.right.T) if back else (matrix.left.T, matrix.right)
            turned[..., matrix.places] = left @ np.take(vectors, matrix.places, axis=-1) @ right
        return turned
