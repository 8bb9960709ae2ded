"""A report in words. The terminal and the page both lay out these sections."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from rnnstab.dynamics.settling import Drift, Ending
from rnnstab.intervals import Array
from rnnstab.proofs import Certificate, Witness
from rnnstab.report.result import Report
from rnnstab.report.states import unit_name
from rnnstab.report.wording import architecture, at_least, at_most, counted, duration, under, values
from rnnstab.search import Verdict

Row: TypeAlias = tuple[str, str]  # a label, which may be empty, and its sentences

_LONG_WARMUP = 1000
_NAMED_UNITS = 4


class Findings(NamedTuple):
    """`scope` follows the status in the headline. The first section has no title."""

    status: str
    scope: str
    meaning: str
    sections: list[tuple[str, list[Row]]]


def findings(report: Report) -> Findings:
    sections = [
        ("", [*_answers(report), *(("Warning", warning) for warning in warnings(report))]),
        ("Evidence", list(_evidence(report))),
        ("What next", [("", step) for step in next_steps(report)]),
        (
            "What was read",
            [("", f"{architecture(report.network)}."), *(("", n) for n in report.notes)],
        ),
    ]
    present = [(title, rows) for title, rows in sections if rows]
    return Findings(str(report.verdict.status), _scope(report), _meaning(report), present)


def _scope(report: Report) -> str:
    box = report.verdict.box
    return f"for {box} to the recurrent block" if report.network.input_size else "with no inputs"


def _meaning(report: Report) -> str:
    proof = report.verdict.proof
    if isinstance(proof, Certificate):
        inputs = "" if report.verdict.box.is_point else ", whatever the input does in that range"
        return f"Proved: the network forgets where it started{inputs}."
    if not isinstance(proof, Witness):
        return (
            "Neither stability nor instability was proved. This does not mean that it is unstable."
        )
    if proof.kind == "escape":
        return f"Proved:{under(proof.inputs)} a run grows without bound."
    thing = "equilibrium" if proof.period == 1 else "periodic orbit"
    if proof.kind == "repelling":
        return (
            f"Proved:{under(proof.inputs)} it has a repelling {thing}, so runs that start almost "
            "together move apart."
        )
    things = "equilibria" if proof.period == 1 else "periodic orbits"
    pair = _two_outputs(report, proof.states, proof.inputs[-1])
    outputs = "" if pair is None else f" (with outputs {pair[0]} and {pair[1]})"
    return (
        f"Proved:{under(proof.inputs)} it has two {things}{outputs}, so what it does can depend "
        "forever on what came before."
    )


def _two_outputs(report: Report, states: Array, u: Array) -> list[str] | None:
    """The outputs at two states, if the model has one output and it tells them apart."""
    if not report.network.has_readout or report.network.output_size > 1:
        return None
    pair = [values(output) for output in report.network.output(states, u)]
    return None if pair[0] == pair[1] else pair


def _answers(report: Report) -> Iterator[Row]:
    yield "DC offset", _offset(report)
    yield "Warm-up", _warmup(report)
    merging, rate = report.driven.merging, report.sample_rate
    if merging.memory_steps is None:
        found = (
            f"{merging.apart} of {merging.gaps.shape[1]} runs from random starts were still apart "
            f"from the reset one after {duration(merging.steps, rate)}"
        )
    else:
        found = f"{duration(merging.memory_steps, rate)} until random starts are forgotten"
    yield "Memory", f"{found} (measured{_drive(report)})."


def _drive(report: Report) -> str:
    if report.driven.samples is not None:
        return " under your data"
    return "" if report.driven.span.is_point else " under noise"


def _offset(report: Report) -> str:
    net, last, held = report.network, report.settling.last, under(report.rest_input[None])
    if report.rest_output is not None:
        return f"{values(report.rest_output)} at rest{held} (measured)."
    if report.rest_state is not None:
        hidden = values(net.output(report.rest_state, report.rest_input))
        return f"No readout is known. At rest{held} the block puts out {hidden} (measured)."
    after = f"after {duration(last.stop, report.sample_rate)}"
    if report.settling.ending == Ending.OVERFLOWS:
        return f"None: the run from the reset state{held} overflows (measured)."
    doings = {Ending.DRIFTS: "drifting", Ending.OSCILLATES: "oscillating"}
    doing = doings.get(report.settling.ending, "settling when the time ran out,")
    output = values(net.output(last.last, report.rest_input))
    now = f", with the output at {output}" if net.has_readout else ""
    return f"Unknown: the run from the reset state{held} was still {doing} {after}{now} (measured)."


def _warmup(report: Report) -> str:
    steps, rate = report.warmup_steps, report.sample_rate
    if steps is None:
        return f"More than {duration(report.settling.last.stop, rate)}, if it ever ends (measured)."
    how = "proved" if report.warmup_is_proved else "measured"
    return f"{duration(steps, rate)} from the reset state to within {report.tol:g} of rest ({how})."


def warnings(report: Report) -> Iterator[str]:
    """What would surprise someone who has read only the verdict."""
    driven, box = report.driven, report.verdict.box
    for drift, where in ((report.settling.drift, " at rest"), (driven.drift, _drive(report))):
        if drift is not None and (where or not report.settling.drift):
            yield _drifting(report, drift, where)
    if report.eigenvalues is not None and np.abs(report.eigenvalues).max() > 1 + 1e-9:
        yield "The rest state repels: the run stays on it only until something disturbs it."
    if report.basin is not None and report.basin.stopped and report.at_rest.proof is None:
        yield "Some random starts came to rest away from the rest state (measured, not proved)."
    if driven.exponent.overflowed:
        yield f"The state overflowed{_drive(report)} after {counted(driven.exponent.steps, 'step')}."
    elif (driven.exponent.value or 0) > 0 and driven.merging.memory_steps is None:
        yield (
            f"Small differences grew{_drive(report)} (measured), so runtimes that round "
            "differently may give different outputs."
        )
    if not box.holds(np.array([driven.span.low, driven.span.high])):
        yield f"Your data has {driven.span}, which the verdict does not cover."
    if not box.holds(report.rest_input):
        yield "The rest input lies outside the inputs that the verdict covers."
    if driven.samples is not None and driven.exponent.steps < driven.samples:
        yield f"Only the first {driven.exponent.steps:,} of {driven.samples:,} samples were used."


def _drifting(report: Report, drift: Drift, where: str) -> str:
    units = [
        f"{unit_name(report.network, unit)} is at {value:.4g} and moves {speed:+.2g} a step"
        for unit, value, speed in zip(*(part[:_NAMED_UNITS] for part in drift[:3]), strict=True)  # type: ignore[index]
    ]
    more = len(drift.units) - len(units)
    listed = "; ".join(units + [f"and {more} more"] * bool(more))
    after = duration(drift.steps, report.sample_rate)
    return f"The state is still drifting{where} after {after}: {listed} (measured)."


def _evidence(report: Report) -> Iterator[Row]:
    verdict, at_rest = report.verdict, report.at_rest
    yield "Verdict", _proof(verdict)
    if at_rest.proof is not verdict.proof or not verdict.box.is_point:
        same = at_rest.proof is verdict.proof and verdict.proof is not None
        found = "By the same proof." if same else _proof(at_rest)
        yield (
            "At rest",
            f"{str(at_rest.status).capitalize()}{under(report.rest_input[None])}. {found}",
        )
    if report.rest_state is not None and (sentences := _rest_state(report)):
        yield "Rest state", sentences
    if (basin := report.basin) is not None:
        moving = basin.starts - basin.reached - basin.stopped
        fates = [f" {basin.stopped} came to rest elsewhere."] * bool(basin.stopped)
        fates += [f" {moving} had not settled in {counted(basin.steps, 'step')}."] * bool(moving)
        yield (
            "Other starts",
            f"{basin.reached} of {basin.starts} random starts reach the rest state: at least "
            f"{at_least(100 * basin.lower_bound, 3)}% with 95% confidence (measured).{''.join(fates)}",
        )
    if (trigger := report.trigger) is not None:
        ends = np.array([trigger.home.last, trigger.other.last])
        steady = max(trigger.home.width, trigger.other.width) < 1e-4
        pair = _two_outputs(report, ends, trigger.hold[-1]) if steady else None
        outputs = "" if pair is None else f", with the output at {pair[1]} and not {pair[0]}"
        yield (
            "Trigger",
            f"After a pulse of {duration(len(trigger.pulse), report.sample_rate)} with peak "
            f"{np.abs(trigger.pulse).max():.3g}, the run{under(trigger.hold)} ends in another "
            f"attractor than without it{outputs} (measured).",
        )
    if (exponent := report.lyapunov_exponent) is not None:
        steps = counted(report.driven.exponent.steps, "step")
        shown = (
            "-inf (gaps vanish outright)" if exponent == -math.inf else f"{exponent:+.3g} a step"
        )
        yield "Exponent", f"Largest Lyapunov exponent {shown} (measured{_drive(report)}, {steps})."


def _proof(verdict: Verdict) -> str:
    reason = f"{verdict.reason[:1].upper()}{verdict.reason[1:]}"
    if verdict.proof is None:
        return f"{reason}."
    method = f"{verdict.method}, " if isinstance(verdict.proof, Certificate) else ""
    return f"{reason} ({method}verified with rounding included)."


def _rest_state(report: Report) -> str:
    sentences = []
    if (local := report.local) is not None:
        sentences.append(
            f"Proved to attract every start within {at_least(local.radius)} of it, at a rate of at "
            f"most {at_most(local.rate)} a step."
        )
    if report.eigenvalues is not None:
        sentences.append(f"Spectral radius {np.abs(report.eigenvalues).max():.6g} (measured).")
    slowest = report.settling.slowest_unit
    if slowest is not None and (report.warmup_steps or 0) >= _LONG_WARMUP:
        sentences.append(f"The last to settle is {unit_name(report.network, slowest)}.")
    return " ".join(sentences)


def next_steps(report: Report) -> Iterator[str]:
    """What a user can do about the findings."""
    verdict = report.verdict
    if report.rest_state is not None and report.settling.warmup_steps != 0:
        wait = (
            f", or discard the first {report.warmup_steps:,} outputs" if report.warmup_steps else ""
        )
        yield (
            "To avoid a transient (a click) after each reset, start from the rest state "
            f"(--save-rest-state FILE){wait}."
        )
    if report.drift is not None:
        yield "Limit the drift: reset the state regularly, clip the cell, or train on longer runs."
    if report.trigger is not None:
        yield "To see it in your own runtime, play the trigger from a reset (--save-trigger FILE)."
    yield from verdict.advice
    if verdict.proof is not None:
        yield "To keep the proof, add --save-proof FILE; `rnnstab verify` checks it again."
