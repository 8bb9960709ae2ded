"""What every network is and can do."""

from __future__ import annotations

import dataclasses
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from rnnstab import arrays
from rnnstab.box import Box
from rnnstab.encoding import digest
from rnnstab.errors import InputError
from rnnstab.intervals import Array, Interval
from rnnstab.networks.readout import Readout
from rnnstab.program import arithmetics, differentials, evaluation
from rnnstab.program.activations import Activation, with_fast_tanh
from rnnstab.program.domain import domain
from rnnstab.program.operations import Builder, Program, Value, trace

FULL_SCALE = Box(-1.0, 1.0)


class Weights(NamedTuple):
    """An array, and whether it feeds the state back: all of it, or entry by entry."""

    values: Any
    feeds_back: Any


@dataclass(frozen=True)
class Traits:
    """What a model's file says about its use. Reports and loops depend on these; no proof does.

    audio
        It plays sound, a sample a step. Inputs whose range is not the first one's are knobs.
    alone
        It is a block that was taken out of a model, so its inputs are not the model's.
    afresh
        Its file takes no state, so that each call starts from the reset state.
    inputs
        The names and sizes of the inputs that were joined, in order, for data that names its own.
    softmax, headless
        The model's output passes a final softmax, or other layers, that are left out.
    """

    audio: bool = False
    alone: bool = False
    afresh: bool = False
    inputs: tuple[tuple[str, int], ...] = ()
    softmax: bool = False
    headless: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Network(arrays.Immutable, ABC):
    """An immutable float64 recurrent network.

    Every kind takes these keywords:

    reset_state, readout, sample_rate
        Where runs start (zero by default); the map from the hidden output to the model's output;
        and steps a second.
    input_range, range_origin
        The `Box` of inputs that verdicts cover by default, and what gave it. Without an origin,
        [-1, 1] is an assumption.
    window
        The number of steps after which the model's file resets its state, if it does.
    arithmetics
        Those that the model's file implies: "float16" or "bfloat16" for weights stored so, and
        "fast-tanh" if its official runtime has that. A `stable` verdict then covers both curves.
    traits
        The `Traits` that its file gives.
    notes, assumptions
        Sentences on what was read from a file and what was left out; and clauses on what the file
        could not show, which every verdict repeats.
    """

    _: KW_ONLY
    reset_state: Any = None
    readout: Readout | None = None
    sample_rate: float | None = None
    input_range: Any = None
    range_origin: str = ""
    window: int | None = None
    arithmetics: tuple[str, ...] = ()
    traits: Traits = Traits()
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._check_weights()
        if self.state_size > arrays.MAX_STATES:
            raise InputError(
                f"{self.state_size} states is past the limit of {arrays.MAX_STATES:,}."
            )
        start = arrays.vector(self.reset_state, "reset_state", self.state_size)
        arrays.settle(self, reset_state=start)
        assumptions = tuple(dict.fromkeys(arrays.texts(self.assumptions)))
        arrays.settle(self, notes=arrays.texts(self.notes), assumptions=assumptions)
        implied = map(arithmetics.named, arrays.texts(self.arithmetics))
        arrays.settle(self, arithmetics=tuple(dict.fromkeys(implied)))
        if not isinstance(self.traits, Traits):
            raise InputError("traits must be a Traits, such as Traits(audio=True).")
        if self.readout is not None:
            if not isinstance(self.readout, Readout):
                raise InputError("readout must be a Readout, such as Readout(Dense(W, b)).")
            self.readout.check_fit(self.hidden_size, self.input_size)
        box = Box.of(FULL_SCALE if self.input_range is None else self.input_range)
        # [-1, 1] fits any number of inputs, so that `replace` may change that number.
        box = FULL_SCALE if (box.low == -1).all() and (box.high == 1).all() else box
        arrays.settle(self, input_range=box.for_channels(self.input_size))
        if self.window is not None:
            if (window := arrays.number(self.window, "window")) < 1 or window % 1:
                raise InputError(f"window must be a whole number of steps from 1, not {window:g}.")
            arrays.settle(self, window=int(window))
        if self.sample_rate is not None:
            arrays.settle(self, sample_rate=arrays.number(self.sample_rate, "sample_rate"))
            if self.sample_rate <= 0:
                raise InputError(f"sample_rate must be positive, not {self.sample_rate}.")

    @abstractmethod
    def _check_weights(self) -> None:
        """Replace the subclass's fields with checked, read-only values."""

    @abstractmethod
    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        """The parts of the next state. The first begins with the hidden output."""

    @property
    @abstractmethod
    def state_size(self) -> int: ...

    @property
    @abstractmethod
    def input_size(self) -> int: ...

    @property
    def hidden_size(self) -> int:
        """How many entries of the state are passed on to a readout or to the next layer."""
        return self.state_size

    @property
    def output_size(self) -> int:
        return self.hidden_size if self.readout is None else self.readout.size

    @property
    def has_readout(self) -> bool:
        return self.readout is not None

    @property
    def layers(self) -> tuple[Network, ...]:
        """The layers of a stack; any other network is its own only layer."""
        return (self,)

    def with_layers(self, layers: Sequence[Network]) -> Network:
        return layers[0]

    def blocks(self) -> Iterator[tuple[str, Network]]:
        """The recurrent blocks inside a whole model, with words for each."""
        return iter(())

    def feed(self, index: int) -> Program | None:
        """That layer's input, from the new states of those before it and the network's input.

        None means the network's input as it is.
        """
        return None

    @property
    def spans(self) -> list[slice]:
        """Where each layer's state lies in the whole."""
        ends = itertools.accumulate((layer.state_size for layer in self.layers), initial=0)
        return [slice(start, stop) for start, stop in itertools.pairwise(ends)]

    @property
    def state_parts(self) -> dict[str, slice]:
        """The parts of a layer's state, by the names that runtimes give them."""
        return {"h": slice(0, self.state_size)}

    @cached_property
    def domain(self) -> Interval:
        """A box that holds every allowed start. Proofs derive it afresh from the equations."""
        return Interval.concatenate([domain(net.program, net.reset_state) for net in self.layers])

    @property
    def feedback_weights(self) -> tuple[str, ...]:
        """The fields that close a loop. Every loop but a leak or a keep gate passes through one."""
        return ("W",)

    @property
    def other_weights(self) -> tuple[str, ...]:
        """The other fields that mending may change. By default, all that are arrays."""
        held = (name for name, value in self.own_fields.items() if getattr(value, "ndim", 0))
        return tuple(name for name in held if name not in self.feedback_weights)

    @property
    def named_weights(self) -> dict[str, Weights]:
        fields, names = self.own_fields, (*self.feedback_weights, *self.other_weights)
        present = (name for name in names if fields.get(name) is not None)
        return {name: Weights(fields[name], name in self.feedback_weights) for name in present}

    def with_weights(self, changed: Mapping[str, Any]) -> Self:
        """A copy with some of the `named_weights` changed."""
        return self.replace(**changed)

    def with_scale(self, scale: float) -> Self:
        """A copy whose weights that feed back are multiplied by `scale`."""
        scaled = {
            name: values * (scale if feeds_back is True else np.where(feeds_back, scale, 1.0))
            for name, (values, feeds_back) in self.named_weights.items()
            if np.any(feeds_back)
        }
        if not scaled:
            raise InputError(f"This {type(self).__name__} declares no weights that feed back.")
        return self.with_weights(scaled)

    def with_slope(self, slope: float) -> Network:
        """A copy whose activation has this slope. Gates keep theirs."""
        if isinstance(activation := self.own_fields.get("activation"), Activation):
            return self.replace(activation=activation.with_slope(slope))
        from rnnstab.networks.traced import Traced

        return Traced.of(self).with_slope(slope)

    @property
    def as_run(self) -> Network:
        """The network with the curves of its official runtime. Except for NAM's, it is itself."""
        return self._fast_copy if arithmetics.FAST_TANH in self.arithmetics else self

    @cached_property
    def _fast_copy(self) -> Network:
        others = tuple(name for name in self.arithmetics if name != arithmetics.FAST_TANH)
        readout = self.readout and self.readout.with_activations(with_fast_tanh)
        return self._with_fast_tanh(arithmetics=others, readout=readout)

    def _with_fast_tanh(self, **changes: Any) -> Network:
        from rnnstab.networks.traced import Traced

        return Traced.of(self)._with_fast_tanh(**changes)

    def output_equations(self, ops: Builder, x: Value, u: Value) -> Value:
        """The output, from (the start of) the state that the input `u` has just led to."""
        hidden = x[: self.hidden_size]
        return hidden if self.readout is None else self.readout.equations(ops, hidden, u)

    @cached_property
    def program(self) -> Program:
        return trace(self.equations, self.state_size, self.input_size)

    @cached_property
    def output_program(self) -> Program:
        return trace(
            lambda *given: [self.output_equations(*given)], self.state_size, self.input_size
        )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the kind and the weights, which ties a proof to this network."""
        return digest(self._dynamics())

    def _dynamics(self) -> object:
        return [type(self).__name__, *self.own_fields.values()]

    @property
    def own_fields(self) -> dict[str, Any]:
        """The constructor's arguments, less those that every network has."""
        names = (field.name for field in dataclasses.fields(self))
        return {name: getattr(self, name) for name in names if name not in SHARED_FIELDS}

    def step(self, x: ArrayLike, u: ArrayLike | None = None) -> Array:
        """The next state. Batch axes come first and broadcast; `u=None` is a zero input."""
        return evaluation.step(self.program, *self._arguments(x, u))

    def jacobian(self, x: ArrayLike, u: ArrayLike | None = None) -> Array:
        """The derivative of `step` in the state: entry [i, j] carries state j to state i."""
        return differentials.jacobian(self.program, *self._arguments(x, u))

    def output(self, x: ArrayLike, u: ArrayLike | None = None) -> Array:
        """The readout's output, or the hidden output, at the state `x` that `u` has led to."""
        return evaluation.step(self.output_program, *self._arguments(x, u))

    def run(
        self, inputs: ArrayLike, x0: ArrayLike | None = None, *, arithmetic: str = "float64"
    ) -> Array:
        """The T states that follow `x0` under inputs of shape (T, input_size).

        A network with no inputs also takes the number of steps. Batch axes go after T.
        `arithmetic` may also be "float32", "float16", "bfloat16", "int8-state" or "fast-tanh".
        """
        from rnnstab import running  # here, so that `verify` loads none of it

        samples = self.as_signal(inputs)
        start = self.as_states(self.reset_state if x0 is None else x0, "x0")
        return running.run_in(arithmetic, self, _broadcast(start, samples.shape[1:-1]), samples)

    def as_signal(self, inputs: ArrayLike) -> Array:
        """Check a sequence of inputs, and give it the shape (T, ..., input_size)."""
        if isinstance(inputs, int | np.integer) and inputs >= 0 and not self.input_size:
            return np.zeros((int(inputs), 0))
        samples = arrays.numbers(inputs, "The input signal")
        if samples.ndim == 1 and self.input_size == 1:
            samples = samples[:, None]
        if samples.ndim < 2 or samples.shape[-1] != self.input_size:
            raise InputError(
                f"The input signal must have shape (steps, {self.input_size}), not {samples.shape}."
            )
        return samples

    def as_states(self, x: ArrayLike, name: str = "The state") -> Array:
        """Check states along the last axis."""
        return _last_axis(arrays.numbers(x, name), self.state_size, name)

    def as_inputs(self, u: ArrayLike | None) -> Array:
        """Check inputs along the last axis. None is zero, and a scalar goes to every channel."""
        return _last_axis(
            arrays.numbers(0.0 if u is None else u, "The input"), self.input_size, "The input"
        )

    def _arguments(self, x: ArrayLike, u: ArrayLike | None) -> tuple[Array, Array]:
        inputs = self.as_inputs(u)
        return _broadcast(self.as_states(x), inputs.shape[:-1]), inputs

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the constructor's arguments changed."""
        return dataclasses.replace(self, **changes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned `.npz`, which `rnnstab.load` opens."""
        from rnnstab.networks.files import save

        save(path, self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(states={self.state_size}, inputs={self.input_size})"


SHARED_FIELDS = tuple(field.name for field in dataclasses.fields(Network))


def _last_axis(array: Array, size: int, name: str) -> Array:
    if array.ndim == 0:
        return np.full(size, array)
    if array.shape[-1] != size:
        raise InputError(f"{name} has {array.shape[-1]} values, but the network takes {size}.")
    return array


def _broadcast(x: Array, batch: tuple[int, ...]) -> Array:
    if not batch or batch == x.shape[:-1]:
        return x
    try:
        return np.broadcast_to(x, (*np.broadcast_shapes(x.shape[:-1], batch), x.shape[-1]))
    except ValueError:
        raise InputError(
            f"The batch axes of the states, {x.shape[:-1]}, and inputs, {batch}, do not broadcast."
        ) from None
