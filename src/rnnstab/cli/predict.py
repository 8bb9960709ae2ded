"""`rnnstab predict`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rnnstab.cli import outputs
from rnnstab.cli.console import progress, say, say_json
from rnnstab.cli.options import Json
from rnnstab.cli.outputs import PLOT, PREDICTOR, Output, Overwrite
from rnnstab.errors import InputError
from rnnstab.phrases import printable

if TYPE_CHECKING:
    from rnnstab.predict import Predictor


class Kind(StrEnum):
    RNN = "rnn"
    NARMA = "narma"
    PRNN = "prnn"


def _count(help: str, least: int = 1, most: int | None = None) -> Any:
    return typer.Option(metavar="N", min=least, max=most, help=help)


def _file(help: str, *names: str) -> Any:
    return typer.Option(*names, metavar="FILE", help=help)


def command(
    series: Annotated[Path, typer.Argument(metavar="SERIES", help="A CSV, xlsx, npy or WAV file.")],
    column: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What to predict: a name, or a number from 0."),
    ] = None,
    inputs: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Other columns, whose past and known future may help."),
    ] = None,
    train: Annotated[
        int | None, _count("Samples to fit on first.  [default: half, at most 5000]", 0)
    ] = None,
    input_delay: Annotated[
        int | None,
        _count(
            "0 if a row's inputs are known before its sample.  [default: 1, or 0 if rows "
            "follow the last sample]",
            0,
            1,
        ),
    ] = None,
    forecast: Annotated[
        int | None,
        _count("Samples to forecast.  [default: 10, or the rows of future inputs]", 0, 10**7),
    ] = None,
    level: Annotated[
        float, typer.Option(metavar="P", help="The probability that the interval holds a sample.")
    ] = 0.9,
    seasons: Annotated[
        str | None,
        typer.Option(metavar="P,Q", help="Periods in samples, or none.  [default: from the data]"),
    ] = None,
    forecaster: Annotated[
        str | None, typer.Option(metavar="NAME", help="combined (the default) or network.")
    ] = None,
    output: Annotated[
        Path | None, _file("Write a prediction for each row: CSV, npy or WAV.", "--output", "-o")
    ] = None,
    save_forecast: Annotated[Path | None, _file("Write the forecast: CSV, npy or WAV.")] = None,
    save_interval: Annotated[Path | None, _file("Write the interval: CSV, npy or WAV.")] = None,
    plot: Annotated[Path | None, _file("Draw the result: PNG, SVG or PDF.")] = None,
    save: Annotated[Path | None, _file("Write the predictor, as .npz.")] = None,
    resume: Annotated[Path | None, _file("Go on from a predictor that --save wrote.")] = None,
    model: Annotated[Kind | None, typer.Option(help="The network.  [default: rnn]")] = None,
    taps: Annotated[int | None, _count("Past samples that it sees.  [default: 12]")] = None,
    neurons: Annotated[int | None, _count("Of rnn, or of each module of prnn.")] = None,
    order: Annotated[int | None, _count("Past outputs that narma feeds back.")] = None,
    modules: Annotated[int | None, _count("Modules of prnn.")] = None,
    method: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="kalman (the default), normalised or gradient."),
    ] = None,
    rate: Annotated[
        float | None, typer.Option(metavar="R", help="The contraction rate kept.  [default: 0.99]")
    ] = None,
    seed: Annotated[int | None, _count("Seed of the first weights.  [default: 0]", 0)] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Predict a series one step ahead with a network that stays stable, and forecast it."""
    files = [
        Output(output, outputs.signal("prediction")),
        Output(save_forecast, outputs.signal("forecast")),
        Output(save_interval, outputs.signal("interval")),
        Output(plot, PLOT),
        Output(save, PREDICTOR, updates=resume),
    ]
    outputs.guard(files, [series, resume], overwrite)
    if resume and train:
        raise InputError("--train would discard what --resume loads. Leave one out.")
    settings = {"taps": taps, "neurons": neurons, "order": order, "modules": modules}
    settings |= {"seed": seed, "input_delay": input_delay}
    with progress("Reading") as tell:
        import numpy as np

        from rnnstab.cli.series import read_task
        from rnnstab.formats.signals import write_signal
        from rnnstab.predictors.forecasting.outlook import checked_level
        from rnnstab.predictors.trial import run_trial
        from rnnstab.report.prediction import trial_lines, trial_record

        task = read_task(series, column, inputs, forecast)
        signal, hertz = task.signal, task.signal.sample_rate
        for path in (output, save_forecast, save_interval):
            if path and path.suffix.lower() == ".wav" and not hertz:
                raise InputError(f"Cannot write {path}: {series} has no sample rate. Write .csv.")
        if task.future is not None and input_delay is None and not resume:
            settings["input_delay"] = 0
        others = {"method": method, "rate": rate, "forecaster": forecaster}
        predictor = _predictor(model, resume, settings | others | {"seasons": _periods(seasons)})
        trial = run_trial(
            predictor,
            task.series,
            task.inputs,
            train=train,
            steps=task.steps,
            future=task.inputs_ahead(task.steps),
            level=checked_level(level),
            progress=tell,
        )
        if save_interval and trial.interval is None:
            raise InputError(f"Cannot write {save_interval}. {trial.outlook.too_far}")
        tell("Writing")
        if output:
            rows = len(signal.values) - len(task.series)
            ahead = predictor.outlook(rows, inputs=task.inputs_ahead(rows)).values
            values = np.concatenate([trial.predictions["predictor"], ahead])
            kind = "prediction"
            write_signal(output, values, sample_rate=hertz, names=[kind], like=signal, kind=kind)
        times = task.times and (task.time_name, task.times.ahead)
        for path, kind, names, table in (
            (save_forecast, "forecast", ["forecast"], trial.outlook.values),
            (save_interval, "interval", ["interval_low", "interval_high"], trial.interval),
        ):
            if path and table is not None:
                values = np.transpose(table)
                write_signal(path, values, sample_rate=hertz, names=names, times=times, kind=kind)
        if plot:
            from rnnstab.report.plots.prediction import write_plot

            write_plot(trial, plot, signal.names[0], task.times and task.times.axis)
        # Last, so that a failed command can be run again from the same predictor.
        if save:
            predictor.save(save)
    dates = task.times and task.times.ahead
    if as_json:
        source = {"series": series, "column": signal.names[0], "inputs": task.input_names}
        say_json(source | trial_record(trial, dates) | {"notes": task.notes})
        return
    first, *lines = trial_lines(trial, dates)
    written = [f"Wrote {file.path}." for file in files if file.path]
    notes = [f"Note: {note}" for note in task.notes]
    for line in (f"{series}, column {signal.names[0]}: {first}", *lines, *notes, *written):
        say(printable(line))


def _periods(text: str | None) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        return () if text.strip().lower() == "none" else tuple(map(float, text.split(",")))
    except ValueError:
        raise InputError(f"--seasons takes periods as in 7,365.25, not {text!r:.40}.") from None


def _predictor(kind: Kind | None, resume: Path | None, settings: dict[str, Any]) -> Predictor:
    from rnnstab import predict

    given = {name: value for name, value in settings.items() if value is not None}
    if resume:
        fixed = [name for name in given if name not in ("method", "forecaster", "seasons")]
        if fixed := fixed + ["model"] * bool(kind):
            option = fixed[0].replace("_", "-")
            raise InputError(f"--resume keeps the saved settings. Leave out --{option}.")
        return predict.load(resume).set_params(**given)
    kinds = {Kind.NARMA: predict.NARMAPredictor, Kind.PRNN: predict.PRNNPredictor}
    predictor: Predictor = kinds.get(kind or Kind.RNN, predict.RNNPredictor)()
    if unknown := [name for name in given if name not in predictor.get_params()]:
        raise InputError(f"--model {kind or Kind.RNN} has no --{unknown[0]}. Leave it out.")
    return predictor.set_params(**given)
