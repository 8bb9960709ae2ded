"""The bifurcation diagram of a sweep."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from rnnstab.dynamics.attractors.branches import Branch
from rnnstab.dynamics.attractors.result import Attractor
from rnnstab.dynamics.fixed_points.result import FixedPoints, Kind
from rnnstab.dynamics.fixed_points.velocity import squared_distances
from rnnstab.dynamics.sweep import Sweep
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.report.plots.canvas import MARKS, colour, principal_frame
from rnnstab.report.plots.style import GREEN, GREY, PALE, RED, drawing
from rnnstab.storage import PathLike

_MOST_BANDS = 8  # in the legend
_SHORT_CYCLE, _DOTS = 16, 200  # states that are drawn one by one: of a cycle, and of chaos
_STATUSES = {"stable": GREEN, "unstable": RED, "undecided": PALE, "failed": "black"}


class _Column(NamedTuple):
    value: float
    found: FixedPoints


def plot_sweep(result: Sweep, path: PathLike | None = None) -> Figure:
    """The fixed points along the parameter and the other attractors, over their figures.

    A point's height is the output if there is just one, and else the first principal component.
    """
    if not isinstance(result, Sweep):
        raise InputError(f"Plot the result of sweep, not a {type(result).__name__}.")
    net, stations = result.network, sorted(result, key=lambda station: station.value)
    columns = [_Column(s.value, s.points) for s in stations if s.points is not None]
    moving = [attractor for station in stations for attractor in station.moving]
    timed = any(attractor.period for attractor in moving)
    with drawing(path, (7.5, 6 + 1.2 * timed)) as figure:
        ratios = (12, *[4] * timed, 4, 0.8)
        top, *periods, middle, band = figure.subplots(
            len(ratios), sharex=True, height_ratios=ratios
        )
        clouds = [(found.states, 1.0) for _, found in columns] + [(a.states, 1.0) for a in moving]
        frame = principal_frame(net, clouds, 1)
        by_output = net.has_readout and net.output_size == 1

        def height(found: FixedPoints, states: Array) -> Array:
            return (net.output(states, found.input) if by_output else frame.project(states))[:, 0]

        def heights(attractor: Attractor) -> Array:
            return (attractor.outputs if by_output else frame.project(attractor.states))[:, 0]

        _attractors(top, periods, result.branches, heights)
        _branches(top, columns, [height(found, found.states) for _, found in columns])
        _branches(middle, columns, [np.abs(found.eigenvalues[:, 0]) for _, found in columns])
        for value, found in columns:
            for members in (own for own in found.continua if own is not None):
                top.plot([value] * len(members), height(found, members), ".", color=GREY, ms=3)
        top.set_ylabel("output" if by_output else frame.names[0])
        middle.axhline(1, color=GREY, linewidth=0.8, linestyle=":")
        middle.set_ylabel("max |eigenvalue|")
        for status, color in _STATUSES.items():
            if at := [station.value for station in stations if station.status == status]:
                band.plot(at, [0] * len(at), "s", color=color, markersize=5, label=status)
        band.set(xlabel=result.name, yticks=[0], yticklabels=["verdict"])
        band.spines["left"].set_visible(False)
    return figure


def _attractors(
    axes: Any, periods: list[Any], branches: list[Branch], heights: Callable[[Attractor], Array]
) -> None:
    """Each branch in its own colour: points as dots, and oscillations as the band they fill."""
    moving = [branch for branch in branches if branch.attractors[0].moves]
    resting = [branch for branch in branches if not branch.attractors[0].moves]
    for number, (values, attractors) in enumerate([*moving, *resting]):
        own, levels = colour(number), [heights(attractor) for attractor in attractors]
        kinds = ", ".join(dict.fromkeys(attractor.kind for attractor in attractors))
        ends = np.array([(level.min(), level.max()) for level in levels])
        if number >= len(moving):
            if attractors[0].repeats:
                axes.plot(values, ends[:, 0], "o-", color=own, markersize=4.5, mew=0, zorder=3)
            continue
        name = kinds if number < _MOST_BANDS else None
        axes.fill_between(values, *ends.T, color=own, alpha=0.12, linewidth=0)
        axes.plot(values, ends, color=own, linewidth=1.2)
        axes.plot([], [], color=own, linewidth=3, label=name and f"{number}: {name}")
        for value, attractor, level in zip(values, attractors, levels, strict=True):
            few = attractor.repeats and len(level) <= _SHORT_CYCLE
            if few or attractor.kind == "chaos" or len(values) == 1:
                dots = level[:_DOTS]
                axes.plot([value] * len(dots), dots, "o", color=own, ms=3 if few else 1, mew=0)
        for panel in periods:
            lengths = [attractor.period or np.nan for attractor in attractors]
            panel.plot(values, lengths, "o-", color=own, markersize=3, mew=0, linewidth=0.8)
            panel.set_ylabel("period, steps")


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
