"""The gain test: contraction in a weighted max norm.

If two states in the region differ by at most v, entry by entry, their successors differ by at
most `Gains(region)(v)`. For the general form that is `(|A| + |B| diag(h) |W|) v`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from rnnstab.intervals import Array, Interval
from rnnstab.intervals.interval import apply, join
from rnnstab.intervals.rounding import above, gamma, quiet
from rnnstab.program.operations import Activate, Affine, Blend, Operation, Program, Value
from rnnstab.proofs.fields import Sealed, finite, require
from rnnstab.proofs.stable.regions import Region

# From the bounds on earlier registers, by value, to the bound on one more. None is exactly zero.
Reader: TypeAlias = Callable[[Value | None], Array | None]
Rule: TypeAlias = Callable[[Reader], Array | None]


@dataclass(frozen=True, eq=False)
class MaxNorm(Sealed):
    """The distance `max |e| / weights`."""

    weights: Array

    @property
    def method(self) -> str:
        return "weighted max norm"

    def check(self, region: Region, rate: float) -> None:
        weights = finite(self.weights, "weights", region.program.state_size)
        require((weights > 0).all(), "its weights are not all positive")
        gain = Gains(region).rate(weights)
        require(gain <= rate < 1, f"the gain is {gain:.9g}, where {rate:.9g} is claimed")

    @quiet
    def length(self, magnitudes: Array) -> Array:
        """An upper bound on the length of any vector with entries no larger than these."""
        longest: Array = above(magnitudes / self.weights, 1).max(axis=-1)
        return longest

    def reach(self) -> Array:
        """An upper bound on each entry of a vector of length 1."""
        return self.weights


class Gains:
    """Upper bounds on how a step from the region spreads differences."""

    @quiet
    def __init__(self, region: Region) -> None:
        self.program = region.program
        self._rules = [_rule(self.program, op, region.registers) for op in self.program.operations]

    @quiet
    def __call__(self, states: Array, inputs: Array | None = None) -> Array:
        """Rows of differences in, rows out.

        The first row is bounded rigorously. The others go through the linear map that is worst
        for the first, which is what a search for weights needs.
        """
        bounds = [states, inputs]

        def read(value: Value | None) -> Array | None:
            if value is None or bounds[value.register] is None:
                return None
            part: Array = value.read(bounds)
            return part

        for rule in self._rules:
            bounds.append(rule(read))
        parts = [(read(output), len(output)) for output in self.program.outputs]
        return join([np.zeros((len(states), size)) if p is None else p for p, size in parts])

    @quiet
    def rate(self, weights: Array) -> float:
        """An upper bound on the Lipschitz constant in the norm with these weights."""
        ratios = above(self(weights[None])[0] / weights, 1)
        return float(np.fmin(ratios, np.inf).max())


def _rule(program: Program, operation: Operation, registers: list[Interval]) -> Rule:
    if isinstance(operation, Blend):
        return _blend_rule(program, operation, registers)
    if isinstance(operation, Affine):
        return lambda read: _affine(operation, read)
    slope = operation.activation.enclose_slope(operation.argument.read(registers)).magnitude
    return lambda read: _times(slope, read(operation.argument))


def _times(gain: Array, d: Array | None) -> Array | None:
    return None if d is None else above(gain * d, 1)


def _total(parts: list[Array | None], roundings: int = 0) -> Array | None:
    present = [part for part in parts if part is not None]
    return above(sum(present[1:], present[0]), roundings + len(present)) if present else None


def _affine(operation: Affine, read: Reader) -> Array | None:
    parts: list[Array | None] = [
        matrix * d if matrix.ndim == 1 else apply(matrix, d)
        for matrix, (_, value) in zip(operation.absolute, operation.terms, strict=True)
        if (d := read(value)) is not None
    ]
    return _total(parts, max((len(value) for _, value in operation.terms), default=0))


def _blend_rule(program: Program, blend: Blend, registers: list[Interval]) -> Rule:
    gate, first = blend.gate.read(registers), blend.a.read(registers)
    gap = (first if blend.b is None else first - blend.b.read(registers)).magnitude
    source, cause = program.source(blend.gate), blend.gate
    logistic = isinstance(source, Activate) and source.activation.shape.curve == "logistic"
    if logistic and isinstance(source, Activate):
        # A logistic gate's slope is z (1-z), so it is small exactly where the gate keeps the most.
        units = slice(blend.gate.start, blend.gate.stop)
        slope = np.broadcast_to(source.activation.shape.slope, source.size)[units]
        gap, cause = above(gap * slope, 1), source.argument[units]

    def rule(read: Reader) -> Array | None:
        a, b, swing = read(blend.a), read(blend.b), _times(gap, read(cause))
        if logistic and swing is not None:
            return _total([_logistic_mix(gate, a, b, swing), read(blend.added)])
        return _total([_mix(gate, a, b), swing, read(blend.added)])

    return rule


def _mix(gate: Interval, a: Array | None, b: Array | None) -> Array | None:
    """Bound `|z| a + |1-z| b`, which is convex in z and so largest at an end."""
    low, high = (
        _total([_times(np.abs(z), a), _times(np.abs(1.0 - z), b)], 1) for z in (gate.low, gate.high)
    )
    if low is None or high is None:
        return None
    return np.where((low[0] > high[0]) | np.isnan(low[0]), low, high)


def _logistic_mix(gate: Interval, a: Array | None, b: Array | None, c: Array) -> Array:
    """Bound `z a + (1-z) b + z (1-z) c`, which is concave in z and so below each tangent."""
    a, b = (np.zeros((1, 1)) if d is None else d for d in (a, b))
    z = np.fmin(np.fmax(0.5 + 0.5 * (a[0] - b[0]) / c[0], gate.low), gate.high)
    value = z * a + (1.0 - z) * b + (z * (1.0 - z)) * c
    tangent = a[0] - b[0] + (1.0 - 2.0 * z) * c[0]
    rise = np.maximum(tangent * (gate.low - z), tangent * (gate.high - z))
    value[0] += rise + (a[0] + b[0] + c[0]) * above(gamma(4) * (gate.high - gate.low), 2)
    return above(value, 8)
