"""A report as plain values, for programs to read."""

from dataclasses import asdict

import numpy as np

from rnnstab.checking.result import Report
from rnnstab.dynamics.measure.aging import Aging
from rnnstab.dynamics.measure.basins import CONFIDENCE
from rnnstab.dynamics.measure.settling import Drift
from rnnstab.dynamics.measure.use import Use
from rnnstab.report.records.blocks import block_records
from rnnstab.report.records.plain import RECORD_VERSION, Record, record
from rnnstab.report.records.rollouts import rollouts_record
from rnnstab.report.records.verdicts import verdict_record
from rnnstab.report.text.advice import next_steps, warnings
from rnnstab.report.text.wording import unit_name
from rnnstab.running.long_runs import Model

_FINDING_KEYS = ("kind", "size", "size_db", "reached", "frequency", "what", "cause", "cure")


def check_record(report: Report) -> Record:
    net, local, basin, trigger = report.network, report.local, report.basin, report.trigger
    eigenvalues, driven = report.eigenvalues, report.driven
    figures = record(
        report,
        *("rest_input", "rest_state", "rest_output", "offset_is_proved", "tol", "sample_rate"),
        *("warmup_steps", "warmup_seconds", "warmup_is_proved", "reset_peak"),
        *("memory_steps", "lyapunov_exponent", "quiet_state", "window", "out_of_time"),
        *("aging_db", "levels_off_after", "reset_interval", "context_steps"),
    )
    return record(
        version=RECORD_VERSION,
        **verdict_record(report.verdict, "box"),
        blocks=block_records(net, report.verdict, report.parts),
        findings=[record(finding, *_FINDING_KEYS) for finding in report.findings],
        at_rest=verdict_record(report.at_rest, "box"),
        **figures,
        **_use(report.use),
        arithmetic={name: asdict(effect) for name, effect in report.arithmetic.items()},
        ending=report.settling.ending,
        rounding_decides=report.settling.rounding_decides,
        spectral_radius=None if eigenvalues is None else np.abs(eigenvalues).max(),
        local_proof=local and record(local, "rate", "radius"),
        margin=report.margin
        and record(report.margin, "stable_up_to", "unstable_from", "radius", "held"),
        driven_by="noise" if driven.samples is None else "data",
        driven_steps=driven.exponent.steps,
        drift={"at_rest": _drift(net, report.settling.drift), "driven": _drift(net, driven.drift)},
        random_starts=basin
        and record(basin, "reached", "lower_bound", tried=basin.starts, confidence=CONFIDENCE),
        trigger=trigger
        and record(trigger, "hold_steps", "channels", pulse_steps=len(trigger.pulse)),
        rollouts=report.rollouts and rollouts_record(report.rollouts),
        warnings=list(warnings(report)),
        next=list(next_steps(report)),
        network=record(
            net,
            *("state_size", "input_size", "fingerprint"),
            layers=[type(getattr(layer, "stream", layer)).__name__ for layer in net.layers],
        ),
        notes=report.notes,
        seconds=round(report.seconds, 3),
    )


def _use(use: Use) -> Record:
    window = use.window
    return record(
        use,
        "within_db",
        duration=use.aging and use.aging.steps,
        measured_on="probe" if use.probed else "data",
        output_variance=use.reference.variance,
        aging=_aging(use.aging),
        aging_at_rest=_aging(use.silence),
        reset_cost=use.reset and use.reset._asdict(),
        window_is_enough=window and window.enough,
        state_kept=window and window.kept and window.kept._asdict(),
    )


def _aging(aging: Aging | None) -> Record | None:
    names = ("steps", "levels_off_after", "reset_interval")
    return None if aging is None else record(aging, *names, **aging.last._asdict())


def _drift(net: Model, drift: Drift | None) -> list[Record]:
    moving = [] if drift is None else zip(drift.units, drift.values, drift.per_step, strict=True)
    return [
        {"index": index, "name": unit_name(net, int(index)), "value": value, "per_step": speed}
        for index, value, speed in moving
    ]
