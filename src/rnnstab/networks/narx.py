"""Layered networks with tapped delay lines."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.networks.base import Network, Weights
from rnnstab.networks.delayed import shifted
from rnnstab.program.activations import Linear, as_activation
from rnnstab.program.operations import Builder, Value


@dataclass(frozen=True, eq=False)
class Link(arrays.Immutable):
    """`W` times the output of layer `source`, `delay` steps ago, drives layer `target`.

    Layers count from 1, and source 0 is the network's input.
    """

    target: int
    source: int
    delay: int
    W: Any

    def __post_init__(self) -> None:
        for name in ("target", "source", "delay"):
            value = arrays.number(getattr(self, name), f"A link's {name}")
            if not value.is_integer() or value < 0:
                raise InputError(f"A link's {name} must be a whole number from 0, not {value:g}.")
            arrays.settle(self, **{name: int(value)})
        arrays.settle(self, W=arrays.matrix(self.W, "A link's W"))


@dataclass(frozen=True, eq=False, repr=False)
class NARX(Network):
    """Layers joined by `links`, with a bias vector and an activation for each layer.

    By default the last layer is linear and the others are tanh. The state holds the delay lines,
    newest first: the last layer's, then each earlier layer's, then the input's.
    """

    links: Any
    biases: Any
    activations: Any = None

    def _check_weights(self) -> None:
        sizes = [arrays.numbers(bias, "A bias").size for bias in self.biases]
        links = tuple(self.links)
        if not sizes or not all(sizes) or not all(isinstance(link, Link) for link in links):
            raise InputError("A NARX network needs a list of Links and a bias vector per layer.")
        default = ["tanh"] * (len(sizes) - 1) + ["linear"]
        names = default if self.activations is None else self.activations
        if not isinstance(names, list | tuple) or len(names) != len(sizes):
            raise InputError(f"activations must list one for each of the {len(sizes)} layers.")
        arrays.settle(
            self,
            links=links,
            biases=tuple(map(arrays.vector, self.biases, ["A bias"] * len(sizes), sizes)),
            activations=tuple(map(as_activation, names, sizes)),
        )
        widths = self._widths
        for link in links:
            name = f"The link from {link.source} to {link.target}"
            if not 1 <= link.target <= len(sizes) or link.source > len(sizes):
                raise InputError(f"{name} names a layer outside 1 to {len(sizes)}.")
            if link.delay == 0 and link.source >= link.target:
                raise InputError(f"{name} feeds back, so it needs a delay of at least 1.")
            arrays.matrix(link.W, name, widths[link.target], widths[link.source])

    @property
    def named_weights(self) -> dict[str, Weights]:
        links = [Weights(link.W, link.source >= link.target) for link in self.links]
        named = {f"links.{k}": weights for k, weights in enumerate(links)}
        return named | {f"biases.{k}": Weights(b, False) for k, b in enumerate(self.biases)}

    def with_weights(self, changed: Mapping[str, Any]) -> Self:
        values = [changed.get(name, old.values) for name, old in self.named_weights.items()]
        links = [replace(link, W=W) for link, W in zip(self.links, values, strict=False)]
        return self.replace(links=links, biases=values[len(links) :])

    def with_slope(self, slope: float) -> Self:
        own = [a if isinstance(a, Linear) else a.with_slope(slope) for a in self.activations]
        return self.replace(activations=own)

    @property
    def _widths(self) -> list[int]:
        return [self.input_size, *map(len, self.biases)]

    @property
    def _line_sizes(self) -> list[int]:
        depths = [0] * len(self.biases) + [1]  # the output is always part of the state
        for link in self.links:
            depths[link.source] = max(depths[link.source], link.delay)
        return [depth * width for depth, width in zip(depths, self._widths, strict=True)]

    @property
    def state_size(self) -> int:
        return sum(self._line_sizes)

    @property
    def input_size(self) -> int:
        return next((int(link.W.shape[1]) for link in self.links if link.source == 0), 0)

    @property
    def hidden_size(self) -> int:
        return len(self.biases[-1])

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        sizes, widths = self._line_sizes, self._widths
        lines = [x[sum(sizes[k + 1 :]) : sum(sizes[k:])] for k in range(len(sizes))]
        current = [u]

        def tap(link: Link) -> Value:
            if link.delay == 0:
                return current[link.source]
            width = widths[link.source]
            return lines[link.source][(link.delay - 1) * width : link.delay * width]

        for layer, (bias, activation) in enumerate(zip(self.biases, self.activations, strict=True)):
            terms = [(link.W, tap(link)) for link in self.links if link.target == layer + 1]
            v = ops.affine(*terms, bias=bias)
            current.append(v if activation == Linear() else ops.activate(activation, v))
        return [part for k in reversed(range(len(lines))) for part in shifted(lines[k], current[k])]
