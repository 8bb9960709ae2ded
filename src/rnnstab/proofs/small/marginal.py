"""The gain test at a gain of exactly 1, in rational arithmetic, for tanh and logistic networks.

For these curves `|φ(a) - φ(b)| <= ψ(|a - b|)`, where ψ is bounded, continuous, increasing and
strictly below `L d` for d > 0. So the gaps between two runs obey `e' <= T(e) <= M e`, where M is
the gain matrix. Let A be the part of M that passes through no activation.

Take `M v <= v`, and let each state depend, through A, on one with `A v < v`. Then ρ(A) < 1, so
runs and gaps are bounded, and the limit superior E of the gaps has `E <= T(E)`. If the largest
entry of `E / v` were positive, that would need `A v = v` there, and `E / v` as large at every state
that it depends on through A. That contradicts the choice of v, so E = 0.

States are taken level by level: the gaps of earlier levels vanish, and drop out of the limit.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from rnnstab.program.interpreter import Rules, interpret
from rnnstab.program.operations import Activate, Affine, Blend, Program, Value
from rnnstab.proofs.fields import require
from rnnstab.proofs.small.exact import Allowance, entries
from rnnstab.proofs.stable.metric import Metric
from rnnstab.proofs.stable.regions import Region

# The positive gains from each state, by its index.
Row: TypeAlias = dict[int, Fraction]

_MAX_WEIGHT = 2**8192


@dataclass(frozen=True, eq=False)
class Marginal(Metric):
    """A level and a whole-number weight for each state."""

    levels: tuple[int, ...]
    weights: tuple[int, ...]

    @property
    def method(self) -> str:
        return "marginal gain test"

    def check(self, region: Region, rate: float) -> None:
        require(rate == 1, "a marginal gain gives no geometric rate")
        size = region.program.state_size
        levels, v = _integers(self.levels, "levels", size), _integers(self.weights, "weights", size)
        require(min(v) > 0, "its weights are not all positive")

        def image(row: Row, level: int) -> Fraction:
            return sum((g * v[j] for j, g in row.items() if levels[j] == level), Fraction())

        for i, row in enumerate(exact_gains(region.program)):
            require(all(levels[j] <= levels[i] for j in row), "a state depends on a later level")
            require(image(row, levels[i]) <= v[i], "its gain is above 1")

        leaking, followers = [], [list[int]() for _ in v]
        for i, row in enumerate(exact_gains(region.program, linear_part=True)):
            if image(row, levels[i]) < v[i]:
                leaking.append(i)
            for j in row:
                if levels[j] == levels[i]:
                    followers[j].append(i)
        reached = set(leaking)
        while leaking:
            new = set(followers[leaking.pop()]) - reached
            reached |= new
            leaking += new
        require(len(reached) == size, "a loop of gain 1 passes through no tanh or logistic")


def _integers(values: object, name: str, size: int) -> list[int]:
    items = list(values) if isinstance(values, tuple | list) else []
    fit = len(items) == size and all(type(k) is int and abs(k) < _MAX_WEIGHT for k in items)
    require(fit, f"its {name} are not a whole number for each state")
    return items


def exact_gains(program: Program, *, linear_part: bool = False) -> list[Row]:
    """The rows of M, or of A."""
    states = [{j: Fraction(1)} for j in range(program.state_size)]
    inputs: list[Row] = [{}] * program.input_size
    registers = interpret(program, _ExactGains(program, linear_part), states, inputs)
    return [row for output in program.outputs for row in _read(output, registers)]


def _read(value: Value, registers: list[list[Row]]) -> list[Row]:
    return registers[value.register][value.start : value.stop]


class _ExactGains(Rules[list[Row]]):
    def __init__(self, program: Program, linear_part: bool) -> None:
        self.program, self.linear_part, self.allowance = program, linear_part, Allowance()

    def affine(self, operation: Affine, registers: list[list[Row]]) -> list[Row]:
        totals: list[Row] = [{} for _ in range(operation.size)]
        for matrix, value in operation.terms:
            if any(rows := _read(value, registers)):
                for i, j, entry in entries(matrix):
                    self._add(totals[i], Fraction(entry), rows[j])
        return totals

    def activate(self, operation: Activate, registers: list[list[Row]]) -> list[Row]:
        shape, curve = operation.activation.shape, operation.activation.curve
        require(curve.is_sigmoid, "a gain of 1 only suffices for tanh and the logistic")
        steepest = 0 if self.linear_part else curve.slopes(shape.parameter)[1]
        slopes = np.broadcast_to(shape.slope, operation.size).tolist()
        factors = [Fraction(steepest) * Fraction(shape.gain) * Fraction(s) for s in slopes]
        return self._sum([(factors, operation.argument)], registers)

    def blend(self, operation: Blend, registers: list[list[Row]]) -> list[Row]:
        values = self.program.constant(operation.gate)
        require(values is not None, "a gain of 1 does not suffice for a gated cell")
        gate = [Fraction(z) for z in np.asarray(values).tolist()]
        terms = [(gate, operation.a), ([1 - z for z in gate], operation.b)]
        return self._sum([*terms, ([Fraction(1)] * operation.size, operation.added)], registers)

    def _sum(
        self, terms: list[tuple[list[Fraction], Value | None]], registers: list[list[Row]]
    ) -> list[Row]:
        totals: list[Row] = [{} for _ in terms[0][0]]
        for factors, operand in terms:
            if operand is not None:
                for parts in zip(totals, factors, _read(operand, registers), strict=True):
                    self._add(*parts)
        return totals

    def _add(self, total: Row, factor: Fraction, row: Row) -> None:
        self.allowance.spend(len(row))
        if factor:
            for j, gain in row.items():
                total[j] = total.get(j, 0) + abs(factor) * gain
