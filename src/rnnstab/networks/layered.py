"""What networks of several layers share. No layer depends on a later one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.networks.base import Network, Weights

MAX_LAYERS = 256


@dataclass(frozen=True, eq=False, repr=False)
class Layered(Network):
    """The state runs layer by layer."""

    layers: Any = ()

    def _adopt(self, layers: Sequence[Network], given: Sequence[Network]) -> None:
        """Keep the `layers` that the `given` networks are made of."""
        if len(layers) > MAX_LAYERS:
            raise InputError(f"{len(layers)} layers is past the limit of {MAX_LAYERS}.")
        if not all(layer.state_size for layer in layers):
            raise InputError("Each layer needs a state. Make one without it a readout, or a feed.")
        arrays.settle(self, layers=tuple(layers))
        start = self.reset_state
        start = np.concatenate([net.reset_state for net in given]) if start is None else start
        start = arrays.vector(start, "reset_state", self.state_size)
        # Each layer's proof covers its own reset state, so that must be the one in use.
        layers = tuple(
            net if (net.reset_state == start[span]).all() else net.replace(reset_state=start[span])
            for net, span in zip(layers, self.spans, strict=True)
        )
        assumptions = (*arrays.texts(self.assumptions), *(a for n in given for a in n.assumptions))
        arrays.settle(self, layers=layers, reset_state=start, assumptions=assumptions)
        implied = (*arrays.texts(self.arithmetics), *(a for n in given for a in n.arithmetics))
        arrays.settle(self, arithmetics=implied)

    @property
    def state_size(self) -> int:
        return sum(layer.state_size for layer in self.layers)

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

    def _with_fast_tanh(self, **changes: Any) -> Network:
        return self.replace(layers=[layer._fast_copy for layer in self.layers], **changes)
