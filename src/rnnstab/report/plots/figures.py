"""The figures of a report's page, as SVG. They hold no text of the user's."""

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rnnstab.budget import Budget
from rnnstab.checking.result import Report
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.proofs import Witness
from rnnstab.report.plots.style import BLUE, GREY, ORANGE, PALE, styled
from rnnstab.report.text.use import played
from rnnstab.report.text.wording import under, unit_name
from rnnstab.running.long_runs import (
    Feed,
    Model,
    affordable_steps,
    chunks,
    play,
    playing,
    repeating,
)

_POINTS, _MOST_STEPS, _LARGEST = 1200, 2**18, 1e100
_SWINGS = 60  # so many can be seen; thousands are a blot
_DB_SHOWN = (-120, 60)


class Picture(NamedTuple):
    title: str
    caption: str
    svg: bytes


def pictures(report: Report) -> list[Picture]:
    """Every figure that the report has material for."""
    drawings = (_trigger, _aging, _context, _witness, _warmup, _merging, _eigenvalues)
    with styled():
        return [picture for draw in drawings for picture in draw(report)]


def _axes(xlabel: str, ylabel: str) -> Axes:
    axes = Figure(figsize=(4.8, 2.9)).add_axes((0.17, 0.16, 0.79, 0.79))
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.locator_params("x", nbins=5)
    return axes


def _picture(axes: Axes, title: str, caption: str) -> Picture:
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
    stream = io.BytesIO()
    axes.figure.savefig(stream, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return Picture(title, caption, stream.getvalue())


def _plot(axes: Axes, series: Array, color: str, label: str | None = None) -> None:
    """A long series is thinned to each bin's extremes, which keeps its envelope."""
    series = np.where(np.abs(series) < _LARGEST, series, np.nan)
    steps = np.arange(1, len(series) + 1)
    if len(series) > _POINTS:
        space = np.geomspace if axes.get_xscale() == "log" else np.linspace
        edges = np.unique(space(1, len(series), _POINTS // 2).astype(int)) - 1
        ends = np.fmin.reduceat(series, edges), np.fmax.reduceat(series, edges)
        steps, series = np.repeat(edges + 1, 2), np.column_stack(ends).ravel()
    axes.plot(steps, series, color=color, label=label)


class _Probe(NamedTuple):
    """The one number to plot: the model's output if it has just one, else an entry of the state."""

    net: Model
    entry: int | None

    @classmethod
    def telling_apart(cls, net: Model, a: Array, b: Array, u: Array) -> "_Probe":
        plain = net.has_readout and net.output_size == 1 and np.isfinite([a, b]).all()
        if plain and abs(net.output(a, u) - net.output(b, u))[0] > 1e-9:
            return cls(net, None)
        return cls(net, int(np.nan_to_num(np.abs(a - b)).argmax()))

    @property
    def name(self) -> str:
        return "output" if self.entry is None else unit_name(self.net, self.entry)

    def along(self, x: Array, feed: Feed, steps: int) -> Array:
        if self.entry is None:
            pieces = play(self.net, x, feed, 0, _affordable(self.net, steps))
            return np.concatenate([piece.outputs[:, 0] for piece in pieces])
        runs = _run(self.net, x, feed, steps)
        return np.concatenate([states[:, self.entry].copy() for _, states in runs])


def _affordable(net: Model, steps: int) -> int:
    """As many of the steps as a figure can afford."""
    return min(steps, _MOST_STEPS, affordable_steps(net, Budget(0.5)))


def _run(net: Model, x: Array, feed: Feed, steps: int) -> Iterator[tuple[Array, Array]]:
    return chunks(net, x, feed, 0, _affordable(net, steps))


def _witness(report: Report) -> Iterator[Picture]:
    net, proof = report.network, report.verdict.proof
    if not isinstance(proof, Witness) or not isinstance(net, Network):
        return
    net = proof.subject(net)
    feed, first, held = repeating(proof.inputs), proof.states[0], under(proof.inputs)
    if proof.kind == "two_orbits":
        probe = _Probe.telling_apart(net, first, proof.states[1], proof.inputs[-1])
        axes = _axes("step", probe.name)
        # Replayed from the proof, since rounding would in time push a run off a repelling orbit.
        times = np.arange(1, 4 * proof.period + 37)
        if proof.period == 1:
            times = np.arange(1, min(max(40, (report.warmup_steps or 0) // 2), 5000) + 1)
            for share in np.linspace(0, 1, 8)[1:-1]:
                between = first + share * (proof.states[1] - first)
                _plot(axes, probe.along(between, feed, len(times)), PALE)
        for orbit, color, label in zip(proof.orbits, (BLUE, ORANGE), "AB", strict=True):
            period = probe.along(orbit[0], feed, proof.period)
            _plot(axes, period[(times - 1) % len(period)], color, f"from start {label}")
        others = " Grey runs start between them." if proof.period == 1 else ""
        yield _picture(axes, "The witness", f"Two runs{held} that never meet.{others}")
    elif proof.kind == "repelling":
        axes = _axes("step", "distance from the orbit")
        axes.set_yscale("log")
        _plot(axes, _departure(net, proof), ORANGE)
        yield _picture(axes, "The witness", f"A run{held} leaves the orbit that it started beside.")
    else:
        axes = _axes("step", "largest entry of the state")
        axes.set_yscale("symlog")
        runs = _run(net, first, feed, 200)
        _plot(axes, np.concatenate([np.abs(states).max(axis=1) for _, states in runs]), ORANGE)
        yield _picture(axes, "The witness", f"A run{held} that grows without bound.")
    if proof.period > 1 and net.input_size:
        axes = _axes("step", "input")
        for channel in proof.inputs.T[:6]:
            axes.stairs(np.tile(channel, 2), baseline=None)
        yield _picture(
            axes,
            "The witness's input",
            "Two periods." if net.input_size <= 6 else "Two periods of 6 channels.",
        )


def _departure(net: Model, proof: Witness) -> Array:
    """The distance from the orbit of a run that starts 1e-9 from it, until well after it leaves."""
    orbit, gaps = proof.orbits[0], np.zeros(0)
    x = orbit[0] + 1e-9 * np.random.default_rng(0).standard_normal(net.state_size)
    for _, states in _run(net, x, repeating(proof.inputs), _MOST_STEPS):
        on_orbit = repeating(orbit)(len(gaps) + 1, len(gaps) + len(states) + 1)
        gaps = np.concatenate([gaps, np.abs(states - on_orbit).max(axis=1)])
        if (left := np.flatnonzero(gaps > 1e-3)).size and len(gaps) > 2 * left[0] + 20:
            return gaps[: 2 * left[0] + 20]
    return gaps


def _trigger(report: Report) -> Iterator[Picture]:
    net, trigger = report.network.as_run, report.trigger
    if trigger is None:
        return
    if not len(trigger.pulse):
        probe = _Probe.telling_apart(net, net.reset_state, trigger.other.last, trigger.hold[-1])
        axes = _axes("step", probe.name)
        series = probe.along(net.reset_state, repeating(trigger.hold), trigger.hold_steps)
        _plot(axes, _first_swings(series, 4 * _SWINGS * len(trigger.hold)), ORANGE)
        yield _picture(axes, "The trigger", f"The run from the reset state{under(trigger.hold)}.")
        return
    probe = _Probe.telling_apart(net, trigger.home.last, trigger.other.last, trigger.hold[-1])
    axes, signal = _axes("step", probe.name), trigger.signal
    axes.axvspan(0, len(trigger.pulse), color=GREY, alpha=0.15, linewidth=0)
    runs = [
        probe.along(net.reset_state, feed, len(signal))
        for feed in (repeating(trigger.hold), playing(signal))
    ]
    for series, color, label in zip(runs, (BLUE, ORANGE), ("without", "with"), strict=True):
        _plot(axes, series, color, f"{label} the pulse")
    # The pulse may be far larger than the lasting difference, which is the point.
    tails = np.concatenate([series[-max(1, len(series) // 3) :] for series in runs])
    if 0 < (span := np.ptp(tails)) < np.ptp(np.concatenate(runs)) / 5:
        axes.set_ylim(tails.min() - 2 * span, tails.max() + 2 * span)
    caption = "From the reset state. The pulse (shaded) changes where the run ends."
    yield _picture(axes, "The trigger", caption)


def _warmup(report: Report) -> Iterator[Picture]:
    net, u, last = report.network.as_run, report.rest_input, report.settling.last
    warmup, drift = report.settling.warmup_steps, report.settling.drift
    if warmup == 0 or report.resets_itself:
        return
    probe = _Probe.telling_apart(net, net.reset_state, last.last, u)
    probe = probe if drift is None else _Probe(net, int(drift.units[0]))
    steps = last.stop if drift else 2000 if warmup is None else warmup + warmup // 5 + 2
    axes = _axes("step", probe.name)
    series = probe.along(net.reset_state, repeating(u[None]), steps)
    if warmup is None and drift is None:
        series = _first_swings(series, _SWINGS)
    if len(series) > 200 and warmup is not None:
        axes.set_xscale("log")
    _plot(axes, series, BLUE)
    if warmup is not None and warmup <= len(series):
        axes.axvline(warmup, color=GREY, linestyle=":", label="warmed up")
    yield _picture(axes, "After a reset", f"The run from the reset state{under(u[None])}.")


def _first_swings(series: Array, count: int) -> Array:
    turns = np.flatnonzero(np.diff(np.diff(series) > 0))
    return series[: turns[count]] if len(turns) > count else series


def _level_axes(report: Report, xlabel: str) -> Axes:
    axes = _axes(xlabel, "error in the output, dB")
    axes.axhline(
        report.use.within_db, color=GREY, linestyle=":", label=f"{report.use.within_db:g} dB"
    )
    return axes


def _plot_levels(axes: Axes, times: Array, levels: Array, color: str, label: str | None) -> None:
    axes.plot(times, np.clip(levels, *_DB_SHOWN), color=color, label=label)


def _aging(report: Report) -> Iterator[Picture]:
    use, rate = report.use, report.sample_rate
    if use.aging is None or report.resets_itself:
        return
    axes = _level_axes(report, f"{'seconds' if rate else 'steps'} since the reset")
    for aging, color, label in (
        (use.aging, ORANGE, played(report)),
        (use.silence, BLUE, "at rest"),
    ):
        if aging is not None:  # a run that repeats keeps its last level to the end
            ages = np.append(aging.ages, aging.steps if aging.repeats else aging.ages[-1])
            levels = np.append(aging.levels, aging.db)
            _plot_levels(axes, ages / (rate or 1), levels, color, label)
    axes.set_xlim(left=0)
    caption = f"Each pass over the looped input against the first, down to {_DB_SHOWN[0]} dB."
    yield _picture(axes, "Aging", caption)


def _context(report: Report) -> Iterator[Picture]:
    context = report.use.context
    if context is None:
        return
    axes = _level_axes(report, "steps of context")
    axes.set_xscale("log")
    _plot_levels(axes, context.lags.astype(float), context.levels, BLUE, None)
    if report.window is not None:
        axes.axvline(report.window, color=ORANGE, linestyle="--", label="window")
    caption = (
        f"A run reset so many steps earlier, against the unbroken run, under {played(report)}."
    )
    yield _picture(axes, "Context", caption)


def _merging(report: Report) -> Iterator[Picture]:
    merging = report.driven.merging
    axes = _axes("step", "distance from the reset run")
    axes.set_yscale("log")
    gaps = np.clip(merging.gaps, 1e-5 * report.tol, _LARGEST)
    for gap, met in zip(gaps.T, gaps[-1] <= report.tol, strict=True):
        axes.plot(merging.times, gap, color=BLUE if met else ORANGE, alpha=0.6, linewidth=1)
    axes.axhline(report.tol, color=GREY, linestyle=":", label="tolerance")
    drive = "the same input" if report.driven.samples is None else "your data"
    title = "Runs stay apart" if merging.apart else "Runs merge"
    yield _picture(axes, title, f"Runs from random starts, all under {drive}.")


def _eigenvalues(report: Report) -> Iterator[Picture]:
    net, proof = report.network, report.at_rest.proof
    eigenvalues, where = report.eigenvalues, "the rest state"
    wanted = eigenvalues is None and Budget(0.5).affords_eigenvalues(net.state_size)
    still = isinstance(proof, Witness) and proof.kind != "escape" and proof.period == 1
    if wanted and still and isinstance(proof, Witness) and isinstance(net, Network):
        eigenvalues = np.linalg.eigvals(net.jacobian(proof.states[0], proof.inputs[0]))
        where = "the witness's equilibrium"
    if eigenvalues is None:
        return
    axes, circle = _axes("real part", "imaginary part"), np.exp(2j * np.pi * np.linspace(0, 1, 181))
    axes.plot(circle.real, circle.imag, color=GREY, linewidth=0.8)
    outside = np.abs(eigenvalues) >= 1
    for chosen, color in ((~outside, BLUE), (outside, ORANGE)):
        points = eigenvalues[chosen]
        axes.plot(points.real, points.imag, ".", color=color)
    axes.set_aspect("equal", adjustable="datalim")
    caption = f"Of the Jacobian at {where}. Near the unit circle is slow; outside it repels."
    yield _picture(axes, "Eigenvalues at rest", caption)
