"""Checks on what a proof holds. A proof may come from anywhere, so none of it is taken on trust."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from rnnstab import arrays
from rnnstab.box import Box
from rnnstab.errors import InvalidProof
from rnnstab.intervals import Array, Interval


@dataclass(frozen=True, eq=False, repr=False)
class Sealed(arrays.Immutable):
    """A part of a proof. Its arrays cannot change once `verify` has seen them."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray) and value.dtype == np.float64:
                arrays.settle(self, **{name: arrays.frozen(np.asarray(value))})


def require(condition: object, failure: str) -> None:
    """Reject the proof unless `condition` is true. A comparison with NaN is false."""
    if not condition:
        raise InvalidProof(f"The proof is rejected: {failure}.")


def floats(value: object, name: str, *shape: int | None) -> Array:
    """A float64 array of this shape, where None is any length from 1."""
    array = np.asarray(value) if isinstance(value, np.ndarray) else np.array(None)
    fits = array.ndim == len(shape) and all(
        size > 0 if wanted is None else size == wanted
        for size, wanted in zip(array.shape, shape, strict=True)
    )
    require(fits and array.dtype == np.float64, f"the shape or type of its {name} is wrong")
    return array


def finite(value: object, name: str, *shape: int | None) -> Array:
    array = floats(value, name, *shape)
    require(np.isfinite(array).all(), f"there is a NaN or an infinity in its {name}")
    return array


def symmetric(value: object, name: str, *shape: int) -> Array:
    array = finite(value, name, *shape)
    require(np.array_equal(array, array.swapaxes(-1, -2)), f"its {name} is not symmetric")
    return array


def number(value: object, name: str, low: float, high: float) -> float:
    """A number from `low` to `high`, which a float holds exactly."""
    plain = value.item() if isinstance(value, np.generic) else value
    fits = isinstance(plain, int | float) and low <= plain <= high and float(plain) == plain
    require(fits, f"its {name} is not from {low:g} to {high:g}")
    return float(cast(float, plain))


def interval_of(box: Box, name: str, size: int) -> Interval:
    require(type(box) is Box, f"its {name} is not a Box")
    low, high = floats(box.low, name, size), floats(box.high, name, size)
    require(((low <= high) & (low < np.inf) & (high > -np.inf)).all(), f"its {name} is empty")
    return Interval(low, high)
