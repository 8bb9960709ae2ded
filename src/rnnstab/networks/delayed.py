"""The chapter's networks, whose states are delay lines: newest first, outputs before input taps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.networks.base import Network, Weights
from rnnstab.program.activations import as_activation
from rnnstab.program.operations import Builder, Value

MAX_MODULES = 1000


def shifted(line: Value, newest: Value) -> list[Value]:
    """A delay line after it has taken in `newest`."""
    return [newest, line[: len(line) - len(newest)]] if len(line) else []


@dataclass(frozen=True, eq=False, repr=False)
class NARMA(Network):
    """A perceptron: `y(k) = φ(Σ feedback[j] y(k-1-j) + Σ feedforward[j] u(k-j) + bias)`."""

    feedback: Any
    feedforward: Any = ()
    bias: float = 0.0
    activation: Any = "logistic"

    feedback_weights = ("feedback",)
    other_weights = ("feedforward", "bias")

    def _check_weights(self) -> None:
        for name in ("feedback", "feedforward"):
            taps = arrays.numbers(getattr(self, name), name)
            if taps.ndim > 1:
                raise InputError(f"{name} must be a list of weights, but has shape {taps.shape}.")
            arrays.settle(self, **{name: arrays.vector(taps, name, taps.size)})
        if not len(self.feedback):
            raise InputError("feedback is empty; a NARMA perceptron needs at least one weight.")
        bias = arrays.number(self.bias, "bias")
        arrays.settle(self, bias=bias, activation=as_activation(self.activation, 1))

    @property
    def state_size(self) -> int:
        return len(self.feedback) + max(len(self.feedforward) - 1, 0)

    @property
    def input_size(self) -> int:
        return min(len(self.feedforward), 1)

    @property
    def hidden_size(self) -> int:
        return 1

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        weights = np.concatenate([self.feedback, self.feedforward[1:]])[None]
        v = ops.affine((weights, x), (self.feedforward[None, :1], u), bias=np.array([self.bias]))
        order = len(self.feedback)
        return [*shifted(x[:order], ops.activate(self.activation, v)), *shifted(x[order:], u)]


@dataclass(frozen=True, eq=False, repr=False)
class WilliamsZipser(Network):
    """A fully connected network: `y(k) = φ(Σ W_by_delay[d] y(k-1-d) + U u(k) + b)`."""

    W_by_delay: Any
    U: Any = None
    b: Any = None
    activation: Any = "logistic"

    feedback_weights = ("W_by_delay",)

    def _check_weights(self) -> None:
        W = arrays.numbers(self.W_by_delay, "W_by_delay")
        W = W[None] if W.ndim == 2 else W
        if W.ndim != 3 or W.shape[1] != W.shape[2] or not W.size:
            raise InputError(f"W_by_delay must be a list of square matrices, not shape {W.shape}.")
        units = W.shape[1]
        arrays.settle(
            self,
            W_by_delay=arrays.frozen(W),
            U=arrays.input_matrix(self.U, "U", units),
            b=arrays.vector(self.b, "b", units),
            activation=as_activation(self.activation, units),
        )

    @property
    def state_size(self) -> int:
        return len(self.W_by_delay) * self.hidden_size

    @property
    def input_size(self) -> int:
        return int(self.U.shape[1])

    @property
    def hidden_size(self) -> int:
        return len(self.b)

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        v = ops.affine((np.hstack(self.W_by_delay), x), (self.U, u), bias=self.b)
        return shifted(x, ops.activate(self.activation, v))


@dataclass(frozen=True, eq=False, repr=False)
class Pipelined(Network):
    """Haykin and Li's pipeline: `modules` networks of N neurons share `W = [taps, bias, feedback]`.

    The state is module 1's outputs, then module 2's and so on, then the past samples. The step
    that takes in s(k) puts out a forecast of s(k) from earlier samples, first in the state.
    """

    W: Any
    modules: int
    activation: Any = "logistic"

    def _check_weights(self) -> None:
        W = arrays.dense(arrays.matrix(self.W, "W"))
        if W.shape[1] <= W.shape[0]:
            raise InputError(
                f"W must be [taps, bias, feedback], with at least {len(W) + 1} columns for its "
                f"{len(W)} neurons, but has shape {W.shape}."
            )
        modules = arrays.number(self.modules, "modules")
        if not modules.is_integer() or not 1 <= modules <= MAX_MODULES:
            raise InputError(
                f"modules must be a whole number, 1 to {MAX_MODULES}, not {modules:g}."
            )
        activation = as_activation(self.activation, len(W))
        arrays.settle(self, W=W, modules=int(modules), activation=activation)

    @property
    def named_weights(self) -> dict[str, Weights]:
        return {"W": Weights(self.W, np.arange(self.W.shape[1]) > self.taps)}

    @property
    def neurons(self) -> int:
        return len(self.W)

    @property
    def taps(self) -> int:
        return int(self.W.shape[1]) - 1 - self.neurons

    @property
    def state_size(self) -> int:
        return self.modules * self.neurons + (self.modules + self.taps - 1 if self.taps else 0)

    @property
    def input_size(self) -> int:
        return min(self.taps, 1)

    @property
    def hidden_size(self) -> int:
        return 1

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        taps, count = self.taps, self.modules * self.neurons
        outputs, samples = x[:count].split(self.modules), x[count:]
        W_s, bias, F = self.W[:, :taps], self.W[:, taps], self.W[:, taps + 1 :]
        first = outputs[-1][:1]
        for i in reversed(range(self.modules)):
            terms = (F[:, :1], first), (F[:, 1:], outputs[i][1:]), (W_s, samples[i : i + taps])
            outputs[i] = ops.activate(self.activation, ops.affine(*terms, bias=bias))
            first = outputs[i][:1]
        return [*outputs, *shifted(samples, u)]
