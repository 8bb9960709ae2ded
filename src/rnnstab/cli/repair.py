"""`rnnstab repair`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from rnnstab.cli import options
from rnnstab.cli.console import Status, progress, say, say_json
from rnnstab.cli.loading import model_options
from rnnstab.cli.outputs import MODEL, PLOT, Output, Overwrite, guard
from rnnstab.cli.stabilize import ChangePlot, Destination, parsed_range
from rnnstab.phrases import printable


@model_options
@options.data_options
def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The model file to repair.")],
    output: Destination,
    data: options.Data = None,
    input_range: options.InputRange = None,
    max_error: Annotated[
        float,
        typer.Option(
            metavar="DB", help="The most error to accept for faults that are not at rest."
        ),
    ] = -20,
    sample_rate: options.SampleRate = None,
    plot: ChangePlot = None,
    overwrite: Overwrite = False,
    time_limit: options.TimeLimit = 120,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    *,
    reading: options.Reading,
    loading: dict[str, Any],
) -> None:
    """Remove the latches and oscillations that can be found, and keep the outputs. No proof."""
    from rnnstab.mending.repairing.files import repair_file
    from rnnstab.mending.subjects import subjects
    from rnnstab.report.records.verdicts import repaired_record

    guard([Output(output, MODEL, updates=model), Output(plot, PLOT)], [model, data], overwrite)
    with progress("Reading") as tell:
        result = repair_file(
            model,
            output,
            data=options.parse_data(data, reading),
            input_range=input_range
            and parsed_range(input_range, subjects(model, loading).input_size),
            max_error_db=max_error,
            sample_rate=sample_rate,
            time_limit=time_limit,
            seed=seed,
            progress=tell,
            overwrite_source=overwrite,
            **loading,
        )
    if plot:
        from rnnstab.report.plots.changes import plot_change

        plot_change(result, plot)
    if as_json:
        say_json({"model": model, "output": output, **repaired_record(result)})
    else:
        say(printable(str(model)))
        for line in str(result).splitlines():
            say(f"  {printable(line)}")
        say(printable(f"Wrote {output}{'' if result.changed else ', with the same weights'}."))
    if not result.complete:
        raise typer.Exit(Status.UNSTABLE if result.remaining else Status.UNDECIDED)
