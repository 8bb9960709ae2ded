"""The picture of a predictor's trial: the forecast, its backtest, and the one-step errors."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from rnnstab.predictors.forecasting.backtest import Backtest
from rnnstab.predictors.trial import Trial
from rnnstab.report.plots.style import BLUE, GREEN, GREY, ORANGE, PALE, drawing
from rnnstab.report.prediction import LABELS, naive_name

_FEWEST_SHOWN, _MOST_FORECAST, _BINS, _SMALLEST_BIN = 60, 2000, 50, 10


def write_plot(trial: Trial, path: Path, name: str, times: NDArray[Any] | None) -> None:
    """`times` has a date or a number for each sample, and then for each step of the forecast."""
    with drawing(path, (9, 6.5)) as figure:
        rows: Any = [["ending"] * 2, ["errors", "backtest" if trial.backtest else "errors"]]
        axes = figure.subplot_mosaic(rows, height_ratios=(3, 2))
        _ending(axes["ending"], trial, times)
        axes["ending"].set_ylabel(name[:60], parse_math=False)
        _errors(axes["errors"], trial)
        if trial.backtest:
            _backtest(axes["backtest"], trial.backtest)
        for panel in axes.values():
            _own_legend(panel)


def _own_legend(axes: Axes) -> None:
    """Above the panel, since all entries would not fit in the figure's one legend."""
    handles, labels = axes.get_legend_handles_labels()
    columns = 2 if len(handles) == 3 else len(handles)
    axes.legend(handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns)
    for handle in handles:
        handle.set_label("")


def _ending(axes: Axes, trial: Trial, times: NDArray[Any] | None) -> None:
    count, forecast = len(trial.series), trial.outlook.values[:_MOST_FORECAST]
    if times is None:
        times = np.arange(1, count + len(forecast) + 1)
        axes.set_xlabel("sample")
        axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    shown = np.arange(max(count - max(_FEWEST_SHOWN, 3 * len(forecast)), 0), count)
    axes.plot(times[shown], trial.series[shown], ".-", color=GREY, ms=3, lw=0.6, label="Series")
    scored = shown[shown >= trial.scored_from]
    predicted = trial.predictions["predictor"][scored]
    axes.plot(times[scored], predicted, color=BLUE, linewidth=0.8, label="One step ahead")
    if len(forecast):
        ahead = times[count : count + len(forecast)]
        axes.plot(ahead, forecast, ".-", color=ORANGE, markersize=3, label="Forecast")
        if trial.interval:
            low, high = (ends[: len(forecast)] for ends in trial.interval)
            label = f"{100 * trial.level:g}% interval"
            axes.fill_between(ahead, low, high, color=ORANGE, alpha=0.2, linewidth=0, label=label)
    if times.dtype.kind == "M":
        dates = ConciseDateFormatter(axes.xaxis.get_major_locator())  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(dates)


def _backtest(axes: Axes, backtest: Backtest) -> None:
    steps = np.arange(1, backtest.actual.shape[1] + 1)
    for sizes, color, label in (
        (backtest.naive_rmse_by_step, GREEN, naive_name(backtest)),
        (backtest.rmse_by_step, ORANGE, "Forecast"),
    ):
        axes.plot(steps, sizes, ".-", color=color, linewidth=1, markersize=3, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set(xlabel="steps ahead", ylabel="RMS error in the backtest", ylim=0)


def _errors(axes: Axes, trial: Trial) -> None:
    count, first = len(trial.series), trial.scored_from
    bins = np.clip((count - first) // _SMALLEST_BIN, 1, _BINS)
    edges = np.linspace(first, count, bins, endpoint=False).astype(int)
    present, gains = np.add.reduceat(~np.isnan(trial.series), edges), trial.gains()
    for name, color in zip(reversed(LABELS), (PALE, GREY, BLUE), strict=True):
        squares = np.nan_to_num((trial.series - trial.predictions[name]) ** 2, copy=False)
        sizes = np.sqrt(np.add.reduceat(squares, edges) / np.maximum(present, 1))
        label = LABELS[name] + (f" ({gains[name]:.1f} dB)" if np.isfinite(gains[name]) else "")
        sizes[sizes == 0] = np.nan  # silences and gaps have no place on a logarithmic scale
        axes.plot(edges + 1, sizes, ".-", color=color, linewidth=1, markersize=2, label=label)
        if np.isfinite(sizes).any():
            axes.set_yscale("log")
    axes.set(xlabel="sample", ylabel="RMS error one step ahead")
    axes.ticklabel_format(axis="x", style="plain", useOffset=False)
