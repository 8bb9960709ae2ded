"""`rnnstab fixed-points`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rnnstab.cli import options
from rnnstab.cli.console import progress, say, say_json, say_notes
from rnnstab.cli.feedback import Feedback, loop_options
from rnnstab.cli.loading import model_options
from rnnstab.cli.outputs import PLOT, POINTS, Output, Overwrite, guard
from rnnstab.errors import InputError
from rnnstab.phrases import counted


@loop_options
@model_options
@options.data_options
def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")],
    input: options.Input = None,
    starts: Annotated[
        str | None,
        typer.Option(
            metavar="N|FILE",
            help="How many states to search from, or a CSV or npy file with one in each row.  "
            "[default: up to 1024]",
        ),
    ] = None,
    data: options.Data = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Plot points, modes and runs: png, svg, pdf."),
    ] = None,
    basins: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot the basins: png, svg or pdf.")
    ] = None,
    csv: options.Csv = None,
    overwrite: Overwrite = False,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="For the proof that the list is complete.")
    ] = 20,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    *,
    reading: options.Reading,
    loading: dict[str, Any],
    loop: Feedback,
) -> None:
    """List the fixed points under a constant input (zero by default), with their stability."""
    from rnnstab.arguments import input_box
    from rnnstab.data import read_data
    from rnnstab.dynamics.fixed_points.finder import fixed_points
    from rnnstab.formats import load
    from rnnstab.report.records.points import landscape_record, write_csv
    from rnnstab.report.text.points import points_text

    start_file = None if starts is None or _is_number(starts) else Path(starts)
    outputs = [Output(plot, PLOT), Output(basins, PLOT), Output(csv, POINTS)]
    guard(outputs, [model, data, start_file], overwrite)
    with progress("Reading") as tell:
        net = loop(load(model, **loading))
        u, notes = options.parse_input(input, net.input_size), list(net.notes)
        given = _starts(starts, start_file, net.state_size, notes)
        samples = None
        if opened := options.parse_data(data, reading):
            typical = read_data(opened, net, input_box(net, net.as_inputs(u), None))
            samples, notes = typical.samples, [*notes, *typical.notes_at(net.sample_rate)]
        found = fixed_points(
            net, u, starts=given, data=samples, seed=seed, time_limit=time_limit, progress=tell
        )
        tell("Following runs from random states")
        domains = found.domains(seed=seed)
        tell("Looking for slow points")
        _ = found.slow_points  # found on first use
    if as_json:
        say_json({"model": model, **landscape_record(found, domains), "notes": notes})
    else:
        say(points_text(str(model), found, domains))
        say_notes(notes)
    if csv:
        write_csv(found, csv)
    if plot or basins:
        with progress("Drawing"):
            from rnnstab.report.plots.basins import plot_basins
            from rnnstab.report.plots.portraits import plot_fixed_points

            if plot:
                plot_fixed_points(found, plot, data=samples)
            if basins:
                plot_basins(found, basins)


def _is_number(text: str) -> bool:
    return not text.strip("+-0123456789.,_eE ")


def _starts(text: str | None, file: Path | None, size: int, notes: list[str]) -> Any:
    if file is None:
        if text is not None and not (text.strip().isdecimal() and len(text) < 20):
            raise InputError(f"--starts takes a count such as 2000, or a file, not {text!r:.40}.")
        return None if text is None else int(text)
    if file.suffix.lower() != ".npy":
        return _states(file, size, notes)
    from rnnstab.formats.arrays.numpy_files import read_npy
    from rnnstab.formats.common.files import reading

    with reading(file):  # recorded states come as (trials, steps, states)
        return read_npy(file)


def _states(file: Path, size: int, notes: list[str]) -> Any:
    from rnnstab.formats.signals import read_signal

    signal = read_signal(file)
    notes += signal.notes
    if len(signal.names) != size:
        raise InputError(
            f"{file} has {counted(len(signal.names), 'column')} ({', '.join(signal.names):.80}), "
            f"but the network has {counted(size, 'state')}. Give a state in each row."
        )
    return signal.values
