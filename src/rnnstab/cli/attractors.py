"""`rnnstab attractors`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rnnstab.cli import options
from rnnstab.cli.console import progress, say, say_json, say_notes
from rnnstab.cli.feedback import Feedback, loop_options
from rnnstab.cli.loading import model_options
from rnnstab.cli.outputs import PLOT, Output, Overwrite, guard
from rnnstab.errors import InputError

_LONGEST_SINE = 2**20


@loop_options
@model_options
@options.data_options
def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")],
    input: options.Input = None,
    sine: Annotated[
        str | None,
        typer.Option(
            metavar="PERIOD[:AMPLITUDE]",
            help="Add a sine of this many steps to one input; its amplitude is 1 by default.",
        ),
    ] = None,
    channel: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="The input that gets the sine.  [default: 0]"),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="One period of the input, as CSV, npy or WAV."),
    ] = None,
    starts: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Runs to follow.  [default: up to 512]")
    ] = None,
    max_steps: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Steps before a run is given up.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot the attractors: png, svg or pdf.")
    ] = None,
    basins: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot the basins: png, svg or pdf.")
    ] = None,
    overwrite: Overwrite = False,
    time_limit: Annotated[float, typer.Option(metavar="SECONDS", help="For the runs.")] = 20,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    *,
    reading: options.Reading,
    loading: dict[str, Any],
    loop: Feedback,
) -> None:
    """List where runs end up under a constant or periodic input: points, cycles, chaos."""
    from rnnstab.arguments import input_box
    from rnnstab.data import read_data
    from rnnstab.dynamics.attractors.finder import attractors
    from rnnstab.formats import load
    from rnnstab.report.records.attractors import attractors_record
    from rnnstab.report.text.attractors import attractors_text

    if sine is not None and data is not None:
        raise InputError("Give --sine or --data, not both.")
    if sine is None and channel is not None:
        raise InputError("--channel says which input gets --sine, which is not given.")
    guard([Output(plot, PLOT), Output(basins, PLOT)], [model, data], overwrite)
    with progress("Reading") as tell:
        net = loop(load(model, **loading))
        held, notes = net.as_inputs(options.parse_input(input, net.input_size)), list(net.notes)
        inputs = held[None] if sine is None else _with_sine(held, sine, channel or 0)
        if opened := options.parse_data(data, reading):
            if input is not None and opened.samples.shape[-1] == net.input_size:
                raise InputError("--data gives every input, so leave out --input.")
            period = read_data(opened, net, input_box(net, held))
            inputs, notes = period.samples, [*notes, *period.notes_at(net.sample_rate)]
        tell("Following runs from random states")
        found = attractors(
            net, inputs, starts=starts, max_steps=max_steps, seed=seed, time_limit=time_limit
        )
        tell("Proving the points and cycles")
        report = attractors_record(found) if as_json else attractors_text(str(model), found)
    if isinstance(report, str):
        say(report)
        say_notes(notes)
    else:
        say_json({"model": model, **report, "notes": notes})
    if plot or basins:
        with progress("Drawing"):
            from rnnstab.report.plots.attractors import plot_attractors
            from rnnstab.report.plots.basins import plot_basins

            if plot:
                plot_attractors(found, plot)
            if basins:
                plot_basins(found, basins)


def _with_sine(held: Any, text: str, channel: int) -> Any:
    """One period of the constant input `held`, with the sine added to a channel."""
    import numpy as np

    period, *rest = (options.parse_number(part, "--sine") for part in text.split(":"))
    if len(rest) > 1 or not 3 <= period <= _LONGEST_SINE or period % 1:
        raise InputError(
            f"--sine takes a whole number of steps from 3 to {_LONGEST_SINE:,}, and may add an "
            "amplitude, as in --sine 62:0.5. Give any other periodic input with --data."
        )
    if channel >= len(held):
        cure = f"Give a channel from 0 to {len(held) - 1}" if len(held) else "Leave out --sine"
        raise InputError(f"The network has no input {channel}. {cure}.")
    inputs = np.tile(held, (int(period), 1))
    with np.errstate(all="ignore"):  # an infinite amplitude is refused with any other such input
        inputs[:, channel] += (rest or [1.0])[0] * np.sin(2 * np.pi * np.arange(period) / period)
    return inputs
