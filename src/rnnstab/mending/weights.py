"""A layer's weights as one vector, and which of them feed the state back."""

import dataclasses
import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array
from rnnstab.networks import (
    GRU,
    LSTM,
    NARMA,
    NARX,
    Elman,
    Lure,
    Network,
    Pipelined,
    RateRNN,
    WilliamsZipser,
)

N = TypeVar("N", bound=Network)

# For each kind, the fields that may change: those that feed back, then the others.
_FIELDS: dict[type, tuple[tuple[str, ...], tuple[str, ...]]] = {
    Elman: (("W",), ("U", "b")),
    RateRNN: (("W",), ("U", "b")),
    Lure: (("W",), ("A", "U", "s")),
    NARMA: (("feedback",), ("feedforward", "bias")),
    WilliamsZipser: (("W_by_delay",), ("U", "b")),
    Pipelined: ((), ("W",)),
    GRU: (("W",), ("U", "b", "candidate_bias")),
    LSTM: (("W", "peepholes"), ("U", "b")),
}


def entries(matrix: Any) -> Array:
    """The stored numbers of a dense or sparse array, flat."""
    values: Array = matrix.data if hasattr(matrix, "tocsr") else np.ravel(matrix)
    return values


def with_entries(matrix: Any, values: Array) -> Any:
    if hasattr(matrix, "tocsr"):
        return type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)
    return values.reshape(np.shape(matrix))


def named(layer: Network) -> dict[str, Any]:
    """The arrays that may change, in the vector's order."""
    if isinstance(layer, NARX):
        arrays = [*(link.W for link in layer.links), *layer.biases]
        return {str(number): array for number, array in enumerate(arrays)}
    feedback, others = _FIELDS[type(layer)]
    found = {name: getattr(layer, name) for name in feedback + others}
    if isinstance(layer, GRU) and not layer.reset_after:
        del found["candidate_bias"]
    return {name: value for name, value in found.items() if value is not None}


def flatten(layer: Network) -> Array:
    return np.concatenate([entries(array) for array in named(layer).values()])


def rebuild(layer: N, vector: Array) -> N:
    """The layer with the weights in `vector`."""
    arrays = named(layer)
    parts = np.split(vector, np.cumsum([entries(array).size for array in arrays.values()])[:-1])
    values = list(map(with_entries, arrays.values(), parts))
    if isinstance(layer, NARX):
        links = [dataclasses.replace(k, W=W) for k, W in zip(layer.links, values, strict=False)]
        return layer.replace(links=links, biases=values[len(links) :])
    return layer.replace(**dict(zip(arrays, values, strict=True)))


def feeds_back(layer: Network) -> NDArray[np.bool_]:
    """Which entries of the vector close a loop: every loop but a leak or keep gate has one."""
    if isinstance(layer, Pipelined):
        return np.tile(np.arange(layer.W.shape[1]) > layer.taps, layer.neurons)
    arrays = named(layer)
    if isinstance(layer, NARX):
        flags = [link.source >= link.target for link in layer.links] + [False] * len(layer.biases)
    else:
        flags = [name in _FIELDS[type(layer)][0] for name in arrays]
    return np.repeat(flags, [entries(array).size for array in arrays.values()])


def distance(first: Network, second: Network) -> tuple[float, float]:
    """The Frobenius norms of the change between two networks, and of the first's weights."""
    change = size = 0.0
    for a, b in zip(first.layers, second.layers, strict=True):
        for old, new in zip(named(a).values(), named(b).values(), strict=True):
            change, size = math.hypot(change, _norm(new - old)), math.hypot(size, _norm(old))
    return change, size


def _norm(array: Any) -> float:
    """Scaled first, so that the smallest change is not lost to underflow."""
    largest = float(np.abs(entries(array)).max(initial=0.0))
    return largest and largest * float(np.linalg.norm(entries(array) / largest))
