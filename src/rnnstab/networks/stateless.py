"""A model with no state of its own, such as a dense map that a host feeds back."""

from dataclasses import dataclass
from typing import Any

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.networks.base import Network
from rnnstab.networks.readout import Readout
from rnnstab.program.activations import with_fast_tanh
from rnnstab.program.checked import checked
from rnnstab.program.operations import Builder, Program, Value, trace
from rnnstab.program.rewriting import inline, joined, with_activations


@dataclass(frozen=True, eq=False, repr=False)
class Stateless(Network):
    """The output is `head` of the input: `Dense` layers in order, or a program with no state.

    It has nothing to forget, so only `feed_back` takes it.
    """

    head: Any

    def _check_weights(self) -> None:
        head = self.head
        if not isinstance(head, Program):
            dense = Readout(head)
            inputs = int(dense.layers[0].W.shape[1])
            head = trace(lambda ops, _, u: [dense.equations(ops, u, u)], 0, inputs)
        head = checked(head)
        if head.state_size or not head.result_size:
            raise InputError("The head of a Stateless network must map its input to an output.")
        arrays.settle(self, head=head)

    @property
    def state_size(self) -> int:
        return 0

    @property
    def input_size(self) -> int:
        return int(self.head.input_size)

    @property
    def hidden_size(self) -> int:
        return int(self.head.result_size)

    @property
    def has_readout(self) -> bool:
        return True

    @property
    def state_parts(self) -> dict[str, slice]:
        return {}

    def _with_fast_tanh(self, **changes: Any) -> Network:
        return self.replace(head=with_activations(self.head, with_fast_tanh), **changes)

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        return []

    def output_equations(self, ops: Builder, x: Value, u: Value) -> Value:
        y = joined(ops, inline(ops, self.head, [], u))
        return y if self.readout is None else self.readout.equations(ops, y, u)
