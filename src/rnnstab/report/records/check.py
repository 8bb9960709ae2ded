"""A report as plain values, for programs to read."""

import numpy as np

from rnnstab.checking.result import Report
from rnnstab.dynamics.measure.basins import CONFIDENCE
from rnnstab.dynamics.measure.settling import Drift
from rnnstab.report.records.blocks import block_records
from rnnstab.report.records.plain import RECORD_VERSION, Record, record
from rnnstab.report.records.rollouts import rollouts_record
from rnnstab.report.records.verdicts import verdict_record
from rnnstab.report.text.advice import next_steps, warnings
from rnnstab.report.text.wording import unit_name
from rnnstab.running.long_runs import Model


def check_record(report: Report) -> Record:
    net, local, basin, trigger = report.network, report.local, report.basin, report.trigger
    eigenvalues, driven = report.eigenvalues, report.driven
    figures = record(
        report,
        *("rest_input", "rest_state", "rest_output", "tol", "sample_rate"),
        *("warmup_steps", "warmup_seconds", "warmup_is_proved", "reset_peak"),
        *("memory_steps", "lyapunov_exponent"),
    )
    return record(
        version=RECORD_VERSION,
        **verdict_record(report.verdict, "box"),
        blocks=block_records(net, report.verdict, report.parts),
        at_rest=verdict_record(report.at_rest, "box"),
        **figures,
        ending=report.settling.ending,
        rounding_decides=report.settling.rounding_decides,
        spectral_radius=None if eigenvalues is None else np.abs(eigenvalues).max(),
        local_proof=local and record(local, "rate", "radius"),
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


def _drift(net: Model, drift: Drift | None) -> list[Record]:
    moving = [] if drift is None else zip(drift.units, drift.values, drift.per_step, strict=True)
    return [
        {"index": index, "name": unit_name(net, int(index)), "value": value, "per_step": speed}
        for index, value, speed in moving
    ]
