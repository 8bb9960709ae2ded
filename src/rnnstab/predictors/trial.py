"""Try a predictor on a series, beside the simple predictors that it has to beat."""

import copy
import math
from dataclasses import dataclass

import numpy as np

from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.phrases import counted
from rnnstab.predictors.base import Predictor
from rnnstab.predictors.baselines import linear_rls, persistence
from rnnstab.predictors.forecasting.backtest import ORIGINS, Backtest, roll, spread_origins
from rnnstab.predictors.forecasting.outlook import Outlook, history_for
from rnnstab.predictors.forecasting.own_loop import LoopEnd, loop_end
from rnnstab.predictors.kinds import RNNPredictor
from rnnstab.predictors.running import Progress
from rnnstab.predictors.series import prediction_gain
from rnnstab.search import Verdict, certify

_FEWEST_SAMPLES = 8
_MOST_TRAINING = 5000  # samples; more take longer to fit than they gain over learning online
_LONGEST_START = 100  # samples that a predictor with no training is given before it is scored


@dataclass(frozen=True, eq=False)
class Trial:
    """`predictions` has a value for every sample. Gains count those from `scored_from` on.

    `verdict` is about the network as the samples drive it, and says nothing of the forecast.
    `loop` is where the network goes from the last sample, when it is fed its own predictions.
    """

    predictor: Predictor
    series: Array
    predictions: dict[str, Array]  # "predictor", "linear_rls" and "persistence"
    outlook: Outlook
    level: float
    interval: tuple[Array, Array] | None
    backtest: Backtest | None
    trained: int
    scored_from: int
    verdict: Verdict
    loop: LoopEnd | None

    def gains(self) -> dict[str, float]:
        scored = slice(self.scored_from, None)
        return {
            name: prediction_gain(self.series[scored], values[scored])
            for name, values in self.predictions.items()
        }


def run_trial(
    predictor: Predictor,
    series: Array,
    inputs: Array | None,
    *,
    train: int | None,
    steps: int,
    future: Array | None,
    level: float,
    progress: Progress,
) -> Trial:
    """Fit to the first `train` samples, predict the others online, and forecast `steps` more.

    Every prediction is causal: those of the training samples come from a copy that learns online.
    `future` has the inputs of each step of the forecast, if they are known.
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
    head = None if inputs is None else inputs[:train]
    early = np.zeros(0)
    if train:
        early = copy.copy(predictor).filter(series[:train], inputs=head, progress=progress)
        predictor.fit(series[:train], inputs=head, progress=progress)
    first = 1 if resumed else max(train, len(series) // 2, history_for(steps))
    origins = spread_origins(first, len(series), steps, ORIGINS)
    late, backtest = roll(
        predictor, series, inputs, train, origins, steps, level, future is not None, progress
    )
    progress("Running the simple predictors")
    predictions = {
        "predictor": np.concatenate([early, late]),
        "linear_rls": linear_rls(series),
        "persistence": persistence(series),
    }
    progress("Forecasting")
    outlook = predictor.outlook(steps, inputs=future)
    interval = None if outlook.too_far else outlook.interval(level)
    progress("Proving the network stable")
    verdict = certify(predictor.network_, input_range=(-math.inf, math.inf))
    ends = None
    if steps and isinstance(predictor, RNNPredictor):
        progress("Feeding the network its own predictions")
        ends = loop_end(predictor, 0 if inputs is None else inputs.shape[1])
    # A start from nothing would outweigh all later errors on a series that is far from zero.
    start = int(present[min(len(present) // 4, _LONGEST_START)])
    forecast = (outlook, level, interval, backtest)
    return Trial(predictor, series, predictions, *forecast, train, train or start, verdict, ends)
