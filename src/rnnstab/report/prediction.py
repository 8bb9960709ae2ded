"""Try a predictor on a series, beside the simple predictors that it has to beat."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.phrases import at_most, counted
from rnnstab.predictors.base import Predictor
from rnnstab.predictors.baselines import linear_rls, persistence
from rnnstab.predictors.running import Progress
from rnnstab.predictors.series import prediction_gain
from rnnstab.search import Verdict, certify

LABELS = {"predictor": "Predictor", "linear_rls": "Linear RLS", "persistence": "Persistence"}
_FEWEST_SAMPLES, _MOST_TRAINING, _LONGEST_START, _SHOWN = 8, 5000, 100, 10


@dataclass(frozen=True, eq=False)
class Trial:
    """`predictions` has a value for every sample. Gains count those from `scored_from` on."""

    predictor: Predictor
    series: Array
    predictions: dict[str, Array]  # by the keys of LABELS
    forecast: Array
    trained: int
    scored_from: int
    verdict: Verdict

    def gains(self) -> dict[str, float]:
        scored = slice(self.scored_from, None)
        return {
            name: prediction_gain(self.series[scored], values[scored])
            for name, values in self.predictions.items()
        }

    def record(self) -> dict[str, Any]:
        return {
            "status": self.verdict.status,
            "rate": self.verdict.rate,
            "predictor": type(self.predictor).__name__,
            "settings": self.predictor.get_params(),
            "samples": len(self.series),
            "missing": int(np.isnan(self.series).sum()),
            "trained": self.trained,
            "scored_from": self.scored_from,
            "gain_db": self.gains(),
            "network_share": self.predictor.network_share_,
            "forecast": self.forecast,
        }

    def lines(self) -> list[str]:
        count, missing = len(self.series), int(np.isnan(self.series).sum())
        learning = "learned online"
        if self.trained:
            learning = f"was fitted to the first {self.trained:,}, then {learning}"
        lines = [
            counted(count, "sample") + (f", {missing:,} of them missing." if missing else "."),
            f"{self.predictor!r} {learning}.",
            "",
            f"Prediction gain on samples {self.scored_from + 1:,} to {count:,} (measured)",
            *(f"  {LABELS[name]:13}{_decibels(gain)}" for name, gain in self.gains().items()),
            "",
            f"The final network is {self._stability()}",
            f"Its share of the next prediction is {self.predictor.network_share_:.0%}.",
        ]
        if len(self.forecast):
            values = " ".join(f"{value:.6g}" for value in self.forecast[:_SHOWN])
            more = f" and {len(self.forecast) - _SHOWN:,} more" * (len(self.forecast) > _SHOWN)
            lines.append(f"Forecast: {values}{more}")
        return lines

    def _stability(self) -> str:
        verdict = self.verdict
        if verdict.status == "stable" and verdict.rate is not None:
            return f"stable for every input: proved, at a rate of at most {at_most(verdict.rate)}."
        return f"{verdict.status}: {verdict.reason}"


def _decibels(gain: float) -> str:
    return "not defined: these samples never vary" if math.isnan(gain) else f"{gain:7.2f} dB"


def run_trial(
    predictor: Predictor,
    series: Array,
    inputs: Array | None,
    *,
    train: int | None,
    steps: int,
    progress: Progress,
) -> Trial:
    """Fit to the first `train` samples, predict the others online, and forecast `steps` more.

    Every prediction is causal: those of the training samples come from a copy that learns online.
    """
    present = np.flatnonzero(~np.isnan(series))
    resumed = predictor.__sklearn_is_fitted__()
    if len(present) < _FEWEST_SAMPLES and not resumed:
        raise InputError(
            f"The series has {counted(len(present), 'sample')}; it needs {_FEWEST_SAMPLES} or more."
        )
    if train is None:
        share = min(len(present) // 2, _MOST_TRAINING)
        train = 0 if resumed or share < predictor.fewest_samples() else int(present[share])
    if train and train > present[-2]:
        raise InputError(
            f"Training on {train:,} of {len(series):,} samples leaves too few to predict."
        )
    head, rest = (None, None) if inputs is None else (inputs[:train], inputs[train:])
    early = np.zeros(0)
    if train:
        early = copy.copy(predictor).filter(series[:train], inputs=head, progress=progress)
        predictor.fit(series[:train], inputs=head, progress=progress)
    late = predictor.filter(series[train:], inputs=rest, progress=progress)
    progress("Running the simple predictors")
    predictions = {
        "predictor": np.concatenate([early, late]),
        "linear_rls": linear_rls(series),
        "persistence": persistence(series),
    }
    progress("Forecasting")
    forecast = predictor.forecast(steps)
    progress("Proving the network stable")
    verdict = certify(predictor.network_, input_range=(-math.inf, math.inf))
    # A start from nothing would outweigh all later errors on a series that is far from zero.
    start = int(present[min(len(present) // 4, _LONGEST_START)])
    return Trial(predictor, series, predictions, forecast, train, train or start, verdict)
