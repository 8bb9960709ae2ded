"""Turn what users pass into checked, read-only float64 arrays."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.intervals import Array, Matrix

MAX_STATES = 100_000


def numbers(value: Any, name: str, *, infinite: bool = False) -> Array:
    """`value` as a float64 array with no NaN, not copied if it is one already."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().double()
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or value is None:
            raise TypeError
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be real numbers, in rows of equal length.") from None
    if not (np.isfinite(array).all() or (infinite and not np.isnan(array).any())):
        kind = "NaN" if np.isnan(array).any() else "an infinite value"
        raise InputError(f"{name} contains {kind}; it must hold finite numbers.")
    return array


def frozen(array: Array) -> Array:
    """A copy that cannot be made writable, since its memory is a `bytes`."""
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def number(value: Any, name: str) -> float:
    array = numbers(value, name)
    if array.size != 1:
        raise InputError(f"{name} must be one number, not an array of shape {array.shape}.")
    return float(array.reshape(()))


def vector(value: Any, name: str, size: int) -> Array:
    """`size` numbers. None means zeros, and a scalar is repeated."""
    array = numbers(0.0 if value is None else value, name)
    if array.ndim == 0:
        return frozen(np.full(size, array))
    if array.shape not in ((size,), (size, 1), (1, size)):
        raise InputError(f"{name} must have {size} entries, but has shape {array.shape}.")
    return frozen(array.reshape(size))


def matrix(value: Any, name: str, rows: int | None = None, columns: int | None = None) -> Matrix:
    """A dense matrix, or a CSR one if `value` is sparse."""
    is_sparse = hasattr(value, "tocsr")
    array = value if is_sparse else numbers(value, name)
    if array.ndim != 2:
        raise InputError(f"{name} must be a matrix, but has shape {array.shape}.")
    if not 0 < array.shape[0] <= 4 * MAX_STATES:
        raise InputError(f"{name} must have 1 to {4 * MAX_STATES:,} rows, not {array.shape[0]}.")
    wanted = (rows or array.shape[0], array.shape[1] if columns is None else columns)
    if array.shape != wanted:
        hint = " Is it transposed?" if array.shape[1] == wanted[0] else ""
        raise InputError(f"{name} must have shape {wanted}, but has shape {array.shape}.{hint}")
    return _sparse(array, name) if is_sparse else frozen(array)


def _sparse(value: Any, name: str) -> Matrix:
    from rnnstab.sparse_weights import SealedCSR

    entries = value.tocoo(copy=True)
    entries.data = numbers(entries.data, name)  # first, or narrow integers would wrap when summed
    result = SealedCSR(entries)
    result.sum_duplicates()
    parts = numbers(result.data, name), result.indices, result.indptr
    result.data, result.indices, result.indptr = map(frozen, parts)
    result.sealed = True
    return result


def square(value: Any, name: str) -> Matrix:
    result = matrix(value, name)
    if result.shape[0] != result.shape[1]:
        raise InputError(f"{name} must be square, but has shape {result.shape}.")
    return result


def input_matrix(value: Any, name: str, rows: int) -> Matrix:
    """Input weights. None means no inputs, and a vector means one."""
    if value is None:
        return frozen(np.zeros((rows, 0)))
    if not hasattr(value, "tocsr"):
        value = numbers(value, name)
        value = value[:, None] if value.ndim == 1 else value
    return matrix(value, name, rows)


def texts(value: Any) -> tuple[str, ...]:
    """One sentence or several."""
    return (value,) if isinstance(value, str) else tuple(map(str, value))


def dense(value: Matrix) -> Array:
    return value if isinstance(value, np.ndarray) else frozen(value.toarray())


def settle(instance: object, **fields: object) -> None:
    """Set the checked fields of a frozen dataclass, from its `__post_init__`."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Immutable:
    """A dataclass whose copies and pickles are built afresh by its constructor.

    Otherwise a copy would have writable weights, beside cached results about the old ones.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return partial(type(self), **fields), ()
