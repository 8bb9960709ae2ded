"""A step as a linear system that bounded remainders drive, for as long as it keeps to its ranges.

Some values are *watched*: the state, and each sum or blend that an activation or a gate acts on.
Given a range for each, intervals give one for every register. On those, an activation is a line
plus a bounded remainder, and a blend is a plane plus one. Any slopes will do.

Values are measured from a step at a central state and input. With e for the state's gap from the
centre, and w for the input's gap and the remainders, that gives

    e' = A e + B w + drift,        watched = centre + C e + D w + rest.

A watched value's rest, and its row of D, hold only remainders of operations up to its own, and
those need only the ranges of values before it. So ranges can be proved one value after another.
"""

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

MAX_ENTRIES = 2**22  # watched values times variables; a dozen such matrices are held
_PIECES = 8  # of a range, which bound a curve's remainder to within a few per cent
_NARROW = 1e-6  # a range whose chord is lost in rounding


class Relaxed(NamedTuple):
    """`step` is [A B], `view` is [C D], and `variables` encloses (e, w). `drift` is a magnitude."""

    step: Array
    view: Array
    variables: Interval
    drift: Array
    offsets: Interval  # centre + rest


def watched(program: Program) -> list[int]:
    """The registers that have ranges of their own, the state first."""
    read = [op.argument for op in program.all(Activate)]
    read += [v for op in program.gated for v in (op.gate, op.a, op.b) if v is not None]
    summed = (v for v in read if isinstance(program.source(v), Affine | Blend))
    return [STATE, *sorted({v.register for v in summed if program.constant(v) is None})]


def _size(program: Program, register: int) -> int:
    index = register - FIRST_RESULT
    return program.operations[index].size if index >= 0 else program.state_size


def dimensions(program: Program) -> tuple[int, int]:
    """How many values are watched, and a bound on the number of variables."""
    outputs = {value.register for value in program.outputs if value.register >= FIRST_RESULT}
    mapped = {v for op in program.all(Affine) for matrix, v in op.terms if matrix.ndim > 1}
    opened = sum(len(v) for v in mapped if v.register >= FIRST_RESULT and v.register not in outputs)
    opened += sum(_size(program, register) for register in outputs)
    count = sum(_size(program, register) for register in watched(program))
    return count, program.state_size + program.input_size + opened


def slope_count(program: Program) -> int:
    """One for each activation, and two for each blend."""
    return sum(op.size for op in program.all(Activate) + 2 * program.all(Blend))


def ranges_of(program: Program, registers: list[Interval]) -> Interval:
    return Interval.concatenate([registers[register] for register in watched(program)])


@quiet
def confined(program: Program, ranges: Interval, inputs: Interval) -> list[Interval]:
    """An enclosure of every register, for a step whose watched values keep to their ranges."""
    limits, start = {}, 0
    for register in watched(program):
        limits[register] = ranges[start : (start := start + _size(program, register))]
    return interpret(program, _Confined(limits), limits[STATE], inputs)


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
def chords(program: Program, registers: list[Interval]) -> Array:
    """Slopes that leave small remainders over these enclosures."""
    slopes = [np.zeros(0)]
    for op in program.operations:
        if isinstance(op, Activate):
            v, curve = op.argument.read(registers), op.activation
            chord = (curve(v.high) - curve(v.low)) / (v.high - v.low)
            wide = v.radius > _NARROW * (1.0 + v.magnitude)
            slopes.append(np.where(wide, chord, curve.derivative(v.middle)))
        elif isinstance(op, Blend):
            slopes += [op.gate.read(registers).middle, _gap(op, registers).middle]
    return np.concatenate(slopes)


def _gap(blend: Blend, registers: list[Interval]) -> Interval:
    a: Interval = blend.a.read(registers)
    return a if blend.b is None else a - blend.b.read(registers)


class Centre:
    """A computed step, from which all values are measured."""

    @quiet
    def __init__(self, program: Program, state: Array, u: Array) -> None:
        count, variables = dimensions(program)
        require(count * variables <= MAX_ENTRIES, "the network is too large for ranges")
        run, plain = evaluate(program, state, u), Enclosures()
        require(all(np.isfinite(values).all() for values in run), "its central step overflows")
        self.program, self.points = program, list(map(Interval.of, run))
        self.rounding = [
            plain.apply(operation, self.points) - values
            for operation, values in zip(program.operations, run[FIRST_RESULT:], strict=True)
        ]
        self.values = ranges_of(program, self.points).low
        self._drift = (Interval.of(result(program, run)) - state).magnitude

    @quiet
    def relaxed(self, slopes: Array, registers: list[Interval]) -> Relaxed:
        """The system that holds for any step whose registers keep to these enclosures."""
        require(all(box.is_bounded for box in registers), "its ranges have no bound")
        rules, program = _Relaxing(self, slopes, registers), self.program
        x, u = (rules.variable(registers[k] - self.points[k]) for k in range(FIRST_RESULT))
        forms = interpret(program, rules, x, u)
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
            (operation.gate.read(values) - gate) * (_gap(operation, values) - gap)
            for values in (self._boxes, self._centre.points)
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
    shares = np.linspace(0.0, 1.0, _PIECES + 1)[:, None]
    edges = np.clip((1.0 - shares) * v.low + shares * v.high, v.low, v.high)
    pieces = Interval(np.minimum(edges[:-1], edges[1:]), np.maximum(edges[:-1], edges[1:]))
    middles = Interval.of(np.clip(pieces.middle, pieces.low, pieces.high))
    values = curve.enclose(middles) - (middles - centre) * slope
    values = values + (curve.enclose_slope(pieces) - slope) * (pieces - middles)
    return Interval(values.low.min(axis=0), values.high.max(axis=0))
