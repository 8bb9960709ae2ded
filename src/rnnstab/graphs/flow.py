"""What one call of a model computes, as operations on vectors. Every number in it has an id."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias, assert_never

import numpy as np
from numpy.typing import NDArray

from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.program.evaluation import step

Ids: TypeAlias = NDArray[np.int64]

UNTIMED = -1  # the time of what depends on no step of a sequence
MAX_ENTRIES, MAX_NODES = 2**22, 200_000


class Unmodelled(InputError):
    """The model does something that a network cannot hold. The message says what."""


class Kind(Enum):
    """What a node's `detail` holds is given beside its kind."""

    SOURCE = auto()
    CONSTANT = auto()  # its values
    MATMUL = auto()  # the matrix
    SUM = auto()  # the sign of each operand
    PRODUCT = auto()
    ACTIVATE = auto()  # the activation
    CELL = auto()  # a network, whose step takes the two operands
    OPAQUE = auto()  # an `Opaque`


class Opaque(NamedTuple):
    """An operation that fits no `Program`, and what is known of it.

    From the least and greatest of its operands, `bounds` gives those of its results, and
    `is_lipschitz` whether results are close whenever operands are. `value` works it out on rows.
    """

    name: str
    bounds: Callable[[float, float], tuple[float, float]] = lambda *_: (-math.inf, math.inf)
    is_lipschitz: Callable[[float, float], bool] = lambda *_: False
    value: Callable[..., Array] | None = None


@dataclass(eq=False, slots=True)
class Node:
    """Its entries have the ids from `first` on. `time` is the last step that it depends on."""

    index: int
    kind: Kind
    detail: Any
    operands: tuple[Ids, ...]
    first: int
    size: int
    time: int
    name: str
    sources: list[Node]

    @property
    def ids(self) -> Ids:
        return np.arange(self.first, self.first + self.size)


class Flow:
    """Nodes, each after those that it reads. New ones take the `name` of the layer being run."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.size, self.name = 0, ""
        # For each entry: its node, its time, its bits if it is a constant, and whether it is.
        self._table = np.zeros((4, 1024), np.int64)
        self._constants: dict[bytes, Ids] = {}
        self._keys: dict[int, bytes] = {}

    def add(self, kind: Kind, detail: Any, *operands: Ids, size: int, time: int = UNTIMED) -> Ids:
        if self.size + size > MAX_ENTRIES or len(self.nodes) >= MAX_NODES:
            raise Unmodelled(
                f"one call of it is past the limit of {MAX_NODES:,} operations or "
                f"{MAX_ENTRIES:,} values"
            )
        sources = self.owners(*operands)
        time = max([time, *(source.time for source in sources)])
        index, first = len(self.nodes), self.size
        self.nodes.append(
            Node(index, kind, detail, operands, first, size, time, self.name, sources)
        )
        self.size += size
        if self.size > self._table.shape[1]:
            self._table = np.pad(self._table, ((0, 0), (0, self.size)))
        self._table[0, first : self.size], self._table[1, first : self.size] = index, time
        return np.arange(first, self.size)

    def source(self, size: int, time: int = UNTIMED) -> Ids:
        return self.add(Kind.SOURCE, None, size=size, time=time)

    def constant(self, values: Any) -> Ids:
        numbers = np.array(values, np.float64).ravel()
        if (key := numbers.tobytes()) not in self._constants:
            ids = self._constants[key] = self.add(Kind.CONSTANT, numbers, size=len(numbers))
            self._table[2, ids], self._table[3, ids] = numbers.view(np.int64), 1
        return self._constants[key]

    def owner(self, ids: Any) -> Ids:
        """The index of each entry's node."""
        indices: Ids = self._table[0, ids]
        return indices

    def owners(self, *ids: Ids) -> list[Node]:
        indices = {index for part in ids for index in _distinct(self.owner(part))}
        return [self.nodes[index] for index in sorted(indices)]

    def times(self, ids: Any) -> Ids:
        times: Ids = self._table[1, ids]
        return times

    def are_constant(self, ids: Ids) -> NDArray[np.bool_]:
        flags: NDArray[np.bool_] = self._table[3, ids] > 0
        return flags

    def numbers(self, ids: Ids) -> Array:
        """The values of constants, and zero for any other entry."""
        numbers: Array = self._table[2, ids].view(np.float64)
        return numbers

    def key(self, node: Node) -> object:
        """What two nodes share if they do the same thing to their operands."""
        if node.kind == Kind.MATMUL:
            if id(node.detail) not in self._keys:
                self._keys[id(node.detail)] = hashlib.sha256(node.detail.tobytes()).digest()
            return node.kind, node.detail.shape, self._keys[id(node.detail)]
        if node.kind == Kind.CELL:
            return node.kind, node.detail.fingerprint
        if node.kind == Kind.OPAQUE:
            return node.kind, node.detail.name, node.size
        return node.kind, node.detail, node.size

    def evaluate(self, sources: Ids, given: Array) -> Array:
        """Every entry, for each row of `given` values. What is neither given nor known is NaN."""
        values = np.full((len(given), self.size), np.nan)
        values[:, sources] = given
        for node in self.nodes:
            result = _evaluate(node, *(values[:, ids] for ids in node.operands))
            if result is not None:
                values[:, node.first : node.first + node.size] = result
        return values


def _evaluate(node: Node, *operands: Array) -> Any:
    match node.kind:
        case Kind.CONSTANT:
            return node.detail
        case Kind.MATMUL:
            return operands[0] @ node.detail.T
        case Kind.SUM:
            return sum(sign * x for sign, x in zip(node.detail, operands, strict=True))
        case Kind.PRODUCT:
            return operands[0] * operands[1]
        case Kind.ACTIVATE:
            return node.detail(operands[0])
        case Kind.CELL:
            return step(node.detail.program, *operands)
        case Kind.OPAQUE:
            return node.detail.value and node.detail.value(*operands)
        case Kind.SOURCE:
            return None
    assert_never(node.kind)


def _distinct(indices: Ids) -> list[int]:
    if not indices.size or (indices == indices.flat[0]).all():
        return list(indices.ravel()[:1].tolist())
    return list(np.unique(indices).tolist())


def ancestors(nodes: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """These nodes and all that they read, in order. What a node that `stop`s reads is left out."""
    found, pending = set[Node](), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [] if stop(node) else node.sources
    return sorted(found, key=lambda node: node.index)
