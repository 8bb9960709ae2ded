"""How fast a driven network forgets: its largest Lyapunov exponent, and its memory."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rnnstab.budget import Budget
from rnnstab.dynamics.measure.settling import Drift
from rnnstab.intervals import Array, Matrix
from rnnstab.intervals.interval import join
from rnnstab.intervals.rounding import quiet
from rnnstab.program.differentials import Algebra, differentiate
from rnnstab.program.evaluation import evaluate
from rnnstab.program.operations import INPUT, STATE, Builder, Program, Value
from rnnstab.running.long_runs import (
    Feed,
    Model,
    Runs,
    Stretch,
    chunks,
    follow,
    resolution,
    runner,
    stages,
)
from rnnstab.running.streams import FlatStream

_LOG_RANGE = 300.0  # a tangent is rescaled before its logarithm leaves ± this
_SEGMENTS = 8  # of a run; noise moves a mean one way through all of them once in 20,000 times
_GAPS_KEPT = 16  # of each stage, for plotting
_CLOSING = 0.7  # gaps are closing if they shrink to this share while the run doubles in length
_STEADY = 1 / 3  # a unit that keeps less of its early speed than this is settling, not drifting


class _Linearised(Algebra[Value]):
    """Writes the chain rule as a program whose inputs are the gains along a run.

    So tangents go through the same compiled loop as states do.
    """

    def __init__(self, program: Program, x: Array, u: Array) -> None:
        self.ops, self.gains, self.width = Builder(), [x[..., :0]], 0
        size = program.state_size
        parts = differentiate(program, evaluate(program, x, u), self, Value(STATE, 0, size), None)
        outputs = tuple(
            self.ops.constant(np.zeros(len(output))) if part is None else part
            for part, output in zip(parts, program.outputs, strict=True)
        )
        self.program = Program(size, self.width, tuple(self.ops.operations), outputs)

    def part(self, d: Value, value: Value) -> Value:
        return d[value.start : value.stop]

    def map(self, matrix: Matrix, d: Value) -> Value:
        return self.ops.affine((matrix, d))

    def scale(self, gain: Array, d: Value) -> Value:
        self.gains.append(gain)
        self.width += len(d)
        return self.ops.product(Value(INPUT, self.width - len(d), self.width), d)

    def add(self, parts: list[Value]) -> Value:
        return self.ops.sum(*parts)


class _Tangents:
    """One tangent for each run, and the logarithm of its growth so far."""

    def __init__(self, program: Program, directions: Array, steps: int, budget: Budget) -> None:
        self.program, self.steps, self.budget = program, steps, budget
        self.run: Callable[[Array, Array], Array] | None = None
        self.vectors = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
        self.growth = np.zeros(directions.shape[:-1])
        self.stride = 64

    def advance(self, path: Array, u: Array) -> None:
        """Through the Jacobians along the states `path`, under the inputs `u` between them."""
        linearised = _Linearised(self.program, path[:-1], u)
        # Every call makes the same program, which is compiled once.
        self.run = self.run or runner(linearised.program, self.steps, len(path[0]), self.budget)
        gains = join(linearised.gains)
        while len(gains) and np.isfinite(self.growth).all():
            vectors = self.run(self.vectors, gains[: self.stride])
            taken = len(vectors)
            if not _in_range(vectors[-1]).all():
                fits = _in_range(vectors).reshape(taken, -1).all(axis=1)
                taken = int(fits.argmin()) + 1
                self.stride = max(1, 3 * taken // 4)
            elif taken == self.stride:
                self.stride += self.stride // 8 + 1
            lengths = np.hypot.reduce(vectors[taken - 1], axis=-1, initial=0.0)
            self.vectors = vectors[taken - 1] / lengths[..., None]
            self.growth = self.growth + np.log(lengths)
            gains = gains[taken:]


class _Neighbours:
    """`_Tangents` for a stream, which has no Jacobian: a second run is kept a small gap away."""

    def __init__(self, stream: FlatStream, directions: Array) -> None:
        self.stream, self.gap = stream, math.sqrt(stream.precision) or 1.0
        directions = directions * (stream.domain.low < stream.domain.high)
        self.vectors = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
        self.growth = np.zeros(directions.shape[:-1])

    def advance(self, path: Array, u: Array) -> None:
        for before, after, inputs in zip(path, path[1:], u, strict=False):
            if not np.isfinite(self.growth).all():
                return
            gap = self.gap * np.abs(before).max(axis=-1, keepdims=True, initial=1.0)
            near = np.maximum(before + gap * self.vectors, self.stream.domain.low)
            apart = self.stream.step(np.where(self.vectors != 0, near, before), inputs) - after
            lengths = np.linalg.norm(apart, axis=-1, keepdims=True)
            self.vectors, self.growth = apart / lengths, self.growth + np.log(lengths / gap)[:, 0]


def _in_range(vectors: Array) -> Array:
    fits: Array = np.abs(np.log(np.abs(vectors).max(axis=-1))) < _LOG_RANGE
    return fits


class Exponent(NamedTuple):
    """The mean growth of ln(a small gap) a step, over runs of `steps` steps; None if too short.

    `means` has the first run's mean state over each of several equal parts, and `last` its end.
    """

    value: float | None
    steps: int
    overflowed: bool
    means: Array
    last: Array


@quiet
def lyapunov_exponent(
    net: Model,
    starts: Array,
    feed: Feed,
    steps: int,
    *,
    skip: int,
    budget: Budget,
    rng: np.random.Generator,
) -> Exponent:
    """The largest exponent of the runs from `starts`, (runs, state_size), under `feed`.

    The first `skip` steps only turn the tangents. The value is -inf if a gap vanishes outright.
    """
    directions = rng.standard_normal(starts.shape)
    tangents: _Tangents | _Neighbours
    if isinstance(net, FlatStream):
        tangents, width = _Neighbours(net, directions), 0
    else:
        tangents = _Tangents(net.program, directions, steps, budget)
        width = 2 * sum(operation.size for operation in net.program.operations)
    edges = sorted({0, *np.linspace(skip, steps, _SEGMENTS + 1).astype(int).tolist()})
    x, done, skipped, overflowed, means = starts, 0, 0, False, []
    for start, stop in itertools.pairwise(edges):
        total = np.zeros(net.state_size)
        for inputs, states in chunks(
            net, x, feed, start, stop, width, budget=budget, expected=steps
        ):
            finite = np.asarray(np.isfinite(states).all(axis=(1, 2)))
            overflowed = not finite[-1]
            count = int(finite.argmin()) if overflowed else len(states)
            if count:
                each = inputs[:count, None] if inputs.ndim == 2 else inputs[:count]
                tangents.advance(np.concatenate([x[None], states[:count]]), each)
                x, done, total = states[count - 1], done + count, total + states[:, 0].sum(axis=0)
            if overflowed or budget.expired:
                break
        if overflowed or done < stop or (budget.expired and stop < steps):
            break
        if stop == skip:
            baseline, skipped = np.nan_to_num(tangents.growth, posinf=0, neginf=0), skip
            tangents.growth = tangents.growth - baseline
        else:
            means.append(total / (stop - start))
    value = float(tangents.growth.mean()) / (done - skipped) if done > skipped else math.nan
    return Exponent(None if math.isnan(value) else value, done, overflowed, np.array(means), x[0])


@quiet
def driven_drift(net: Model, run: Exponent, feed: Feed, budget: Budget) -> Drift | None:
    """Units whose mean moved one way all through `run`, with the time since the reset as the cause.

    A trend in the input moves units too. Those are told apart by a second run, reset near the end.
    """
    if len(run.means) < _SEGMENTS or run.steps < 32 * _SEGMENTS:
        return None
    changes = np.diff(run.means, axis=0)
    late = changes[-2:].sum(axis=0)
    moving = (changes * late > 0).all(axis=0) & (np.abs(late) > 0.01 * np.abs(run.last))
    moving &= np.abs(late) > _STEADY * np.abs(changes[:2].sum(axis=0))
    if not moving.any():
        return None
    start = run.steps - run.steps // _SEGMENTS
    fresh = follow(net, net.reset_state, feed, start, run.steps, budget)
    moving &= (np.abs(run.last - fresh.last) > np.abs(late)) & (fresh.stop == run.steps)
    return Drift.of(moving, run.last, late * _SEGMENTS / (2 * run.steps), run.steps)


@dataclass(frozen=True, eq=False)
class Merging:
    """Runs from several starts under one input, each compared with the first.

    `memory_steps` is how long they took to stay within the tolerance, or None if `apart` of them
    had not after `steps` steps; `closing` says that even the farthest was still closing in.
    `gaps[i, j]` is run j + 1's distance at step `times[i]`.
    """

    memory_steps: int | None
    steps: int
    apart: int
    closing: bool
    times: Array
    gaps: Array


@quiet
def merging(
    net: Model,
    starts: Array,
    feed: Feed,
    steps: int,
    *,
    tol: float,
    budget: Budget,
    patience: float = math.inf,
    expected: int = 0,
) -> Merging:
    """Follow the runs from `starts` for up to `steps` steps, or until they are far within `tol`.

    Past `patience` steps they are followed only while they are closing in. `expected` is a guess
    at the memory, which only decides whether to compile.
    """
    done, latest = 0, _gaps(net, starts)
    memory, times, trace = int((latest > tol).any()), [np.zeros(1)], [latest[None]]
    widest, closing = [], False

    def advance(x: Array, start: int, stop: int) -> Stretch:
        nonlocal memory
        every, first, done = max(1, (stop - start) // _GAPS_KEPT), x, start
        widest.append(0.0)
        for _, states in chunks(net, x, feed, start, stop, budget=budget, expected=expected):
            gaps, numbers = _gaps(net, states), np.arange(done + 1, done + len(states) + 1)
            outside = numbers[~(gaps <= tol).all(axis=1)]
            memory = int(outside[-1]) + 1 if len(outside) else memory
            times.append(numbers[numbers % every == 0])
            trace.append(gaps[numbers % every == 0])
            x, done, widest[-1] = states[-1], done + len(states), max(widest[-1], gaps.max())
            if budget.expired:
                break
        return Stretch.between(start, done, first, x)

    for last in Runs(advance, starts, stages(steps), budget):
        done, latest = last.stop, _gaps(net, last.last)
        closing = len(widest) > 3 and bool(widest[-1] < _CLOSING * widest[-4])
        hopeless = (done >= patience and not closing) or not np.isfinite(last.last).all()
        if hopeless or (latest <= 1e-3 * tol).all():
            break
    apart = int((~(latest <= tol)).sum())
    found = None if apart else memory
    return Merging(found, done, apart, closing, np.concatenate(times), np.concatenate(trace))


def _gaps(net: Model, states: Array) -> Array:
    """Each run's distance from the first, less what a stream's rounding accounts for."""
    first = states[..., :1, :]
    gaps: Array = (np.abs(states[..., 1:, :] - first) - resolution(net, first)).max(-1, initial=0)
    return gaps
