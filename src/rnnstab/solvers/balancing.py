"""Diagonal similarities that make a matrix small in the Frobenius norm."""

import numpy as np
from numpy.typing import NDArray

from rnnstab.solvers.riccati import Floats

_WIDEST = 120 * np.log(10)  # the most that the log scales of a chain of components may span
_COUPLING = 0.02
_SWEEPS = 60


def balance(magnitudes: Floats) -> Floats:
    """Logs s such that `exp(s_i - s_j) * magnitudes[i, j]` is small off the diagonal.

    Each strongly connected component is balanced on its own. The links between components can
    then be made as weak as one likes, and are made weak enough not to matter.
    """
    M = magnitudes.copy()
    np.fill_diagonal(M, 0.0)
    if _reaches_all(M) and _reaches_all(M.T):
        return osborne(M)
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    count, labels = connected_components(csr_array(M > 0), connection="strong")
    logs = osborne(np.where(labels[:, None] == labels, M, 0.0))
    order = np.argsort(labels, kind="stable")
    starts = np.searchsorted(labels[order], np.arange(count))
    scaled = (np.log(M) + logs[:, None] - logs)[np.ix_(order, order)]
    links = np.maximum.reduceat(np.maximum.reduceat(scaled, starts, axis=0), starts, axis=1)
    np.fill_diagonal(links, -np.inf)
    logs = logs + _offsets(links, np.bincount(labels))[labels]
    centred: Floats = logs - 0.5 * (logs.max() + logs.min())
    return centred


def osborne(M: Floats) -> Floats:
    """Equalise each row's norm with its column's. M is nonnegative with a zero diagonal."""
    logs = np.zeros(len(M))
    if not (M.max(initial=0.0) < 1e100 and M[M > 0].min(initial=1.0) > 1e-100):
        logs = _equalise(M, 1)  # the squares would leave the range of floats
        M = M * np.exp(logs)[:, None] / np.exp(logs)
    return logs + _equalise(M * M, 2)


def _equalise(powers: Floats, power: int) -> Floats:
    scales = np.ones(len(powers))
    for _ in range(_SWEEPS):
        rows, columns = scales * (powers @ (1.0 / scales)), (scales @ powers) / scales
        step = np.log(columns) - np.log(rows)
        step[~np.isfinite(step)] = 0.0
        if np.abs(step).max(initial=0.0) < 0.01:
            break
        # A full step of 1/2, taken by all at once, would swing on a bipartite graph.
        scales = np.clip(scales * np.exp(0.35 * step), 1e-200, 1e200)
    return np.log(scales) / power


def _reaches_all(M: Floats) -> bool:
    """Whether node 0 reaches all others in a few steps; if not, the full test decides."""
    reached = np.arange(len(M)) == 0
    for _ in range(6):
        reached = reached | (M @ reached > 0)
    return bool(reached.all())


def _offsets(links: Floats, sizes: NDArray[np.intp]) -> Floats:
    """A log scale for each component, given the log of the largest entry of each link."""
    present, levels = np.isfinite(links), []
    waiting = present.sum(axis=1)
    while len(ready := np.flatnonzero(waiting == 0)):
        levels.append(ready)
        waiting -= present[:, ready].sum(axis=1)
        waiting[ready] = -1
    weak = max(np.log(_COUPLING), -_WIDEST / len(levels))
    spread = 0.25 * np.log(sizes)  # about the norm of a block, over its largest entry
    offsets = np.zeros(len(links))
    for ready in levels[1:]:
        strongest = (links[ready] + spread[ready, None] + spread - offsets).max(axis=1)
        offsets[ready] = np.minimum(weak - strongest, 0.0)
    return offsets
