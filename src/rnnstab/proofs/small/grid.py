"""Narrow a region of a few states on a grid, until a test of contraction passes there.

If every run ends up within a set of cells, it ends up within those that the set's image touches.
The box around the cells that are left is convex and in time holds every run for good, which is all
that the tests of contraction need. It can then be given a new grid.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.program.evaluation import enclose, enclose_step
from rnnstab.proofs.fields import number, require
from rnnstab.proofs.stable.gain import MaxNorm
from rnnstab.proofs.stable.metric import Metric
from rnnstab.proofs.stable.quadratic import Quadratic
from rnnstab.proofs.stable.regions import Region

MAX_AXES, MAX_CELLS, MAX_GRIDS = 4, 2**17, 24
_MAX_PRUNINGS = 100
_BATCH_ENTRIES = 2**15


@dataclass(frozen=True, eq=False)
class Grids(Metric):
    """How many cells each grid has along an axis, and the metric that contracts after the last."""

    sizes: tuple[int, ...]
    metric: Metric

    @property
    def method(self) -> str:
        return f"subdivision, then {self.metric.method}"

    def check(self, region: Region, rate: float) -> None:
        require(isinstance(self.sizes, tuple | list), "it has no list of grids")
        require(len(self.sizes) <= MAX_GRIDS, f"it has more than {MAX_GRIDS} grids")
        require(type(self.metric) in (MaxNorm, Quadratic), "its metric is of no known kind")
        for size in self.sizes:
            region = narrowed(region, int(number(size, "grid's size", 1, MAX_CELLS)))
        self.metric.check(region, rate)


def axes_of(region: Region) -> NDArray[np.intp]:
    """The states that have more than one value."""
    return np.flatnonzero(region.states.low < region.states.high)


@quiet
def narrowed(region: Region, size: int) -> Region:
    """A box within the region that every run ends up in, though a run may first pass through it.

    Its `rounds` go up by the steps within which runs from the region are in it for good.
    """
    axes, box = axes_of(region), region.states
    fits = 0 < len(axes) <= MAX_AXES and size ** len(axes) <= MAX_CELLS
    require(fits and np.isfinite(box.high - box.low).all(), "its grid does not fit the region")
    edges = np.linspace(box.low[axes], box.high[axes], size + 1, axis=1)
    edges = np.sort(np.clip(edges, box.low[axes, None], box.high[axes, None]))
    edges[:, 0], edges[:, -1] = box.low[axes], box.high[axes]

    def spanning(first: NDArray[np.intp], last: NDArray[np.intp]) -> Interval:
        low, high = (np.tile(end, (first.shape[1], 1)) for end in (box.low, box.high))
        low[:, axes] = np.take_along_axis(edges, first, axis=1).T
        high[:, axes] = np.take_along_axis(edges, last + 1, axis=1).T
        return Interval(low, high)

    def touched(cells: NDArray[np.intp]) -> NDArray[np.intp]:
        """The first and last cell, along each axis, that each cell's image touches."""
        image = enclose_step(region.program, spanning(cells, cells), region.inputs)
        ends = np.array(
            [
                np.broadcast_to(end, (cells.shape[1], len(box.low)))
                for end in (image.low, image.high)
            ]
        )
        found = [np.searchsorted(e[1:-1], ends[..., a]) for e, a in zip(edges, axes, strict=True)]
        return np.stack(found, axis=1)

    cells = np.indices((size,) * len(axes)).reshape(len(axes), -1)
    batches = np.array_split(cells, 1 + cells.shape[1] * len(box.low) // _BATCH_ENTRIES, axis=1)
    targets = np.concatenate([touched(batch) for batch in batches], axis=2)
    rounds = region.rounds
    for _ in range(_MAX_PRUNINGS):
        keep = _covered(targets, size)[tuple(cells)]
        if keep.all():
            break
        cells, targets, rounds = cells[:, keep], targets[..., keep], rounds + 1
        require(keep.any(), "no run stays in its region")
    states = spanning(cells.min(axis=1, keepdims=True), cells.max(axis=1, keepdims=True))[0]
    registers = enclose(region.program, states, region.inputs)
    return replace(region, rounds=rounds, states=states, registers=registers)


def _covered(ranges: NDArray[np.intp], size: int) -> NDArray[np.bool_]:
    """The cells in any of the ranges (first and last, axis, range), by summing their corners."""
    axes = ranges.shape[1]
    shape = (size + 1,) * axes
    counts = np.zeros(np.prod(shape), np.intp)
    for corner in itertools.product((0, 1), repeat=axes):
        index = np.ravel_multi_index([ranges[end, a] + end for a, end in enumerate(corner)], shape)
        counts += (-1) ** sum(corner) * np.bincount(index, minlength=len(counts))
    counts = counts.reshape(shape)
    for axis in range(axes):
        counts = counts.cumsum(axis)
    return counts > 0
