"""The picture of a predictor's trial: the end of the series, and the errors all along it."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from rnnstab.predictors.trial import Trial
from rnnstab.report.plots.style import BLUE, GREY, ORANGE, PALE, drawing
from rnnstab.report.prediction import LABELS

_LAST_SAMPLES, _MOST_FORECAST, _BINS, _SMALLEST_BIN = 200, 2000, 100, 10


def write_plot(trial: Trial, path: Path) -> None:
    with drawing(path, (9, 6)) as figure:
        for axes, draw in zip(figure.subplots(2), (_ending, _errors), strict=True):
            draw(axes, trial)
            axes.ticklabel_format(axis="x", style="plain", useOffset=False)


def _ending(axes: Axes, trial: Trial) -> None:
    count, forecast = len(trial.series), trial.forecast[:_MOST_FORECAST]
    shown = np.arange(max(count - _LAST_SAMPLES, trial.scored_from), count)
    axes.plot(shown + 1, trial.series[shown], ".", color=GREY, label="Series")
    predicted = trial.predictions["predictor"][shown]
    axes.plot(shown + 1, predicted, color=BLUE, linewidth=1, label="One step ahead")
    if len(forecast):
        ahead = count + 1 + np.arange(len(forecast))
        axes.plot(ahead, forecast, ".-", color=ORANGE, linewidth=1, label="Forecast")
    axes.set(xlabel="sample", ylabel="value")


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
    axes.set(xlabel="sample", ylabel="RMS error")
