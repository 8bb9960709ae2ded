"""The basic curves that activations are made of. All are Lipschitz; not all are monotone."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import TypeAlias

import numpy as np

from rnnstab.intervals import Array, Interval, elementary, fast_tanh
from rnnstab.intervals.rounding import down

# The ends, slope and intercept of a part of a curve that is exactly straight. It may be one point.
Piece: TypeAlias = tuple[float, float, float, float]


@dataclass(frozen=True)
class Curve:
    """Each member takes the curve's parameter last.

    `slopes` are bounds on every slope. At a kink, `enclose_derivative` holds those on both sides.
    A curve `is_sigmoid` if it is bounded, and every chord is less steep than that bound.
    """

    value: Callable[[Array, float], Array]
    derivative: Callable[[Array, Array, float], Array]  # from the argument and the value
    enclose: Callable[[Interval, float], Interval]
    enclose_derivative: Callable[[Interval, float], Interval]
    slopes: Callable[[float], tuple[float, float]] = lambda _: (0.0, 1.0)
    pieces: Callable[[float], list[Piece]] = lambda _: []
    is_sigmoid: bool = False


def _logistic(v: Array, _: float) -> Array:
    # Stay clear of overflow in single precision too; the value there is below its smallest number.
    limit = 80.0 if v.dtype == np.float32 else 700.0
    result: Array = 1.0 / (1.0 + np.exp(np.minimum(-v, limit)))
    return result


def _clipped(v: Interval, low: float, high: float) -> Interval:
    return Interval(np.clip(v.low, low, high), np.clip(v.high, low, high))


def _clip_slopes(v: Interval, low: float, high: float) -> Interval:
    inside = (low < v.low) & (v.high < high)
    touching = (low <= v.high) & (v.low <= high)
    return Interval(inside.astype(np.float64), touching.astype(np.float64))


def _clip(limits: Callable[[float], tuple[float, float]]) -> Curve:
    def pieces(p: float) -> list[Piece]:
        low, high = limits(p)
        return [(-inf, low, 0, low), (low, high, 1, 0), (high, inf, 0, high)]

    return Curve(
        lambda v, p: np.minimum(np.maximum(v, limits(p)[0]), limits(p)[1]),
        lambda v, y, p: ((limits(p)[0] < v) & (v < limits(p)[1])).astype(v.dtype),
        lambda v, p: _clipped(v, *limits(p)),
        lambda v, p: _clip_slopes(v, *limits(p)),
        pieces=pieces,
    )


def _joined_at_zero(v: Interval, left: Interval) -> Interval:
    """Enclose the curve that is `left` below zero and the identity above."""
    return Interval(np.where(v.low < 0, left.low, v.low), np.where(v.high < 0, left.high, v.high))


def _slopes_joined_at_zero(v: Interval, left: Interval) -> Interval:
    right = Interval.of(1.0)
    return right.where(v.low > 0, left.where(v.high < 0, left.hull(right)))


def _enclose_ramp(v: Interval, p: float) -> Interval:
    return _joined_at_zero(v, v * p) if p else _clipped(v, 0.0, np.inf)


def _enclose_softsign(v: Interval, _: float) -> Interval:
    ends = np.clip(np.array([v.low, v.high]), -1e300, 1e300)
    values = Interval.of(ends) / (Interval.of(np.abs(ends)) + 1.0)
    return _clipped(Interval(values.low[0], values.high[1]), -1.0, 1.0)


def _softsign_slopes(v: Interval, _: float) -> Interval:
    root = Interval.of(1.0) / (Interval(v.mignitude, v.magnitude) + 1.0)
    return _clipped(root * root, 0.0, 1.0)


def _between_turns(
    f: Callable[[Interval], Interval], v: Interval, turns: tuple[float, ...], reach: float = 1e4
) -> Interval:
    """Enclose a function that is monotone between its `turns`, each known to within 1e-9.

    Beyond `reach` it is taken at that point, so its enclosure there must hold its limit.
    """
    low, high = np.clip([v.low, v.high], -reach, reach)
    left, right = (
        np.array([low, high, *(np.clip(turn + side, low, high) for turn in turns)])
        for side in (-1e-9, 1e-9)
    )
    values = f(Interval(left, right))
    return Interval(values.low.min(axis=0), values.high.max(axis=0))


def _enclose_silu(v: Interval, _: float) -> Interval:
    values = _between_turns(lambda x: x * elementary.logistic(x), v, (-1.2784645428,))
    # Far to the right, the curve is within rounding of its argument.
    return Interval(
        np.where(v.low > 1e4, down(v.low), values.low), np.where(v.high > 1e4, v.high, values.high)
    )


def _silu_slope(x: Interval) -> Interval:
    return elementary.logistic(x) + x * elementary.logistic_slope(x)


def _enclose_fast_tanh(v: Interval, _: float) -> Interval:
    turns = tuple(sign * turn for turn in fast_tanh.TURNS for sign in (-1, 1))
    return _between_turns(fast_tanh.enclose_narrow, v, turns, fast_tanh.REACH)


def _fast_tanh_slopes(v: Interval, _: float) -> Interval:
    sizes, turns = Interval(v.mignitude, v.magnitude), fast_tanh.SLOPE_TURNS
    return _between_turns(fast_tanh.enclose_narrow_slope, sizes, turns, fast_tanh.REACH)


CURVES = {
    "identity": Curve(
        lambda v, _: v,
        lambda v, y, _: np.ones_like(v),
        lambda v, _: v,
        lambda v, _: Interval.of(np.ones_like(v.low)),
        slopes=lambda _: (1.0, 1.0),
        pieces=lambda _: [(-inf, inf, 1, 0)],
    ),
    "tanh": Curve(
        lambda v, _: np.tanh(v),
        lambda v, y, _: 1.0 - y * y,
        lambda v, _: elementary.tanh(v),
        lambda v, _: elementary.tanh_slope(v),
        pieces=lambda _: [(0, 0, 0, 0)],
        is_sigmoid=True,
    ),
    "logistic": Curve(
        _logistic,
        lambda v, y, _: y * (1.0 - y),
        lambda v, _: elementary.logistic(v),
        lambda v, _: elementary.logistic_slope(v),
        slopes=lambda _: (0.0, 0.25),
        pieces=lambda _: [(0, 0, 0, 0.5)],
        is_sigmoid=True,
    ),
    "ramp": Curve(  # slope p below zero, 1 above
        lambda v, p: np.where(v > 0, v, p * v) if p else np.maximum(v, 0.0),
        lambda v, y, p: np.where(v > 0, np.ones_like(v), p),
        _enclose_ramp,
        lambda v, p: _slopes_joined_at_zero(v, Interval.of(p)),
        slopes=lambda p: (min(p, 1.0), max(p, 1.0)),
        pieces=lambda p: [(-inf, 0, p, 0), (0, inf, 1, 0)],
    ),
    "unit_clip": _clip(lambda _: (0.0, 1.0)),
    "clip": _clip(lambda p: (-p, p)),
    "elu": Curve(
        lambda v, p: np.where(v > 0, v, p * np.expm1(np.minimum(v, 0.0))),
        lambda v, y, p: np.where(v > 0, 1.0, y + p),
        lambda v, p: _joined_at_zero(v, elementary.expm1_of_negative(v) * p),
        lambda v, p: _slopes_joined_at_zero(v, elementary.exp_of_negative(v) * p),
        slopes=lambda p: (0.0, max(p, 1.0)),
        pieces=lambda _: [(0, inf, 1, 0)],
    ),
    "softsign": Curve(
        lambda v, _: v / (1.0 + np.abs(v)),
        lambda v, y, _: (1.0 / (1.0 + np.abs(v))) ** 2,
        _enclose_softsign,
        _softsign_slopes,
        pieces=lambda _: [(0, 0, 0, 0)],
    ),
    "softplus": Curve(
        lambda v, _: np.logaddexp(v, 0.0),
        lambda v, y, p: _logistic(v, p),
        lambda v, _: elementary.softplus(v),
        lambda v, _: elementary.logistic(v),
    ),
    "silu": Curve(
        lambda v, p: v * _logistic(v, p),
        lambda v, y, p: y + _logistic(v, p) * (1.0 - y),
        _enclose_silu,
        lambda v, _: _between_turns(_silu_slope, v, (-2.3993572805, 2.3993572805)),
        slopes=lambda _: (-0.09984, 1.09984),
        pieces=lambda _: [(0, 0, 0, 0)],
    ),
    "fast_tanh": Curve(
        lambda v, _: fast_tanh.value(v),
        lambda v, y, _: fast_tanh.slope(v),
        _enclose_fast_tanh,
        _fast_tanh_slopes,
        slopes=lambda _: (-0.000132, 1.004271),
        pieces=lambda _: [(0, 0, 0, 0)],
    ),
}
