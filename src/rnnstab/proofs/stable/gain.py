"""The gain test: contraction in a weighted max norm.

If two states in the region differ by at most v, entry by entry, their successors differ by at
most `Gains.on(region)(v)`. For the general form that is `(|A| + |B| diag(h) |W|) v`.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from rnnstab.intervals import Array, Interval
from rnnstab.intervals.interval import apply, join
from rnnstab.intervals.rounding import above, gamma, quiet
from rnnstab.program.interpreter import Rules, interpret
from rnnstab.program.operations import Activate, Affine, Blend, Program, Value
from rnnstab.proofs.fields import finite, require
from rnnstab.proofs.stable.metric import Norm
from rnnstab.proofs.stable.regions import Region

# Rows of bounds on the differences of a register's entries. None is exactly zero.
Bound: TypeAlias = Array | None


@dataclass(frozen=True, eq=False)
class MaxNorm(Norm):
    """The distance `max |e| / weights`."""

    weights: Array

    @property
    def method(self) -> str:
        return "weighted max norm"

    def check(self, region: Region, rate: float) -> None:
        weights = finite(self.weights, "weights", region.program.state_size)
        require((weights > 0).all(), "its weights are not all positive")
        gain = Gains.on(region).rate(weights)
        require(gain <= rate < 1, f"the gain is {gain:.9g}, where {rate:.9g} is claimed")

    @quiet
    def length(self, magnitudes: Array) -> Array:
        longest: Array = above(magnitudes / self.weights, 1).max(axis=-1)
        return longest

    def reach(self) -> Array:
        return self.weights


class Gains(Rules[Bound]):
    """Upper bounds on how a program spreads differences, where its registers hold these values."""

    @quiet
    def __init__(self, program: Program, values: list[Interval]) -> None:
        self.program, self._values = program, values
        # A search calls this many times, and these depend only on the region.
        self._slopes = {op: self._slope(op) for op in self.program.all(Activate)}
        self._swings = {op: self._swing(op) for op in self.program.all(Blend)}

    @staticmethod
    def on(region: Region) -> "Gains":
        return Gains(region.program, region.registers)

    @quiet
    def __call__(self, states: Array, inputs: Bound = None) -> Array:
        """Rows of differences in, rows out.

        The first row is bounded rigorously. The others go through the linear map that is worst
        for the first, which is what a search for weights needs.
        """
        bounds = interpret(self.program, self, states, inputs)
        parts = [(_read(output, bounds), len(output)) for output in self.program.outputs]
        return join(
            [np.zeros((len(states), n)) if p is None else p for p, n in parts or [(None, 0)]]
        )

    @quiet
    def rate(self, weights: Array) -> float:
        """An upper bound on the Lipschitz constant in the norm with these weights."""
        ratios = above(self(weights[None])[0] / weights, 1)
        return float(np.fmin(ratios, np.inf).max())

    def affine(self, operation: Affine, registers: list[Bound]) -> Bound:
        parts: list[Bound] = [
            matrix * d if matrix.ndim == 1 else apply(matrix, d)
            for matrix, value in zip(operation.absolute, operation.operands, strict=True)
            if (d := _read(value, registers)) is not None
        ]
        return _total(parts, max(map(len, operation.operands), default=0))

    def activate(self, operation: Activate, registers: list[Bound]) -> Bound:
        return _times(self._slopes[operation], _read(operation.argument, registers))

    def blend(self, operation: Blend, registers: list[Bound]) -> Bound:
        gate, (gap, cause) = operation.gate.read(self._values), self._swings[operation]
        a, b, added = (_read(v, registers) for v in (operation.a, operation.b, operation.added))
        swing = _times(gap, _read(cause, registers))
        if cause != operation.gate and swing is not None:
            return _total([_logistic_mix(gate, a, b, swing), added])
        return _total([_mix(gate, a, b), swing, added])

    def _slope(self, operation: Activate) -> Array:
        return operation.activation.enclose_slope(operation.argument.read(self._values)).magnitude

    def _swing(self, blend: Blend) -> tuple[Array, Value]:
        """How far the blend moves with its gate or, if that is logistic, with its argument."""
        first, source = blend.a.read(self._values), self.program.source(blend.gate)
        gap = (first if blend.b is None else first - blend.b.read(self._values)).magnitude
        if not (isinstance(source, Activate) and source.activation.is_logistic):
            return gap, blend.gate
        # A logistic gate's slope is z (1-z), so it is small exactly where the gate keeps the most.
        units = slice(blend.gate.start, blend.gate.stop)
        slope = np.broadcast_to(source.activation.shape.slope, source.size)[units]
        return above(gap * slope, 1), source.argument[units]


def _read(value: Value | None, bounds: list[Bound]) -> Bound:
    whole = None if value is None else bounds[value.register]
    return None if value is None or whole is None else whole[..., value.start : value.stop]


def _times(gain: Array, d: Bound) -> Bound:
    return None if d is None else above(gain * d, 1)


def _total(parts: list[Bound], roundings: int = 0) -> Bound:
    present = [part for part in parts if part is not None]
    return above(sum(present[1:], present[0]), roundings + len(present)) if present else None


def _mix(gate: Interval, a: Bound, b: Bound) -> Bound:
    """Bound `|z| a + |1-z| b`, which is convex in z and so largest at an end."""
    low, high = (
        _total([_times(np.abs(z), a), _times(np.abs(1.0 - z), b)], 1) for z in (gate.low, gate.high)
    )
    if low is None or high is None:
        return None
    return np.where((low[0] > high[0]) | np.isnan(low[0]), low, high)


def _logistic_mix(gate: Interval, a: Bound, b: Bound, c: Array) -> Array:
    """Bound `z a + (1-z) b + z (1-z) c`, which is concave in z and so below each tangent."""
    a, b = (np.zeros((1, 1)) if d is None else d for d in (a, b))
    z = np.fmin(np.fmax(0.5 + 0.5 * (a[0] - b[0]) / c[0], gate.low), gate.high)
    value = z * a + (1.0 - z) * b + (z * (1.0 - z)) * c
    tangent = a[0] - b[0] + (1.0 - 2.0 * z) * c[0]
    rise = np.maximum(tangent * (gate.low - z), tangent * (gate.high - z))
    value[0] += rise + (a[0] + b[0] + c[0]) * above(gamma(4) * (gate.high - gate.low), 2)
    return above(value, 8)
