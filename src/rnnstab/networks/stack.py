"""Recurrent layers in a chain."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.networks.base import Network, Weights
from rnnstab.program.operations import Builder, Value

MAX_LAYERS = 256


@dataclass(frozen=True, eq=False, repr=False)
class Stack(Network):
    """Each layer takes the new output of the one before, through that one's readout if it has one.

    The state runs layer by layer.
    """

    layers: Any = ()

    def _check_weights(self) -> None:
        given = self.layers if isinstance(self.layers, list | tuple) else ()
        if not given or not all(isinstance(layer, Network) for layer in given):
            raise InputError("A Stack needs a list of one or more networks.")
        if any(isinstance(layer, Stack) and layer.readout for layer in given):
            raise InputError("A Stack inside a Stack must keep its readout on its last layer.")
        layers = tuple(inner for layer in given for inner in layer.layers)
        if len(layers) > MAX_LAYERS:
            raise InputError(f"{len(layers)} layers is past the limit of {MAX_LAYERS}.")
        for number, (before, after) in enumerate(itertools.pairwise(layers), 1):
            if before.output_size != after.input_size:
                raise InputError(
                    f"Layer {number} puts out {before.output_size} values, "
                    f"but layer {number + 1} takes {after.input_size}."
                )
        if self.reset_state is None:
            arrays.settle(self, reset_state=np.concatenate([net.reset_state for net in given]))
        arrays.settle(self, layers=layers)
        # Each layer's proof covers its own reset state, so that must be the one in use.
        start = arrays.vector(self.reset_state, "reset_state", self.state_size)
        layers = tuple(
            net if (net.reset_state == start[span]).all() else net.replace(reset_state=start[span])
            for net, span in zip(layers, self.spans, strict=True)
        )
        inherited = [clause for net in given for clause in net.assumptions]
        arrays.settle(
            self, layers=layers, assumptions=(*arrays.texts(self.assumptions), *inherited)
        )

    @property
    def state_size(self) -> int:
        return sum(layer.state_size for layer in self.layers)

    @property
    def input_size(self) -> int:
        return int(self.layers[0].input_size)

    @property
    def hidden_size(self) -> int:
        return int(self.layers[-1].output_size)

    @property
    def has_readout(self) -> bool:
        return self.readout is not None or self.layers[-1].has_readout

    @property
    def named_weights(self) -> dict[str, Weights]:
        named = enumerate(layer.named_weights for layer in self.layers)
        return {f"{k}.{name}": weights for k, own in named for name, weights in own.items()}

    def with_weights(self, changed: Mapping[str, Any]) -> Self:
        own: list[dict[str, Any]] = [{} for _ in self.layers]
        for key, values in changed.items():
            number, _, name = key.partition(".")
            own[int(number)][name] = values
        return self.with_layers([n.with_weights(w) for n, w in zip(self.layers, own, strict=True)])

    def with_layers(self, layers: Sequence[Network]) -> Self:
        return self.replace(layers=list(layers))

    def with_slope(self, slope: float) -> Self:
        return self.with_layers([layer.with_slope(slope) for layer in self.layers])

    def _dynamics(self) -> object:
        links = [layer.readout for layer in self.layers[:-1]]
        return ["Stack", [layer.fingerprint for layer in self.layers], links]

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        state: list[Value] = []
        for layer, span in zip(self.layers, self.spans, strict=True):
            parts = layer.equations(ops, x[span], u)
            state += parts
            if span.stop < len(x):
                u = layer.output_equations(ops, parts[0], u)
        return state

    def output_equations(self, ops: Builder, x: Value, u: Value) -> Value:
        y = u
        for layer, span in zip(self.layers, self.spans, strict=True):
            y = layer.output_equations(ops, x[span], y)
        return y if self.readout is None else self.readout.equations(ops, y, u)
