"""A report as plain values, for programs to read."""

from typing import Any

import numpy as np

from rnnstab.checking.result import Report
from rnnstab.dynamics.measure.basins import CONFIDENCE
from rnnstab.dynamics.measure.settling import Drift
from rnnstab.networks import Network
from rnnstab.proofs import Witness
from rnnstab.report.records.states import unit_name
from rnnstab.report.text.advice import next_steps, warnings
from rnnstab.report.text.plain import jsonable
from rnnstab.search import Verdict

RECORD_VERSION = 1


def record(report: Report) -> dict[str, Any]:
    net, local, basin, trigger = report.network, report.local, report.basin, report.trigger
    eigenvalues, driven = report.eigenvalues, report.driven
    values = {
        "version": RECORD_VERSION,
        **_verdict(report.verdict),
        "at_rest": _verdict(report.at_rest),
        "rest_input": report.rest_input,
        "ending": str(report.settling.ending),
        "rest_state": report.rest_state,
        "rest_output": report.rest_output,
        "spectral_radius": None if eigenvalues is None else np.abs(eigenvalues).max(),
        "local_proof": local and {"rate": local.rate, "radius": local.radius},
        "tol": report.tol,
        "sample_rate": report.sample_rate,
        "warmup_steps": report.warmup_steps,
        "warmup_seconds": report.warmup_seconds,
        "warmup_is_proved": report.warmup_is_proved,
        "reset_peak": report.reset_peak,
        "memory_steps": report.memory_steps,
        "lyapunov_exponent": report.lyapunov_exponent,
        "driven_by": "noise" if driven.samples is None else "data",
        "driven_steps": driven.exponent.steps,
        "drift": {
            "at_rest": _drift(net, report.settling.drift),
            "driven": _drift(net, driven.drift),
        },
        "random_starts": basin
        and {
            "tried": basin.starts,
            "reached": basin.reached,
            "lower_bound": basin.lower_bound,
            "confidence": CONFIDENCE,
        },
        "trigger": trigger
        and {
            "pulse_steps": len(trigger.pulse),
            "hold_steps": trigger.hold_steps,
            "channels": trigger.channels,
        },
        "warnings": list(warnings(report)),
        "next": list(next_steps(report)),
        "network": {
            "layers": [type(layer).__name__ for layer in net.layers],
            "state_size": net.state_size,
            "input_size": net.input_size,
            "fingerprint": net.fingerprint,
        },
        "notes": report.notes,
        "seconds": round(report.seconds, 3),
    }
    plain: dict[str, Any] = jsonable(values)
    return plain


def _verdict(verdict: Verdict) -> dict[str, Any]:
    proof = verdict.proof
    return {
        "status": str(verdict.status),
        "box": {"low": verdict.box.low, "high": verdict.box.high},
        "rate": verdict.rate,
        "method": verdict.method,
        "reason": verdict.reason,
        "witness": {"kind": str(proof.kind), "inputs": proof.inputs, "states": proof.states}
        if isinstance(proof, Witness)
        else None,
    }


def _drift(net: Network, drift: Drift | None) -> list[dict[str, Any]]:
    moving = [] if drift is None else zip(drift.units, drift.values, drift.per_step, strict=True)
    return [
        {"index": index, "name": unit_name(net, int(index)), "value": value, "per_step": speed}
        for index, value, speed in moving
    ]
