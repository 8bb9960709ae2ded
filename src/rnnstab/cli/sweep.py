"""`rnnstab sweep`."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from rnnstab.cli import options
from rnnstab.cli.console import progress, say, say_json, say_notes
from rnnstab.cli.feedback import Feedback, loop_options
from rnnstab.cli.loading import model_options
from rnnstab.cli.outputs import PLOT, SWEEP, Output, Overwrite, guard
from rnnstab.errors import InputError

_DEFAULT_VALUES = {"slope": "0.1:4.1", "scale": "0:2", "input": "-1:1"}


@loop_options
@model_options
def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")],
    over: Annotated[
        str | None,
        typer.Option(
            metavar="scale|slope|input",
            help="A factor on the recurrent weights, the activation's slope, or an input channel.  "
            "[default: scale, or input with --channel]",
        ),
    ] = None,
    values: Annotated[
        str | None,
        typer.Option(
            metavar="LOW:HIGH|A,B,C",
            help="A range or a list.  [default: scale 0:2, slope 0.1:4.1, input -1:1]",
        ),
    ] = None,
    count: Annotated[
        int | None, typer.Option(metavar="N", min=2, help="Values in a range.  [default: 41]")
    ] = None,
    channel: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The input to sweep, from 0.")
    ] = None,
    input: options.Input = None,
    input_range: Annotated[
        str | None,
        typer.Option(
            metavar="LOW:HIGH", help="Give verdicts for this range, not for the constant input."
        ),
    ] = None,
    starts: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="States to search from.  [default: up to 256]"),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The bifurcation diagram: png, svg or pdf.")
    ] = None,
    csv: options.Csv = None,
    overwrite: Overwrite = False,
    time_limit: Annotated[float, typer.Option(metavar="SECONDS", help="For each proof.")] = 5,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    *,
    loading: dict[str, Any],
    loop: Feedback,
) -> None:
    """Follow fixed points, attractors and the verdict along the weight scale, slope or an input."""
    from rnnstab.dynamics.sweep import sweep
    from rnnstab.formats import load
    from rnnstab.report.records.points import station_record, write_csv
    from rnnstab.report.text.points import sweep_text

    over = (over or ("scale" if channel is None else "input")).strip().lower()
    grid = _grid(_DEFAULT_VALUES.get(over, "0:1") if values is None else values, count)
    guard([Output(plot, PLOT), Output(csv, SWEEP)], [model], overwrite)
    with progress("Reading") as tell:
        net = loop(load(model, **loading))
        box = None if input_range is None else options.parse_range(input_range, net.input_size)
        result = sweep(
            net,
            over,
            grid,
            channel=channel,
            input=options.parse_input(input, net.input_size),
            input_range=box,
            starts=starts,
            time_limit=time_limit,
            seed=seed,
            jobs=jobs,
            scheduler=scheduler,
            progress=tell,
        )
    if as_json:
        for station in result:
            say_json({"model": model} | station_record(result, station))
    else:
        say(sweep_text(str(model), result))
        say_notes(net.notes)
    if csv:
        write_csv(result, csv)
    if plot:
        from rnnstab.report.plots.diagram import plot_sweep

        plot_sweep(result, plot)
    if errors := [station.error for station in result if station.error]:
        raise errors[0]


def _grid(text: str, count: int | None) -> list[float]:
    from rnnstab.budget import MAX_SWEEP_VALUES

    if ":" not in text:
        if count is not None:
            raise InputError("--count divides a range. Write --values LOW:HIGH, or leave it out.")
        return options.parse_numbers(text, "--values")
    ends, count = [options.parse_number(end, "--values") for end in text.split(":")], count or 41
    if len(ends) != 2 or not math.isfinite(ends[1] - ends[0]):
        raise InputError("--values takes a finite LOW:HIGH, with --count for how many, or a list.")
    if count > MAX_SWEEP_VALUES:
        raise InputError(f"--count is past the limit of {MAX_SWEEP_VALUES:,}.")
    # Rounded, so that 0.3 is not 0.30000000000000004 and a range across zero holds it.
    low, high = ends
    digits = 13 - math.ceil(math.log10(max(abs(low), abs(high), 1e-300)))
    inner = (low + (high - low) * k / (count - 1) for k in range(1, count - 1))
    return [low, *(round(value, digits) + 0.0 for value in inner), high]
