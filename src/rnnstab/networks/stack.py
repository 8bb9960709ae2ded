"""Recurrent layers in a chain."""

import itertools
from dataclasses import dataclass, replace

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.networks.base import Network, Traits
from rnnstab.networks.layered import Layered
from rnnstab.program.operations import Builder, Program, Value, trace
from rnnstab.program.rewriting import joined


@dataclass(frozen=True, eq=False, repr=False)
class Stack(Layered):
    """Each layer takes the new output of the one before, through that one's readout if it has one.

    The state runs layer by layer.
    """

    def _check_weights(self) -> None:
        given = self.layers if isinstance(self.layers, list | tuple) else ()
        if not given or not all(isinstance(layer, Network) for layer in given):
            raise InputError("A Stack needs a list of one or more networks.")
        if any(layer.feed(0) is not None for layer in given):
            raise InputError("A whole model cannot be a layer of a Stack. Stack its layers.")
        if any(isinstance(layer, Stack) and layer.readout for layer in given):
            raise InputError("A Stack inside a Stack must keep its readout on its last layer.")
        layers = tuple(inner for layer in given for inner in layer.layers)
        for number, (before, after) in enumerate(itertools.pairwise(layers), 1):
            if before.output_size != after.input_size:
                raise InputError(
                    f"Layer {number} puts out {before.output_size} values, "
                    f"but layer {number + 1} takes {after.input_size}."
                )
        if self.input_range is None:
            first = given[0]
            arrays.settle(self, input_range=first.input_range, range_origin=first.range_origin)
            if self.traits == Traits():
                end = given[-1].traits
                traits = replace(first.traits, softmax=end.softmax, headless=end.headless)
                arrays.settle(self, traits=traits)
        self._adopt(layers, given)

    @property
    def input_size(self) -> int:
        return int(self.layers[0].input_size)

    @property
    def hidden_size(self) -> int:
        return int(self.layers[-1].output_size)

    @property
    def has_readout(self) -> bool:
        return self.readout is not None or self.layers[-1].has_readout

    def feed(self, index: int) -> Program | None:
        if not index:
            return None
        size = self.spans[index].start
        return trace(lambda *given: [self._through(index, *given)], size, self.input_size)

    def _dynamics(self) -> object:
        links = [layer.readout for layer in self.layers[:-1]]
        return ["Stack", [layer.fingerprint for layer in self.layers], links]

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        state: list[Value] = []
        for layer, span in zip(self.layers, self.spans, strict=True):
            parts = layer.equations(ops, x[span], u)
            state += parts
            if span.stop < len(x):
                u = layer.output_equations(ops, joined(ops, parts, 0, layer.hidden_size), u)
        return state

    def output_equations(self, ops: Builder, x: Value, u: Value) -> Value:
        y = self._through(len(self.layers), ops, x, u)
        return y if self.readout is None else self.readout.equations(ops, y, u)

    def _through(self, count: int, ops: Builder, x: Value, u: Value) -> Value:
        for layer, span in zip(self.layers[:count], self.spans, strict=False):
            u = layer.output_equations(ops, x[span], u)
        return u
