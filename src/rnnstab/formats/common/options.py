"""The facts about a model that its file may not hold."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypedDict

import numpy as np

from rnnstab.errors import InputError
from rnnstab.networks import Activation
from rnnstab.program.activations import as_activation

FORMS = ("elman", "rate")


class Keywords(TypedDict, total=False):
    """The keywords of `load`, which describes them."""

    activation: Activation | str | None
    leak: Any
    layer: str | None
    gate_activation: Activation | str | None
    weights: str | None
    input_weights: str | None
    bias: str | None
    form: str | None
    transposed: bool
    reset_state: str | None
    readout: str | None
    chain: str | Sequence[str] | None
    example: Any
    state: Mapping[str, str] | str | None
    set: Mapping[str, Any] | str | None


@dataclass(kw_only=True)
class Options:
    """`Keywords`, checked; and the width and rate of the data, which a file may leave open."""

    activation: Any = None
    leak: Any = None
    layer: str | None = None
    gate_activation: Any = None
    weights: str | None = None
    input_weights: str | None = None
    bias: str | None = None
    form: str | None = None
    transposed: bool = False
    reset_state: str | None = None
    readout: str | None = None
    chain: Any = None
    example: Any = None
    state: Any = None
    set: Any = None
    data_width: int | None = None
    data_rate: float | None = None

    def __post_init__(self) -> None:
        for name in ("activation", "gate_activation"):
            if getattr(self, name) is not None:
                setattr(self, name, as_activation(getattr(self, name)))
        for field in fields(self):
            if field.type == str | None and not isinstance(getattr(self, field.name), str | None):
                raise InputError(f"{field.name} must be a name, given as text.")
        if self.state is not None:
            none = isinstance(self.state, str) and self.state.strip().lower() == "none"
            self.state = {} if none else _assignments(self.state, "--state", "IN=OUT")
            if len(set(map(str, self.state.values()))) < len(self.state):
                raise InputError("--state feeds one output to two inputs. Give each its own.")
        if self.set is not None:
            given = _assignments(self.set, "--set", "NAME=VALUE")
            self.set = {name: _numbers(name, value) for name, value in given.items()}
        if self.chain is not None:
            names = (
                self.chain.replace(",", " ").split() if isinstance(self.chain, str) else self.chain
            )
            if not (isinstance(names, list | tuple) and {*map(type, names)} == {str}):
                raise InputError("--chain takes the names of layers in order, as in gru,relu,fc.")
            self.chain = list(names)
        if self.form is not None:
            self.form = self.form.strip().lower()
            if self.form not in FORMS:
                raise InputError(f"--form must be elman or rate, not {self.form!r:.40}.")

    def required_activation(self, reason: str) -> Any:
        if self.activation is None:
            raise InputError(
                f"{reason}. Add --activation tanh or --activation relu (activation= in Python)."
            )
        return self.activation


def _assignments(given: Any, option: str, form: str) -> dict[str, Any]:
    """A mapping, or its text: `a=b,c=d`. A comma that no name and `=` follow is in a value."""
    if isinstance(given, Mapping):
        return dict(given)
    items = re.split(r",(?=[^,=]*=)", given) if isinstance(given, str) else [""]
    pairs = [[side.strip() for side in item.split("=")] for item in items]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise InputError(f"{option} takes {form} (a dict in Python), not {given!r:.60}.")
    named = {pair[0]: pair[1] for pair in pairs}
    if len(named) < len(pairs):
        raise InputError(f"{option} names an input twice. Give each once.")
    return named


def _numbers(name: str, value: Any) -> np.ndarray:
    if isinstance(value, str):
        value = [{"true": 1, "false": 0}.get(v.strip().lower(), v) for v in value.split(",")]
    try:
        return np.squeeze(np.asarray(value, np.float64))
    except (TypeError, ValueError):
        raise InputError(f"--set {name!s:.60} takes numbers, as in sr=16000.") from None


def same_setting(given: Any, held: Any) -> bool:
    sizes = {np.size(given), np.size(held)}
    return len(sizes - {1}) < 2 and bool(np.all(np.ravel(given) == np.ravel(held)))


def contradiction(name: str, held: Any) -> InputError:
    own = "it has none" if held is None else f"its own is {held!s:.60}"
    flag = name.replace("_", "-")
    return InputError(f"--{flag} does not fit this model: {own}. Leave the option out.")
