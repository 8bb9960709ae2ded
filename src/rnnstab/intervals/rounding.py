"""Bounds on the rounding of single operations and of dot products."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from rnnstab.errors import InputError

Array: TypeAlias = NDArray[np.float64]
# A dense array or a SciPy CSR array; naming the latter would import SciPy at start-up.
Matrix: TypeAlias = Any

UNIT = 2.0**-53
# Covers all underflow in any sum that fits in memory, and is far from the slow subnormal range.
TINY = 2.0**-1000

P = ParamSpec("P")
R = TypeVar("R")


def check_mode() -> None:
    """Refuse to enclose anything if this thread's arithmetic is not IEEE 754's default."""
    rounds_to_nearest = 1.0 + UNIT == 1.0 == 1.0 - 0.5 * UNIT
    if not (rounds_to_nearest and TINY * UNIT / UNIT == TINY):
        raise InputError(
            "Nothing can be proved while the processor flushes tiny numbers to zero or rounds "
            "one way. Call torch.set_flush_denormal(False) first, or use a new process."
        )


def down(x: Array) -> Array:
    """A lower bound on the exact value of the single operation that gave `x`."""
    return np.nextafter(x, -np.inf)


def up(x: Array) -> Array:
    """An upper bound on the exact value of the single operation that gave `x`."""
    return np.nextafter(x, np.inf)


def gamma(roundings: int) -> float:
    """A bound on the relative error after so many roundings, with four to spare."""
    return (roundings + 4) * UNIT * 1.01


def above(x: Array, roundings: int) -> Array:
    """An upper bound on a sum of products of nonnegative numbers that was computed as `x`.

    `roundings` is the most that any term went through. No partial result may have been
    multiplied by a large number after it could have underflowed.
    """
    return x * (1.0 + gamma(roundings)) + TINY


def quiet(function: Callable[P, R]) -> Callable[P, R]:
    """Silence NumPy in a function that deals with infinities and NaN itself."""

    @wraps(function)
    def silenced(*args: P.args, **kwargs: P.kwargs) -> R:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return silenced
