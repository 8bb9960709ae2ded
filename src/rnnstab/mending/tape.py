"""Record the few array operations that the stable sets use, and differentiate them in reverse.

This lets `stabilize` work without torch. `replay` compiles the same record for training.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter, getitem
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rnnstab.intervals import Array
from rnnstab.networks import Activation

Tensor: TypeAlias = Any  # a Node or a torch.Tensor
Parameters: TypeAlias = dict[str, Array]

_ages = itertools.count()


class Backend(NamedTuple):
    """What a stable set needs besides the methods that `Node` shares with `torch.Tensor`."""

    constant: Callable[[Any], Tensor]
    activate: Callable[[Activation, Tensor], Tensor]
    concatenate: Callable[[Sequence[Tensor]], Tensor]
    orthonormalize: Callable[[Tensor, float], Tensor]  # Z inv(R), where RᵀR = ZᵀZ + ridge I


class Node:
    """An array, and the operation that made it from its operands, if any did."""

    __array_ufunc__ = None

    operation: Any = None
    operands: Sequence[Any] = ()
    arguments: Sequence[Any] = ()  # the operands, with each node's value in its place

    def __init__(self, value: Any) -> None:
        self.value: Array = np.asarray(value)
        self.age = next(_ages)

    def __add__(self, other: Any) -> Node:
        return _record(np.add, self, other)

    def __sub__(self, other: Any) -> Node:
        return _record(np.subtract, self, other)

    def __rsub__(self, other: Any) -> Node:
        return _record(np.subtract, other, self)

    def __mul__(self, other: Any) -> Node:
        return _record(np.multiply, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> Node:
        return _record(np.divide, self, other)

    def __matmul__(self, other: Node) -> Node:
        return _record(np.matmul, self, other)

    def __getitem__(self, index: Any) -> Node:
        return _record(getitem, self, index)

    @property
    def T(self) -> Node:
        return _record(np.transpose, self)

    def reshape(self, *shape: int) -> Node:
        return _record(np.reshape, self, shape)

    def abs(self) -> Node:
        return _record(np.abs, self)

    def exp(self) -> Node:
        return _record(np.exp, self)

    def clamp(self, min: float | None = None, max: float | None = None) -> Node:
        raised = self if min is None else _record(np.maximum, self, min)
        return raised if max is None else _record(np.minimum, raised, max)

    def history(self) -> list[Node]:
        """This node and all that it came from, oldest first."""
        found, unvisited = {self}, [self]
        while unvisited:
            for operand in unvisited.pop().operands:
                if isinstance(operand, Node) and operand not in found:
                    found.add(operand)
                    unvisited.append(operand)
        return sorted(found, key=attrgetter("age"))


def _record(operation: Callable[..., Any], *operands: Any) -> Node:
    arguments = [x.value if isinstance(x, Node) else x for x in operands]
    node = Node(operation(*arguments))
    node.operation, node.operands, node.arguments = operation, operands, arguments
    return node


def activated(v: Array, activation: Activation) -> Array:
    return activation(v)


def _joined(*parts: Array) -> Array:
    return np.concatenate(parts)


def _orthonormal(Z: Array, inverse: Array) -> Array:
    """A product with a rule of its own, since `inverse` depends on Z."""
    return Z @ inverse


def _orthonormalize(Z: Node, ridge: float) -> Node:
    from scipy.linalg.lapack import dtrtri

    gram = Z.value.T @ Z.value
    gram.flat[:: len(gram) + 1] += ridge
    return _record(_orthonormal, Z, dtrtri(np.linalg.cholesky(gram).T)[0])


NUMPY = Backend(
    Node,
    lambda activation, v: _record(activated, v, activation),
    lambda parts: _record(_joined, *parts),
    _orthonormalize,
)


def _scatter(g: Array, _: Array, whole: Array, index: Any) -> list[Array]:
    total = np.zeros_like(whole)
    total[index] = g
    return [total]


def _through_orthonormal(g: Array, Q: Array, _: Array, inverse: Array) -> list[Array]:
    M = g.T @ Q
    return [(g - Q @ np.where(np.tri(len(M), dtype=bool), M, M.T)) @ inverse.T]


# From the gradient g in the result y, and the operands, to the gradients in the leading operands.
_RULES: dict[Any, Callable[..., Sequence[Array]]] = {
    np.add: lambda g, y, a, b: [g, g],
    np.subtract: lambda g, y, a, b: [g, -g],
    np.multiply: lambda g, y, a, b: [g * b, g * a],
    np.divide: lambda g, y, a, b: [g / b, -g * y / b],
    np.matmul: lambda g, y, a, b: [np.outer(g, b) if b.ndim == 1 else g @ b.T, a.T @ g],
    np.maximum: lambda g, y, a, bound: [g * (y == a)],
    np.minimum: lambda g, y, a, bound: [g * (y == a)],
    np.abs: lambda g, y, a: [g * np.sign(a)],
    np.exp: lambda g, y, a: [g * y],
    np.transpose: lambda g, y, a: [g.T],
    np.reshape: lambda g, y, a, shape: [g.reshape(a.shape)],
    getitem: _scatter,
    activated: lambda g, y, v, activation: [g * activation.derivative(v)],
    _joined: lambda g, y, *parts: np.split(g, np.cumsum([len(part) for part in parts[:-1]])),
    _orthonormal: _through_orthonormal,
}


def leaves(parameters: Parameters) -> dict[str, Node]:
    return {name: Node(value) for name, value in parameters.items()}


def gradients(result: Node, cotangent: Array, sources: Mapping[str, Node]) -> Parameters:
    """The gradient of `sum(cotangent * result)` in each of the sources."""
    totals, wanted = {result: cotangent}, set(sources.values())
    for node in reversed(result.history()):
        if node.operation is None:
            continue
        parts = _RULES[node.operation](totals[node], node.value, *node.arguments)
        for operand, broadcast in zip(node.operands, parts, strict=False):
            if isinstance(operand, Node) and (operand.operands or operand in wanted):
                part = _summed_to(operand.value.shape, broadcast)
                totals[operand] = totals[operand] + part if operand in totals else part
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
