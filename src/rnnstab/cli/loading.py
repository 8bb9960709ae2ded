"""The options of every command that opens a model."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from rnnstab.cli.options import parse_numbers, with_parameters

# The keywords of `rnnstab.load`, with the placeholder and help of each one's option.
OPTIONS = {
    "activation": ("NAME", "The activation, where the file does not record it: tanh, relu, ..."),
    "leak": ("L", "The leak, dt/tau, of a plain RNN or of bare arrays, which it may name."),
    "layer": ("NAME", "Open only this block of the file, or this layer of a stack."),
    "gate_activation": ("NAME", "The gates' activation, for a Keras file of weights alone."),
    "weights": ("ARRAY", "Bare arrays: the recurrent matrix, or a formula such as 'J+m@n/512'."),
    "input_weights": ("ARRAY", "Bare arrays: the input matrix."),
    "bias": ("ARRAY", "Bare arrays: the bias."),
    "form": ("elman|rate", "Bare arrays: f(Wx + Uu + b) is elman, W f(x) + Uu + b is rate."),
    "transposed": (None, "Bare arrays: the model computes x @ W."),
    "reset_state": ("ARRAY", "Bare arrays: the state that runs start from."),
    "readout": ("NAME", "The Linear layer after the block; for bare arrays, 'MATRIX+BIAS'."),
    "chain": ("A,B,C", "A state dict's layers and activations in the order that they run."),
    "state": ("IN=OUT", "ONNX, TFLite: an input that is fed from an output of the last call."),
    "set": ("NAME=VALUE", "ONNX, TFLite: hold an input constant, as in sr=16000."),
}
REPEATABLE = ("state", "set")


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `loading` with the options, which reach it as a dict.

    The dict holds the keywords that were given, for `load`, `load_all` or `write_back`.
    """

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in OPTIONS}
        given |= {name: ",".join(given[name]) if given[name] else None for name in REPEATABLE}
        loading = {name: value for name, value in given.items() if value not in (None, False)}
        if "leak" in loading and not re.search(r"[/*@]|^\s*[^\W\d]", loading["leak"]):
            leaks = parse_numbers(loading["leak"], "--leak")
            loading["leak"] = leaks[0] if len(leaks) == 1 else leaks
        command(**arguments, loading=loading)

    added = {}
    for name, (placeholder, text) in OPTIONS.items():
        option = typer.Option(f"--{name.replace('_', '-')}", metavar=placeholder, help=text)
        typed = list[str] | None if name in REPEATABLE else str | None
        kind, default = (typed, None) if placeholder else (bool, False)
        added[name] = Annotated[kind, option], default
    return with_parameters(with_options, "loading", added)
