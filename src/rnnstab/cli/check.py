"""`rnnstab check`."""

import math
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from rnnstab.budget import Stopwatch
from rnnstab.cli import options
from rnnstab.cli.feedback import Feedback, loop_options
from rnnstab.cli.loading import model_options
from rnnstab.cli.outputs import Overwrite
from rnnstab.errors import InputError

_WITHIN_DB = -40.0


def _file(name: str, text: str) -> Any:
    return typer.Option(name, metavar="FILE", help=text)


def _within(within_db: float | None, fail_above: float | None) -> float:
    """The least level that is reported, which must not hide what the gate is to catch."""
    if fail_above is not None and not math.isfinite(fail_above):
        raise InputError("--fail-above must be a number of dB, such as -30.")
    gate = math.inf if fail_above is None else fail_above
    if within_db is not None and within_db > gate:
        raise InputError(
            f"--within-db {within_db:g} would hide findings that --fail-above {gate:g} is to "
            "catch. Lower it, or leave it out."
        )
    return min(_WITHIN_DB, gate) if within_db is None else within_db


@partial(loop_options, alone=["window"])
@model_options
@options.data_options
def command(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL", help="Model files.")],
    input: options.Input = None,
    input_range: options.InputRange = None,
    rest_input: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="The input at rest.  [default: the allowed input nearest zero]"
        ),
    ] = None,
    data: options.Data = None,
    sample_rate: options.SampleRate = None,
    duration: Annotated[
        str | None,
        typer.Option(
            metavar="STEPS|TIME",
            help="How long to loop the data for aging, as in 100000 or 1h.  [default: by size]",
        ),
    ] = None,
    within_db: Annotated[
        float | None,
        typer.Option(metavar="DB", help="The level of error that matters.  [default: -40]"),
    ] = None,
    arithmetic: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="Also measure float16, bfloat16, int8-state, fast-tanh, or all.  "
            "[default: float32 and the file's own]",
        ),
    ] = None,
    fail_above: Annotated[
        float | None,
        typer.Option(metavar="DB", help="Exit 1 if a finding is above this level, and else 0."),
    ] = None,
    tol: Annotated[
        float, typer.Option(metavar="X", help="How near two states must be to count as one.")
    ] = 1e-6,
    tighten: Annotated[
        bool, typer.Option("--tighten", help="Go on from the first proof to the best rate.")
    ] = False,
    time_limit: options.TimeLimit = 30,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    report: Annotated[Path | None, _file("--report", "Write an HTML page with figures.")] = None,
    save_proof: Annotated[Path | None, _file("--save-proof", "Save the proof.")] = None,
    save_rest_state: Annotated[
        Path | None, _file("--save-rest-state", "Save the rest state: .json, .npz or .npy.")
    ] = None,
    save_trigger: Annotated[
        Path | None,
        _file("--save-trigger", "Save an input that leads to another attractor: CSV, npy or WAV."),
    ] = None,
    overwrite: Overwrite = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    *,
    reading: options.Reading,
    loading: dict[str, Any],
    loop: Feedback,
) -> None:
    """Find what a model's users could notice, and prove it stable or unstable.

    Exits 0 for stable, 1 for unstable, 2 for bad input and 3 for undecided. With several blocks,
    2 wins, then 1, then 3; the time limit is for each, and saved files are numbered.
    """
    clock = Stopwatch()
    from rnnstab.cli.batch import Outputs, Request, check_files

    files = {"proof": save_proof, "rest_state": save_rest_state, "trigger": save_trigger}
    wanted = {key: path for key, path in files.items() if path}
    outputs = Outputs(as_json, overwrite, report, wanted, fail_above)
    settings: dict[str, Any] = {
        "tol": tol,
        "sample_rate": sample_rate,
        "tighten": tighten,
        "seed": seed,
        "duration": duration,
        "within_db": _within(within_db, fail_above),
        "arithmetic": arithmetic,
        "window": None if loop.feedback else loop.window,
    }
    request = Request(
        models, loading, input, input_range, rest_input, data, reading, time_limit, settings, loop
    )
    raise typer.Exit(check_files(request, outputs, clock, jobs, scheduler))
