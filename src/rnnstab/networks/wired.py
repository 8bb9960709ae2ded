"""A whole model: recurrent layers, with what lies in front of them, between them and after them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.networks.base import Network
from rnnstab.networks.layered import Layered
from rnnstab.program.activations import with_fast_tanh
from rnnstab.program.checked import checked
from rnnstab.program.operations import Builder, Program, Value
from rnnstab.program.rewriting import inline, joined, with_activations


@dataclass(frozen=True, eq=False, repr=False)
class Wired(Layered):
    """Each layer takes what its program in `feeds` gives, and `head` gives the model's output.

    Those programs read the model's input and, as their state, the new states of the layers before.
    Without a head, the output is the last layer's.
    """

    feeds: Any = ()
    head: Any = None

    def _check_weights(self) -> None:
        layers = self.layers if isinstance(self.layers, list | tuple) else ()
        cells = all(isinstance(n, Network) and not isinstance(n, Layered) for n in layers)
        if not (layers and cells and isinstance(self.feeds, list | tuple)):
            raise InputError("A Wired network needs a list of cells, and a list of their feeds.")
        self._adopt(layers, layers)
        feeds, head = tuple(map(checked, self.feeds)), self.head and checked(self.head)
        wanted = [(span.start, n.input_size) for n, span in zip(layers, self.spans, strict=True)]
        fits = [(feed.state_size, feed.result_size) for feed in feeds] == wanted
        fits &= head is None or (head.state_size == self.state_size and head.result_size > 0)
        if not fits or len({program.input_size for program in (*feeds, head or feeds[0])}) > 1:
            raise InputError("The feeds and the head do not fit the layers of the Wired network.")
        arrays.settle(self, feeds=feeds, head=head)

    @property
    def input_size(self) -> int:
        return int(self.feeds[0].input_size)

    @property
    def hidden_size(self) -> int:
        return int(self.head.result_size if self.head else self.layers[-1].hidden_size)

    @property
    def has_readout(self) -> bool:
        return self.head is not None or self.readout is not None

    def feed(self, index: int) -> Program:
        feed: Program = self.feeds[index]
        return feed

    def blocks(self) -> Iterator[tuple[str, Network]]:
        from rnnstab.networks.chains import blocks

        return blocks(self)

    def _dynamics(self) -> object:
        return ["Wired", [layer.fingerprint for layer in self.layers], self.feeds]

    def _with_fast_tanh(self, **changes: Any) -> Network:
        *feeds, head = (p and with_activations(p, with_fast_tanh) for p in (*self.feeds, self.head))
        return super()._with_fast_tanh(feeds=feeds, head=head, **changes)

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        state: list[Value] = []
        for layer, span, feed in zip(self.layers, self.spans, self.feeds, strict=True):
            state += layer.equations(ops, x[span], joined(ops, inline(ops, feed, state, u)))
        return state

    def output_equations(self, ops: Builder, x: Value, u: Value) -> Value:
        hidden = x[self.spans[-1]][: self.hidden_size]
        y = joined(ops, inline(ops, self.head, [x], u)) if self.head else hidden
        return y if self.readout is None else self.readout.equations(ops, y, u)
