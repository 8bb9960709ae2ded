"""Models that can only be run: a step function with a state."""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np

from rnnstab import arguments, arrays
from rnnstab.box import Box
from rnnstab.budget import Stopwatch
from rnnstab.errors import InputError
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks.base import Traits
from rnnstab.phrases import printable
from rnnstab.running.nests import Nest

# Nominal seconds for a call of a Python function, and for each number that it takes or gives.
_CALL, _NUMBER = 2e-5, 1e-8
_FAR_SLOWER = 8  # only a function that is this much slower than nominal is planned for by the clock


@dataclass(frozen=True, eq=False, repr=False)
class Stream:
    """Any model that runs step by step: `step(u, state)` returns `(y, state)`.

    `reset_state` is where runs start: arrays or torch tensors, maybe in tuples, lists or dicts.
    `step` may change its state in place, and must remember nothing outside it. `rest_input` is the
    input in silence, and each `u` comes in its shape and type.

    sample_rate, input_range, range_origin, traits, notes
        As for a network. Without a range, it is [-1, 1], widened to hold the rest input.
    input_sizes
        The names and sizes of the inputs that were joined, for data that names its arrays.
    step_seconds
        What a step costs, roughly. Runs are planned from it.
    precision
        The relative rounding of the state, if it is coarser than its type, as when quantised.
    steps
        A quicker way to take many steps: from a row of inputs for each, and a state, to a row of
        outputs for each, and the last state.
    resized
        For a model that takes frames of any length, the same model for so many numbers a step.
    """

    step: Callable[[Any, Any], tuple[Any, Any]]
    reset_state: Any
    rest_input: Any
    _: KW_ONLY
    sample_rate: float | None = None
    input_range: Any = None
    range_origin: str = ""
    traits: Traits = field(default_factory=Traits)
    notes: tuple[str, ...] = ()
    input_sizes: Mapping[str, int] = field(default_factory=dict)
    step_seconds: float | None = None
    precision: float | None = None
    steps: Callable[[Array, Any], tuple[Array, Any]] | None = None
    resized: Callable[[int], Stream] | None = None

    def __post_init__(self) -> None:
        if not callable(self.step):
            raise InputError("step must be a function: step(u, state) returns (y, state).")
        for name in ("sample_rate", "step_seconds", "precision"):
            if getattr(self, name) is not None:
                arrays.settle(self, **{name: arguments.positive(getattr(self, name), name)})

    @cached_property
    def as_run(self) -> FlatStream:
        """The stream on plain vectors, as measurements take it. Making it tries a few steps."""
        return FlatStream(self)

    def run(self, inputs: Any) -> Array:
        """The outputs, (steps, outputs), from the reset state under `inputs`, a row a step."""
        samples = arrays.numbers(inputs, "The input signal")
        samples = samples.reshape(len(samples), -1) if samples.ndim and samples.size else samples
        if samples.ndim != 2:
            raise InputError(f"The input signal must have a row a step, not shape {samples.shape}.")
        flat = self.taking(samples.shape[1]).as_run
        return flat.outputs(flat.reset_state, flat.as_inputs(samples))[1]

    def taking(self, width: int) -> Stream:
        """The stream for `width` numbers a step, if it leaves that open."""
        if self.resized is None or np.size(self.rest_input) == width:
            return self
        return self.resized(width)

    def __repr__(self) -> str:
        return f"Stream({getattr(self.step, '__name__', type(self.step).__name__)})"


class FlatStream:
    """A `Stream` whose states, inputs and outputs are float64 vectors, as a network's are.

    `precision` is the machine epsilon of the coarsest part of its state.
    """

    has_readout = True
    window = fingerprint = None
    assumptions: tuple[str, ...] = ()

    @quiet
    def __init__(self, stream: Stream) -> None:
        self.stream, self.notes = stream, arrays.texts(stream.notes)
        named = tuple(stream.input_sizes.items()) or stream.traits.inputs
        self.traits = replace(stream.traits, inputs=named)
        self.sample_rate, self.range_origin = stream.sample_rate, stream.range_origin
        rest = stream.rest_input
        if isinstance(rest, tuple) and all(isinstance(item, Number) for item in rest):
            rest = np.array(rest)
        self.input_nest = Nest(rest, "input", real=True)
        self.rest_input = arrays.numbers(self.input_nest.vector(rest), "rest_input")
        self.input_size = self.input_nest.size
        own = Box(np.minimum(self.rest_input, -1), np.maximum(self.rest_input, 1))
        given = own if stream.input_range is None else Box.of(stream.input_range)
        self.input_range = given.for_channels(self.input_size)

        # The state's types are those that a step returns, so a reset state of plain zeros will do.
        y, state = self._first_step()
        self.output_nest, self.state_nest = Nest(y, "output"), Nest(state, "state")
        self.output_size, self.state_size = self.output_nest.size, self.state_nest.size
        self.reset_state = arrays.numbers(self.state_nest.vector(stream.reset_state), "reset_state")
        self.precision = max(
            [stream.precision or 0.0, *(leaf.precision for leaf in self.state_nest.leaves)]
        )
        self.step_seconds = self._tried_step_seconds()

    def _first_step(self) -> tuple[Any, Any]:
        (u,) = self.input_nest.unpack(self.rest_input[None])
        state = Nest(self.stream.reset_state, "state")
        (fresh,) = state.unpack(state.vector(self.stream.reset_state)[None])
        try:
            with _no_gradients():
                result = self.stream.step(u, fresh)
        except Exception as error:
            raise _failure(error) from error
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError(f"step must return (y, state), not a {type(result).__name__}.")
        return result[0], result[1]

    def _tried_step_seconds(self) -> float:
        """Run the same steps three times, which must agree, and say what one costs."""
        nudged = np.clip(self.rest_input + 0.25, self.input_range.low, self.input_range.high)
        inputs, runs, seconds = np.array([nudged, self.rest_input]), [], []
        for _ in range(3):
            watch = Stopwatch()
            runs.append(np.append(*self.outputs(self.reset_state, inputs)))
            seconds.append(watch.seconds / len(inputs))
        slack = 64 * self.precision * np.abs(np.nan_to_num(runs[0])).max(initial=0)
        if not np.allclose(runs[1:], runs[0], rtol=0, atol=slack, equal_nan=True):
            raise InputError(
                "The same input and state gave different results, so the step is random or "
                "remembers something outside its state. Turn dropout off, or pass that as state."
            )
        nominal = _CALL + _NUMBER * (self.state_size + self.input_size + self.output_size)
        if self.stream.step_seconds is not None:
            return self.stream.step_seconds
        slow = min(seconds) > _FAR_SLOWER * nominal
        return 4.0 ** round(math.log(min(seconds), 4)) if slow else nominal

    @property
    def as_run(self) -> FlatStream:
        return self

    @property
    def layers(self) -> tuple[Any, ...]:
        return (self,)

    @property
    def spans(self) -> list[slice]:
        return [slice(0, self.state_size)]

    @property
    def state_parts(self) -> dict[str, slice]:
        return {leaf.name: leaf.span for leaf in self.state_nest.leaves}

    @cached_property
    def domain(self) -> Interval:
        """Where random starts may lie. Counters stay at reset, and a part that fails on negative
        numbers, as a running power does, stays above zero."""
        low, high = np.full(self.state_size, -np.inf), np.full(self.state_size, np.inf)
        for leaf in self.state_nest.leaves:
            x = self.reset_state.copy()
            x[leaf.span] = -1
            if not leaf.precision:
                low[leaf.span] = high[leaf.span] = self.reset_state[leaf.span]
            elif not self._runs_from(x):
                low[leaf.span] = np.minimum(self.reset_state[leaf.span], 0)
        return Interval(low, high)

    def _runs_from(self, x: Array) -> bool:
        try:
            return bool(np.isfinite(np.append(*self.outputs(x, self.rest_input[None]))).all())
        except InputError:
            return False

    def as_inputs(self, u: Any) -> Array:
        """Check inputs along the last axis. None is the rest input."""
        given = self.rest_input if u is None else arrays.numbers(u, "The input")
        if given.ndim and given.shape[-1] != self.input_size:
            raise InputError(
                f"The input has {given.shape[-1]} values, but the model takes {self.input_size}."
            )
        return given if given.ndim else np.full(self.input_size, given)

    def step(self, x: Array, u: Array) -> Array:
        after: Array = self.states(x, u[None])[0]
        return after

    def output(self, x: Array, u: Array) -> Array:
        """The output of a step from `x`. At rest, that is the output at `x`."""
        y: Array = self.outputs(x, u[None])[1][0]
        return y

    def states(self, x: Array, inputs: Array) -> Array:
        """The states that follow `x`. Batch axes of the inputs go after the steps."""
        states = np.empty((len(inputs), *x.shape))
        self._fill(x, inputs, states, 1)
        return states

    def outputs(self, x: Array, inputs: Array) -> tuple[Array, Array]:
        """The last state, and the output of each step."""
        outputs = np.empty((len(inputs), *x.shape[:-1], self.output_size))
        return self._fill(x, inputs, outputs, 0), outputs

    @quiet
    def _fill(self, x: Array, inputs: Array, kept: Array, side: int) -> Array:
        """Keep one `side` of what each step returns, and give the last states."""
        batch, last = x.shape[:-1], np.empty(x.shape)
        inputs = np.expand_dims(inputs, tuple(range(1, 1 + kept.ndim - inputs.ndim)))
        inputs = np.broadcast_to(inputs, (len(inputs), *batch, self.input_size))
        with _no_gradients():
            for run in np.ndindex(batch):
                steps = (slice(None), *run)
                last[run] = self._run(x[run], inputs[steps], kept[steps], side)
        return last

    def _run(self, x: Array, inputs: Array, kept: Array, side: int) -> Array:
        step, nest = self.stream.step, (self.output_nest, self.state_nest)[side]
        (state,), k = self.state_nest.unpack(x[None]), 0
        try:
            if self.stream.steps is not None and not side and len(inputs):
                kept[:], state = self.stream.steps(inputs, state)
            elif nest.is_plain_vector:  # the usual output, which is copied with no call
                for k, u in enumerate(self.input_nest.unpack(inputs)):
                    result = step(u, state)
                    kept[k], state = result[side], result[1]
            else:
                for k, u in enumerate(self.input_nest.unpack(inputs)):
                    result = step(u, state)
                    nest.pack(result[side], kept[k])
                    state = result[1]
        except Exception as error:
            overflowed = isinstance(error, OverflowError | FloatingPointError)
            if not overflowed and np.isfinite(self.state_nest.vector(state)).all():
                raise _failure(error) from error
            kept[k:] = np.nan
            return np.full(self.state_size, np.nan)
        return self.state_nest.vector(state)

    def __repr__(self) -> str:
        return f"Stream(states={self.state_size}, inputs={self.input_size})"


def _failure(error: Exception) -> InputError:
    if isinstance(error, InputError):
        return copy.copy(error)
    said = printable(" ".join(f"{type(error).__name__}: {error}".split()))
    return InputError(
        f"The step function failed ({said:.200}). It must take an input like rest_input and a "
        "state like reset_state."
    )


def _no_gradients() -> Any:
    """torch would otherwise record the whole run."""
    torch = sys.modules.get("torch")
    return nullcontext() if torch is None else torch.no_grad()
