"""Prove that an equilibrium or a periodic orbit lies near given points (Krawczyk's test).

With errors e_k around the points, an orbit solves `e_{k+1} - J_k e_k = r_k` for every k of the
period, where r_k is the residual and J_k an average Jacobian. Take any Y near the inverse of that
linear system L. If `|Y| |r| + |I - Y L| R < R` for all Jacobians within R of the points, exactly
one orbit lies within R of them.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array, Ball, Interval
from rnnstab.intervals.rounding import TINY, above, gamma, quiet
from rnnstab.networks import Network
from rnnstab.program.differentials import jacobian
from rnnstab.program.operations import Program
from rnnstab.program.tight import enclose_jacobian, enclose_step

# Relative to the state's size, so that "verified" also means that the points are accurate.
_FARTHEST = 1e-6
_INFLATIONS = 3
_MATRIX_ENTRIES = 2**18  # held at once, which keeps a batch in the processor's cache


def enclose_equilibria(net: Network, states: Array, u: Array) -> tuple[NDArray[np.bool_], Array]:
    """For each row of `states`: whether exactly one equilibrium is proved to lie within a radius
    of it, and that radius for each entry (inf if not). `u` is one input, or one for each row.
    """
    inputs = np.broadcast_to(u, (len(states), net.input_size))
    radii = enclose_orbits(net.program, states[:, None], inputs[:, None])[:, 0]
    return np.isfinite(radii.max(axis=-1)), radii


def enclose_orbits(program: Program, orbits: Array, inputs: Array) -> Array:
    """Radii for `orbits` (count, period, states) under `inputs` (count, period, inputs)."""
    count, period, size = orbits.shape
    radii, batch = np.empty(orbits.shape), max(_MATRIX_ENTRIES // (period * size * size), 1)
    for start in range(0, count, batch):
        rows = slice(start, start + batch)
        radii[rows] = _krawczyk(program, orbits[rows], inputs[rows])
    return radii


@quiet
def _krawczyk(program: Program, orbits: Array, inputs: Array) -> Array:
    u, proved = Interval.of(inputs), np.full(orbits.shape, np.inf)
    residual = enclose_step(program, Interval.of(orbits), u) - np.roll(orbits, -1, axis=1)
    J = jacobian(program, orbits, inputs)
    last, roundings = _last_columns(J), orbits[0].size + orbits.shape[1]
    step = sum(_times(np.abs(Y), residual.magnitude[:, k]) for k, Y, _ in _columns(J, last))
    step = image = above(np.reshape(step, orbits.shape), roundings)
    farthest = _FARTHEST * np.maximum(np.abs(orbits).max(axis=(1, 2), keepdims=True), 1.0)
    left = np.arange(len(orbits))
    for _ in range(_INFLATIONS):
        # An entry whose own residual is zero needs room for the rounding of the others.
        radius = 2.0 * image + 2.0**-30 * image.max(axis=(1, 2), keepdims=True) * (
            image < 2.0**-900
        )
        near = (radius <= farthest[left]).all(axis=(1, 2))
        left, radius = left[near], radius[near]
        if not len(left):
            break
        ball = enclose_jacobian(program, Interval.around(orbits[left], radius), u[left])
        image = above(step[left] + _defect(J[left], last[left], ball, radius), 1)
        inside = (image < radius).all(axis=(1, 2))
        proved[left[inside]] = radius[inside]
        left, image = left[~inside], image[~inside]
    return proved


def _last_columns(J: Array) -> Array:
    """How each error of the period answers to the last residual: (count, period * n, n)."""
    count, period, size, _ = J.shape
    monodromy = J[:, 0]
    for k in range(1, period):
        monodromy = J[:, k] @ monodromy
    blocks = [_inverses(np.eye(size) - monodromy)]
    for k in range(period - 1):
        blocks.append(J[:, k] @ blocks[-1])
    return np.stack(blocks, axis=1).reshape(count, period * size, size)


def _inverses(matrices: Array) -> Array:
    try:
        inverses: Array = np.linalg.inv(matrices).astype(np.float64, copy=False)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full_like(matrices, np.nan)
        return np.concatenate([_inverses(half) for half in np.array_split(matrices, 2)])
    return inverses


def _columns(J: Array, last: Array) -> Iterator[tuple[int, Array, slice]]:
    """The block columns of Y from the last to the first, so that only one is ever held.

    Each comes with its index k and the rows of the k-th error. `Y_{k-1}` is `Y_k J_k + I_k` as
    computed, so that block of `I - Y L` is rounding alone.
    """
    Y, size = last, J.shape[-1]
    for k in reversed(range(J.shape[1])):
        own = slice(k * size, (k + 1) * size)
        yield k, Y, own
        if k:
            Y = _next_column(Y, J[:, k], own)


def _next_column(Y: Array, J: Array, own: slice) -> Array:
    column = Y @ J
    column[:, own] += np.eye(J.shape[-1])
    return column


def _defect(J: Array, last: Array, ball: Ball, radius: Array) -> Array:
    """An upper bound on `|I - Y L| radius`, for every L made of Jacobians in the ball."""
    count, period, size = radius.shape
    rounding = gamma(size + 1)
    spread = above(ball.radius + np.abs(ball.middle - J) + rounding * np.abs(J), 4)
    moved = above(_times(spread, radius), size)
    total = rounding * radius.reshape(count, period * size) + TINY * radius.sum((1, 2))[:, None]
    for k, Y, own in _columns(J, last):
        total += _times(np.abs(Y), moved[:, k])
        if k == 0:
            total += _times(np.abs(_next_column(Y, J[:, 0], own) - last), radius[:, 0])
    return above(total, size + period + 3).reshape(radius.shape)


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]
