"""The facts about a model that its file may not hold."""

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


@dataclass(kw_only=True)
class Options:
    """`Keywords`, checked."""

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

    def __post_init__(self) -> None:
        for name in ("activation", "gate_activation"):
            if getattr(self, name) is not None:
                setattr(self, name, as_activation(getattr(self, name)))
        for field in fields(self):
            if field.type == str | None and not isinstance(getattr(self, field.name), str | None):
                raise InputError(f"{field.name} must be a name, given as text.")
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


def same_setting(given: Any, held: Any) -> bool:
    sizes = {np.size(given), np.size(held)}
    return len(sizes - {1}) < 2 and bool(np.all(np.ravel(given) == np.ravel(held)))


def contradiction(name: str, held: Any) -> InputError:
    own = "it has none" if held is None else f"its own is {held!s:.60}"
    flag = name.replace("_", "-")
    return InputError(f"--{flag} does not fit this model: {own}. Leave the option out.")
