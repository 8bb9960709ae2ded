"""Prove that a run grows without bound, by trapping it in a narrow cone.

Let d be the start divided by its largest entry, which is entry j, and write a state as
`x = s (d + e)` with `e_j = 0`. The cone is `eᵀ Q e <= width²`, with s at least the start's size.
Over the cone, one period of the network is `x' = s A (d + e, 1)` for some A in a ball of matrices,
because far out every activation is nearly linear or nearly constant. If all those matrices map the
cone into itself and enlarge s by a factor above 1, the run escapes.
"""

from typing import NamedTuple

import numpy as np

from rnnstab.arrays import dense
from rnnstab.intervals import Array, Ball, Interval, Matrix
from rnnstab.intervals.definite import dominates, is_definite
from rnnstab.intervals.rounding import above, down, quiet
from rnnstab.program.interpreter import Rules, interpret
from rnnstab.program.operations import Activate, Affine, Blend, Program, Value

_WIDTHS = (1e-2, 1e-4, 1e-6, 1e-8)


class _Form(NamedTuple):
    """A register over the cone: `s * rows @ (d + e, 1)`, and also within `values`."""

    rows: Ball
    values: Interval


def _read(value: Value, forms: list[_Form]) -> _Form:
    form, units = forms[value.register], slice(value.start, value.stop)
    return _Form(form.rows[units], form.values[units])


@quiet
def escapes(program: Program, start: Array, inputs: Array, Q: Array, growth: float) -> bool:
    """Prove that the run from `start` is multiplied by more than `growth` in every period."""
    size = float(np.abs(start).max())
    if not (size > 0 and growth > 1 and is_definite(Q, 1.0)):  # so that |e| <= width entrywise
        return False
    return any(_Cone(start, width).traps(program, inputs, Q, growth) for width in _WIDTHS)


class _Cone(Rules[_Form]):
    def __init__(self, start: Array, width: float) -> None:
        self.lead, self.width = int(np.abs(start).argmax()), width
        size = np.abs(start[self.lead])
        self.direction = start / size
        self.section = Interval.around(np.append(self.direction, 1.0), width)
        self.sizes = Interval(size, np.array(np.inf))
        self.inverse_sizes = Interval(np.array(0.0), above(1.0 / size, 1))

    def traps(self, program: Program, inputs: Array, Q: Array, growth: float) -> bool:
        size, direction = len(self.direction), self.direction
        form = self._linear(Ball.of(np.eye(size, size + 1)))
        for u in inputs:
            form = self._step(program, form, u)
        lead = form.rows[self.lead : self.lead + 1] * direction[self.lead]
        least_growth = self._range(lead).low[0]
        # The next e, times the growth of s, is `across @ (d + e, 1)`.
        across = form.rows - direction[:, None] @ lead
        drift = _length((across @ np.append(direction, 1.0)[:, None]).magnitude[:, 0], Q)
        room = down(down(least_growth - growth) * self.width)
        rounded_start = _length(np.full(size, 2.0**-52), Q)
        return bool(
            drift < room
            and rounded_start < self.width
            and dominates(growth * (growth * Q), (across[:, :size], Q))
        )

    def _range(self, rows: Ball) -> Interval:
        centre = rows @ Ball.of(self.section[:, None])
        return Interval.around(centre.middle[:, 0], centre.radius[:, 0])

    def _linear(self, rows: Ball) -> _Form:
        return _Form(rows, self._range(rows) * self.sizes)

    def _bounded(self, values: Interval) -> Ball:
        """The rows of something that does not grow with s."""
        rows = Ball.zeros((len(values.low), len(self.direction) + 1))
        rows[:, -1] = Ball.of(values * self.inverse_sizes)
        return rows

    def _step(self, program: Program, x: _Form, u: Array) -> _Form:
        forms = interpret(program, self, x, _Form(self._bounded(Interval.of(u)), Interval.of(u)))
        parts = [_read(output, forms).rows for output in program.outputs]
        rows = Ball(np.vstack([p.middle for p in parts]), np.vstack([p.radius for p in parts]))
        return self._linear(rows)

    def affine(self, operation: Affine, registers: list[_Form]) -> _Form:
        bias = Interval.of(np.zeros(operation.size) if operation.bias is None else operation.bias)
        if not operation.terms:
            return _Form(self._bounded(bias), bias)
        rows = self._bounded(bias.widened(2.0**-50))
        for matrix, value in operation.terms:
            rows = rows + _mapped(matrix, _read(value, registers).rows)
        return self._linear(rows)

    def activate(self, operation: Activate, registers: list[_Form]) -> _Form:
        # φ(v) = φ(a) + slope (v - a), about the value a nearest zero.
        curve, v = operation.activation, _read(operation.argument, registers)
        slope = curve.enclose_slope(v.values)
        anchor = Interval.of(np.clip(0.0, v.values.low, v.values.high))
        rows = _scaled(slope, v.rows) + self._bounded(curve.enclose(anchor) - slope * anchor)
        return _Form(rows, curve.enclose(v.values))

    def blend(self, operation: Blend, registers: list[_Form]) -> _Form:
        gate = _read(operation.gate, registers).values
        rows = _scaled(gate, _read(operation.a, registers).rows)
        if operation.b is not None:
            rows = rows + _scaled(1.0 - gate, _read(operation.b, registers).rows)
        if operation.added is not None:
            rows = rows + _read(operation.added, registers).rows
        return self._linear(rows)


def _scaled(gain: Interval, rows: Ball) -> Ball:
    return Ball.of(gain[:, None]) * rows


def _mapped(matrix: Matrix, rows: Ball) -> Ball:
    mapped: Ball = rows * matrix[:, None] if matrix.ndim == 1 else dense(matrix) @ rows
    return mapped


def _length(magnitudes: Array, Q: Array) -> float:
    square = above(above(np.abs(Q) @ magnitudes, len(Q)) @ magnitudes, len(Q))
    return float(above(np.sqrt(square), 1))
