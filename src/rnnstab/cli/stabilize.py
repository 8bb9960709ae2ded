"""`rnnstab stabilize`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from rnnstab.cli import options
from rnnstab.cli.console import progress, say, say_json, say_notes
from rnnstab.cli.loading import model_options
from rnnstab.cli.outputs import MODEL, PLOT, PROOF, Output, Overwrite, guard
from rnnstab.errors import InputError
from rnnstab.phrases import printable

Destination = Annotated[
    Path,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Where to write: the model's format, or .npz."
    ),
]
ChangePlot = Annotated[
    Path | None, typer.Option("--plot", metavar="FILE", help="Draw the outputs before and after.")
]


def parsed_range(text: str, inputs: int) -> Any:
    box = options.parse_range(text, inputs)
    alike = len({*zip(box.low, box.high, strict=True)}) == 1
    return (box.low[0], box.high[0]) if alike else box  # a pair suits blocks of any size


@model_options
@options.data_options
def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The model file to mend.")],
    output: Destination,
    rate: Annotated[
        float | None,
        typer.Option(
            metavar="R",
            help="The factor by which runs must close in each step. [default: from its memory]",
        ),
    ] = None,
    input_range: options.InputRange = None,
    data: options.Data = None,
    steps: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Steps of the fit. [default: while it gains]"),
    ] = None,
    sample_rate: options.SampleRate = None,
    plot: ChangePlot = None,
    overwrite: Overwrite = False,
    save_proof: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the output's certificate here.")
    ] = None,
    time_limit: options.TimeLimit = 30,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    *,
    reading: options.Reading,
    loading: dict[str, Any],
) -> None:
    """Write the nearest model that is proved stable, and say how far it moved."""
    from rnnstab import arguments
    from rnnstab.mending.files import stabilize_file
    from rnnstab.mending.subjects import subjects
    from rnnstab.report.records.verdicts import mended_record

    chosen = "auto" if rate is None else arguments.rate(rate)
    outputs = [Output(output, MODEL, updates=model), Output(save_proof, PROOF), Output(plot, PLOT)]
    guard(outputs, [model, data], overwrite)
    with progress("Reading") as tell:
        found = subjects(model, loading)
        blocks = found.networks
        if len(blocks) > 1 and (save_proof or plot):
            raise InputError(
                f"A {'proof' if save_proof else 'plot'} is about one block. Choose it with --layer."
            )
        results = stabilize_file(
            model,
            output,
            rate=chosen,
            input_range=input_range and parsed_range(input_range, found.input_size),
            data=options.parse_data(data, reading),
            steps=steps,
            sample_rate=sample_rate,
            time_limit=time_limit,
            seed=seed,
            progress=tell,
            overwrite_source=overwrite,
            **loading,
        )
    for name, result in results.items():
        if save_proof and result.verdict.proof:
            result.verdict.proof.save(save_proof)
        if plot:
            from rnnstab.report.plots.changes import plot_change

            plot_change(result, plot)
        if as_json:
            place = {"model": model, "block": name, "output": output}
            notes = [*blocks[name].notes, *result.notes]
            say_json({**place, **mended_record(result), "notes": notes})
            continue
        say(printable(f"{model}: {name}" if len(results) > 1 else str(model)))
        for line in str(result).splitlines():
            say(f"  {printable(line)}")
        say_notes(blocks[name].notes, "  ")
    if not as_json:
        say(printable(f"Wrote {output}. The proof is of the weights as that file holds them."))
