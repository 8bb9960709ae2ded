"""How far the watched values of a relaxed step can stray: the l1 gains, with their tails.

Take any matrices M_0 = C, M_1, …, M_K. Since `e_t = A e_{t-1} + B w_{t-1} + drift`, for k <= t

    C e_t = M_k e_{t-k} + Σ_{j<k} (M_j B w + M_j drift + (M_j A - M_{j+1}) e)_{t-1-j}.

Until step K, take k = t, so that the first term holds the start. From then on take k = K, and bound
it by the state's own range, as also the last term. If all these bounds lie within the ranges, then
by induction every run from those starts keeps to them. A need not be known to be stable.

M_j is near `C A^j`, so that the last term is small. Slow modes take many thousands of steps, so it
is computed only at knots and is straight between them. Every bound is convex in M_j, so the knots
bound the sums.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import TINY, above, gamma, quiet
from rnnstab.proofs.stable.relaxation import Relaxed

MAX_KNOTS = 2_000
_LONGEST_STRIDE = 2**24
# As shares of a range: what one stride may lose by being straight, and what is left to the tail.
_BEND, _TAIL = 3e-4, 1e-2
_STAGE_GROWTH = 3  # a start's effect fades as the remainders' grows, so stages are bounded apart
_DIVERGED = 1e15


class _Knot(NamedTuple):
    M: Array
    size: Array
    change: Array  # M (A - I)
    rise: Array  # the positive part of M B
    fall: Array  # the negative part

    @staticmethod
    def of(M: Array, step: Array) -> "_Knot":
        onward, driven = M @ step[:, : len(step)], M @ step[:, len(step) :]
        rise = np.maximum(driven, 0.0)
        return _Knot(M, np.abs(M), onward - M, rise, rise - driven)


def _strides(system: Relaxed, most: int) -> Iterator[tuple[int, _Knot, _Knot]]:
    """Each length is a power of two. Nothing here has to be accurate."""
    size = len(system.step)
    powers, level = [system.step[:, :size]], 0
    knot = _Knot.of(system.view[:, :size], system.step)
    scales = knot.size.sum(axis=1) + TINY  # the ranges that a start of 1 has called for so far
    for _ in range(most):
        if level == len(powers):
            powers.append(powers[-1] @ powers[-1])
        last, knot = knot, _Knot.of(knot.M @ powers[level], system.step)
        yield 2**level, last, knot
        scales = np.maximum(scales, knot.size.sum(axis=1))
        tail = (knot.size @ scales[:size] / scales).max()
        if not (tail > _TAIL and scales[:size].max() < _DIVERGED):
            return
        bend = 2**level / 4 * (np.abs(knot.change - last.change) @ scales[:size] / scales).max()
        longer = bend < _BEND / 2 and 2**level < _LONGEST_STRIDE
        level = max(level + int(longer) - int(bend > 4 * _BEND), 0)


class Responses:
    """For each stage of a run, the gains from the start, the drift, |e| and w's two ends."""

    @quiet
    def __init__(self, system: Relaxed, most_knots: int = MAX_KNOTS) -> None:
        size, self._system = len(system.step), system
        direct = system.view[:, size:]
        self._rise, self._fall = np.maximum(direct, 0.0), np.maximum(-direct, 0.0)
        self._total, self._leak = np.zeros((2, len(direct), size))
        self._roundings, self._stages = size + 8, list[Array]()
        peak, steps, stage_end = np.abs(system.view[:, :size]).sum(axis=1), 0, 1
        for length, first, last in _strides(system, most_knots):
            slope = (last.M - first.M) / length
            self._add((length + 1) / 2, first, slope)
            if length > 1:
                self._add((length - 1) / 2, last, slope)
            peak, steps = np.maximum(peak, here := last.size.sum(axis=1)), steps + length
            if steps >= stage_end:
                self._close(peak, last, 0.0)
                peak, stage_end = here, _STAGE_GROWTH * steps
        self._close(peak, last, 0.0)
        self._close(np.zeros_like(peak), last, last.size)

    def _add(self, weight: float, knot: _Knot, slope: Array) -> None:
        self._total += weight * knot.size
        self._leak += weight * np.abs(knot.change - slope)
        self._rise += weight * knot.rise
        self._fall += weight * knot.fall
        self._roundings += 1

    def _close(self, peak: Array, last: _Knot, tail: Array | float) -> None:
        step, size = self._system.step, len(self._system.step)
        total = self._total + last.size
        # The rounding of M A and M B, and of the differences of knots.
        error = gamma(size + 4) * (total @ np.abs(step))
        leak = self._leak + tail + error[:, :size] + 3 * gamma(4) * total
        driven = (self._rise + error[:, size:], self._fall + error[:, size:])
        gains = np.column_stack([peak, total @ self._system.drift, leak, *driven])
        self._stages.append(above(gains, self._roundings + size))

    def describes(self, system: Relaxed) -> bool:
        """Whether the system has this one's matrices, as the bounds below assume."""
        return all(map(np.array_equal, system[:2], self._system[:2]))

    def from_start(self, system: Relaxed, radius: float) -> Interval:
        """The watched values at any step of a run from within `radius` of the centre, if those
        before have kept to the ranges."""
        return _bounds(self._stages, system, radius)

    def in_time(self, system: Relaxed) -> Interval:
        """The watched values of any run that has kept to the ranges for long enough."""
        return _bounds(self._stages[-1:], system, 0.0)


@quiet
def _bounds(stages: list[Array], system: Relaxed, radius: float) -> Interval:
    size = len(system.step)
    shared, w = np.r_[radius, 1.0, system.variables[:size].magnitude], system.variables[size:]
    ends = np.maximum(w.high, 0.0), np.maximum(-w.low, 0.0)
    sides = np.column_stack([np.r_[shared, *ends], np.r_[shared, *ends[::-1]]])
    reach = above(np.max([gains @ sides for gains in stages], axis=0), len(sides))
    reach = np.fmin(reach, np.inf)
    return system.offsets + Interval(-reach[:, 1], reach[:, 0])
