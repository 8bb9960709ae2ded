"""What other arithmetics do to the output, as findings and as a line."""

import math
from collections.abc import Iterator

import numpy as np

from rnnstab.checking.finding import Finding, Reached
from rnnstab.checking.result import Report
from rnnstab.dynamics.measure.arithmetic import ArithmeticEffect
from rnnstab.networks import Network
from rnnstab.program.arithmetics import FAST_TANH, FLOAT32, FLOAT64, INT8_STATE
from rnnstab.report.text.use import played
from rnnstab.report.text.wording import Row, held_at, level, pitch

_WITH = {INT8_STATE: "With an int8 state", FAST_TANH: "With the NAM plug-in's fast tanh"}


def arithmetic_rows(report: Report) -> Iterator[Row]:
    is_network = isinstance(report.network, Network)
    measured = [
        f"{name} {'none' if db == -math.inf else 'overflows' if db == math.inf else f'{db:.0f} dB'}"
        for name, effect in report.arithmetic.items()
        if name != FLOAT64 and (db := effect.error_db) is not None
        if is_network or (name, db) != (FLOAT32, -math.inf)  # which a runtime's state already is
    ]
    if measured:
        own = "exact float64" if is_network else "the runtime's own"
        yield "Arithmetic", f"Error against {own}: {', '.join(measured)} (measured)."


def arithmetic_findings(report: Report) -> Iterator[Finding]:
    """One for each arithmetic. Trouble in silence leads, since nothing masks it there."""
    for name, effect in report.arithmetic.items():
        db = _worst(report, effect)
        if db is None or not report.network.input_size:
            continue
        how, error = _with(report, name), effect.error_rms or 0.0
        driven = f"off by {error:.2g} rms{level(effect.error_db or 0)} under {played(report)}"
        driven = driven if math.isfinite(error) else f"lost to overflow under {played(report)}"
        cure = _cure(report, name)
        if (at_rest := _rest_db(report, effect)) is None or not _matters(report, at_rest):
            what, signal = f"{how} the output is {driven}.", report.use.reference.samples
            reached: Reached = "trigger" if report.use.probed else "data"
            yield Finding("arithmetic", error, db, reached, what, cure=cure, signal=signal)
            continue
        size, does = _in_silence(report, effect)
        yield Finding(
            "arithmetic",
            size,
            db,
            "data" if not report.use.probed and _matters(report, effect.error_db) else "trigger",
            what=f"{how} {does}{held_at(report, report.rest_input[None])}.",
            cause=f"It is {driven}." * (effect.error_db is not None),
            cure=cure,
            frequency=effect.rest_frequency,
            signal=np.broadcast_to(report.rest_input, (effect.rest_steps, len(report.rest_input))),
        )


def _with(report: Report, name: str) -> str:
    plain = f"In {name}" if isinstance(report.network, Network) else f"With a {name} state"
    return _WITH.get(name, plain)


def _in_silence(report: Report, effect: ArithmeticEffect) -> tuple[float, str]:
    db, swing = level(effect.rest_db or 0), effect.rest_swing
    if not math.isfinite(swing):
        return swing, "it overflows"
    if swing - effect.exact_swing < effect.rest_shift:
        return effect.rest_shift, f"the output shifts by {effect.rest_shift:.2g}{db}"
    verb = "makes noise" if report.is_audio else "keeps moving"
    tone = f" around {pitch(report, effect.rest_frequency)}" if effect.rest_frequency else ""
    return swing, f"it {verb}{tone}, {swing:.2g} peak to peak{db}"


def _rest_db(report: Report, effect: ArithmeticEffect) -> float | None:
    """A model that starts afresh never has a long silence."""
    return None if report.resets_itself else effect.rest_db


def _worst(report: Report, effect: ArithmeticEffect) -> float | None:
    return max(
        (db for db in (effect.error_db, _rest_db(report, effect)) if db is not None), default=None
    )


def _matters(report: Report, db: float | None) -> bool:
    return db is None or db > report.use.within_db


def _cure(report: Report, name: str) -> str | None:
    single = report.arithmetic.get(FLOAT32)
    if single is None or name == FLOAT32 or _matters(report, db := _worst(report, single)):
        return None
    what = "Run it" if isinstance(report.network, Network) else "Keep the state"
    exact = " with the exact tanh" * (name == FAST_TANH)
    left = f"the error is at most {db:.0f} dB" if db != -math.inf else "there is no error"
    return f"{what} in float32{exact}, where {left}."
