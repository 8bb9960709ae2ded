"""Read from a sequence of iterates how it behaves. Everything here is measured, not proved.

A `path` has one flattened iterate in each row.
"""

import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_EPS = float(np.finfo(np.float64).eps)
# A path has closed on itself when it returns within this share of its own width.
_CLOSED = 1e-11
_MAX_PERIOD = 1024


def window(steps: int) -> int:
    """How many steps are summed, to even out rounding and rotation."""
    return max(1, steps // 8)


def _decay(recent: Array) -> tuple[Array, Array, Array]:
    """For each entry, over three equal windows: the last distance covered, its ratio to the one
    before, and the growth of the time constant `1 / (1 - ratio)` from window to window.

    The growth is 0 for geometric decay, and 1 / (1 + p) for an error that falls like k^-p.
    """
    first, second, last = (
        np.abs(np.diff(recent, axis=0)).reshape(3, -1, recent.shape[1]).sum(axis=1)
    )
    before, ratio = second / first, last / second
    return last, np.maximum(before, ratio), np.maximum(1 / (1 - ratio) - 1 / (1 - before), 0.0)


def distance_left(recent: Array, eps: float) -> float:
    """Twice the distance that any entry has yet to cover, going by its last three windows."""
    last, ratio, growth = _decay(recent)
    left = np.where(
        (ratio < 1) & (growth < 1), 2 * last * ratio / (1 - ratio) / (1 - growth), np.inf
    )
    # Over many steps, rounding jitters in place where a crawl would have got somewhere.
    width = np.ptp(recent, axis=0)
    jitters = (len(recent) > 24) & (width <= 16 * eps * np.abs(recent).max())
    return float(np.where(last == 0, 0.0, np.where(jitters, width, left)).max())


def crawls(recent: Array) -> bool:
    """Whether the entry that moves most slows down, but more slowly than geometrically."""
    last, ratio, growth = _decay(recent)
    entry = last.argmax()
    return bool(len(recent) > 6 and ratio[entry] < 1 and 0.15 < growth[entry] < 20)


def runs_away(recent: Array) -> bool:
    """Whether the size of the iterates rises steadily, towards no limit."""
    sizes = np.abs(recent).max(axis=1)
    peaks = sizes[1:].reshape(3, -1).max(axis=1)
    rises = np.diff(peaks)
    return bool(
        len(recent) > 6
        and rises.min() > 0
        and rises.sum() > 0.05 * np.abs(np.diff(recent, axis=0)).max()
        and rises[1] > 0.8 * rises[0]
        and distance_left(recent, _EPS) == math.inf
    )


def find_cycle(path: Array) -> Array | None:
    """The last turn of the shortest cycle that the path has gone round twice, if there is one."""
    path = path[-2 * _MAX_PERIOD :]
    back = path[: len(path) // 2 - 1 : -1] if len(path) > 3 else path[:0]
    gaps = np.abs(back - path[-1]).max(axis=1)
    for period in np.flatnonzero(gaps <= _CLOSED * np.maximum.accumulate(gaps))[1:]:
        turn, before = path[-period:], path[-2 * period : -period]
        if np.abs(turn - before).max() <= 10 * _CLOSED * gaps[: period + 1].max():
            return turn
    return None


def order_and_constant(path: Array, eps: float) -> tuple[float, float] | None:
    """The r and c with `e(k+1) ≈ c e(k)^r`, from the steps that rounding has not blurred."""
    steps = np.abs(np.diff(path, axis=0)).max(axis=1)
    sizes = np.abs(path[1:]).max(axis=1)

    def logs_above(floor: Array | float) -> Array:
        clear: Array = steps[np.logical_and.accumulate(steps > floor)]
        return np.log(clear)

    logs = logs_above(100 * eps * sizes)
    falls = -np.diff(logs[-4:])
    if len(falls) > 1 and falls[-2] > 0 and falls[-1] > 3 and (falls[1:] > 1.2 * falls[:-1]).all():
        order = falls[-1] / falls[-2]
        order = round(order) if abs(order - round(order)) < 0.05 else order
        return float(order), float(np.exp(logs[-1] - order * logs[-2]))
    sharp = logs_above(math.sqrt(eps) / 10 * max(sizes[-1], min(sizes.max(), 1.0)))
    logs = sharp if len(sharp) > 3 else logs
    if len(logs) < 2:
        return None
    changes = np.diff(logs[-4:])
    if len(logs) < 8 or np.ptp(changes) <= 0.01 * abs(changes[-1]):
        return 1.0, float(np.exp(changes[-1]))
    # With several slowest modes the ratios never settle; their average does.
    late = logs[len(logs) // 3 :]
    return 1.0, float(np.exp(np.polyfit(np.arange(len(late)), late, 1)[0]))
