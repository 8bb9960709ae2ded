"""Adaptive predictors of a series, whose recurrent networks stay stable while they learn."""

from rnnstab.predictors.base import NotFittedError, Predictor
from rnnstab.predictors.baselines import linear_rls, persistence
from rnnstab.predictors.forecasting.backtest import Backtest
from rnnstab.predictors.forecasting.outlook import HorizonWarning, Outlook
from rnnstab.predictors.kinds import NARMAPredictor, PRNNPredictor, RNNPredictor, load
from rnnstab.predictors.series import prediction_gain

__all__ = [
    "Backtest",
    "HorizonWarning",
    "NARMAPredictor",
    "NotFittedError",
    "Outlook",
    "PRNNPredictor",
    "Predictor",
    "RNNPredictor",
    "linear_rls",
    "load",
    "persistence",
    "prediction_gain",
]
