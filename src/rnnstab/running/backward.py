"""The loop of the reverse mode over a run's steps, compiled. It follows any program's routes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import carray

from rnnstab.compiling import compiled, inlined
from rnnstab.program.adjoint import Route, send_back
from rnnstab.running.lanes import item_size, multiply_add, pointer_at, pointer_to, store
from rnnstab.running.lanes import load_short as load
from rnnstab.running.lowering import SHORT_BYTES

# A route is a row of a table: its size, the rows of its matrix, then its three arrays.
_TARGET, _SOURCE, _FACTOR = 2, 5, 8


def send_back_compiled(routes: Sequence[Route], steps: int) -> None:
    """`send_back`. Sparse matrices are left to that, whose time they fill."""
    if not all(matrix is None or isinstance(matrix, np.ndarray) for *_, matrix in routes):
        return send_back(routes, steps)
    like, table, alive = routes[0][0], [], []
    widest = max(target.shape[-1] for target, *_ in routes)
    for target, source, factor, matrix in routes:
        if matrix is not None:
            weights = np.ascontiguousarray(matrix, like.dtype)
        elif factor is None:
            weights = np.ones(widest, like.dtype)
        else:
            fits = factor.dtype == like.dtype and factor.strides[-1] == like.itemsize
            weights = factor if fits else np.ascontiguousarray(factor, like.dtype)
        alive.append(weights)
        places = (number for array in (target, source, weights) for number in _place(array))
        table.append([target.shape[-1], 0 if matrix is None else len(matrix), *places])
    lanes = like.shape[1]
    return _sweep(np.array(table, np.int64), steps, lanes, np.ones(widest * lanes, like.dtype))


def _place(array: Any) -> tuple[int, ...]:
    """The address, and the bytes from step to step and from lane to lane."""
    return array.ctypes.data, *(array.strides[:2] if array.ndim == 3 else (0, 0))


@inlined
def _row(route: Any, at: int, step: int, lane: int, like: Any) -> Any:
    return pointer_at(route[at] + step * route[at + 1] + lane * route[at + 2], like)


@compiled
def _sweep(table: Any, steps: int, lanes: int, scratch: Any) -> None:
    products = pointer_to(scratch)
    width = SHORT_BYTES // item_size(products)
    for step in range(steps - 1, -1, -1):
        for route in table:
            size, rows = route[0], route[1]
            whole = size - size % width
            if rows:
                sources = carray(_row(route, _SOURCE, step, 0, scratch), (lanes, rows))
                matrix = carray(_row(route, _FACTOR, 0, 0, scratch), (rows, size))
                np.dot(sources, matrix, carray(products, (lanes, size)))
            for lane in range(lanes):
                target = _row(route, _TARGET, step, lane, scratch)
                if rows:
                    for k in range(0, whole, width):
                        store(target, k, load(target, k) + load(products, lane * size + k))
                    for k in range(whole, size):
                        target[k] += products[lane * size + k]
                    continue
                source = _row(route, _SOURCE, step, lane, scratch)
                factor = _row(route, _FACTOR, step, lane, scratch)
                for k in range(0, whole, width):
                    store(
                        target, k, multiply_add(load(source, k), load(factor, k), load(target, k))
                    )
                for k in range(whole, size):
                    target[k] += source[k] * factor[k]
