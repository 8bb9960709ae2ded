"""What a report warns of, and what it suggests doing."""

from collections.abc import Collection, Iterator

import numpy as np

from rnnstab.checking.result import Report
from rnnstab.dynamics.measure.settling import Drift, Ending
from rnnstab.networks.closed_loop import ClosedLoop
from rnnstab.phrases import at_least, at_most, counted
from rnnstab.proofs import Status
from rnnstab.report.text.rollouts import loop_advice
from rnnstab.report.text.wording import duration, measured_under, unit_name

_NAMED_UNITS = 2


def warnings(report: Report) -> Iterator[str]:
    """What would surprise someone who has read only the verdict."""
    driven, box, drive = report.driven, report.verdict.box, measured_under(report)
    if report.settling.rounding_decides:
        yield (
            "Rounding decides the run from the reset state: a change in its last digit sends it "
            "elsewhere, so another runtime may rest, and warm up, differently (measured)."
        )
    if report.settling.drift is not None and not report.resets_itself:
        yield _drifting(report, report.settling.drift, " at rest")
    if driven.drift and (drive or report.settling.drift is None) and not report.resets_itself:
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
        ends = f"{at_least(driven.span.low.min(), 2)}:{at_most(driven.span.high.max(), 2)}"
        yield f"The verdict does not cover all your data, as --input-range={ends} would."
    if not box.holds(report.rest_input):
        yield "The rest input lies outside the inputs that the verdict covers."
    if driven.samples is not None and driven.exponent.steps < driven.samples:
        used = f"{driven.exponent.steps:,} of {driven.samples:,}"
        yield f"Time allowed the exponent only the first {used} samples."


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
    verdict, kinds = report.verdict, {finding.kind for finding in report.findings}
    if report.out_of_time:
        yield f"Time ran out before measuring {', '.join(report.out_of_time)}. Raise --time-limit."
    elif report.settling.ending == Ending.UNFINISHED and not report.resets_itself:
        yield "To follow the run until it rests, raise --time-limit or --tol."
    if report.use.probed and report.use.aging is not None:
        yield "Levels are against the output under a built-in probe. For real ones, give --data."
    if not report.is_audio:
        yield from loop_advice(report)
    if isinstance(report.network, ClosedLoop):  # a verdict's advice is to mend an open model
        if verdict.status != Status.STABLE and report.rollouts is None:
            yield "`rnnstab attractors`, with the same options, lists where the loop's runs end."
    elif verdict.status == Status.UNDECIDED and verdict.advice:
        yield " ".join(verdict.advice)
    else:
        yield from verdict.advice
    starts = report.quiet_state is not None or ("click" in kinds and report.rest_state is not None)
    wanted = {"rest_state": starts, "trigger": report.trigger, "proof": verdict.proof}
    unsaved = [key for key, held in wanted.items() if held and key not in saved]
    if options := [f"--save-{key.replace('_', '-')} FILE" for key in unsaved]:
        yield f"To keep what was found, add {', '.join(options)}."
