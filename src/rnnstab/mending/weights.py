"""The weights that a network declares, as one vector."""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.program.weights import entries, refilled

N = TypeVar("N", bound=Network)


def named(net: Network) -> dict[str, Any]:
    """The arrays that may change, in the vector's order."""
    return {name: values for name, (values, _) in net.named_weights.items()}


def flatten(net: Network) -> Array:
    return np.concatenate([np.zeros(0), *map(entries, named(net).values())])


def rebuild(net: N, vector: Array) -> N:
    """The network with the weights in `vector`."""
    old = named(net)
    return net.with_weights(dict(zip(old, refilled(list(old.values()), vector), strict=True)))


def shapes(net: Network) -> list[tuple[int, ...]]:
    """Of the arrays in the vector. A sparse one is just its entries."""
    return [
        a.shape if isinstance(a, np.ndarray) else (entries(a).size,) for a in named(net).values()
    ]


def feeds_back(net: Network) -> NDArray[np.bool_]:
    """Which entries of the vector close a loop: every loop but a leak or keep gate has one."""
    flags = [
        np.broadcast_to(flag, np.shape(values) if np.ndim(flag) else entries(values).shape)
        for values, flag in net.named_weights.values()
    ]
    return np.concatenate([np.zeros(0, bool), *flags], axis=None)


def distance(first: Network, second: Network) -> tuple[float, float]:
    """The Frobenius norms of the change between two networks, and of the first's weights."""
    change = size = 0.0
    for old, new in zip(named(first).values(), named(second).values(), strict=True):
        change, size = math.hypot(change, _norm(new - old)), math.hypot(size, _norm(old))
    return change, size


def _norm(array: Any) -> float:
    """Scaled first, so that the smallest change is not lost to underflow."""
    largest = float(np.abs(entries(array)).max(initial=0.0))
    return largest and largest * float(np.linalg.norm(entries(array) / largest))
