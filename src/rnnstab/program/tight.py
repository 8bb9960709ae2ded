"""Enclosures over small boxes that stay small in a deep program, such as a window's.

Intervals forget signs, so after k products with W their width has grown like `|W|^k`, though the
true error grows like `W^k`. Here each error that reaches a matrix becomes a column that later
matrices multiply, signs included, as in affine arithmetic. Memory is linear in the depth.

Each function gives what its plain namesake does, and works harder only where that has blown up.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rnnstab.arrays import dense
from rnnstab.intervals import Array, Ball, Interval, Matrix
from rnnstab.intervals.rounding import above, gamma, quiet
from rnnstab.program import differentials, evaluation
from rnnstab.program.differentials import Algebra, ChainRule, Gain, differentiate
from rnnstab.program.evaluation import Enclosures, enclosed_result, evaluate
from rnnstab.program.operations import INPUT, STATE, Program, Value

_DEEP = 12  # operations, below which plain intervals are good enough
_SMALL, _ROUNDING = 1e-3, 1e-15  # the widest box that gains from this, and the narrowest there is
_BLOWN_UP = 1e4  # the result's width over the box's
_FLOOR = 2.0**-300  # keeps products clear of the slow subnormal numbers


class _Form(NamedTuple):
    """The matrices whose every column is that of `middle + spread @ ε + r`, for some ε and r with
    |ε| <= 1 and |r| <= `rest`. Forms share their ε. `reach` bounds `|spread @ ε|`.
    """

    middle: Array
    spread: Array
    reach: Array
    rest: Array

    @staticmethod
    def of(middle: Array, rest: Array) -> "_Form":
        return _Form(middle, np.zeros((len(rest), 0)), np.zeros(len(rest)), rest)

    @property
    def radius(self) -> Array:
        return above(self.reach + self.rest, 1)

    @property
    def size(self) -> Array:
        return above(np.abs(self.middle).max(axis=1, initial=0.0) + self.radius, 1)


class _Forms(Algebra[_Form]):
    def __init__(self) -> None:
        self._symbols = 0

    def part(self, d: _Form, value: Value) -> _Form:
        return _Form(*(array[value.start : value.stop] for array in d))

    def map(self, matrix: Matrix, d: _Form) -> _Form:
        if matrix.ndim == 1:
            return self.scale(Interval.of(matrix), d)
        matrix, first = dense(matrix), self._symbols
        self._symbols += len(d.rest)
        spread = np.zeros((len(matrix), self._symbols))
        spread[:, : d.spread.shape[1]] = matrix @ d.spread
        spread[:, first:] = matrix * (d.rest + _FLOOR)
        sizes = above(np.abs(matrix) @ (d.size + _FLOOR), len(d.rest) + 1)
        reach = above(np.abs(spread).sum(axis=1), self._symbols)
        return _Form(matrix @ d.middle, spread, reach, above(gamma(len(d.rest)) * sizes, 1))

    def scale(self, gain: Gain, d: _Form) -> _Form:
        middle, size = gain.middle, np.abs(gain.middle)
        rest = above(size * d.rest + (gain.radius + gamma(1) * size) * d.size, 4)
        rows = middle[:, None]
        return _Form(rows * d.middle, rows * d.spread, above(size * d.reach, 2), rest)

    def add(self, parts: list[_Form]) -> _Form:
        spread = np.zeros((len(parts[0].rest), max(part.spread.shape[1] for part in parts)))
        for part in parts:
            spread[:, : part.spread.shape[1]] += part.spread
        middle, reach, rest = (
            np.sum(arrays, axis=0)
            for arrays in zip(
                *((p.middle, p.reach, p.rest + gamma(len(parts)) * p.size) for p in parts),
                strict=True,
            )
        )
        return _Form(middle, spread, above(reach, 2 * len(parts)), above(rest, len(parts) + 2))


def _registers(program: Program, x: Interval, u: Interval) -> list[Interval] | None:
    """Enclosures over one box, or None if the run from its middle overflows.

    A register's gap from that run is the mean-value image of its operands' gaps, plus the
    rounding of the run's own operation.
    """
    run = evaluate(program, x.middle, u.middle)
    if not all(np.isfinite(values).all() for values in run):
        return None
    points, plain = list(map(Interval.of, run)), Enclosures()
    boxes = [x.hull(points[STATE]), u.hull(points[INPUT])]
    gaps: list[_Form | None] = [_Form.of(np.zeros((len(b.low), 0)), b.radius) for b in (x, u)]
    chain = ChainRule(_Forms(), boxes)
    for operation, spent in zip(program.operations, program.spent, strict=True):
        point = points[len(boxes)]
        rounding = (plain.apply(operation, points) - point).magnitude
        gap = chain.apply(operation, gaps)
        if gap is None:
            gap = _Form.of(np.zeros((operation.size, 0)), rounding)
        else:
            gap = gap._replace(rest=above(gap.rest + rounding, 1))
        box = Interval.around(point.low, gap.radius).meet(plain.apply(operation, boxes))
        boxes.append(box.hull(point))
        gaps.append(gap)
        for register in spent:
            gaps[register] = None
    return boxes


def _retried(
    program: Program, x: Interval, u: Interval, plain: list[Interval]
) -> Iterator[tuple[Any, list[Interval]]]:
    """The index of each small box of the batch whose `plain` result blew up, with better ones."""
    if len(program.operations) < _DEEP:
        return
    both, result = Interval.concatenate([x, u]), enclosed_result(program, plain)
    scales = 1.0 + both.magnitude.max(axis=-1)
    widths = np.maximum(both.radius.max(axis=-1), _ROUNDING * scales)
    blown = ~((result.high - result.low).max(axis=-1) <= _BLOWN_UP * widths)
    for index in map(tuple, np.argwhere(blown & (widths <= _SMALL * scales) & (scales < np.inf))):
        box = both[index]
        if found := _registers(program, box[: program.state_size], box[program.state_size :]):
            yield index, found


@quiet
def enclose(program: Program, x: Interval, u: Interval) -> list[Interval]:
    registers = evaluation.enclose(program, x, u)
    better = list(_retried(program, x, u, registers))
    if better:
        batch = np.broadcast_shapes(x.low.shape[:-1], u.low.shape[:-1])
        registers = [_filled(register, batch) for register in registers]
    for index, found in better:
        for register, own in zip(registers, found, strict=True):
            register.low[index], register.high[index] = own.low, own.high
    return registers


def _filled(box: Interval, batch: tuple[int, ...]) -> Interval:
    shape = (*batch, box.low.shape[-1])
    return Interval(*(np.broadcast_to(end, shape).copy() for end in (box.low, box.high)))


def enclose_step(program: Program, x: Interval, u: Interval) -> Interval:
    return enclosed_result(program, enclose(program, x, u))


@quiet
def enclose_jacobian(program: Program, x: Interval, u: Interval) -> Ball:
    ball, size = differentials.enclose_jacobian(program, x, u), program.state_size
    if len(program.operations) < _DEEP:
        return ball
    for index, registers in _retried(program, x, u, evaluation.enclose(program, x, u)):
        start, top = _Form.of(np.eye(size), np.zeros(size)), 0
        parts = differentiate(program, registers, _Forms(), start, None)
        own = ball[index]
        for part, output in zip(parts, program.outputs, strict=True):
            rows, top = own[top : top + len(output)], top + len(output)
            if part is not None:
                radius = np.broadcast_to(part.radius[:, None], rows.shape)
                better = ~(rows.radius <= radius) & np.isfinite(part.middle + radius)
                rows[better] = Ball(part.middle, radius)[better]
    return ball
