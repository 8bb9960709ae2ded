"""`rnnstab gain`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rnnstab.cli import options
from rnnstab.cli.console import Status, progress, say, say_json, say_notes
from rnnstab.cli.feedback import Feedback, loop_options
from rnnstab.cli.loading import model_options
from rnnstab.cli.outputs import INPUT_PAIR, PROOF, Output, Overwrite, guard
from rnnstab.phrases import printable


@loop_options
@model_options
def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")],
    norm: Annotated[
        str, typer.Option(metavar="l2|peak", help="Measure gaps by their energy, or their peak.")
    ] = "l2",
    input_range: options.InputRange = None,
    save_proof: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the proof of the upper bound.")
    ] = None,
    save_inputs: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the start and inputs of the lower bound, as .npz."),
    ] = None,
    overwrite: Overwrite = False,
    time_limit: options.TimeLimit = 30,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    *,
    loading: dict[str, Any],
    loop: Feedback,
) -> None:
    """Bound how much a change in the input can change the output, from above and from below.

    Exits 0 if an upper bound is proved, 3 if none is, and 2 for bad input.
    """
    from rnnstab.dynamics.measure.gain import gain
    from rnnstab.formats import load
    from rnnstab.report.records.gains import gain_record, save_pair

    guard([Output(save_proof, PROOF), Output(save_inputs, INPUT_PAIR)], [model], overwrite)
    with progress("Reading") as tell:
        net = loop(load(model, **loading))
        box = None if input_range is None else options.parse_range(input_range, net.input_size)
        tell("Bounding the gain")
        found = gain(net, norm, input_range=box, time_limit=time_limit, seed=seed)
        tell("Looking for an input that attains it")
        shown = gain_record(found)
    if save_proof and found.proof:
        found.proof.save(save_proof)
    if save_inputs:
        save_pair(save_inputs, found)
    if as_json:
        say_json({"model": model, **shown})
    else:
        say(f"{printable(model)}: " + "\n".join(map(printable, str(found).splitlines())))
        if save_proof and not found.proof:
            say(printable(f"No proof was found, so {save_proof} was not written"))
        say_notes(net.notes)
    if found.proof is None:
        raise typer.Exit(Status.UNDECIDED)
