"""The plot of fixed points, with their modes and the runs between them."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rnnstab.budget import Budget
from rnnstab.data import read_data
from rnnstab.dynamics.fixed_points.result import FixedPoints, Kind
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.proofs import Box
from rnnstab.report.plots.attractors import draw_attractor, first_turns
from rnnstab.report.plots.canvas import (
    INK,
    MARKS,
    MOST_NAMED,
    Frame,
    draw_runs,
    portrait_axes,
    principal_frame,
    square_around,
    unit_circle,
)
from rnnstab.report.plots.destinations import Destinations, members
from rnnstab.report.plots.style import GREY, PALE, drawing
from rnnstab.running.long_runs import affordable_steps, chunks, playing, repeating
from rnnstab.storage import PathLike

_RUNS, _MOST_STEPS, _MOST_MODES, _NUMBERED = 24, 2000, 64, 30
_LARGEST = 1e6  # times the fixed points' size: a run beyond it would hide all else


def plot_fixed_points(
    found: FixedPoints, path: PathLike | None = None, *, data: Any = None
) -> Figure:
    """Fixed points, slow points, modes and runs in principal components, beside the eigenvalues.

    The runs are on `data`, (steps, inputs) or (steps, trials, inputs), or else from the search's
    starts under the constant input, in the colour of the attractor that each ends on. `path`
    may end in .png, .svg or .pdf.
    """
    if not isinstance(found, FixedPoints):
        raise InputError(f"Plot the result of fixed_points, not a {type(found).__name__}.")
    with drawing(path, (10, 5.2)) as figure:
        panels = figure.add_gridspec(1, 2, width_ratios=(3, 2))
        left, right = panels[0], panels[1]
        runs, places = _runs(found, data), Destinations(found)
        if found.network.state_size == 1:
            _velocity(figure.add_subplot(left), found, places)
        else:
            clouds = [(members(found), 1.0), (_late(runs), 1.0), *places.clouds]
            axes, frame = portrait_axes(figure, left, principal_frame(found.network, clouds, 3))
            if data is None:
                _settling_runs(axes, frame, runs, places)
            else:
                draw_runs(axes, frame, runs, [GREY] * runs.shape[1], label="runs on the data")
            _portrait(axes, found, frame, runs, places)
        _spectra(figure.add_subplot(right), found, places)
    return figure


def _runs(found: FixedPoints, data: Any) -> Array:
    """(steps, runs, states), with NaN once a run has escaped."""
    net = found.network
    if data is None:
        x = np.clip(found.starts[-_RUNS:], net.domain.low, net.domain.high)
        slowest = np.abs(found.time_constants[:, 0]).clip(max=_MOST_STEPS).max(initial=0.0)
        feed, steps = repeating(np.tile(found.input, (1, len(x), 1))), 200 + int(5 * slowest)
    else:
        samples = read_data(data, net, Box(found.input, found.input), trials=True).samples
        if not samples.size:
            raise InputError("The data is empty, or the network takes no input.")
        samples = samples.reshape(len(samples), -1, net.input_size)[:, :_RUNS]
        x, feed, steps = (
            np.tile(net.reset_state, (samples.shape[1], 1)),
            playing(samples),
            len(samples),
        )
    steps = min(steps, _MOST_STEPS, max(affordable_steps(net, Budget(1.0), len(x)), 50))
    runs = np.concatenate([x[None], *(states for _, states in chunks(net, x, feed, 0, steps))])
    sizes = np.abs(runs).max(axis=2)
    if not (sizes < _LARGEST * np.abs(found.states).max(initial=1.0)).all():
        runs[~(sizes < 3 * max(np.abs(found.states).max(initial=1.0), sizes[0].max()))] = np.nan
    return runs


def _late(runs: Array) -> Array:
    """The states after the first steps, which mostly shed the noise of the starts."""
    states = runs[min(3, len(runs) - 1) :].reshape(-1, runs.shape[2])
    late: Array = np.random.default_rng(0).permutation(states[np.isfinite(states).all(axis=1)])
    return late


def _settling_runs(axes: Any, frame: Frame, runs: Array, places: Destinations) -> None:
    ends = places.ends(runs[0]).tolist()
    shown = first_turns(runs, [places.attractors.get(end) for end in ends])
    draw_runs(axes, frame, shown, [places.colour(end) for end in ends])


def _portrait(
    axes: Any, found: FixedPoints, frame: Frame, runs: Array, places: Destinations
) -> None:
    for count, (end, attractor) in enumerate(places.attractors.items()):
        draw_attractor(axes, attractor, frame, places.colour(end))
        if count < MOST_NAMED:
            axes.plot([], [], color=places.colour(end), linewidth=1.8, label=places.name(end))
    reach = 0.06 * np.ptp(square_around(frame.project(np.vstack([members(found), _late(runs)])))[0])
    for k in np.argsort(found.unstable_modes, kind="stable")[:_MOST_MODES]:
        unstable, modes = found.unstable_modes[k], found.modes(k)
        color, name = (INK, "unstable modes") if unstable else (GREY, "slowest mode")
        for j in range(0 if found.on_kink[k] else min(max(unstable, 1), 3)):
            # A complex pair spans a plane: its real part, and its conjugate's imaginary part.
            mode = modes[:, j].imag if found.eigenvalues[k, j].imag < 0 else modes[:, j].real
            ends = found.states[k] + np.outer([-reach, reach], mode / np.linalg.norm(mode))
            axes.plot(*frame.project(ends).T, color=color, linewidth=1, label=name, zorder=2)
    if len(slow := found.slow_points):
        axes.plot(*frame.project(slow).T, "+", color=GREY, label="slow point", zorder=2)
    draw_points(axes, found, frame, places)
    axes.set_title("Fixed points, modes and runs")


def draw_points(axes: Any, found: FixedPoints, frame: Frame, places: Destinations) -> None:
    """A mark for each kind, in ink. Only an attractor has a colour."""
    for kind, mark in MARKS.items():
        rows = [k for k, own in enumerate(found.kinds) if own == kind]
        if rows:
            shown = [found.continua[k] if kind == Kind.CONTINUUM else found.states[k] for k in rows]
            spots = frame.project(np.vstack(shown))  # type: ignore[arg-type]
            axes.plot(*spots.T, linestyle="", label=kind, zorder=3, **mark)
    for k in np.flatnonzero(found.attracting).tolist():
        spot = frame.project(found.states[k : k + 1]).T
        axes.plot(*spot, "o", color=places.colour(k), markersize=8, mec="white", zorder=3)
    numbered = found.attracting | (len(found) <= _NUMBERED)
    for k in np.flatnonzero(numbered)[:_NUMBERED]:
        axes.text(*frame.project(found.states[k]), f"  {k}", fontsize=7, va="bottom", zorder=4)


def _velocity(axes: Any, found: FixedPoints, places: Destinations) -> None:
    """One state has no plane, but its whole map fits in a plot."""
    low, high = square_around(members(found))[0]
    x = np.linspace(low, high, 400)[:, None]
    axes.axhline(0, color=PALE, linewidth=0.8)
    axes.plot(x, found.network.step(x, found.input) - x, color=GREY)
    draw_points(axes, found, Frame(np.zeros(1), np.array([[1.0], [0.0]]), [], np.ones(1)), places)
    axes.set(xlabel="state", ylabel="change in a step", title="Fixed points")


def _spectra(axes: Any, found: FixedPoints, places: Destinations) -> None:
    unit_circle(axes, "Eigenvalues and the unit circle")
    size = 2.5 if found.eigenvalues.size > 200 else 5
    for kind, mark in reversed(MARKS.items()):
        rows = [k for k, own in enumerate(found.kinds) if own == kind and not found.on_kink[k]]
        for k in rows[:_MOST_MODES]:
            style = mark | {"color": places.colour(k)} if found.attracting[k] else mark
            values = found.eigenvalues[k]
            axes.plot(values.real, values.imag, linestyle="", markersize=size, mew=0.6, **style)
    if len(found):  # a leak crowds them all near 1
        shown = np.append(found.eigenvalues, 1.0)
        extent = square_around(np.column_stack([shown.real, shown.imag]), 0.55)
        axes.set(xlim=extent[0], ylim=extent[1])
