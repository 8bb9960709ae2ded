"""Every finding of a report, worst first."""

from collections.abc import Iterator

import numpy as np

from rnnstab.checking.finding import Finding, Reached
from rnnstab.checking.result import Report
from rnnstab.dynamics.measure.aging import Aging
from rnnstab.dynamics.measure.settling import Ending
from rnnstab.intervals import Array
from rnnstab.report.text.arithmetic import arithmetic_findings
from rnnstab.report.text.lasting import lasting_finding
from rnnstab.report.text.use import decisions, played, trend
from rnnstab.report.text.wording import duration, held_at, level, values


def findings(report: Report) -> list[Finding]:
    """A witness's effect is always listed, and anything else if it is above `within_db`."""
    others = [] if report.resets_itself else [*_at_rest(report), *_with_age(report)]
    others += arithmetic_findings(report)
    found = [lasting_finding(report, severity) for severity in report.severities]
    found += [each for each in others if each.size_db > report.use.within_db]
    return sorted(found, key=lambda finding: (-finding.size_db, -finding.size))


def _in_use(report: Report) -> Reached:
    """For what any use brings on."""
    return "trigger" if report.use.probed else "data"


def _silence(report: Report, steps: int) -> Array:
    return np.broadcast_to(report.rest_input, (steps, len(report.rest_input)))


def _at_rest(report: Report) -> Iterator[Finding]:
    """A click and an offset are faults only of sound."""
    settling, span, u = report.settling, report.output_span, report.rest_input
    if not report.is_audio or span is None or settling.ending == Ending.OSCILLATES:
        return
    final = report.rest_output
    final = report.network.as_run.output(settling.last.last, u) if final is None else final
    signal = _silence(report, settling.last.stop)

    peak = float(np.abs(span - final).max())
    db = report.db(peak**2)
    cure = None
    if report.rest_state is not None and report.warmup_steps:
        wait = duration(report.warmup_steps, report.sample_rate)
        cure = f"Start from the rest state, or first feed it {wait} of silence."
        cure += " Both depend on the knobs." * bool(report.knobs.any())
    elif report.context_steps is not None:
        cure = f"Mute the first {duration(report.context_steps, report.sample_rate)}."
    what = f"After each reset the output is off by up to {peak:.3g}{level(db)}."
    yield Finding("click", peak, db, _in_use(report), what, cure=cure, signal=signal)

    size, db = float(np.abs(final).max()), report.db(float(np.mean(final**2)))
    what = f"The output stays at {values(final)}{level(db)}{held_at(report, u[None])}."
    single = not report.knobs.any() and not any(
        each.effect.kind == "latch" and (each.effect.hold == u).all() for each in report.severities
    )
    cure = "Subtract that from the output." if single else "Block DC after the model."
    yield Finding("offset", size, db, _in_use(report), what, cure=cure, signal=signal)


def _with_age(report: Report) -> Iterator[Finding]:
    use, rate = report.use, report.sample_rate
    if (aging := use.aging) is not None:
        yield Finding(
            "aging",
            aging.last.rms,
            aging.db,
            _in_use(report),
            what=f"After {duration(aging.steps, rate)} of {played(report)}, looped, {_off(aging)}",
            cause=f"It {trend(aging, rate)}.{decisions(aging.last)}",
            cure=_reset_cure(report, aging, costed=True),
            signal=use.reference.samples,
        )
    # A run that comes to rest was only warming up, and one that swings has its own finding.
    moving = report.settling.ending not in (Ending.RESTS, Ending.OSCILLATES)
    escapes = any(each.effect.kind == "drift" for each in report.severities)
    if (aging := use.silence) is not None and moving and not escapes:
        where = held_at(report, report.rest_input[None])
        yield Finding(
            "drift",
            aging.last.rms,
            aging.db,
            "trigger",
            what=f"After {duration(aging.steps, rate)}{where}, {_off(aging)}",
            cause=f"It {trend(aging, rate)}.{decisions(aging.last)}",
            cure=_reset_cure(report, aging, costed=report.reset_interval is None),
            signal=_silence(report, aging.steps),
        )


def _off(aging: Aging) -> str:
    if not np.isfinite(aging.peak):
        return "the output has overflowed."
    return (
        f"the output is {aging.last.rms:.2g} rms{level(aging.db)} from a fresh run's, and up to "
        f"{aging.peak:.2g}."
    )


def _reset_cure(report: Report, aging: Aging, *, costed: bool) -> str | None:
    if aging.reset_interval is None:
        return None
    age, first = duration(aging.reset_interval, report.sample_rate), aging.levels[0]
    cure = f"Reset the state before it is {age} old."
    if first > aging.within_db:  # no earlier age was compared, so none is known to be safe
        cure = f"Reset the state well before {age}, when the error is already {first:+.0f} dB."
    if (cost := report.use.reset) is None or not costed or not np.isfinite(cost.db):
        return cure
    apart = ", so reset between recordings" * (cost.db >= aging.db)
    return (
        f"{cure} A reset in mid-signal costs {round(cost.db):+} dB over the next "
        f"{duration(cost.compared, report.sample_rate)}{apart}."
    )
