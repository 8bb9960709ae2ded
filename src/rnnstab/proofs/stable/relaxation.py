"""A step as a linear system that bounded remainders drive, for as long as it keeps to its ranges.

Some values are *watched*: the state, each sum or blend that an activation or a gate acts on, and
the difference of what a gate chooses between. Given a range for each, intervals give one for every
register. On those, an activation is a line plus a bounded remainder, and a blend is a plane plus
one. Any slopes will do.

Values are measured from a step at a central state and input. With e for the state's gap from the
centre, and w for the input's gap and the remainders, that gives

    e' = A e + B w + drift,        watched = centre + C e + D w + rest.

A watched value's rest, and its row of D, hold only remainders of operations up to its own, and
those need only the ranges of their operands. So ranges are proved one value after another.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rnnstab.intervals import Array, Interval, Matrix
from rnnstab.intervals.rounding import TINY, above, gamma, quiet
from rnnstab.program.activations import Activation
from rnnstab.program.evaluation import Enclosures, evaluate, result
from rnnstab.program.interpreter import Rules, interpret
from rnnstab.program.operations import (
    FIRST_RESULT,
    STATE,
    Activate,
    Affine,
    Blend,
    Program,
    Value,
)
from rnnstab.proofs.fields import require
from rnnstab.proofs.stable.quadratic import Loop, linear_system

MAX_ENTRIES = 2**22  # watched values times variables; a dozen such matrices are held
# Pieces of a range that bound a curve's remainder to within a few per cent: if it is a parabola
# there, and if its width times its steepest slope is past the third number.
_FEW_PIECES, _MANY_PIECES, _WIDE = 8, 64, 0.25
_BISECTIONS = 30
_NARROW = 1e-6  # a range whose bend is lost in rounding


class Relaxed(NamedTuple):
    """`step` is [A B], `view` is [C D], and `variables` encloses (e, w). `drift` is a magnitude."""

    step: Array
    view: Array
    variables: Interval
    drift: Array
    offsets: Interval  # centre + rest


def _differences(program: Program) -> dict[Blend, int]:
    """The register of `with_differences` that holds each gated blend's `a - b`."""
    blends = [blend for blend in program.gated if blend.b is not None]
    return {blend: k for k, blend in enumerate(blends, FIRST_RESULT + len(program.operations))}


def with_differences(program: Program) -> Program:
    """The same step, with a register at its end for each of those."""
    extra = (
        Affine(op.size, ((np.ones(op.size), op.a), (-np.ones(op.size), op.b)), None)
        for op in _differences(program)
        if op.b is not None
    )
    return replace(program, operations=(*program.operations, *extra))


def completed(program: Program, registers: list[Interval]) -> list[Interval]:
    """Enclosures of a step's own registers, followed by those of its differences."""
    return [*registers, *(_gap(blend, registers, None) for blend in _differences(program))]


def watched(program: Program) -> list[int]:
    """The registers of `with_differences` that have ranges of their own, the state first."""
    read = [op.argument for op in program.all(Activate)]
    read += [v for op in program.gated for v in (op.gate, op.a, op.b) if v is not None]
    summed = (v for v in read if isinstance(program.source(v), Affine | Blend))
    own = sorted({v.register for v in summed if program.constant(v) is None})
    return [STATE, *own, *_differences(program).values()]


def _size(program: Program, register: int) -> int:
    index = register - FIRST_RESULT
    return program.operations[index].size if index >= 0 else program.state_size


def dimensions(program: Program) -> tuple[int, int]:
    """How many values are watched, and a bound on the number of variables."""
    outputs = {value.register for value in program.outputs if value.register >= FIRST_RESULT}
    mapped = {v for op in program.all(Affine) for matrix, v in op.terms if matrix.ndim > 1}
    opened = sum(len(v) for v in mapped if v.register >= FIRST_RESULT and v.register not in outputs)
    opened += sum(_size(program, register) for register in outputs)
    whole = with_differences(program)
    count = sum(_size(whole, register) for register in watched(program))
    return count, program.state_size + program.input_size + opened


def slope_count(program: Program) -> int:
    """One for each activation, and two for each blend."""
    return sum(op.size for op in program.all(Activate) + 2 * program.all(Blend))


def ranges_of(program: Program, registers: list[Interval]) -> Interval:
    return Interval.concatenate([registers[register] for register in watched(program)])


@quiet
def confined(program: Program, ranges: Interval, inputs: Interval) -> list[Interval]:
    """An enclosure of every register, for a step whose watched values keep to their ranges."""
    limits, start, whole = {}, 0, with_differences(program)
    for register in watched(program):
        limits[register] = ranges[start : (start := start + _size(whole, register))]
    return interpret(whole, _Confined(limits), limits[STATE], inputs)


def loop_on(program: Program, registers: list[Interval]) -> Loop:
    """The linear system that holds the gap between any two steps that keep to these enclosures.

    Each activation acts on it by one of its slopes, and each blend by the two steps' averages. So
    the states need not fill a convex set.
    """
    gaps = {blend: registers[own] for blend, own in _differences(program).items()}
    return linear_system(program, registers, gaps)


class _Confined(Enclosures):
    def __init__(self, limits: dict[int, Interval]) -> None:
        super().__init__()
        self._limits = limits

    def apply(self, operation: Affine | Activate | Blend, registers: list[Interval]) -> Interval:
        values = super().apply(operation, registers)
        values = values.meet(self._limits.get(len(registers), values))
        require((values.low <= values.high).all(), "no step keeps to its ranges")
        return values


@quiet
def best_slopes(program: Program, registers: list[Interval]) -> Array:
    """Slopes that leave small remainders over these enclosures; at points, the tangents."""
    slopes, differences = [np.zeros(0)], _differences(program)
    for op in program.operations:
        if isinstance(op, Activate):
            slopes.append(_best_slope(op.activation, op.argument.read(registers)))
        elif isinstance(op, Blend):
            gap = _gap(op, registers, differences.get(op))
            slopes += [op.gate.read(registers).middle, gap.middle]
    return np.concatenate(slopes)


def _best_slope(curve: Activation, v: Interval) -> Array:
    """By bisection. A line is too flat if the rest peaks to the right of its lowest point."""
    wide, tangent = v.radius > _NARROW * (1.0 + v.magnitude), curve.derivative(v.middle)
    if not wide.any():
        return tangent
    offsets = np.linspace(-1.0, 1.0, _MANY_PIECES + 1)[:, None] * v.radius
    values = curve(v.middle + offsets)
    chords = np.diff(values, axis=0) / np.diff(offsets, axis=0)
    low, high = chords.min(axis=0), chords.max(axis=0)
    for _ in range(_BISECTIONS):
        rest = values - (slope := 0.5 * (low + high)) * offsets
        flat = rest.argmax(axis=0) > rest.argmin(axis=0)
        low, high = np.where(flat, slope, low), np.where(flat, high, slope)
    return np.where(wide, low, tangent)


def _gap(blend: Blend, registers: list[Interval], own: int | None) -> Interval:
    if own is not None:
        return registers[own]
    a: Interval = blend.a.read(registers)
    return a if blend.b is None else a - blend.b.read(registers)


class Centre:
    """A computed step, from which all values are measured."""

    @quiet
    def __init__(self, program: Program, state: Array, u: Array) -> None:
        count, variables = dimensions(program)
        require(count * variables <= MAX_ENTRIES, "the network is too large for ranges")
        self.whole, self.differences = with_differences(program), _differences(program)
        run, plain = evaluate(self.whole, state, u), Enclosures()
        require(all(np.isfinite(values).all() for values in run), "its central step overflows")
        self.program, self.points = program, list(map(Interval.of, run))
        self.rounding = [
            plain.apply(operation, self.points) - values
            for operation, values in zip(self.whole.operations, run[FIRST_RESULT:], strict=True)
        ]
        self.values = ranges_of(program, self.points).low
        self._drift = (Interval.of(result(program, run)) - state).magnitude

    @quiet
    def relaxed(self, slopes: Array, registers: list[Interval]) -> Relaxed:
        """The system that holds for any step whose registers keep to these enclosures."""
        require(all(box.is_bounded for box in registers), "its ranges have no bound")
        rules, program = _Relaxing(self, slopes, registers), self.program
        x, u = (rules.variable(registers[k] - self.points[k]) for k in range(FIRST_RESULT))
        forms = interpret(self.whole, rules, x, u)
        seen = [forms[register] for register in watched(program)]
        rests = [form.rest or Interval.of(np.zeros(len(form.reach))) for form in seen]
        return Relaxed(
            rules.stacked([_part(forms, output) for output in program.outputs]),
            rules.stacked(seen),
            rules.variables,
            self._drift,
            Interval.concatenate(rests) + self.values,
        )


class _Form(NamedTuple):
    """A gap from the centre: `gains @ variables + rest`. `reach` bounds `|gains| @ |variables|`."""

    gains: Array
    reach: Array
    rest: Interval | None


def _part(forms: list[_Form], value: Value) -> _Form:
    (gains, reach, rest), rows = forms[value.register], slice(value.start, value.stop)
    return _Form(gains[rows], reach[rows], rest and rest[rows])


class _Relaxing(Rules[_Form]):
    """A rest becomes a variable where its sign begins to matter: at a matrix, or in the state."""

    def __init__(self, centre: Centre, slopes: Array, boxes: list[Interval]) -> None:
        self._centre, self._slopes, self._boxes = centre, slopes, boxes
        self._outputs = {output.register for output in centre.program.outputs}
        self._opened: dict[Value, _Form] = {}
        self.variables = Interval.everything(0)

    def variable(self, values: Interval) -> _Form:
        size = len(values.low)
        return self._without_rest(_Form(np.zeros((size, 0)), np.zeros(size), values))

    def stacked(self, forms: list[_Form]) -> Array:
        return np.vstack([self._padded(form.gains) for form in forms])

    def affine(self, operation: Affine, registers: list[_Form]) -> _Form:
        terms = []
        for matrix, value in operation.terms:
            if matrix.ndim > 1 and value not in self._opened:
                self._opened[value] = self._without_rest(_part(registers, value))
            terms.append((matrix, self._opened.get(value) or _part(registers, value)))
        return self._sum(terms, self._rounding(registers), len(registers))

    def activate(self, operation: Activate, registers: list[_Form]) -> _Form:
        v, points, slope = operation.argument, self._centre.points, self._take(operation.size)
        rest = _remainder(operation.activation, v.read(self._boxes), v.read(points), slope)
        terms = [(slope, _part(registers, v))]
        return self._sum(terms, rest - points[len(registers)], len(registers))

    def blend(self, operation: Blend, registers: list[_Form]) -> _Form:
        gate, gap = self._take(operation.size), self._take(operation.size)
        anywhere, central = (
            (operation.gate.read(values) - gate) * (_gap(operation, values, own) - gap)
            for values, own in (
                (self._boxes, self._centre.differences.get(operation)),
                (self._centre.points, None),
            )
        )
        factors = (gap, gate, 1.0 - gate, np.ones(operation.size))
        values = (operation.gate, operation.a, operation.b, operation.added)
        terms = [(f, _part(registers, v)) for f, v in zip(factors, values, strict=True) if v]
        return self._sum(terms, anywhere - central + self._rounding(registers), len(registers))

    def _rounding(self, registers: list[_Form]) -> Interval:
        return self._centre.rounding[len(registers) - FIRST_RESULT]

    def _take(self, count: int) -> Array:
        taken, self._slopes = self._slopes[:count], self._slopes[count:]
        return taken

    def _sum(self, terms: list[tuple[Matrix, _Form]], rest: Interval, register: int) -> _Form:
        """The result also holds if each factor is off by one rounding."""
        magnitudes = self.variables.magnitude
        gains, sizes = np.zeros((len(rest.low), len(magnitudes))), np.zeros(len(rest.low))
        for matrix, (own, reach, left) in terms:
            diagonal = matrix.ndim == 1
            gains[:, : own.shape[1]] += matrix[:, None] * own if diagonal else matrix @ own
            if left is not None:
                rest, reach = rest + left * matrix, reach + left.magnitude
            sizes += np.abs(matrix) * reach if diagonal else abs(matrix) @ reach
        count = sum(1 + (len(form.reach) if m.ndim > 1 else 0) for m, form in terms)
        error = above(gamma(count) * sizes + TINY * magnitudes.sum(), count + len(magnitudes) + 3)
        reach = above(np.abs(gains) @ magnitudes, len(magnitudes))
        form = _Form(gains, reach, rest + Interval(-error, error))
        return self._without_rest(form) if register in self._outputs else form

    def _without_rest(self, form: _Form) -> _Form:
        if form.rest is None:
            return form
        gains = np.hstack([self._padded(form.gains), np.eye(len(form.reach))])
        self.variables = Interval.concatenate([self.variables, form.rest])
        return _Form(gains, above(form.reach + form.rest.magnitude, 1), None)

    def _padded(self, gains: Array) -> Array:
        return np.hstack([gains, np.zeros((len(gains), len(self.variables.low) - gains.shape[1]))])


def _remainder(curve: Activation, v: Interval, centre: Interval, slope: Array) -> Interval:
    """Enclose `curve(v) - slope (v - centre)`, by the mean value theorem on each piece of v."""
    wide = (2 * v.radius * curve.slope_bound > _WIDE).any()
    shares = np.linspace(0.0, 1.0, 1 + (_MANY_PIECES if wide else _FEW_PIECES))[:, None]
    edges = np.clip((1.0 - shares) * v.low + shares * v.high, v.low, v.high)
    pieces = Interval(np.minimum(edges[:-1], edges[1:]), np.maximum(edges[:-1], edges[1:]))
    middles = Interval.of(np.clip(pieces.middle, pieces.low, pieces.high))
    values = curve.enclose(middles) - (middles - centre) * slope
    values = values + (curve.enclose_slope(pieces) - slope) * (pieces - middles)
    return Interval(values.low.min(axis=0), values.high.max(axis=0))
