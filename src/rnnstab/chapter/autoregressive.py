"""The time-varying linear system of eq. 7.1."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnnstab import arrays
from rnnstab.arguments import whole
from rnnstab.budget import MAX_DENSE_STATES
from rnnstab.chapter.bounds import Condition, reciprocal
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import above, gamma, quiet
from rnnstab.solvers.spectra import spectral_radius

_CHUNK_NUMBERS = 2**18


@dataclass(frozen=True, eq=False)
class TimeVaryingAR:
    """`y(k) = Σ_j a_j(k) y(k-j)`. Row k-1 of `coefficients` is a(k), and the rows then repeat.

    A history is y(0), y(-1) and so on; one number stands for all of it.
    """

    coefficients: Any

    def __post_init__(self) -> None:
        rows = arrays.numbers(self.coefficients, "coefficients")
        if rows.ndim not in (1, 2) or not rows.size:
            raise InputError(
                f"coefficients must be one or more rows of weights, not of shape {rows.shape}."
            )
        if rows.shape[-1] > MAX_DENSE_STATES:
            raise InputError(f"Order {rows.shape[-1]} is past the limit, {MAX_DENSE_STATES:,}.")
        arrays.settle(self, coefficients=arrays.frozen(np.atleast_2d(rows)))

    @property
    def order(self) -> int:
        return int(self.coefficients.shape[1])

    def run(self, history: ArrayLike, steps: int | None = None) -> Array:
        """y(1) to y(steps); by default, a step for each row."""
        steps = len(self.coefficients) if steps is None else whole(steps, "steps")
        past, y = arrays.vector(history, "history", self.order)[:, None], np.empty(steps)
        chunk = max(self.order, _CHUNK_NUMBERS // self.order)
        for start in range(0, steps, chunk):
            values = self._continue(past, start, min(chunk, steps - start))
            y[start : start + chunk], past = values[self.order :, 0], values[: -self.order - 1 : -1]
        return y

    def _continue(self, histories: Array, start: int, steps: int) -> Array:
        """Each column's history, oldest first, and the values after it: one banded solve."""
        from scipy.linalg.lapack import dtbtrs

        order = self.order
        rows = self.coefficients[np.arange(start, start + steps) % len(self.coefficients)]
        band = np.zeros((order + 1, order + steps), order="F")
        for delay in range(1, order + 1):
            band[delay, order - delay : order - delay + steps] = -rows[:, delay - 1]
        known = np.zeros((order + steps, histories.shape[1]), order="F")
        known[:order] = histories[::-1]
        values: Array = dtbtrs(band, known, uplo="L", diag="U", overwrite_b=True)[0]
        return values

    def global_test(self) -> Condition:
        """`q = max ‖a(k)‖₁ < 1`. Then every run decays, in whatever order the rows come."""
        q = float(np.abs(self.coefficients).sum(axis=1).max())
        return Condition("largest 1-norm of the coefficients", q, reciprocal(q))

    @quiet
    def asymptotic_rate(self) -> float:
        """The long-run growth per step with the rows in the order given."""
        # Keep the product's size apart, and each block of steps short enough not to overflow.
        sums = np.abs(self.coefficients).sum(axis=1)
        block = max(1, int(200 / max(np.abs(np.log(sums[sums > 0])).max(initial=0), 1)))
        product, log_size, period = np.eye(self.order), 0.0, len(sums)
        for start in range(0, period, block):
            product = self._continue(product, start, min(block, period - start))[::-1][: self.order]
            size = np.abs(product).max()
            if not size:
                return 0.0
            product, log_size = product / size, log_size + math.log(size)
        return float(np.exp((log_size + np.log(spectral_radius(product))) / period))

    def asymptotic_test(self) -> Condition:
        """`asymptotic_rate() < 1`, which is also necessary for every run to decay."""
        return Condition("growth per step over a period", self.asymptotic_rate(), None)

    def frozen_radii(self) -> Array:
        """Each row's largest pole, were it held fixed. All below 1 does not imply stability."""
        return np.array([np.abs(np.roots([1, *-row])).max(initial=0) for row in self.coefficients])

    @quiet
    def envelope(self, history: ArrayLike, steps: int) -> Array:
        """Bounds on `|y(1)|` to `|y(steps)|`: `q^ceil(k/N) H`, for a system with q ≤ 1."""
        q = self.global_test().value
        if q > 1:
            raise InputError(
                f"The coefficients' 1-norm reaches {q:g}; an envelope needs at most 1."
            )
        height = np.abs(arrays.vector(history, "history", self.order)).max()
        k = np.arange(1, whole(steps, "steps") + 1)
        rounded_up = q * (1 + gamma(self.order))
        powers = k if rounded_up > 1 else -(-k // self.order)
        return above(above(np.power(rounded_up, powers, dtype=np.float64), 4) * height, 1)
