"""`rnnstab stabilize`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rnnstab.cli.console import progress, say, say_json
from rnnstab.cli.loading import model_options
from rnnstab.cli.options import InputRange, Json, Seed, TimeLimit, check_destinations, parse_range
from rnnstab.errors import InputError
from rnnstab.report.text.plain import printable

if TYPE_CHECKING:
    from rnnstab.formats.signals import Signal
    from rnnstab.mending.stabilize import Mended


@model_options
def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The model file to mend.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Where to write: the model's format, or .npz."
        ),
    ],
    rate: Annotated[
        float, typer.Option(metavar="R", help="The factor by which runs must close in each step.")
    ] = 0.99,
    input_range: InputRange = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Typical inputs (CSV, npy or WAV) to fit the result on."),
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B", help="Columns of --data: names, or numbers from 0.")
    ] = None,
    steps: Annotated[int, typer.Option(metavar="N", min=0, help="Steps of the fit.")] = 400,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Allow the output to replace MODEL.")
    ] = False,
    save_proof: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the output's certificate here.")
    ] = None,
    time_limit: TimeLimit = 30,
    seed: Seed = 0,
    as_json: Json = False,
    *,
    loading: dict[str, Any],
) -> None:
    """Write the nearest model that is proved stable, and say how far it moved."""
    from rnnstab.formats import load_all
    from rnnstab.mending.files import stabilize_file
    from rnnstab.mending.parametrisations import checked_rate

    checked_rate(rate)
    check_destinations([output, save_proof], [data])
    check_destinations([save_proof], [model])
    if columns is not None and data is None:
        raise InputError("--columns chooses from --data, which is not given.")
    with progress("Reading") as tell:
        blocks = load_all(model, **loading)
        if len(blocks) > 1 and save_proof:
            raise InputError("A proof is about one block. Choose it with --layer.")
        channels = next(iter(blocks.values())).input_size
        box = parse_range(input_range, channels)
        # One range for all channels suits blocks of any size.
        alike = channels and len({*zip(box.low, box.high, strict=True)}) == 1
        signal = None if data is None else _signal(data, columns, channels)
        results = stabilize_file(
            model,
            output,
            rate=rate,
            input_range=(box.low[0], box.high[0]) if alike else box,
            data=None if signal is None else signal.values,
            steps=steps,
            time_limit=time_limit,
            seed=seed,
            progress=tell,
            overwrite_source=overwrite,
            **loading,
        )
    for name, result in results.items():
        notes = [*blocks[name].notes, *(signal.notes if signal else ())]
        if save_proof and result.verdict.proof:
            result.verdict.proof.save(save_proof)
        if as_json:
            say_json({"model": model, "block": name, "output": output} | _record(result, notes))
            continue
        say(printable(f"{model}: {name}" if len(results) > 1 else str(model)))
        for line in [*str(result).splitlines(), *(f"Note: {note}" for note in notes)]:
            say(f"  {printable(line)}")
    if not as_json:
        say(printable(f"Wrote {output}. The proof is of the weights as that file holds them."))


def _signal(path: Path, columns: str | None, channels: int) -> Signal:
    import numpy as np

    from rnnstab.formats.signals import read_signal

    signal = read_signal(path, columns=columns)
    if len(signal.names) != channels:
        raise InputError(
            f"{path} has {len(signal.names)} column(s) ({', '.join(signal.names):.80}), but the "
            f"network takes {channels} input(s). Choose them with --columns."
        )
    gaps = np.flatnonzero(~np.isfinite(signal.values).all(axis=1))
    if len(gaps):
        raise InputError(f"{path} has a gap at sample {gaps[0] + 1}. Fill it, or cut it out.")
    return signal


def _record(result: Mended, notes: list[str]) -> dict[str, Any]:
    verdict = result.verdict
    moves = ("weight_change", "relative_weight_change", "output_change", "relative_output_change")
    return {
        "status": verdict.status,
        "rate": verdict.rate,
        "method": verdict.method,
        "input_range": {"low": verdict.box.low, "high": verdict.box.high},
        "changed": result.changed,
        **{name: getattr(result, name) for name in (*moves, "measured_on", "warnings")},
        "notes": notes,
    }
