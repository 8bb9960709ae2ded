"""`rnnstab fixed-points`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rnnstab.cli import options
from rnnstab.cli.console import progress, say, say_json
from rnnstab.cli.loading import model_options
from rnnstab.errors import InputError
from rnnstab.report.text.plain import printable

Csv = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a row for each point.")]


@model_options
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
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Task inputs (CSV, npy or WAV): search along their run."),
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="Columns of --data: names, or numbers from 0.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Plot points, modes and runs: png, svg, pdf."),
    ] = None,
    basins: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot the basins: png, svg or pdf.")
    ] = None,
    csv: Csv = None,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="For the proof that the list is complete.")
    ] = 20,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    *,
    loading: dict[str, Any],
) -> None:
    """List the fixed points under a constant input (zero by default), with their stability."""
    from rnnstab.dynamics.fixed_points.finder import fixed_points
    from rnnstab.formats import load
    from rnnstab.report.records.points import write_csv
    from rnnstab.report.text.points import points_record, points_text

    if columns is not None and data is None:
        raise InputError("--columns chooses from --data, which is not given.")
    start_file = None if starts is None or _is_number(starts) else Path(starts)
    options.check_destinations([plot, basins, csv], [model, data, start_file])
    check_pictures(plot, basins)
    with progress("Reading") as tell:
        net = load(model, **loading)
        u, notes = options.parse_input(input, net.input_size), list(net.notes)
        given = _starts(starts, start_file, net.state_size, notes)
        samples = None if data is None else _table(data, columns, net.input_size, "input", notes)
        found = fixed_points(
            net, u, starts=given, data=samples, seed=seed, time_limit=time_limit, progress=tell
        )
        tell("Following runs from random states")
        domains = found.domains(seed=seed)
        tell("Looking for slow points")
        slow = found.slow_points
    if as_json:
        record = points_record(found)
        for point, share in zip(record["points"], domains.shares, strict=True):
            point["share"] = share
        runs = {
            "count": len(domains.ends),
            "moving": domains.moving,
            "elsewhere": domains.elsewhere,
        }
        slowness = {"slow_points": slow, "slow_residuals": found.slow_residuals}
        say_json({"model": model, **record, "runs": runs, **slowness, "notes": notes})
    else:
        say(points_text(str(model), found, domains))
        say_notes(notes)
    if csv:
        write_csv(found, csv)
    if plot or basins:
        with progress("Drawing"):
            from rnnstab.report.plots.portraits import plot_basins, plot_fixed_points

            if plot:
                plot_fixed_points(found, plot, data=samples)
            if basins:
                plot_basins(found, basins)


def check_pictures(*paths: Path | None) -> None:
    for path in filter(None, paths):
        from rnnstab.report.plots.canvas import picture_format

        picture_format(path)


def say_notes(notes: list[str]) -> None:
    for note in notes:
        say(printable(f"Note: {note}"))


def _is_number(text: str) -> bool:
    return not text.strip("+-0123456789.,_eE ")


def _starts(text: str | None, file: Path | None, size: int, notes: list[str]) -> Any:
    if file is None:
        if text is not None and not (text.strip().isdecimal() and len(text) < 20):
            raise InputError(f"--starts takes a count such as 2000, or a file, not {text!r:.40}.")
        return None if text is None else int(text)
    if file.suffix.lower() != ".npy":
        return _table(file, None, size, "state", notes)
    from rnnstab.formats.arrays.numpy_files import read_npy
    from rnnstab.formats.common.files import reading

    with reading(file):  # recorded states come as (trials, steps, states)
        return read_npy(file)


def _table(file: Path, columns: str | None, width: int, noun: str, notes: list[str]) -> Any:
    from rnnstab.formats.signals import read_signal
    from rnnstab.report.text.wording import counted

    signal = read_signal(file, columns=columns)
    notes += signal.notes
    if len(signal.names) != width:
        cure = "Choose them with --columns." if noun == "input" else "Give a state in each row."
        raise InputError(
            f"{file} has {counted(len(signal.names), 'column')} ({', '.join(signal.names):.80}), "
            f"but the network has {counted(width, noun)}. {cure}"
        )
    return signal.values
