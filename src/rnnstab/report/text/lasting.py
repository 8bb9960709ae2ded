"""Findings on what a model goes on doing under a held input: a latch, an oscillation, an escape."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rnnstab.checking.finding import Finding, Reached
from rnnstab.checking.result import Report
from rnnstab.intervals import Array
from rnnstab.networks import ClosedLoop, Network
from rnnstab.phrases import counted
from rnnstab.report.text.wording import duration, held_at, level, pitch, values

if TYPE_CHECKING:
    from rnnstab.dynamics.measure.severity import Scan, Severity

_LOWEST_WHISTLE = 0.007  # cycles a step: 300 Hz at the usual rates
_LISTED_SPANS = 3
_NEAR = 0.01  # of a latch's shift


def lasting_finding(report: Report, found: Severity) -> Finding:
    effect, trigger = found.effect, found.trigger
    reached: Reached = "trigger" if trigger is not None or effect.from_reset else "no"
    size_db = report.db(effect.power)
    causes = [_over_knobs(report, found), _over_levels(report, found), _onset(report, found)]
    in_data = found.in_data is not None or _is_forecast(report, found)
    return Finding(
        effect.kind,
        effect.size,
        size_db,
        "data" if in_data else reached,
        what=_what(report, found, level(size_db)),
        cause=" ".join(filter(None, [*causes, _in_data(report, found)])),
        cure=" ".join(_cures(report, found)) or None,
        frequency=effect.frequency,
        signal=None if trigger is None else trigger.signal,
    )


def _is_forecast(report: Report, found: Severity) -> bool:
    """Whether a forecast that starts from the data goes flat at a latch's other level."""
    if report.rollouts is None or found.effect.kind != "latch" or not found.effect.size:
        return False
    near, other = _NEAR * found.effect.size, found.effect.outputs[1].ravel()
    flat = (end.value for end in report.rollouts.endings if end.kind == "flat")
    return any(
        v is not None and v.shape == other.shape and abs(v - other).max() < near for v in flat
    )


def _what(report: Report, found: Severity, db: str) -> str:
    effect = found.effect
    where = held_at(report, effect.hold)
    if effect.kind == "drift":
        return f"The {'output' if effect.size else 'state'} can grow without bound{where}."
    if effect.kind == "latch":
        if not effect.size:
            return f"The state can stay in two places{where}, though the output is the same."
        home, other = (values(output) for output in effect.outputs)
        levels = f": {other} in place of {home}" * (len(effect.hold) == effect.outputs[0].size == 1)
        return f"The output can stay shifted by {effect.size:.2g}{db}{where}{levels}."
    verb, cycles = "oscillates", effect.frequency or 0.0
    if report.is_audio:
        verb = "whistles" if cycles >= _LOWEST_WHISTLE else "hums"
    beside = ", beside its own response" * (len(effect.hold) > 1)
    return (
        f"It {verb} at {pitch(report, cycles)}, {effect.size:.3g} peak to peak{db}{where}{beside}."
    )


def _over_knobs(report: Report, found: Severity) -> str:
    scan = found.settings
    if scan is None or not len(scan.hits):
        return ""
    knobs, worst = np.flatnonzero(report.knobs), int(scan.sizes.argmax())
    at_worst = f"worst at {values(scan.inputs[worst, knobs], 2)} ({scan.sizes[worst]:.2g})"
    if len(knobs) == 1:
        return f"It does so with the knob {_spans(scan, knobs[0])}, {at_worst}."
    return f"It does so at {len(scan.hits)} of {len(scan.sizes)} knob settings tried, {at_worst}."


def _over_levels(report: Report, found: Severity) -> str:
    scan = found.levels
    if scan is None:
        return ""
    moved, worst = _moved(scan), int(scan.sizes.argmax())
    if len(moved) > 1:
        return f"So do {len(scan.hits)} of {len(scan.sizes)} multiples of that input."
    at_rest = scan.sizes[_strengths(report, scan).argmin()] > 0
    return (
        f"{'It comes' if at_rest else 'Only'} under such inputs: constants {_spans(scan, moved[0])}"
        f", worst at {scan.inputs[worst, moved[0]]:.2g} ({scan.sizes[worst]:.2g})."
    )


def _moved(scan: Scan) -> NDArray[np.intp]:
    return np.flatnonzero(np.ptp(scan.inputs, axis=0))


def _strengths(report: Report, scan: Scan) -> Array:
    """How far each input is from rest, on the channels that the scan moves."""
    strengths: Array = np.abs(scan.inputs - report.rest_input)[:, _moved(scan)].max(axis=1)
    return strengths


def _spans(scan: Scan, channel: int) -> str:
    """Such as `at -0.8 and from 0.52 to 0.65`."""
    rows = sorted(zip(scan.inputs[:, channel], scan.sizes > 0, strict=True))
    runs = [list(run) for hit, run in itertools.groupby(rows, lambda row: row[1]) if hit]
    ends = [(f"{run[0][0]:.2g}", f"{run[-1][0]:.2g}") for run in runs]
    if len(ends) > _LISTED_SPANS:
        return f"here and there from {ends[0][0]} to {ends[-1][1]}"
    return " and ".join(f"at {a}" if a == b else f"from {a} to {b}" for a, b in ends)


def _onset(report: Report, found: Severity) -> str:
    effect, trigger = found.effect, found.trigger
    if effect.from_reset:
        return (
            "That input alone starts it from reset."
            if effect.hold.any()
            else "It starts by itself."
        )
    if trigger is None and not report.network.input_size:
        return "That depends on where the run starts."
    if trigger is None:
        return "No input was found that brings it on from reset."
    moved = trigger.channels
    where = f" on input {moved[0]}" if len(moved) == 1 < report.network.input_size else ""
    turns = ", which turns a knob," if report.knobs[moved].any() else ""
    return (
        f"A pulse{where} of {duration(len(trigger.pulse), report.sample_rate)} with peak "
        f"{np.abs(trigger.pulse[:, moved]).max(initial=0):.2g}{turns} brings it on from reset."
    )


def _in_data(report: Report, found: Severity) -> str:
    if report.driven.samples is None:
        return ""
    if found.in_data is None:
        return "Your data was not seen to get there."
    return f"Your data gets there after {duration(found.in_data, report.sample_rate)}."


def _cures(report: Report, found: Severity) -> Iterator[str]:
    """Every cure that was measured to work on this finding, and then the tool that suits it."""
    effect = found.effect
    if effect.calm is not None and effect.calm is report.quiet_state:
        yield "Start from the quiet state that was found: the run from there stays at rest."
    elif found.trigger is not None and not effect.from_reset:
        yield "A reset undoes it."
    if (scan := found.levels) is not None:
        strengths = _strengths(report, scan)
        safe = strengths[strengths < strengths[scan.sizes > 0].min()]
        if safe.any() and len(moved := _moved(scan)) > 1:  # only its multiples were tried
            share = safe.max() / np.abs(effect.hold[0] - report.rest_input)[moved].max()
            yield f"Keep that input to {share:.0%} of its size: no such multiple brought it on."
        elif safe.any():
            limit, tried = f"{safe.max():.3g}", counted(len(safe), "such level")
            steady = "a steady input" + " (DC)" * report.is_audio
            yield f"Keep {steady} within {limit} of rest: {tried} did not bring it on."
    elif (scan := found.settings) is not None and (spared := int((scan.sizes == 0).sum())):
        yield f"The other {counted(spared, 'knob setting')} tried did not have it."
    if isinstance(report.network, Network) and not isinstance(report.network, ClosedLoop):
        # Repair keeps the outputs, which a run that grows for ever may not have.
        tool = "stabilize" if effect.kind == "drift" else "repair"
        yield f"To change the weights against it, try `rnnstab {tool}`."
