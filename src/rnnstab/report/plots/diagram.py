"""The bifurcation diagram of a sweep."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from rnnstab.dynamics.fixed_points.result import FixedPoints, Kind
from rnnstab.dynamics.fixed_points.velocity import squared_distances
from rnnstab.dynamics.sweep import Sweep
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.report.plots.canvas import MARKS, principal_frame
from rnnstab.report.plots.style import GREEN, GREY, PALE, RED, drawing
from rnnstab.storage import PathLike

_STATUSES = {"stable": GREEN, "unstable": RED, "undecided": PALE, "failed": "black"}


class _Column(NamedTuple):
    value: float
    found: FixedPoints


def plot_sweep(result: Sweep, path: PathLike | None = None) -> Figure:
    """The fixed points along the parameter, over their spectral radii and the verdicts.

    A point's height is the output if there is just one, and else the first principal component.
    """
    if not isinstance(result, Sweep):
        raise InputError(f"Plot the result of sweep, not a {type(result).__name__}.")
    net, stations = result.network, sorted(result, key=lambda station: station.value)
    columns = [_Column(s.value, s.points) for s in stations if s.points is not None]
    with drawing(path, (7.5, 6)) as figure:
        top, middle, band = figure.subplots(3, sharex=True, height_ratios=(12, 5, 0.8))
        frame = principal_frame(net, [(found.states, 1.0) for _, found in columns], 1)
        by_output = net.has_readout and net.output_size == 1

        def height(found: FixedPoints, states: Array) -> Array:
            return (net.output(states, found.input) if by_output else frame.project(states))[:, 0]

        _branches(top, columns, [height(found, found.states) for _, found in columns])
        _branches(middle, columns, [np.abs(found.eigenvalues[:, 0]) for _, found in columns])
        for value, found in columns:
            for members in (own for own in found.continua if own is not None):
                top.plot([value] * len(members), height(found, members), ".", color=GREEN, ms=3)
        top.set_ylabel("output" if by_output else frame.names[0])
        middle.axhline(1, color=GREY, linewidth=0.8, linestyle=":")
        middle.set_ylabel("max |eigenvalue|")
        for status, color in _STATUSES.items():
            if at := [station.value for station in stations if station.status == status]:
                band.plot(at, [0] * len(at), "s", color=color, markersize=5, label=status)
        band.set(xlabel=result.name, yticks=[0], yticklabels=["verdict"])
        band.spines["left"].set_visible(False)
    return figure


def _branches(axes: Any, columns: list[_Column], heights: list[Array]) -> None:
    """Mark the points, and join those of a kind that are each other's nearest at the next value."""
    placed = list(zip(columns, heights, strict=True))
    lines: dict[Kind, list[Any]] = {kind: [] for kind in MARKS}
    for ((x, a), ys), ((next_x, b), next_ys) in itertools.pairwise(placed):
        if len(a) and len(b):
            gaps = squared_distances(a.states, b.states)
            for i, j in enumerate(gaps.argmin(axis=1)):
                if gaps[:, j].argmin() == i and a.kinds[i] == b.kinds[j]:
                    lines[a.kinds[i]].append([(x, ys[i]), (next_x, next_ys[j])])
    for kind, mark in MARKS.items():
        spots = [
            (x, y) for (x, f), ys in placed for y, k in zip(ys, f.kinds, strict=True) if k == kind
        ]
        if spots:
            axes.add_collection(LineCollection(lines[kind], colors=mark["color"], linewidths=0.8))
            axes.plot(*np.transpose(spots), linestyle="", markersize=3.5, label=kind, **mark)
