"""The options that close a loop around the model that a command opens."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, get_type_hints

import typer

from rnnstab.cli.options import parse_numbers, parse_range, with_parameters
from rnnstab.errors import InputError

if TYPE_CHECKING:
    from rnnstab.networks import Network


def _option(name: str, placeholder: str | None, text: str) -> Any:
    return typer.Option(f"--{name}", metavar=placeholder, help=text)


class Feedback(NamedTuple):
    """The options as they were typed. Calling it closes the loop, if one was asked for."""

    feedback: Annotated[
        bool, _option("feedback", None, "Feed the outputs back to the inputs, and take that loop.")
    ] = False
    window: Annotated[
        int | None,
        _option("window", "N", "The model is rerun from reset on the last N inputs at each step."),
    ] = None
    channels: Annotated[
        str | None,
        _option("channels", "A,B", "--feedback: the inputs that are fed, from 0.  [default: all]"),
    ] = None
    fed_outputs: Annotated[
        str | None,
        _option("fed-outputs", "A,B", "--feedback: the outputs that go back.  [default: all]"),
    ] = None
    increments: Annotated[
        bool, _option("increments", None, "--feedback: each output is added to the input it feeds.")
    ] = False
    controller: Annotated[
        str | None,
        _option(
            "controller", "GAIN|FILE", "--feedback: a gain, or an .npz of discrete A, B, C, D."
        ),
    ] = None
    saturation: Annotated[
        str | None, _option("saturation", "LOW:HIGH", "--feedback: clip what is fed back.")
    ] = None

    def __call__(self, net: Network) -> Network:
        if not self.feedback:
            return net
        from rnnstab.networks.closed_loop import feed_back

        channels = _whole_numbers(self.channels, "--channels")
        count = net.input_size if channels is None else len(channels)
        return feed_back(
            net,
            self.window,
            channels,
            None if self.controller is None else _controller(self.controller),
            saturation=self.saturation and parse_range(self.saturation, count, "--saturation"),
            outputs=_whole_numbers(self.fed_outputs, "--fed-outputs"),
            increments=self.increments,
        )


def loop_options(command: Callable[..., None], alone: Collection[str] = ()) -> Callable[..., None]:
    """Replace a command's parameter `loop` with the options, which reach it as a `Feedback`.

    `alone` names those that the command also has a use for without --feedback.
    """
    unset = Feedback()._asdict()

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        loop = Feedback(*(arguments.pop(name) for name in Feedback._fields))
        given = [
            n for n, value in loop._asdict().items() if value is not unset[n] and n not in alone
        ]
        if given and not loop.feedback:
            raise InputError(f"--{given[0].replace('_', '-')} describes a loop. Add --feedback.")
        command(**arguments, loop=loop)

    kinds = get_type_hints(Feedback, include_extras=True)
    return with_parameters(with_options, "loop", {n: (kinds[n], unset[n]) for n in unset})


def _whole_numbers(text: str | None, option: str) -> list[Any] | None:
    if text is None:
        return None
    return [int(n) if n.is_integer() else n for n in parse_numbers(text, option)]


def _controller(text: str) -> Any:
    if Path(text).suffix.lower() != ".npz":
        gains = parse_numbers(text, "--controller")
        if len(gains) != 1:
            raise InputError("--controller takes one gain, or an .npz file with A, B, C and D.")
        return gains[0]
    from rnnstab.storage import read_arrays

    arrays = read_arrays(text)
    if not arrays.keys() >= set("ABCD"):
        raise InputError(f"{text} must hold the arrays A, B, C and D, and may hold dt.")
    return tuple(arrays[name] for name in ("A", "B", "C", "D", "dt") if name in arrays)
