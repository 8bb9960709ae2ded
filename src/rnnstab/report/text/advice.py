"""What a report warns of, and what it suggests doing."""

from collections.abc import Collection, Iterator

import numpy as np

from rnnstab.checking.result import Report
from rnnstab.dynamics.measure.settling import Drift, Ending
from rnnstab.phrases import counted
from rnnstab.report.text.rollouts import loop_advice
from rnnstab.report.text.wording import duration, measured_under, unit_name

_NAMED_UNITS = 4


def warnings(report: Report) -> Iterator[str]:
    """What would surprise someone who has read only the verdict."""
    driven, box, drive = report.driven, report.verdict.box, measured_under(report)
    if report.settling.rounding_decides:
        yield (
            "Rounding decides the run from the reset state: a change in its last digit sends it "
            "elsewhere, so another runtime may rest, and warm up, differently (measured)."
        )
    if report.settling.drift is not None:
        yield _drifting(report, report.settling.drift, " at rest")
    if driven.drift is not None and (drive or report.settling.drift is None):
        yield _drifting(report, driven.drift, drive)
    if report.eigenvalues is not None and np.abs(report.eigenvalues).max() > 1 + 1e-9:
        yield "The rest state repels: the run stays on it only until something disturbs it."
    if report.basin is not None and report.basin.stopped and report.at_rest.proof is None:
        yield "Some random starts came to rest away from the rest state (measured, not proved)."
    if driven.exponent.overflowed:
        yield f"The state overflowed{drive} after {counted(driven.exponent.steps, 'step')}."
    elif (driven.exponent.value or 0) > 0 and driven.merging.memory_steps is None:
        yield (
            f"Small differences grew{drive} (measured), so runtimes that round differently may "
            "give different outputs."
        )
    if not box.holds(np.array([driven.span.low, driven.span.high])):
        yield f"Your data has {driven.span}, which the verdict does not cover."
    if not box.holds(report.rest_input):
        yield "The rest input lies outside the inputs that the verdict covers."
    if driven.samples is not None and driven.exponent.steps < driven.samples:
        yield f"Only the first {driven.exponent.steps:,} of {driven.samples:,} samples were used."


def _drifting(report: Report, drift: Drift, where: str) -> str:
    units = [
        f"{unit_name(report.network, int(unit))} is at {value:,.5g} and moves {speed:+.2g} a step"
        for unit, value, speed in zip(
            drift.units[:_NAMED_UNITS], drift.values, drift.per_step, strict=False
        )
    ]
    more = len(drift.units) - len(units)
    listed = "; ".join(units + [f"and {more} more"] * bool(more))
    after = duration(drift.steps, report.sample_rate)
    return f"The state is still drifting{where} after {after}: {listed} (measured)."


def next_steps(report: Report, saved: Collection[str] = ()) -> Iterator[str]:
    """What to do about the findings, having `saved` a "proof", "rest_state" or "trigger"."""
    verdict, steps = report.verdict, report.warmup_steps
    if report.rest_state is not None and report.settling.warmup_steps != 0:
        how = "" if "rest_state" in saved else " (--save-rest-state FILE)"
        wait = f", or discard the first {counted(steps, 'output')}" if steps else ""
        yield f"To avoid a transient (a click) after a reset, start from the rest state{how}{wait}."
    if report.settling.ending == Ending.UNFINISHED:
        yield "To follow the run until it rests, raise --time-limit or --tol."
    if report.drift is not None:
        yield "Limit the drift: reset the state regularly, clip the cell, or train on longer runs."
    if report.trigger is not None:
        how = "" if "trigger" in saved else " (--save-trigger FILE)"
        yield f"To see the other attractor in your own runtime, reset it and play the trigger{how}."
    yield from loop_advice(report.network, report.rollouts is not None)
    yield from verdict.advice
    if verdict.proof is not None and "proof" not in saved:
        yield "To keep the proof, add --save-proof FILE; `rnnstab verify` checks it again."
