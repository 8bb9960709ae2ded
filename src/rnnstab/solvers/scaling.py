"""Diagonal scalings of a system's channels that lower its peak gain over frequency."""

import math
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import Budget
from rnnstab.solvers.lbfgs import descend
from rnnstab.solvers.riccati import Floats, System

Responses: TypeAlias = NDArray[np.complex64]

_FREQUENCIES = 13
_RESONANCES = 6
_BATCH_ENTRIES = 2**17
_FARTHEST = 12.0  # in log scale, which keeps single precision clear of overflow


class _OutOfTime(Exception):
    pass


def frequency_points(A: Floats, rate: float, poles: NDArray[Any], count: int) -> NDArray[Any]:
    """So many points of the upper half circle of radius `rate`, then some beside sharp poles."""
    # The grid is even after a Möbius map that moves the typical pole to the origin.
    centre = float(np.clip(np.diagonal(A).mean() / rate, 0.0, 0.999))
    even = np.exp(1j * np.linspace(0.0, np.pi, count))
    sharp = poles[(np.abs(poles) > 0.9 * rate) & (poles.imag > 0)]
    sharp = sharp[np.argsort(-np.abs(sharp))[: max(_RESONANCES, count // 2)]]
    points = np.concatenate([(even + centre) / (1 + centre * even), sharp / abs(sharp)])
    return np.asarray(rate * points)


class FrequencyResponse:
    """The transfer matrix on a grid of the circle of radius `rate`, in single precision.

    If the gain at zero frequency is already above `ceiling`, the grid stops there.
    """

    def __init__(
        self, system: System, rate: float, poles: NDArray[Any], budget: Budget, ceiling: float
    ) -> None:
        A, B, C, D = system
        points = frequency_points(A, rate, poles, _FREQUENCIES)
        self._budget = budget
        self._responses: Responses = np.empty((len(points), *D.shape), np.complex64)
        for count, (z, response) in enumerate(zip(points, self._responses, strict=True), 1):
            inner = np.linalg.inv(z * np.eye(len(A)) - A).astype(np.complex64)
            response[:] = (C.astype(np.complex64) @ inner) @ B.astype(np.complex64) + D
            hopeless = count == 1 and _peaks(response[None], np.zeros(len(D)))[0] > ceiling
            if hopeless or budget.expired:
                break
        self._responses = self._responses[:count]

    def peaks(self, logs: Floats) -> Floats:
        """An estimate, from below, of the largest singular value at each frequency."""
        return _peaks(self._responses, logs)

    def improve(self, logs: Floats, squarings: int, steps: int, precision: float) -> Floats:
        """Run L-BFGS on a Schatten norm over the grid, of order `2 ** (squarings + 2) + 2`,
        until a step lowers it by less than the fraction `precision`.
        """
        peaks, least = self.peaks(logs), math.inf
        order = 2 ** (squarings + 2) + 2
        relevant = self._responses[peaks >= peaks.max() * min(0.01 ** (1 / order), 0.75)]

        def objective(trial: Floats) -> tuple[float, Floats]:
            return self._log_norm(relevant, np.clip(trial, -_FARTHEST, _FARTHEST), squarings)

        points = descend(objective, logs, lambda value, slope: 0.5, backtracks=4)
        with suppress(_OutOfTime):
            for step, (point, value) in enumerate(points):
                logs, fall, least = point, least - value, value
                if step == steps or (step > 1 and fall < precision):
                    break
        return np.clip(logs, -_FARTHEST, _FARTHEST)

    def _log_norm(self, responses: Responses, logs: Floats, squarings: int) -> tuple[float, Floats]:
        """The log of the norm, and its gradient, which compares left and right singular vectors."""
        ratios = np.exp(logs[:, None] - logs).astype(np.float32)
        values, gradients = [], []
        batch = max(_BATCH_ENTRIES // len(logs) ** 2, 1)
        for start in range(0, len(responses), batch):
            if self._budget.expired:
                raise _OutOfTime
            M = responses[start : start + batch] * ratios
            log_size = _normalise(M)
            power = M.conj().transpose(0, 2, 1) @ M
            log_power = 2 * log_size + _normalise(power)
            for _ in range(squarings):
                power = power @ power
                log_power = 2 * log_power + _normalise(power)
            squares = np.abs(M @ power).astype(np.float64) ** 2
            total = squares.sum(axis=(1, 2)) + 1e-300
            values.append(2 * (log_size + log_power) + np.log(total))
            gradients.append((squares.sum(axis=2) - squares.sum(axis=1)) / total[:, None])
        each = np.concatenate(values)
        value = float(np.logaddexp.reduce(each))
        order = 2 ** (squarings + 2) + 2
        return value / order, np.exp(each - value) @ np.concatenate(gradients)


def _peaks(responses: Responses, logs: Floats) -> Floats:
    scales = np.exp(logs).astype(np.float32)
    v = np.cos(np.arange(len(logs), dtype=np.float32)) + np.ones((len(responses), 1), "F")
    for _ in range(24):
        v /= np.linalg.norm(v, axis=1, keepdims=True) + 1e-30
        w = scales * (responses @ (v / scales)[..., None])[..., 0]
        v = ((w * scales).conj()[:, None] @ responses)[:, 0].conj() / scales
    peaks: Floats = np.fmin(np.linalg.norm(w, axis=1), np.inf).astype(np.float64)
    return peaks


def _normalise(matrices: Responses) -> Floats:
    """Scale each to unit size in place, and return the logs of the sizes."""
    parts = matrices.view(np.float32).reshape(len(matrices), -1)
    sizes = np.sqrt(np.vecdot(parts, parts)) + np.float32(1e-30)
    parts *= (1 / sizes)[:, None]
    logs: Floats = np.log(sizes.astype(np.float64))
    return logs
