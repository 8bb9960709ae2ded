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
    from rnnstab.formats.signals import Signal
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
        str | None, typer.Option(metavar="A,B", help="Other columns, whose past may help.")
    ] = None,
    train: Annotated[
        int | None, _count("Samples to fit on first.  [default: half, at most 5000]", 0)
    ] = None,
    forecast: Annotated[int, _count("Samples to forecast past the end.", 0, 10**7)] = 10,
    output: Annotated[
        Path | None, _file("Write a prediction for each row: CSV, npy or WAV.", "--output", "-o")
    ] = None,
    save_forecast: Annotated[Path | None, _file("Write the forecast: CSV, npy or WAV.")] = None,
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
        Output(plot, PLOT),
        Output(save, PREDICTOR, updates=resume),
    ]
    outputs.guard(files, [series, resume], overwrite)
    if resume and train:
        raise InputError("--train would discard what --resume loads. Leave one out.")
    settings = {"taps": taps, "neurons": neurons, "order": order, "modules": modules}
    with progress("Reading") as tell:
        from rnnstab.formats.signals import write_signal
        from rnnstab.predictors.trial import run_trial
        from rnnstab.report.prediction import trial_lines, trial_record

        signal, helpers = _read(series, column, inputs)
        for path in (output, save_forecast):
            if path and path.suffix.lower() == ".wav" and not signal.sample_rate:
                raise InputError(f"Cannot write {path}: {series} has no sample rate. Write .csv.")
        trial = run_trial(
            _predictor(model, resume, settings | {"method": method, "rate": rate, "seed": seed}),
            signal.values[:, 0],
            helpers.values if helpers else None,
            train=train,
            steps=forecast,
            progress=tell,
        )
        tell("Writing")
        for path, kind, values, like in (
            (output, "prediction", trial.predictions["predictor"], signal),
            (save_forecast, "forecast", trial.forecast, None),
        ):
            if path:
                hertz = signal.sample_rate
                write_signal(path, values, sample_rate=hertz, names=[kind], like=like, kind=kind)
        if plot:
            from rnnstab.report.plots.prediction import write_plot

            write_plot(trial, plot)
        # Last, so that a failed command can be run again from the same predictor.
        if save:
            trial.predictor.save(save)
    if as_json:
        source = {"series": series, "column": signal.names[0], "inputs": helpers and helpers.names}
        say_json(source | trial_record(trial) | {"notes": signal.notes})
        return
    first, *others = trial_lines(trial)
    written = [f"Wrote {file.path}." for file in files if file.path]
    notes = [f"Note: {note}" for note in signal.notes]
    for line in (f"{series}, column {signal.names[0]}: {first}", *others, *notes, *written):
        say(printable(line))


def _read(path: Path, column: str | None, inputs: str | None) -> tuple[Signal, Signal | None]:
    from rnnstab.formats.common.files import listing
    from rnnstab.formats.signals import read_signal

    signal = read_signal(path, columns=column)
    if len(signal.names) != 1:
        raise InputError(
            f"{path} has {len(signal.names)} series ({listing(signal.names)}). "
            "Choose one with --column."
        )
    helpers = None if inputs is None else read_signal(path, columns=inputs)
    if helpers and signal.names[0] in helpers.names:
        raise InputError(f"--inputs names {signal.names[0]}, the series itself. Leave it out.")
    return signal, helpers


def _predictor(kind: Kind | None, resume: Path | None, settings: dict[str, Any]) -> Predictor:
    from rnnstab import predict

    given = {name: value for name, value in settings.items() if value is not None}
    if resume:
        if fixed := [name for name in given if name != "method"] + ["model"] * bool(kind):
            raise InputError(f"--resume keeps the saved settings. Leave out --{fixed[0]}.")
        return predict.load(resume).set_params(**given)
    kinds = {Kind.NARMA: predict.NARMAPredictor, Kind.PRNN: predict.PRNNPredictor}
    predictor: Predictor = kinds.get(kind or Kind.RNN, predict.RNNPredictor)()
    if unknown := [name for name in given if name not in predictor.get_params()]:
        raise InputError(f"--model {kind or Kind.RNN} has no --{unknown[0]}. Leave it out.")
    return predictor.set_params(**given)
