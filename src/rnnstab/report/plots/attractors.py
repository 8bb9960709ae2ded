"""Attractors, each in its own colour: in the state space, in time, and by their multipliers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rnnstab.dynamics.attractors.result import Attractor, Attractors
from rnnstab.dynamics.attractors.traps import Kind
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.report.plots.canvas import (
    MOST_NAMED,
    Frame,
    colour,
    draw_runs,
    portrait_axes,
    principal_frame,
    unit_circle,
)
from rnnstab.report.plots.style import GREY, PALE, drawing
from rnnstab.report.text.attractors import period_phrase
from rnnstab.report.text.wording import unit_name
from rnnstab.running.long_runs import chunks, repeating
from rnnstab.storage import PathLike

_SMOOTH = 0.3  # of its extent: a run whose steps are longer is drawn as dots, not as a line
_RUNS, _RUN_STEPS = 16, 300
_TURNS, _FEWEST_SHOWN, _CHAOS_SHOWN = 3, 20, 300  # in the plot over time


def plot_attractors(found: Attractors, path: PathLike | None = None) -> Figure:
    """The attractors in principal components, beside an output over time and their multipliers.

    Faint lines are runs on their way. `path` may end in .png, .svg or .pdf.
    """
    if not isinstance(found, Attractors):
        raise InputError(f"Plot the result of attractors, not a {type(found).__name__}.")
    net, listed = found.network, [*found, *found.unreached]
    with drawing(path, (9.6, 5)) as figure:
        panels = figure.add_gridspec(2, 2, width_ratios=(6, 5))
        runs = _runs(found)
        if net.state_size > 1:
            clouds = [(a.states, 1.0) for a in listed] + [(_finite(runs), 1e-3)]
            axes, frame = portrait_axes(figure, panels[:, 0], principal_frame(net, clouds, 3))
        else:  # one state has no plane, so time is the other axis
            axes = figure.add_subplot(panels[:, 0], xlabel="step", ylabel=unit_name(net, 0))
            frame = None
        colours = [colour(end) if end >= 0 else PALE for end in found.ends[:_RUNS]]
        if frame is None:
            for run, own in zip(runs.swapaxes(0, 1), colours, strict=True):
                axes.plot(run[: 3 * _FEWEST_SHOWN], color=own, linewidth=0.7)
        else:
            for k, attractor in enumerate(listed):
                draw_attractor(axes, attractor, frame, colour(k))
            if any(attractor.moves for attractor in listed):
                axes.margins(0.1)
                axes.autoscale_view()
                axes.autoscale(False)  # the starts lie far out, and would dwarf the attractors
            draw_runs(axes, frame, runs, colours)
        axes.set_title("Attractors" if listed else "No attractor was found")
        _over_time(figure.add_subplot(panels[0, 1]), listed)
        _multipliers(figure.add_subplot(panels[1, 1]), listed)
    return figure


def label(number: int, attractor: Attractor) -> str:
    period = period_phrase(attractor)
    return f"{number}: {attractor.kind}" + (period and f"\nperiod {period}")


def draw_attractor(axes: Any, attractor: Attractor, frame: Frame, own: str, **more: Any) -> None:
    places = frame.project(attractor.states)
    style = {"color": own, "zorder": 3} | more
    if attractor.kind == Kind.POINT:
        axes.plot(*places[:1].T, "o", markersize=7, markeredgecolor="white", **style)
        return
    strides = np.linalg.norm(np.diff(places, axis=0), axis=1)
    smooth = strides.max(initial=0.0) < _SMOOTH * np.ptp(places, axis=0).max()
    if not smooth or attractor.kind == Kind.CONTINUUM:
        size = 5 if len(places) <= 64 else 1.8
        axes.plot(*places.T, "o", markersize=size, markeredgewidth=0, **style)
    elif attractor.kind == Kind.CYCLE:
        axes.plot(*np.vstack([places, places[0]]).T, linewidth=1.8, **style)
    else:
        one_curve = attractor.kind == Kind.CIRCLE and len(attractor.input) == 1
        axes.plot(*places.T, linewidth=1.8 if one_curve else 0.5, **style)


def _runs(found: Attractors) -> Array:
    """(steps, runs, states), with NaN once a run is far out."""
    x, feed = found.starts[:_RUNS], repeating(found.input)
    later = (states for _, states in chunks(found.network, x, feed, 0, _RUN_STEPS))
    runs = np.concatenate([x[None], *later])
    size = max([np.abs(x).max(), *(np.abs(attractor.states).max() for attractor in found)])
    runs[~(np.abs(runs).max(axis=2) <= 3 * size)] = np.nan
    return runs


def _finite(runs: Array) -> Array:
    states: Array = runs[np.isfinite(runs).all(axis=2)]
    return states


def _over_time(axes: Any, listed: Sequence[Attractor]) -> None:
    """The output that differs most, over a few turns of the slowest attractor."""
    axes.set(xlabel="step", title="On each attractor")
    if not listed:
        return
    net, every = listed[0].network, np.vstack([attractor.outputs for attractor in listed])
    output = int(np.ptp(every, axis=0).argmax())
    spans = (_TURNS * a.period if a.period else _CHAOS_SHOWN for a in listed)
    steps = np.arange(int(max(_FEWEST_SHOWN, *spans)) + 1)
    for k, attractor in enumerate(listed):
        values = attractor.outputs[:, output]
        if attractor.kind == Kind.CONTINUUM:
            axes.axhspan(values.min(), values.max(), color=colour(k), alpha=0.25, linewidth=0)
            values = values[:0]
        values = values[steps % len(values)] if attractor.repeats else values[: len(steps)]
        name = label(k, attractor) if k < MOST_NAMED else None
        axes.plot(values, color=colour(k), linewidth=1.2, label=name)
    hidden = net.spans[-1].start + output
    axes.set_ylabel(f"output {output}" if net.has_readout else unit_name(net, hidden))


def _multipliers(axes: Any, listed: Sequence[Attractor]) -> None:
    """Of points and cycles in the complex plane. Without any, the Lyapunov exponents."""
    shown = list(enumerate(listed[:MOST_NAMED]))
    if all(attractor.repeats for _, attractor in shown):
        unit_circle(axes, "Floquet multipliers")
        for k, attractor in reversed(shown):
            values = attractor.multipliers
            axes.plot(values.real, values.imag, "o", color=colour(k), ms=3 + min(k, 3), mew=0)
        return
    axes.axhline(0, color=GREY, linewidth=0.8)
    for k, attractor in reversed(shown):
        leading = attractor.exponents[:8]
        ranks = np.arange(1, len(leading) + 1)
        axes.plot(ranks, leading, "o-", color=colour(k), ms=3 + min(k, 3), mew=0, linewidth=0.6)
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="rank", ylabel="growth a step", title="Lyapunov exponents")
