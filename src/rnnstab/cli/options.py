"""Options that several commands share, and their parsers."""

from __future__ import annotations

import functools
import inspect
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_type_hints

import typer

from rnnstab.errors import InputError

if TYPE_CHECKING:
    from rnnstab import data
    from rnnstab.proofs import Box

Input = Annotated[
    str | None,
    typer.Option("--input", metavar="A,B", help="A constant input: one number for each channel."),
]
InputRange = Annotated[
    str | None,
    typer.Option(
        "--input-range",
        metavar="LOW:HIGH",
        help="The range of the inputs: one for all channels, or one for each, as in -1:1,0:1. "
        "An end may be inf.  [default: -1:1]",
    ),
]
Data = Annotated[
    Path | None,
    typer.Option("--data", metavar="FILE", help="Typical inputs, as CSV, npy, npz or WAV."),
]
Columns = Annotated[
    str | None,
    typer.Option("--columns", metavar="A,B", help="Columns of --data: names, or numbers from 0."),
]
Csv = Annotated[
    Path | None, typer.Option("--csv", metavar="FILE", help="Write a row for each point.")
]
SampleRate = Annotated[
    float | None, typer.Option(metavar="HZ", help="Steps a second: gives times, and marks audio.")
]
TimeLimit = Annotated[
    float, typer.Option("--time-limit", metavar="SECONDS", help="The most time to spend.")
]
Seed = Annotated[int, typer.Option("--seed", metavar="N", min=0, help="Seed of random choices.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", metavar="N", min=1, help="Processes to use.  [default: every core]"),
]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Work on this Dask scheduler's cluster."),
]


class Reading(NamedTuple):
    """How to read `--data`. `data_options` gives a command an option for each field."""

    columns: Columns = None
    frame: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Cut the sound in --data into frames of N samples."),
    ] = None
    hop: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Samples between frames' starts.  [default: frame]"),
    ] = None
    taper: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Each frame's window: hann, sqrt-hann, hamming, vorbis."),
    ] = None
    spectrum: Annotated[
        str | None,
        typer.Option(
            metavar="KIND",
            help="Feed each frame's FFT: magnitude, power, complex or complex-planes.",
        ),
    ] = None


def data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `reading` with options, which reach it as a `Reading`."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        reading = Reading(*map(arguments.pop, Reading._fields))
        command(**arguments, reading=reading)

    kinds = get_type_hints(Reading, include_extras=True)
    return with_parameters(with_options, "reading", {name: (kinds[name], None) for name in kinds})


def with_parameters(
    wrapper: Callable[..., None], replaced: str, added: dict[str, tuple[Any, Any]]
) -> Callable[..., None]:
    """Show Typer the `added` annotations and defaults, in place of one of a command's own."""
    own = inspect.signature(wrapper, eval_str=True).parameters.values()
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in own if p.name != replaced]
    parameters += (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, (kind, default) in added.items()
    )
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
    return wrapper


def parse_numbers(text: str, option: str) -> list[float]:
    """Numbers as people type them: `0,0.5`, `0; 0.5`, `0 0.5` or `[0, 0.5]`."""
    return [parse_number(item, option) for item in _items(text, option)]


def parse_number(text: str, option: str) -> float:
    """One number, which may be infinite."""
    try:
        value = float(text.replace("−", "-").replace("∞", "inf"))
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise InputError(f"{option}: {text!r:.40} is not a number. Write numbers as in -0.5,1e-3.")
    return value


def parse_input(text: str | None, channels: int, option: str = "--input") -> list[float] | None:
    """A constant input, with exactly one number for each of the network's `channels`."""
    if text is None:
        return None
    values = parse_numbers(text, option)
    if not all(map(math.isfinite, values)):
        raise InputError(f"{option} must hold finite numbers.")
    if not channels and not any(values):
        return []
    if len(values) != channels:
        cure = "Give one for each, separated by commas" if channels else f"Leave out {option}"
        raise InputError(f"{option} has {len(values)} of the network's {channels} inputs. {cure}.")
    return values


def parse_range(text: str | None, channels: int, option: str = "--input-range") -> Box:
    """A box of inputs, [-1, 1] by default. In a list, a plain number holds its channel constant."""
    import numpy as np

    from rnnstab.proofs import Box

    items = [item.split(":") for item in _items("-1:1" if text is None else text, option)]
    # "-1,1" would otherwise be read as two constant channels.
    if any(len(item) > 2 for item in items) or all(len(item) == 1 for item in items):
        raise InputError(f"{option} takes LOW:HIGH, as in {option}=-1:1 or {option}=-1:1,0:1.")
    ends = [[parse_number(item[side], option) for side in (0, -1)] for item in items]
    for low, high in ends:
        if low > high:
            raise InputError(f"{option} {low:g}:{high:g} is reversed. Write {high:g}:{low:g}.")
    if len(ends) not in (1, channels):
        raise InputError(
            f"{option} has {len(ends)} ranges, but the network takes {channels} input(s). "
            "Give one range for all, or one for each."
        )
    lows, highs = np.broadcast_to(ends, (channels, 2)).T
    return Box(low=lows, high=highs)


def parse_box(input: str | None, input_range: str | None, channels: int) -> Box:
    """The box that `--input` or `--input-range` gives. A constant input is a box of one point."""
    from rnnstab.proofs import Box

    if input is not None and input_range is not None:
        raise InputError("Give --input or --input-range, not both.")
    point = parse_input(input, channels)
    return parse_range(input_range, channels) if point is None else Box(low=point, high=point)


def parse_data(path: Path | None, reading: Reading) -> data.Data | None:
    """What `--data` and the options on reading it give, for `read_data` to match to a model."""
    columns, *framing = reading
    framed = any(option is not None for option in framing)
    if path is None:
        if columns is not None:
            raise InputError("--columns chooses from --data, which is not given.")
        if framed:
            raise InputError("--frame, --hop, --taper and --spectrum cut --data. Give it too.")
        return None
    from rnnstab.data import frames, open_data

    given = open_data(path, columns)
    if not framed:
        return given
    frame: Any = reading.frame  # `frames` says what is wrong if it is missing
    return frames(given, frame, reading.hop, taper=reading.taper, spectrum=reading.spectrum)


def _items(text: str, option: str) -> list[str]:
    if ";" in text and "," in text:
        raise InputError(f"{option} mixes ';' and ','. Write decimals with a point, as in 0.5,1.")
    closed_up = re.sub(r"\s*([:,;])\s*", r"\1", " ".join(text.strip("[]() \t\n").split()))
    return re.split(r"[,; ]", closed_up.removesuffix(","))
