"""A predictor's trial, as a record and as text."""

import math

import numpy as np

from rnnstab.phrases import at_most, counted
from rnnstab.predictors.trial import Trial
from rnnstab.report.records.plain import Record, record
from rnnstab.search import Verdict

LABELS = {"predictor": "Predictor", "linear_rls": "Linear RLS", "persistence": "Persistence"}
_SHOWN = 10  # samples of a forecast


def trial_record(trial: Trial) -> Record:
    return record(
        trial.verdict,
        "status",
        "rate",
        predictor=type(trial.predictor).__name__,
        settings=trial.predictor.get_params(),
        samples=len(trial.series),
        missing=np.isnan(trial.series).sum(),
        trained=trial.trained,
        scored_from=trial.scored_from,
        gain_db=trial.gains(),
        network_share=trial.predictor.network_share_,
        forecast=trial.forecast,
    )


def trial_lines(trial: Trial) -> list[str]:
    count, missing = len(trial.series), int(np.isnan(trial.series).sum())
    learning = "learned online"
    if trial.trained:
        learning = f"was fitted to the first {trial.trained:,}, then {learning}"
    lines = [
        counted(count, "sample") + (f", {missing:,} of them missing." if missing else "."),
        f"{trial.predictor!r} {learning}.",
        "",
        f"Prediction gain on samples {trial.scored_from + 1:,} to {count:,} (measured)",
        *(f"  {LABELS[name]:13}{_decibels(gain)}" for name, gain in trial.gains().items()),
        "",
        f"The final network is {_stability(trial.verdict)}",
        f"Its share of the next prediction is {trial.predictor.network_share_:.0%}.",
    ]
    if len(trial.forecast):
        values = " ".join(f"{value:.6g}" for value in trial.forecast[:_SHOWN])
        more = f" and {len(trial.forecast) - _SHOWN:,} more" * (len(trial.forecast) > _SHOWN)
        lines.append(f"Forecast: {values}{more}")
    return lines


def _stability(verdict: Verdict) -> str:
    if verdict.status == "stable" and verdict.rate is not None:
        return f"stable for every input: proved, at a rate of at most {at_most(verdict.rate)}."
    return f"{verdict.status}: {verdict.reason}"


def _decibels(gain: float) -> str:
    return "not defined: these samples never vary" if math.isnan(gain) else f"{gain:7.2f} dB"
