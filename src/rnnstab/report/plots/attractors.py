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
    is_smooth,
    portrait_axes,
    principal_frame,
    unit_circle,
)
from rnnstab.report.plots.style import GREY, drawing
from rnnstab.report.text.attractors import period_phrase
from rnnstab.report.text.wording import unit_name
from rnnstab.running.long_runs import chunks, repeating
from rnnstab.storage import PathLike

_RUNS, _RUN_STEPS = 16, 300
_TURNS, _FEWEST_SHOWN, _CHAOS_SHOWN = 3, 20, 100  # of a run or an attractor, that are drawn


def plot_attractors(found: Attractors, path: PathLike | None = None) -> Figure:
    """The attractors in principal components, beside an output over time and their multipliers.

    Faint lines are runs on their way. `path` may end in .png, .svg or .pdf.
    """
    if not isinstance(found, Attractors):
        raise InputError(f"Plot the result of attractors, not a {type(found).__name__}.")
    listed = [*found, *found.unreached]
    with drawing(path, (9.6, 5)) as figure:
        panels = figure.add_gridspec(2, 2, width_ratios=(6, 5))
        if listed:
            _portrait(figure, panels[:, 0], found, listed)
            _over_time(figure.add_subplot(panels[0, 1]), listed)
            _multipliers(figure.add_subplot(panels[1, 1]), listed)
        else:
            _portrait(figure, panels[:, :], found, listed)
    return figure


def _portrait(figure: Figure, panel: Any, found: Attractors, listed: Sequence[Attractor]) -> None:
    net, runs = found.network, _runs(found)
    colours = [colour(end) if end >= 0 else GREY for end in found.ends[:_RUNS]]
    if net.state_size == 1:  # it has no plane, so time is the other axis
        axes = figure.add_subplot(panel, xlabel="step", ylabel=unit_name(net, 0))
        for run, own in zip(runs[: 2 * _FEWEST_SHOWN].swapaxes(0, 1), colours, strict=True):
            axes.plot(run, ".-" if is_smooth(run, 0.75) else ".", color=own, lw=0.6, ms=3)
    else:
        clouds = [(attractor.states, 1.0) for attractor in listed] + [(_finite(runs), 1e-3)]
        axes, frame = portrait_axes(figure, panel, principal_frame(net, clouds, 3))
        for k, attractor in enumerate(listed):
            draw_attractor(axes, attractor, frame, colour(k))
        if any(attractor.moves for attractor in listed):
            axes.margins(0.1)
            axes.autoscale_view()
            axes.autoscale(False)  # the starts lie far out, and would dwarf the attractors
        ends = [found[end] if end >= 0 else None for end in found.ends[:_RUNS]]
        draw_runs(axes, frame, first_turns(runs, ends), colours)
    axes.set_title("Attractors" if listed else "Runs, which reached no attractor")


def label(number: int, attractor: Attractor) -> str:
    period = period_phrase(attractor)
    return f"{number}: {attractor.kind}" + (period and f"\nperiod {period}")


def draw_attractor(axes: Any, attractor: Attractor, frame: Frame, own: str) -> None:
    places = frame.project(attractor.states)
    style = {"color": own, "zorder": 3}
    if attractor.kind == Kind.POINT:
        axes.plot(*places[:1].T, "o", markersize=7, markeredgecolor="white", **style)
        return
    if not is_smooth(places) or attractor.kind == Kind.CONTINUUM:
        size = 5 if len(places) <= 64 else 1.8
        axes.plot(*places.T, "o", markersize=size, markeredgewidth=0, **style)
    elif attractor.kind == Kind.CYCLE:
        axes.plot(*np.vstack([places, places[0]]).T, linewidth=1.8, **style)
    else:
        one_curve = attractor.kind == Kind.CIRCLE and len(attractor.input) == 1
        axes.plot(*places.T, linewidth=1.8 if one_curve else 0.5, **style)


def first_turns(runs: Array, ends: Sequence[Attractor | None]) -> Array:
    """The runs, of which those to an oscillation turn to NaN before they would smear it."""
    shown = runs.copy()
    for k, attractor in enumerate(ends):
        if attractor is not None and attractor.moves:
            shown[max(int(_TURNS * (attractor.period or 0)), _FEWEST_SHOWN) :, k] = np.nan
    return shown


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
    axes.locator_params(axis="x", integer=True)
    net, every = listed[0].network, np.vstack([attractor.outputs for attractor in listed])
    output = int(np.ptp(every, axis=0).argmax())
    spans = (_TURNS * (a.period or 0) + _CHAOS_SHOWN * (a.kind == Kind.CHAOS) for a in listed)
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
