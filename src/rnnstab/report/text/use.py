"""The report's lines on a model in use: its window, its context and its aging."""

import math
from collections.abc import Iterator

from rnnstab.checking.result import Report
from rnnstab.dynamics.measure.aging import Aging
from rnnstab.dynamics.measure.levels import Difference
from rnnstab.dynamics.measure.settling import Ending
from rnnstab.report.text.wording import Row, duration, level

_ROUNDING_DB = -120.0  # a level below this says only how a run was rounded


def use_rows(report: Report) -> Iterator[Row]:
    use, rate = report.use, report.sample_rate
    if use.context is not None:
        steps = duration(use.context.steps or use.context.longest, rate)
        found = f"{steps}, for" if use.context.steps else f"Not found: {steps} are too few for"
        error = f"an error below {use.within_db:g} dB"
        yield "Context", f"{found} {error} (measured under {played(report)})."
    if use.window is not None and (kept := use.window.kept) is not None:
        yield (
            "Window",
            f"{duration(use.window.steps, rate)} is {'' if use.window.enough else 'not '}enough: "
            f"keeping the state would move the output by {kept.rms:.2g} rms{level(kept.db)}, and "
            f"by up to {kept.peak:.2g} (measured).{decisions(kept)}",
        )
    kinds, silent = {finding.kind for finding in report.findings}, use.silence
    said = "aging" in kinds and ("drift" in kinds or silent is None or _level(silent) == "none")
    if use.aging is not None and not report.resets_itself and not said:
        yield "Aging", _aging(report, use.aging)


def played(report: Report) -> str:
    return "the probe" if report.use.probed else "your data"


def _aging(report: Report, aging: Aging) -> str:
    rate, silence, own = report.sample_rate, report.use.silence, _level(aging)
    found = f"{own[0].upper()}{own[1:]} in {duration(aging.steps, rate)} of {played(report)}"
    # Two stretches of an oscillation differ only by their phase.
    if silence is not None and report.settling.ending != Ending.OSCILLATES:
        where = "in silence" if report.is_audio else "at rest"
        alike = own == _level(silence) == "none"
        found += f" or {where}" if alike else f", and {_level(silence)} {where}"
    found += " (measured)"
    if aging.reset_interval is not None or own == "none":
        return f"{found}."
    if aging.levels_off_after is not None:
        return f"{found}. No reset is needed."
    return f"{found}. It {trend(aging, rate)}."


def _level(aging: Aging) -> str:
    if aging.db == math.inf:
        return "overflow"
    return "none" if aging.db < _ROUNDING_DB else f"{aging.db:.1f} dB"


def trend(aging: Aging, rate: float | None) -> str:
    age = aging.levels_off_after
    return (
        "is still rising: try a longer --duration"
        if age is None
        else f"levels off after {duration(age, rate)}"
    )


def decisions(difference: Difference) -> str:
    """A sentence with a space before it, for an output that is a probability or a class."""
    if difference.changed is None:
        return ""
    return f" {difference.changed:,} of {difference.compared:,} decisions change."
