"""The matrices and biases of a program, as one vector."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rnnstab.intervals import Array, Matrix
from rnnstab.program.operations import FIRST_RESULT, Affine, Program, Value
from rnnstab.program.rewriting import with_arrays


def entries(matrix: Any) -> Array:
    """The stored numbers of a dense or sparse array, flat."""
    values: Array = matrix.data if hasattr(matrix, "tocsr") else np.ravel(matrix)
    return values


def refilled(arrays: Sequence[Any], vector: Array) -> Iterator[Any]:
    """Arrays of the same shapes and sparsity, whose entries are `vector` end to end."""
    start = 0
    for array in arrays:
        values = vector[start : (start := start + entries(array).size)]
        if hasattr(array, "tocsr"):
            yield type(array)((values, array.indices, array.indptr), shape=array.shape)
        else:
            yield values.reshape(np.shape(array))


def weights_of(program: Program) -> Iterator[tuple[int, Matrix, Value | None]]:
    """Each array, after the register that it helps to fill and before the value it multiplies."""
    for register, operation in enumerate(program.operations, FIRST_RESULT):
        if isinstance(operation, Affine):
            yield from ((register, matrix, value) for matrix, value in operation.terms)
            if operation.bias is not None:
                yield register, operation.bias, None


def weight_vector(program: Program) -> Array:
    return np.concatenate([np.zeros(0), *(entries(array) for _, array, _ in weights_of(program))])


def with_weight_vector(program: Program, vector: Array) -> Program:
    fresh = refilled([array for _, array, _ in weights_of(program)], vector)
    return with_arrays(program, lambda _: next(fresh))
