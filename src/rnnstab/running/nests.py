"""Arrays or torch tensors, nested in tuples, lists and dicts, as one vector and back."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from rnnstab.errors import InputError
from rnnstab.intervals import Array

MAX_DEPTH = 32


class Leaf(NamedTuple):
    """One array of a nest. `tensor` is an empty torch tensor of its kind, if it is one."""

    name: str
    span: slice
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    tensor: Any
    scalar: bool

    @property
    def precision(self) -> float:
        """The machine epsilon of its type, or 0 for whole numbers."""
        if self.dtype.kind != "f" and self.dtype.kind != "c":
            return 0.0
        if self.tensor is not None:
            return float(sys.modules["torch"].finfo(self.tensor.dtype).eps)
        return float(np.finfo(self.dtype).eps)

    def array(self, vectors: Array) -> Any:
        """Its value in each of the `vectors`, in fresh memory that a step may write to."""
        block: Any = np.array(vectors[:, self.span], order="C")
        if self.dtype.kind == "c":
            block = block.view(np.complex128)
        elif self.dtype.kind != "f":
            block = np.rint(block)
        return block.astype(self.dtype, copy=False).reshape(len(vectors), *self.shape)

    def rows(self, vectors: Array) -> Any:
        """The same, each of the kind that the example had."""
        block = self.array(vectors)
        if self.tensor is not None:
            return sys.modules["torch"].from_numpy(block).to(self.tensor).unbind()
        if self.shape:
            return block
        return list(block) if self.scalar else [np.array(value) for value in block]


class Nest:
    """The layout of `example`. With `real`, whole numbers in it stand for float64."""

    def __init__(self, example: Any, name: str, *, real: bool = False) -> None:
        self.name, self.size = name, 0
        self.leaves: list[Leaf] = []
        self._real = real
        self._build = self._add(example, (), 0)
        self._order = _keys(example)
        self.is_plain_vector = type(example) is np.ndarray and example.shape == (self.size,)

    def _add(self, part: Any, path: tuple[Any, ...], depth: int) -> Callable[[Iterator[Any]], Any]:
        """Note the leaves of `part`, and return what builds one like it from their values."""
        if depth > MAX_DEPTH:
            raise InputError(f"The {self.name} is nested past the limit of {MAX_DEPTH} levels.")
        if part is None:
            return lambda _: None
        if isinstance(part, Mapping):
            named = {key: self._add(part[key], (*path, key), depth + 1) for key in part}
            return lambda values: {key: build(values) for key, build in named.items()}
        if _is_sequence(part):
            keys = getattr(part, "_fields", range(len(part)))
            parts = [self._add(v, (*path, k), depth + 1) for k, v in zip(keys, part, strict=True)]
            make = getattr(part, "_make", list if isinstance(part, list) else tuple)
            return lambda values: make([build(values) for build in parts])
        array = _array(part, self.name)
        dtype = np.dtype(float) if self._real and array.dtype.kind in "iub" else array.dtype
        tensor = part.new_empty(0).detach() if _is_tensor(part) else None
        size = array.size * (2 if dtype.kind == "c" else 1)
        words = [str(key) for key in path]
        name = "_".join(words if path and isinstance(path[0], str) else [self.name, *words])
        span, self.size = slice(self.size, self.size + size), self.size + size
        self.leaves.append(Leaf(name, span, array.shape, dtype, tensor, np.isscalar(part)))
        return next

    def unpack(self, vectors: Array) -> Any:
        """A nest for each of the `vectors`."""
        if self._build is next:
            return self.leaves[0].rows(vectors)
        columns = [leaf.rows(vectors) for leaf in self.leaves]
        return [self._build(column[k] for column in columns) for k in range(len(vectors))]

    def pack(self, nest: Any, into: Array) -> None:
        """Copy a nest of this layout into a vector."""
        parts = [nest] if self._build is next else list(_leaves(nest, self._order))
        if len(parts) != len(self.leaves):
            raise self._changed(f"{len(parts)} arrays, not {len(self.leaves)}")
        for leaf, part in zip(self.leaves, parts, strict=True):
            array = part if type(part) is np.ndarray else _array(part, self.name)
            if array.size != math.prod(leaf.shape):
                raise self._changed(f"the shape {array.shape} in {leaf.name}, not {leaf.shape}")
            if leaf.dtype.kind == "c":
                array = np.ravel(array).astype(np.complex128).view(np.float64)
            into[leaf.span] = array.ravel()

    def vector(self, nest: Any) -> Array:
        vector = np.empty(self.size)
        self.pack(nest, vector)
        return vector

    def _changed(self, found: str) -> InputError:
        return InputError(
            f"The {self.name} has {found}. It must keep its layout from the reset state on: "
            "give every array at its full size."
        )


def _is_tensor(part: Any) -> bool:
    return hasattr(part, "new_empty")


def _is_sequence(part: Any) -> bool:
    """A list of plain numbers is an array."""
    numbers = isinstance(part, list) and part and isinstance(part[0], Number)
    return isinstance(part, tuple | list) and not numbers


def _keys(part: Any) -> Any:
    """The nest with its arrays left out, which fixes the order of every dict in it."""
    if isinstance(part, Mapping):
        return {key: _keys(value) for key, value in part.items()}
    return [_keys(value) for value in part] if _is_sequence(part) else None


def _leaves(part: Any, order: Any) -> Iterator[Any]:
    if isinstance(order, dict):
        if isinstance(part, Mapping) and len(part) == len(order):
            for key in filter(part.__contains__, order):
                yield from _leaves(part[key], order[key])
    elif order is not None:
        if isinstance(part, tuple | list) and len(part) == len(order):
            for item, keys in zip(part, order, strict=True):
                yield from _leaves(item, keys)
    elif part is not None:
        yield part


def _array(part: Any, name: str) -> np.ndarray:
    if _is_tensor(part):
        part = part.detach().cpu()
        part = part.float() if "bfloat16" in str(part.dtype) else part.resolve_conj()
        part = part.numpy()
    try:
        array = np.asarray(part)
    except ValueError:  # a ragged list
        array = np.array(None)
    if array.dtype.kind not in "fciub":
        raise InputError(
            f"The {name} holds a {type(part).__name__}. It must be arrays of numbers, which may "
            "be in tuples, lists or dicts."
        )
    return array
