"""The feedforward layers between a recurrent block and a model's output."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.program.activations import Activation, Linear, as_activation
from rnnstab.program.operations import Builder, Value


@dataclass(frozen=True, eq=False)
class Dense(arrays.Immutable):
    """One layer: `activation(W y + b)`."""

    W: Any
    b: Any = None
    activation: Any = "linear"

    def __post_init__(self) -> None:
        W = arrays.matrix(self.W, "The readout's W")
        b = arrays.vector(self.b, "The readout's b", W.shape[0])
        arrays.settle(self, W=W, b=b, activation=as_activation(self.activation, len(b)))


@dataclass(frozen=True, eq=False)
class Readout(arrays.Immutable):
    """`layers(activation(h)) + skip @ u`, where h is what the recurrent block puts out."""

    layers: Any  # one Dense, or several in order
    skip: Any = None
    activation: Any = "linear"

    def __post_init__(self) -> None:
        layers = tuple(self.layers) if isinstance(self.layers, list | tuple) else (self.layers,)
        if not layers or not all(isinstance(layer, Dense) for layer in layers):
            raise InputError("A readout needs one or more Dense layers.")
        for before, after in itertools.pairwise(layers):
            arrays.matrix(after.W, "The readout's W", columns=len(before.b))
        activation = as_activation(self.activation, layers[0].W.shape[1])
        arrays.settle(self, layers=layers, activation=activation)
        if self.skip is not None:
            arrays.settle(self, skip=arrays.matrix(self.skip, "The readout's skip", self.size))

    @property
    def size(self) -> int:
        return len(self.layers[-1].b)

    def ending_in(self, last: Dense) -> "Readout":
        """A copy with another last layer."""
        return Readout((*self.layers[:-1], last), self.skip, self.activation)

    def check_fit(self, hidden_size: int, input_size: int) -> None:
        arrays.matrix(self.layers[0].W, "The readout's W", columns=hidden_size)
        if self.skip is not None:
            arrays.matrix(self.skip, "The readout's skip", columns=input_size)

    def with_activations(self, change: Callable[[Activation], Activation]) -> "Readout":
        layers = [replace(layer, activation=change(layer.activation)) for layer in self.layers]
        return Readout(layers, self.skip, change(self.activation))

    def equations(self, ops: Builder, h: Value, u: Value) -> Value:
        y = h if self.activation == Linear() else ops.activate(self.activation, h)
        for layer in self.layers:
            y = ops.affine((layer.W, y), bias=layer.b)
            y = y if layer.activation == Linear() else ops.activate(layer.activation, y)
        return y if self.skip is None else ops.sum(y, ops.affine((self.skip, u)))
