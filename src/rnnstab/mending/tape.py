"""Reverse-mode differentiation of the few array operations that the stable sets use."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rnnstab.intervals import Array
from rnnstab.networks import Activation

Tensor: TypeAlias = Any  # a Node, a replay.Slot or a torch.Tensor
Parameters: TypeAlias = dict[str, Array]
Edge: TypeAlias = tuple[Any, Callable[[Array], Array]]

_ages = itertools.count()


class Backend(NamedTuple):
    """What a stable set needs besides the methods that `Node` shares with `torch.Tensor`."""

    constant: Callable[[Any], Tensor]
    activate: Callable[[Activation, Tensor], Tensor]
    # Only `passive` needs these.
    concatenate: Any = None  # of a sequence of tensors
    orthonormalize: Any = None  # (Z, ridge) to Z inv(R), where RᵀR = ZᵀZ + ridge I


class Node:
    """An array, and how to send a gradient back to each node that it came from."""

    __array_ufunc__ = None

    def __init__(self, value: Any, *edges: Edge) -> None:
        self.value: Array = np.asarray(value)
        self.edges = [edge for edge in edges if isinstance(edge[0], Node)]
        self.age = next(_ages)

    def __add__(self, other: Any) -> Node:
        return Node(self.value + _value(other), (self, lambda g: g), (other, lambda g: g))

    def __sub__(self, other: Any) -> Node:
        return Node(self.value - _value(other), (self, lambda g: g), (other, np.negative))

    def __rsub__(self, other: Any) -> Node:
        return Node(other - self.value, (self, np.negative))

    def __mul__(self, other: Any) -> Node:
        a, b = self.value, _value(other)
        return Node(a * b, (self, lambda g: g * b), (other, lambda g: g * a))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> Node:
        b = _value(other)
        ratio = self.value / b
        return Node(ratio, (self, lambda g: g / b), (other, lambda g: -g * ratio / b))

    def __matmul__(self, other: Node) -> Node:
        a, b = self.value, other.value
        left: Edge = (self, lambda g: np.outer(g, b) if b.ndim == 1 else g @ b.T)
        return Node(a @ b, left, (other, lambda g: a.T @ g))

    def __getitem__(self, index: Any) -> Node:
        def scatter(g: Array) -> Array:
            whole = np.zeros_like(self.value)
            whole[index] = g
            return whole

        return Node(self.value[index], (self, scatter))

    @property
    def T(self) -> Node:
        return Node(self.value.T, (self, np.transpose))

    def reshape(self, *shape: int) -> Node:
        return Node(self.value.reshape(shape), (self, lambda g: g.reshape(self.value.shape)))

    def abs(self) -> Node:
        return Node(np.abs(self.value), (self, lambda g: g * np.sign(self.value)))

    def exp(self) -> Node:
        value = np.exp(self.value)
        return Node(value, (self, lambda g: g * value))

    def clamp(self, min: float = -np.inf, max: float = np.inf) -> Node:
        value = np.minimum(np.maximum(self.value, min), max)
        return Node(value, (self, lambda g: g * (value == self.value)))


def _value(x: Any) -> Any:
    return x.value if isinstance(x, Node) else x


def _concatenate(parts: Sequence[Node]) -> Node:
    def taking(start: int, stop: int) -> Callable[[Array], Array]:
        return lambda g: g[start:stop]

    ends = itertools.pairwise([0, *itertools.accumulate(len(part.value) for part in parts)])
    edges = [(part, taking(*span)) for part, span in zip(parts, ends, strict=True)]
    return Node(np.concatenate([part.value for part in parts]), *edges)


def _activate(activation: Activation, v: Node) -> Node:
    return Node(activation(v.value), (v, lambda g: g * activation.derivative(v.value)))


def _orthonormalize(Z: Node, ridge: float) -> Node:
    from scipy.linalg.lapack import dtrtri

    gram = Z.value.T @ Z.value
    gram.flat[:: len(gram) + 1] += ridge
    inverse = dtrtri(np.linalg.cholesky(gram).T)[0]
    Q = Z.value @ inverse

    def pull_back(g: Array) -> Array:
        M = g.T @ Q
        result: Array = (g - Q @ np.where(np.tri(len(M), dtype=bool), M, M.T)) @ inverse.T
        return result

    return Node(Q, (Z, pull_back))


NUMPY = Backend(Node, _activate, _concatenate, _orthonormalize)


def leaves(parameters: Parameters) -> dict[str, Node]:
    return {name: Node(value) for name, value in parameters.items()}


def gradients(result: Node, cotangent: Array, sources: Mapping[str, Node]) -> Parameters:
    """The gradient of `sum(cotangent * result)` in each of the sources."""
    found, unvisited = {result}, [result]
    while unvisited:
        parents = {parent for parent, _ in unvisited.pop().edges} - found
        found |= parents
        unvisited += parents
    totals = {result: cotangent}
    for node in sorted(found, key=lambda node: -node.age):
        for parent, pull_back in node.edges:
            part = _summed_to(parent.value.shape, pull_back(totals[node]))
            totals[parent] = totals[parent] + part if parent in totals else part
    return {
        name: totals[node] if node in totals else np.zeros_like(node.value)
        for name, node in sources.items()
    }


def _summed_to(shape: tuple[int, ...], g: Array) -> Array:
    """Undo broadcasting."""
    if g.shape == shape:
        return g
    padded = (1,) * (g.ndim - len(shape)) + shape
    total: Array = g.sum(tuple(axis for axis, size in enumerate(padded) if size == 1))
    return total.reshape(shape)
