"""A report in words. The terminal and the page both lay out these sections."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rnnstab.checking.finding import Finding
from rnnstab.checking.result import Report
from rnnstab.checking.subjects import with_data
from rnnstab.dynamics.measure.orbits import repelling_orbits
from rnnstab.dynamics.measure.settling import Ending
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.phrases import at_least, at_most, counted
from rnnstab.program.arithmetics import FLOAT64
from rnnstab.proofs import Box, Certificate, Status, Witness
from rnnstab.report.text.advice import next_steps, warnings
from rnnstab.report.text.arithmetic import arithmetic_rows
from rnnstab.report.text.blocks import block_lines, meaning, unmeasured
from rnnstab.report.text.rollouts import rollout_sentences
from rnnstab.report.text.use import use_rows
from rnnstab.report.text.wording import (
    Row,
    architecture,
    duration,
    measured_under,
    under,
    unit_name,
    values,
)
from rnnstab.search import Verdict

if TYPE_CHECKING:
    from rnnstab.checking.unmeasured import BlockReport
    from rnnstab.dynamics.measure.basins import Basin

_LONG_WARMUP = 1000


class Layout(NamedTuple):
    """In the order of reading. `tally` heads the findings, and `scope` follows the status.

    The first of the `sections` has no title.
    """

    status: str
    scope: str
    meaning: str
    sections: list[tuple[str, list[Row]]]
    preface: str = ""
    findings: Sequence[Finding] = ()
    tally: str = ""


def layout(report: "Report | BlockReport", saved: Collection[str] = ()) -> Layout:
    """`saved` is as for `next_steps`."""
    if not isinstance(report, Report):
        return Layout(*unmeasured(report), _preface(report))
    sections = [
        ("", [*_answers(report), *(("Warning", warning) for warning in warnings(report))]),
        ("Blocks", [("", line) for line in block_lines(report.parts)] if report.parts else []),
        ("Evidence", list(_evidence(report))),
        ("What next", [("", step) for step in next_steps(report, saved)]),
        ("What was read", [("", note) for note in _read(report)]),
    ]
    present = [(title, rows) for title, rows in sections if rows]
    verdict = str(report.verdict.status), _scope(report), _meaning(report)
    return Layout(*verdict, present, _preface(report), report.findings, _tally(report))


def _preface(report: "Report | BlockReport") -> str:
    """What is said first of a model that keeps no state from one window or call to the next."""
    if not report.resets_itself:
        return ""
    window = report.window
    fresh = "Each call" if window is None else f"Each window of {counted(window, 'step')}"
    return (
        f"{fresh} starts afresh, so nothing lasts from one to the next. The verdict, and any "
        "latch or oscillation, are those of the model run without resets."
    )


def _tally(report: Report) -> str:
    if report.findings:
        order = ", worst first" * (len(report.findings) > 1)
        return f"{counted(len(report.findings), 'finding')}{order} (measured)"
    if report.use.aging is None or report.resets_itself or not report.fully_measured:
        return ""
    return f"Nothing above {report.use.within_db:g} dB was found (measured)."


def _read(report: Report) -> Iterator[str]:
    net, origin = report.network, ""
    if net.input_size and report.verdict.box == net.input_range:
        if net.range_origin:
            origin = f" The range is {net.range_origin}."
        elif net.input_range == Box(-1, 1).for_channels(net.input_size):
            origin = " The range is an assumption (--input-range)."
    elif not isinstance(net, Network) and report.driven.samples is not None:
        ends = np.array([report.driven.span.low, report.driven.span.high])
        if report.verdict.box == with_data(net, net.input_range, ends):
            origin = " The range is your data's."
    yield f"{architecture(net)}.{origin}"
    yield from report.notes


def _scope(report: Report) -> str:
    net, verdict = report.network, report.verdict
    inputs = f"for {verdict.box}{' to the recurrent block' * net.traits.alone}"
    return (inputs if net.input_size else "with no inputs") + verdict.proviso


def _meaning(report: Report) -> str:
    if report.parts is not None:
        return meaning(report.parts)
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
    found = f"Proved:{under(proof.inputs)} it has two {things}{outputs}"
    net = report.network
    repelling = repelling_orbits(proof.subject(net), proof) if isinstance(net, Network) else None
    if repelling == 0:
        return f"{found}, so what it does can depend forever on what came before."
    sentence = f"{found}, so runs that start exactly on them never meet."
    if repelling is None:
        return sentence
    return (
        f"{sentence} {'Both push' if repelling > 1 else 'One pushes'} nearby runs away (measured), "
        "so this alone does not show that ordinary runs stay apart."
    )


def _two_outputs(report: Report, states: Array, u: Array) -> list[str] | None:
    """The outputs at two states, if the model has one output and it tells them apart."""
    if not report.network.has_readout or report.network.output_size > 1:
        return None
    pair = [values(report.network.output(state, u)) for state in states]
    return None if pair[0] == pair[1] else pair


def _answers(report: Report) -> Iterator[Row]:
    if report.rollouts is not None:
        yield "Forecasts", " ".join(rollout_sentences(report.rollouts, report.sample_rate))
    if (margin := report.margin) and (margin.stable_up_to or margin.unstable_from is not None):
        yield "Margin", str(replace(margin, assumptions=()))  # the verdict has given them
    yield "DC offset", _offset(report)
    # Of a run that never came to rest, the line above has said all that is known.
    if not report.resets_itself and report.rest_state is not None:
        yield "Warm-up", _warmup(report)
    yield "Memory", _memory(report)
    yield from use_rows(report)
    yield from arithmetic_rows(report)


def _offset(report: Report) -> str:
    net, last, held = report.network.as_run, report.settling.last, under(report.rest_input[None])
    ending, span = report.settling.ending, report.output_span
    how = "proved" if report.offset_is_proved else "measured"
    if report.rest_output is not None:
        beside = ""
        if net is not report.network and (exact := report.arithmetic.get(FLOAT64)):
            own, how = f" ({how})" * report.offset_is_proved, "measured"
            other = f"{values(exact.rest_output)} with the exact one"
            beside = f" with the plug-in's tanh{own}, and {other}"
        return f"{values(report.rest_output)} at rest{held}{beside} ({how})."
    if report.rest_state is not None:
        hidden = values(net.output(report.rest_state, report.rest_input))
        return f"No readout is known. At rest{held} the block puts out {hidden} ({how})."
    run = f"the run from the reset state{held}"
    after = f"after {duration(last.stop, report.sample_rate)}"
    if ending == Ending.OVERFLOWS:
        return f"None: {run} overflows (measured)."
    if ending == Ending.OSCILLATES:
        ends = "" if span is None else f" between {values(span[0])} and {values(span[1])}"
        output = ends and f", with the output{ends}"
        return f"None found: {run} was still oscillating {after}{output} (measured)."
    doing = "drifting" if ending == Ending.DRIFTS else "settling"
    output = values(net.output(last.last, report.rest_input))
    now = f", with the output at {output}" if net.has_readout and net.output_size <= 2 else ""
    return f"Unknown: {run} was still {doing} {after}{now} (measured)."


def _warmup(report: Report) -> str:
    steps, rate, peak = report.warmup_steps, report.sample_rate, report.reset_peak
    if steps is None:
        return f"More than {duration(report.settling.last.stop, rate)} (measured)."
    how = "proved" if report.warmup_is_proved else "measured"
    if not steps:
        return f"None: the reset state is within {report.tol:g} of rest and stays so ({how})."
    found = f"{duration(steps, rate)} from reset to within {report.tol:g} of rest ({how})."
    if not peak or any(finding.kind == "click" for finding in report.findings):
        return found
    return f"{found} Until then the output is off by up to {peak:.3g}."


def _memory(report: Report) -> str:
    merging, rate = report.driven.merging, report.sample_rate
    if merging.memory_steps is not None:
        found = f"{duration(merging.memory_steps, rate)} until random starts are forgotten"
    else:
        doing = "closing in on" if merging.closing else "apart from"
        found = (
            f"More than {duration(merging.steps, rate)}: {merging.apart} of "
            f"{merging.gaps.shape[1]} runs from random starts were still {doing} the reset one"
        )
    return f"{found} (measured{measured_under(report)})."


def _evidence(report: Report) -> Iterator[Row]:
    verdict, at_rest = report.verdict, report.at_rest
    if report.parts is None:  # otherwise the verdict has said it all
        yield "Verdict", _proof(verdict)
    alike = at_rest.status == verdict.status == Status.UNDECIDED
    if not alike and not (verdict.box.is_point and verdict.box == at_rest.box):
        status = f"{str(at_rest.status).capitalize()}{under(report.rest_input[None])}"
        same = at_rest.proof is verdict.proof and verdict.proof is not None
        why = ", by the same proof." if same else f". {_proof(at_rest)}"
        yield "At rest", f"{status}{why}"
    if sentences := _rest_state(report):
        yield "Rest state", sentences
    if report.basin is not None:
        yield "Other starts", _other_starts(report.basin)
    elif report.rest_state is not None and not isinstance(at_rest.proof, Certificate):
        yield "Other starts", "Not tried: they would take longer than the time limit allows."
    if verdict.status == Status.UNSTABLE and not report.severities:
        yield (
            "Effect",
            "None was measured: under the witness's input, no run was seen to latch or swing.",
        )
    if (exponent := report.lyapunov_exponent) is not None:
        shown = "-inf: gaps vanish outright" if exponent == -math.inf else f"{exponent:+.2g} a step"
        yield "Exponent", f"Largest Lyapunov exponent {shown} (measured{measured_under(report)})."


def _proof(verdict: Verdict) -> str:
    proof, reason = verdict.proof, f"{verdict.reason[:1].upper()}{verdict.reason[1:]}"
    if proof is None:
        return f"{reason}."
    if not isinstance(proof, Witness):
        sentence = f"{reason} ({verdict.method}, verified with rounding included)."
        if proof.constant is None:
            return sentence
        constant = at_most(max(proof.constant, 1.01), 3)  # near 1, more digits would say nothing
        return f"{sentence} The constant C of C·rate^k is at most {constant}."
    if proof.kind == "two_orbits":
        things = "equilibria" if proof.period == 1 else "orbits"
        reason = f"Two {things}, about {np.abs(proof.orbits[0] - proof.orbits[1]).max():.3g} apart"
    elif proof.growth is not None and proof.growth > 1:
        grows, each = ("A run", "period") if proof.kind == "escape" else ("A small gap", "step")
        reason = f"{grows} grows by a factor of at least {at_least(proof.growth, 3)} a {each}"
    return f"{reason} (verified with rounding included)."


def _rest_state(report: Report) -> str:
    sentences = []
    if (local := report.local) is not None:
        sentences.append(
            f"Proved to attract starts within {at_least(local.radius)}, at a rate of at most "
            f"{at_most(local.rate)}."
        )
    elif report.eigenvalues is not None:
        sentences.append(f"Spectral radius {np.abs(report.eigenvalues).max():.6g} (measured).")
    slowest = report.settling.slowest_unit
    if slowest is not None and (report.warmup_steps or 0) >= _LONG_WARMUP:
        sentences.append(f"The last to settle is {unit_name(report.network, slowest)}.")
    return " ".join(sentences)


def _other_starts(basin: "Basin") -> str:
    bound = f": at least {at_least(100 * basin.lower_bound, 3)}% with 95% confidence"
    sentences = [
        f"{basin.reached} of {basin.starts} random starts reach it"
        f"{bound if basin.reached else ''} (measured)."
    ]
    if basin.stopped:
        sentences.append(f"{basin.stopped} came to rest elsewhere.")
    if moving := basin.starts - basin.reached - basin.stopped:
        sentences.append(f"{moving} had not settled in {counted(basin.steps, 'step')}.")
    return " ".join(sentences)
