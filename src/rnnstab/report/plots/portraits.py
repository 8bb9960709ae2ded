"""Plots of fixed points: with their modes and runs, and with their basins."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from rnnstab.arguments import whole
from rnnstab.budget import Budget
from rnnstab.data import read_data
from rnnstab.dynamics.fixed_points.domains import ELSEWHERE, MOVING
from rnnstab.dynamics.fixed_points.result import FixedPoints, Kind
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.proofs import Box
from rnnstab.report.plots.canvas import MARKS, Frame, principal_frame
from rnnstab.report.plots.style import BLUE, GREY, ORANGE, PALE, drawing
from rnnstab.running.long_runs import affordable_steps, chunks, playing, repeating
from rnnstab.storage import PathLike

_RUNS, _MOST_STEPS, _MOST_MODES, _NUMBERED = 24, 2000, 64, 30
_LARGEST = 1e6  # times the fixed points' size: a run beyond it would hide all else


def plot_fixed_points(
    found: FixedPoints, path: PathLike | None = None, *, data: Any = None
) -> Figure:
    """Fixed points, slow points, modes and runs in principal components, beside the eigenvalues.

    The runs are on `data`, (steps, inputs) or (steps, trials, inputs), or else from the search's
    starts under the constant input. `path` may end in .png, .svg or .pdf.
    """
    _check(found)
    with drawing(path, (10, 5.2)) as figure:
        panels = figure.add_gridspec(1, 2, width_ratios=(3, 2))
        left, right = panels[0], panels[1]
        runs = _runs(found, data)
        if found.network.state_size == 1:
            _velocity(figure.add_subplot(left), found)
        else:
            frame = principal_frame(found.network, [(_members(found), 1), (_late(runs), 1)], 3)
            flat = len(frame.names) < 3 or frame.shares[2] < 0.05
            frame = frame._replace(directions=frame.directions[: 2 if flat else 3])
            axes = figure.add_subplot(left, projection=None if flat else "3d")
            _portrait(axes, found, frame, runs, "runs" if data is None else "runs on the data")
        _spectra(figure.add_subplot(right), found)
    return figure


def plot_basins(
    found: FixedPoints, path: PathLike | None = None, *, resolution: int | None = None
) -> Figure:
    """Colour a grid of starts by the fixed point that each run comes to.

    With over two states the grid is a slice: the plane of the attractors' principal components.
    """
    _check(found)
    net = found.network
    default = int(np.clip(400 / np.sqrt(net.state_size), 24, 200))  # each start costs a run
    side = default if resolution is None else whole(resolution, "resolution", 2, 1000)
    with drawing(path, (6.4, 6)) as figure:
        clouds = [(found.states[found.attracting], 1.0), (_members(found), 0.1)]
        frame = principal_frame(net, [*clouds, (_late(_runs(found, None)), 1e-3)], 2)
        ticks = [
            np.linspace(low, high, side) for low, high in _extent(frame.project(_members(found)))
        ]
        grid = np.stack(np.meshgrid(*ticks), axis=-1)
        starts = np.clip(frame.origin + grid @ frame.directions, net.domain.low, net.domain.high)
        ends = found.domains(starts.reshape(-1, net.state_size)).ends.reshape(-1, side)
        axes = figure.add_subplot(xlabel=frame.names[0], ylabel="".join(frame.names[1:]))
        across = ticks[-1][[0, -1]] if len(ticks) > 1 else (-1, 1)
        extent = (ticks[0][0], ticks[0][-1], across[0], across[1])
        image = _colours(axes, ends)
        axes.imshow(image, origin="lower", extent=extent, aspect="auto", interpolation="nearest")
        if len(ticks) == 1:
            frame = frame._replace(directions=np.array([[1.0], [0.0]]))
            axes.set_yticks([])
        _points(axes, found, frame)
        sliced = ", in a slice; the points are projected onto it" * (net.state_size > 2)
        axes.set_title(f"Where runs end{sliced}")
    return figure


def _check(found: object) -> None:
    if not isinstance(found, FixedPoints):
        raise InputError("Plot the result of fixed_points, not a " + type(found).__name__ + ".")


def _members(found: FixedPoints) -> Array:
    return np.vstack([found.states, *(own for own in found.continua if own is not None)])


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


def _extent(places: Array, margin: float = 0.7) -> Array:
    """A square around the places, as (low, high) for each axis."""
    places = places if len(places) else np.zeros((1, places.shape[1]))
    middle, reach = (
        0.5 * (places.min(axis=0) + places.max(axis=0)),
        margin * np.ptp(places, axis=0).max(),
    )
    reach = reach or max(1.0, np.abs(middle).max())
    return np.column_stack([middle - reach, middle + reach])


def _portrait(axes: Any, found: FixedPoints, frame: Frame, runs: Array, label: str) -> None:
    for run in frame.project(runs).swapaxes(0, 1):
        axes.plot(*run.T, color=PALE, linewidth=0.7, label=label, zorder=1)
    reach = 0.06 * np.ptp(_extent(frame.project(np.vstack([_members(found), _late(runs)])))[0])
    for k in np.argsort(found.unstable_modes, kind="stable")[:_MOST_MODES]:
        unstable, modes = found.unstable_modes[k], found.modes(k)
        color, name = (ORANGE, "unstable modes") if unstable else (BLUE, "slowest mode")
        for j in range(0 if found.on_kink[k] else min(max(unstable, 1), 3)):
            # A complex pair spans a plane: its real part, and its conjugate's imaginary part.
            mode = modes[:, j].imag if found.eigenvalues[k, j].imag < 0 else modes[:, j].real
            ends = found.states[k] + np.outer([-reach, reach], mode / np.linalg.norm(mode))
            axes.plot(*frame.project(ends).T, color=color, linewidth=1, label=name, zorder=2)
    if len(slow := found.slow_points):
        axes.plot(*frame.project(slow).T, "+", color=GREY, label="slow point", zorder=2)
    _points(axes, found, frame)
    axes.set(
        **{
            f"{axis}label": name
            for axis, name in zip("xyz", frame.names[: len(frame.directions)], strict=False)
        }
    )
    axes.locator_params(nbins=5)
    axes.set_title("Fixed points, modes and runs")


def _points(axes: Any, found: FixedPoints, frame: Frame) -> None:
    for kind, mark in MARKS.items():
        rows = [k for k, own in enumerate(found.kinds) if own == kind]
        if rows:
            shown = [found.continua[k] if kind == Kind.CONTINUUM else found.states[k] for k in rows]
            places = frame.project(np.vstack(shown))  # type: ignore[arg-type]
            axes.plot(*places.T, linestyle="", label=kind, zorder=3, **mark)
    numbered = found.attracting | (len(found) <= _NUMBERED)
    for k in np.flatnonzero(numbered)[:_NUMBERED]:
        axes.text(*frame.project(found.states[k]), f"  {k}", fontsize=7, va="bottom", zorder=4)


def _velocity(axes: Any, found: FixedPoints) -> None:
    """One state has no plane, but its whole map fits in a plot."""
    low, high = _extent(_members(found))[0]
    x = np.linspace(low, high, 400)[:, None]
    axes.axhline(0, color=PALE, linewidth=0.8)
    axes.plot(x, found.network.step(x, found.input) - x, color=GREY)
    _points(axes, found, Frame(np.zeros(1), np.array([[1.0], [0.0]]), [], np.ones(1)))
    axes.set(xlabel="state", ylabel="change in a step", title="Fixed points")


def _spectra(axes: Any, found: FixedPoints) -> None:
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 2001))
    axes.plot(circle.real, circle.imag, color=GREY, linewidth=0.8)
    for kind, mark in reversed(MARKS.items()):
        rows = [k for k, own in enumerate(found.kinds) if own == kind and not found.on_kink[k]]
        values = found.eigenvalues[rows[:_MOST_MODES]].ravel()
        size = 2 if found.eigenvalues.size > 200 else 6
        axes.plot(values.real, values.imag, ".", color=mark["color"], markersize=size)
    if len(found):  # a leak crowds them all near 1
        shown = np.append(found.eigenvalues, 1.0)
        extent = _extent(np.column_stack([shown.real, shown.imag]), 0.55)
        axes.set(xlim=extent[0], ylim=extent[1])
    axes.locator_params(nbins=5)
    axes.set(
        xlabel="real part",
        ylabel="imaginary part",
        title="Eigenvalues and the unit circle",
        aspect="equal",
    )


def _colours(axes: Any, ends: Any) -> Array:
    """The picture of these ends. Each colour goes into the legend."""
    image, reached = np.ones((*ends.shape, 3)), np.unique(ends)
    palette = colormaps["tab10" if len(reached) <= 10 else "tab20"]
    others = {MOVING: ("#ffffff", "not settled"), ELSEWHERE: (PALE, "stops elsewhere")}
    for number, end in enumerate(reached.tolist()):
        tint = 0.55 + 0.45 * np.array(palette(number % palette.N)[:3])
        color, label = others.get(end, (tuple(tint), f"to point {end}"))
        image[ends == end] = to_rgb(color)
        if len(reached) <= 20 or end < 0:
            axes.plot([], [], "s", color=color, markeredgecolor=GREY, markersize=9, label=label)
    return image
