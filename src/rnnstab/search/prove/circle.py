"""Search for a quadratic certificate: Λ by scaling the channels, then P from a Riccati equation."""

from collections.abc import Iterator

import numpy as np

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.proofs.stable.quadratic import Loop, Quadratic
from rnnstab.solvers.balancing import balance, osborne
from rnnstab.solvers.riccati import BoundedReal, System
from rnnstab.solvers.scaling import FrequencyResponse

# Squarings and L-BFGS steps: smooth objectives first, then ones nearer the true peak.
_SCHEDULE = ((1, 8), (3, 12), (5, 20), (7, 30))
_TIGHTENING = ((2, 10), (4, 15), (6, 15))
_SLACK = 1e-6  # in the Riccati equation, which `verify` spends on rounding
_FAINT = 1e-12  # a link that keeps the scale of a shut gate's channel from underflowing
_HOPELESS_GAIN = 6.0  # a peak gain that rescaling the channels is not expected to bring below 1


class CircleSearch:
    """Keeps a balanced copy of the loop, and the best scaling of its channels so far.

    `pole` is the spectral radius of the loop's linear part, if that is known to be below 1.
    """

    @quiet
    def __init__(self, loop: Loop, budget: Budget, pole: float | None = None) -> None:
        self.budget, size = budget, loop.states.shape[0]
        whole = np.vstack([loop.states.middle, loop.channels.middle])
        kept = np.clip(np.diagonal(whole)[:size], 0.0, 1.0 if pole is None else pole)
        self._pole = float(kept.max()) if pole is None else pole
        # A state that keeps a share a of itself amplifies what drives it by 1 / (1-a).
        memory = np.ones(len(whole))
        memory[:size] = 1.0 / (1.0 - np.minimum(kept, 1.0 - 1e-9))
        sizes = memory[:, None] * np.abs(whole)
        self._scales = np.exp(balance(sizes if pole is None else sizes + _FAINT))
        whole *= self._scales[:, None]
        whole /= self._scales
        x, w = slice(size), slice(size, None)
        self._system = A, B, C, D = System(whole[x, x], whole[x, w], whole[w, x], whole[w, w])
        # Balance the loop as the channels see it. The floor keeps one-way links weak.
        links = np.hypot(C @ (memory[:size, None] * B), D)
        if pole is not None:  # feedback may make a far longer memory than any one state's
            links = np.hypot(links, C @ np.linalg.solve(np.eye(size) - A, B))
        links += 1e-3 * links.max(initial=0.0) / max(len(D), 1)
        np.fill_diagonal(links, 0.0)
        self._usable = bool(np.isfinite(whole).all() and np.isfinite(links).all())
        self._rescale(osborne(links) if self._usable else np.zeros(len(D)))

    def _rescale(self, logs: Array) -> None:
        A, B, C, D = self._system
        scales = np.exp(logs - logs.sum() / max(len(logs), 1))
        self._system = System(A, B / scales, scales[:, None] * C, scales[:, None] * D / scales)
        self._scales[len(A) :] *= scales
        self._equation = BoundedReal(self._system)

    @property
    def channel_scales(self) -> Array:
        return self._scales[len(self._system.A) :].copy()

    @quiet
    def resume(self, scales: Array) -> None:
        """Take the `channel_scales` of a search on a like loop."""
        if self._usable and scales.shape == self.channel_scales.shape:
            self._rescale(np.log(scales / self.channel_scales))

    def _rates_below(self, target: float) -> Iterator[float]:
        """Rates to try for a verdict: one with room to spare, then one with next to none."""
        room = max(target - self._pole, 1e-3 * target)
        yield target - 1e-2 * room
        yield target - 1e-6 * room

    @quiet
    def at(self, rate: float) -> Quadratic | None:
        """A candidate for this rate, with the present scaling."""
        P = self._equation.solve(rate, _SLACK, self.budget) if self._usable else None
        if P is None:
            return None
        states, channels = np.split(self._scales, [len(P)])
        return Quadratic(P * np.outer(states, states), channels**2)

    def first(self, target: float) -> tuple[float, Quadratic] | None:
        """A rate below the target and its candidate, with the present scaling."""
        found = ((rate, self.at(rate)) for rate in self._rates_below(target))
        return next(((rate, metric) for rate, metric in found if metric is not None), None)

    @quiet
    def optimised(
        self, target: float, reach: float = _HOPELESS_GAIN
    ) -> tuple[float, Quadratic] | None:
        """Improve the scaling until the target is met, unless the peak gain is past `reach`."""
        response = self._response(target, reach)
        if response is None:
            return None
        logs = np.zeros(len(self._system.D))
        gain, found = float(response.peaks(logs).max()), None
        for squarings, steps in _SCHEDULE:
            if not gain < reach or self.budget.expired:
                break
            before, logs = logs, response.improve(logs, squarings, steps, 2e-3 * 0.5**squarings)
            self._rescale(logs - before)
            gain, reach = float(response.peaks(logs).max()), 1.0 + 0.6 * 0.5**squarings
            found = (self.first(target) if gain < 1 else None) or found
            # A rate that only just meets the target says little, so try for one with room.
            if found and found[0] <= next(self._rates_below(target)):
                break
        return found

    @quiet
    def tightened(self, rate: float, metric: Quadratic) -> tuple[float, Quadratic]:
        """Alternate between lowering the rate and scaling the channels for that rate."""
        rate, metric = self.lowered(rate, metric, 1e-2)
        for squarings, steps in _TIGHTENING:
            response = self._response(rate)
            if response is None:
                break
            start = np.zeros(len(self._system.D))
            self._rescale(response.improve(start, squarings, steps, 4e-3 * 0.5**squarings))
            last = (squarings, steps) == _TIGHTENING[-1]
            rate, metric = self.lowered(rate, metric, 1e-3 if last else 5e-3, 4e-3)
        return rate, metric

    def lowered(
        self, rate: float, metric: Quadratic, precision: float, stride: float = 0.1
    ) -> tuple[float, Quadratic]:
        """Step down in growing strides until the equation fails, then bisect."""
        failed, scale = 0.0, max(rate - self._pole, 0.1 * min(rate, 1.0 - rate))
        for _ in range(60):
            # Near 1, what matters is the distance from it.
            enough = min(precision * min(scale, rate), 0.5 * (1.0 - failed))
            if rate - failed <= enough or self.budget.expired:
                break
            trial = max(rate - stride * scale, 0.5 * (rate + failed))
            found, stride = self.at(trial), 3 * stride
            rate, metric, failed = (trial, found, failed) if found else (rate, metric, trial)
        return rate, metric

    def nearest(self, target: float, ceiling: float) -> float:
        """Roughly the least rate, above the target, that the present scaling would prove."""
        low, high = target, min(ceiling, 4.0)
        if self.at(high) is None:
            return np.inf
        while high - low > 0.1 * (high - target) + 1e-3 and not self.budget.expired:
            middle = 0.5 * (low + high)
            low, high = (low, middle) if self.at(middle) else (middle, high)
        return high

    def _response(self, rate: float, reach: float = _HOPELESS_GAIN) -> FrequencyResponse | None:
        if not (self._usable and len(self._system.D) > 1) or self.budget.expired:
            return None
        try:
            poles = np.linalg.eigvals(self._system.A)
            if np.abs(poles).max() >= rate:
                return None
            return FrequencyResponse(self._system, rate, poles, self.budget, reach)
        except np.linalg.LinAlgError:  # a pole within rounding of the circle
            return None
