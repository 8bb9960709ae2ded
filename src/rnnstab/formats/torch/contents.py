"""What a reader has found in a torch file, and the model that it makes."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import IO, Any

from rnnstab.errors import InputError
from rnnstab.formats.arrays import named_arrays
from rnnstab.formats.common.blocks import EVAL_MODE, Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.torch.stock_layers import StockLayer

MAX_ENTRIES = 200_000  # of some 10,000 modules; one counts under each name that it has
FLOAT_MODEL = "Save the dense float model."
PLAIN_MODES = {"RNN_TANH": "tanh", "RNN_RELU": "relu"}
# The arguments of torch's operations after the first, with their defaults. A trace or an export
# shows a layer's settings only here.
RECURRENT = dict.fromkeys(
    ("hx", "params", "has_biases", "num_layers", "dropout", "train", "bidirectional", "batch_first")
)
STATISTICS = dict.fromkeys(("weight", "bias", "running_mean", "running_var", "training"))
ARGUMENTS: dict[str, dict[str, Any]] = {
    "elu": {"alpha": 1.0},
    "leaky_relu": {"negative_slope": 0.01},
    "hardtanh": {"min_val": -1.0, "max_val": 1.0},
    "softplus": {"beta": 1.0, "threshold": 20.0},
    "gelu": {"approximate": "none"},
    "dropout": {"p": None, "train": None},
    "batch_norm": STATISTICS | {"momentum": None, "eps": None},
    "layer_norm": dict.fromkeys(("normalized_shape", "weight", "bias")) | {"eps": 1e-5},
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), RECURRENT),
}


@dataclass
class Contents:
    """`tensors` have the names of a state dict, and `stock` tells of the modules that hold them.

    `loose` are the other arrays and numbers, which only count as bare arrays. `obstacles` say why
    no recurrent layer may have been found, and `refusals` why one that was found cannot be used.
    """

    tensors: dict[str, Any] = field(default_factory=dict)
    stock: dict[str, StockLayer] = field(default_factory=dict)
    loose: dict[str, Any] = field(default_factory=dict)
    obstacles: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    _attributes: int = 0

    def add_module(self, name: str, kind: str, attributes: dict[str, Any]) -> StockLayer:
        """`kind` is the dotted name of its class."""
        self._attributes += 1 + len(attributes)
        if self._attributes + len(self.tensors) > MAX_ENTRIES:
            raise InputError(f"its modules are past the limit of {MAX_ENTRIES:,} attributes.")
        if "quantized" in kind:
            self.obstacles.append(f"{name or 'the model':.80} is quantised. {FLOAT_MODEL}")
        if match := re.fullmatch(r"torch\.nn\.modules\.\w+\.(\w+)", kind):
            kind = match[1]
        settings = {k: v for k, v in attributes.items() if isinstance(v, str | int | float)}
        if "." in kind or kind == "RNN":  # RNN goes by its mode, and other code by who knows what
            settings.pop("nonlinearity", None)
        if settings.get("mode") in PLAIN_MODES:
            settings["nonlinearity"] = PLAIN_MODES[str(settings["mode"])]
        if "bias" in attributes:
            settings["biased"] = attributes["bias"] is not None and attributes["bias"] is not False
        self.stock[name] = StockLayer(kind, settings)
        return self.stock[name]

    def add_operation(self, name: str, operation: str, given: dict[str, Any]) -> None:
        """Take settings from an operation that the module `name` was recorded to run."""
        layer = self.stock[name]
        values = ARGUMENTS.get(operation, {}) | given
        if "." in layer.kind and ARGUMENTS.get(operation) is not RECURRENT:
            return
        if match := re.fullmatch(r"(?:rnn_)?(tanh|relu)(?:_cell)?", operation):
            agreed = layer.settings.get("nonlinearity", match[1]) == match[1]
            layer.settings["nonlinearity"] = match[1] if agreed else None
        passed = (given.get(key) for key in ("bias", "bias_ih", "b_ih"))
        if given.get("has_biases") is True or any(not isinstance(v, bool | None) for v in passed):
            layer.settings.setdefault("biased", True)
        for key in ARGUMENTS.get(operation, ()):
            if isinstance(values[key], str | int | float):
                layer.settings.setdefault(key, values[key])
        if True not in (values.get("train"), values.get("training")):
            return
        if operation == "batch_norm" or values.get("p"):
            layer.kind = f"torch.nn.{layer.kind} in training mode"
        elif values.get("dropout") and values["num_layers"] != 1:
            self.refusals.append(
                f"{name or 'the model':.80} was recorded in training mode, so it drops units at "
                "random. Call model.eval() before tracing or exporting."
            )

    def add_hook(self, name: str) -> None:
        """A hook, or a `forward` set on the object, may change what the module computes."""
        self.stock[name].kind = f"torch.nn.{self.stock[name].kind} with a hook"
        if any(key.startswith(dotted(name, "weight_hh")) for key in self.tensors):
            self.refusals.append(
                f"{name or 'the module':.80} has a hook, whose code is not in the file. If that "
                "changes nothing, remove it before saving, or save model.state_dict()."
            )

    def _refuse_unlisted_biases(self, readout: str | None) -> None:
        """A bias that is a plain attribute is in no state dict, and would be taken for none."""
        listed, loose = (_owners(keys, "bias") for keys in (self.tensors, self.loose))
        recurrent = _owners(self.tensors, "weight_hh")
        for name, layer in self.stock.items():
            if name in listed or not (layer.settings.get("biased") or name in loose):
                continue
            layer.kind += " with a bias that is no torch.nn.Parameter"
            if name in recurrent or name == readout:
                self.refusals.append(
                    f"{name or 'the module':.80} has a bias that is not among its parameters. "
                    "Make it one, with requires_grad=False if it is to stay fixed."
                )

    def model(
        self, origin: str, options: Options, dump: Callable[[IO[bytes]], object] | None
    ) -> Model:
        recurrent = any("weight_hh" in name for name in self.tensors)
        if recurrent:
            self._refuse_unlisted_biases(options.readout)
        if options.weights is None and (reasons := self.refusals if recurrent else self.obstacles):
            raise InputError(reasons[0])
        tensors = self.tensors
        if options.weights is not None or not recurrent:
            tensors = tensors | {k: v for k, v in self.loose.items() if k not in tensors}
        model = named_arrays.read(origin, tensors, options, dump, self.stock or None)
        if any(map(_is_training, self.stock.values())):
            for block in model.blocks:
                block.notes.append(EVAL_MODE)
        return model


def _owners(keys: Iterable[str], role: str) -> set[str]:
    """The modules that hold an array of this role, or one that it is computed from."""
    pattern = re.compile(rf"(?:(.*?)\.)??(?:parametrizations\.{role}.*|{role}[^.]*)")
    return {match[1] or "" for key in keys if (match := pattern.fullmatch(key))}


def _is_training(layer: StockLayer) -> bool:
    """Whether, as saved, it would drop units or normalise by the batch.

    A trace has its mode fixed, as `train`.
    """
    settings = layer.settings
    if layer.kind.startswith("BatchNorm"):
        return bool(settings.get("training"))
    rate = settings.get("dropout") if settings.get("num_layers") != 1 else 0
    rate = settings.get("p") if layer.kind.startswith("Dropout") else rate
    return bool(rate and settings.get("train", settings.get("training")))


def dotted(name: str, key: str) -> str:
    return f"{name}.{key}" if name else key
