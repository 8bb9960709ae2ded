"""A predictor's trial, as a record and as text."""

import math
from collections.abc import Sequence

import numpy as np

from rnnstab.phrases import at_most, counted
from rnnstab.predictors.forecasting.backtest import Backtest
from rnnstab.predictors.forecasting.outlook import NETWORK, Outlook, history_for
from rnnstab.predictors.forecasting.own_loop import RUNAWAY, LoopEnd
from rnnstab.predictors.trial import Trial
from rnnstab.report.records.plain import Record, record
from rnnstab.search import Verdict

LABELS = {"predictor": "Predictor", "linear_rls": "Linear RLS", "persistence": "Persistence"}
_SHOWN = 10  # samples of a forecast
_NAMED_SHARE = 0.1  # a model with less is not named


def trial_record(trial: Trial, times: Sequence[str] | None) -> Record:
    outlook, backtest, interval = trial.outlook, trial.backtest, trial.interval
    figures = ("origins", "season", "rmse", "naive_rmse", "mae", "naive_mae", "coverage")
    return record(
        trial.verdict,
        "status",
        "rate",
        status_of="the network driven by the samples, not the forecast",
        predictor=type(trial.predictor).__name__,
        settings=trial.predictor.get_params(),
        samples=len(trial.series),
        missing=np.isnan(trial.series).sum(),
        trained=trial.trained,
        scored_from=trial.scored_from,
        gain_db=trial.gains(),
        network_share=trial.predictor.network_share_,
        forecast=outlook.values,
        forecast_times=times,
        forecast_shares=_shares(outlook),
        seasons=outlook.seasons,
        lags=outlook.lags,
        interval=interval and record(level=trial.level, low=interval[0], high=interval[1]),
        backtest=backtest and record(backtest, *figures),
        closed_loop=trial.loop and trial.loop._asdict(),
        horizon_warning=outlook.too_far,
    )


def trial_lines(trial: Trial, times: Sequence[str] | None) -> list[str]:
    count, missing = len(trial.series), int(np.isnan(trial.series).sum())
    learning = "learned online"
    if trial.trained:
        learning = f"was fitted to the first {trial.trained:,}, then {learning}"
    lines = [
        counted(count, "sample") + (f", {missing:,} of them missing." if missing else "."),
        f"{trial.predictor!r} {learning}.",
        "",
        f"One step ahead: prediction gain on samples {trial.scored_from + 1:,} to {count:,} "
        "(measured)",
        *(f"  {LABELS[name]:13}{_decibels(gain)}" for name, gain in trial.gains().items()),
        f"Driven by samples, the final network is {_stability(trial.verdict)}",
        f"Its share of the next prediction is {trial.predictor.network_share_:.0%}.",
    ]
    if steps := len(trial.outlook.values):
        lines += ["", *_backtest_lines(trial.backtest, steps), "", *_forecast_lines(trial, times)]
    return lines


def naive_name(backtest: Backtest) -> str:
    return f"Seasonal naive ({backtest.season:,})" if backtest.season > 1 else "Last value"


def _backtest_lines(backtest: Backtest | None, steps: int) -> list[str]:
    title = f"{counted(steps, 'step')} ahead"
    if backtest is None:
        return [
            f"{title}: no backtest. It needs {history_for(steps):,} samples of history, and then "
            f"{steps:,} that were not fitted. Ask for fewer steps, or give a longer series."
        ]
    return [
        f"Up to {title}: backtest from {counted(len(backtest.origins), 'origin')} (measured)",
        f"  {'':22}{'RMSE':>11}{'MAE':>11}",
        f"  {'Forecast':22}{backtest.rmse:11.4g}{backtest.mae:11.4g}",
        f"  {naive_name(backtest):22}{backtest.naive_rmse:11.4g}{backtest.naive_mae:11.4g}",
        f"The {100 * backtest.level:g}% interval held {backtest.coverage:.0%} of the outcomes.",
    ]


def _forecast_lines(trial: Trial, times: Sequence[str] | None) -> list[str]:
    outlook, steps = trial.outlook, len(trial.outlook.values)
    rows = {"Forecast": outlook.values}
    if trial.interval:
        percent = f"{100 * trial.level:g}%"
        rows |= {f"Low, {percent}": trial.interval[0], f"High, {percent}": trial.interval[1]}
    more = f" and {steps - _SHOWN:,} more" * (steps > _SHOWN)
    lines = [
        f"{name}: {' '.join(f'{value:.6g}' for value in values[:_SHOWN])}{more}"
        for name, values in rows.items()
    ]
    if times:
        lines.insert(0, f"From {times[0]} to {times[-1]}" if steps > 1 else f"For {times[0]}")
    if outlook.too_far:
        lines.append(f"Warning: {outlook.too_far} This forecast is untested, and has no interval.")
    seasons = " and ".join(f"{period:.5g}" for period in outlook.seasons)
    lines.append(f"Seasons: {seasons} samples." if seasons else "Seasons: none.")
    shares = sorted(_shares(outlook).items(), key=lambda pair: -pair[1])
    named = (f"{name} {s:.0%}" for name, s in shares if s >= _NAMED_SHARE or name == NETWORK)
    lines.append(f"Largest shares in it: {', '.join(named)}.")
    if trial.loop is not None:
        lines.append(f"Fed its own predictions, the network alone {_fate(trial.loop)} (measured).")
    return [*lines, "No proof covers the forecast."]


def _fate(end: LoopEnd) -> str:
    low, high = f"{end.low:.6g}", f"{end.high:.6g}"
    place = f"at {low}" if low == high else f"between {low} and {high}"
    if end.kind == RUNAWAY:
        return f"runs away from the series, and is stopped {place}"
    if end.kind == "point" or end.low == end.high:
        return f"goes flat {place}"
    if end.kind == "chaos":
        return f"is chaotic, {place}"
    if end.period and end.period > 1:
        return f"oscillates {place}, with a period of {end.period:.4g}"
    return f"wanders {place}"


def _shares(outlook: Outlook) -> dict[str, float]:
    return {name: float(share.mean()) for name, share in outlook.shares.items() if len(share)}


def _stability(verdict: Verdict) -> str:
    if verdict.status == "stable" and verdict.rate is not None:
        return f"stable for every input: proved, at a rate of at most {at_most(verdict.rate)}."
    return f"{verdict.status}: {verdict.reason}"


def _decibels(gain: float) -> str:
    return "not defined: these samples never vary" if math.isnan(gain) else f"{gain:7.2f} dB"
