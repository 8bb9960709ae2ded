"""What a Keras layer computes, from its config and its arrays in Keras's order."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import wiring
from rnnstab.formats.common.blocks import BACKWARDS, Block, Layer
from rnnstab.formats.common.cells import Cell, gate_count
from rnnstab.formats.common.files import Tensor, read_only
from rnnstab.formats.common.options import Options
from rnnstab.networks import ELU, GRU, LSTM, Activation, Elman, HardSigmoid, LeakyReLU, Network
from rnnstab.networks.chains import Step
from rnnstab.program.activations import NAMES

Entry: TypeAlias = dict[str, Any]  # {"class_name": ..., "config": ...}
Arrays: TypeAlias = Callable[[], list[Tensor]]

PACKAGES = ("keras", "tf_keras")
KINDS: dict[str, type[Network]] = {"SimpleRNN": Elman, "GRU": GRU, "LSTM": LSTM}
PASSING = {
    *("InputLayer", "Identity", "ActivityRegularization", "GaussianNoise"),
    *("Dropout", "SpatialDropout1D", "GaussianDropout", "AlphaDropout"),
}
FUNCTION_SETTINGS = {"name", "axis", "keepdims", "newshape"}
SAME_AS_OURS = ("tanh", "sigmoid", "relu", "linear", "elu", "softsign", "softplus", "hard_tanh")
BUILD_IT = "If its equations are the usual ones, build it with rnnstab.GRU, LSTM or Elman."


def class_of(entry: Entry) -> str:
    """The class's name, marked if it is not Keras's own."""
    package = (entry.get("module") or "").partition(".")[0]
    own = package in (*PACKAGES, "tensorflow") if package else not entry.get("registered_name")
    return str(entry["class_name"]) if own else f"custom {entry['class_name']}"


def is_function(entry: Entry) -> bool:
    """Whether this is one of `keras.ops`, and no layer. In `.h5`, only its bare config tells."""
    bare = "module" not in entry and entry["config"].keys() <= FUNCTION_SETTINGS
    return bare or str(entry.get("module")).startswith("keras.src.ops")


def is_recurrent(entry: Entry) -> bool:
    name = class_of(entry)
    wrapped = name == "TimeDistributed" and is_recurrent(entry["config"]["layer"])
    return wrapped or name == "Bidirectional" or "go_backwards" in entry["config"]


def cells_of(entry: Entry) -> list[Entry]:
    cell = entry["config"]["cell"] if class_of(entry) == "RNN" else entry
    return cell["config"]["cells"] if class_of(cell) == "StackedRNNCells" else [cell]


def sides_of(entry: Entry) -> dict[str, Entry]:
    """The "forward" and "backward" layers of a Bidirectional, or else the one layer under ""."""
    if class_of(entry) == "TimeDistributed":
        return sides_of(entry["config"]["layer"])
    if class_of(entry) != "Bidirectional":
        return {"": entry}
    forward = entry["config"]["layer"]
    turned = forward["config"] | {"go_backwards": not forward["config"].get("go_backwards")}
    backward = entry["config"].get("backward_layer") or forward | {"config": turned}
    return {"forward": forward, "backward": backward}


def differs_in_training(entry: Entry) -> bool:
    """Whether the layer drops values, adds noise or normalises by the batch while it trains."""
    for side in sides_of(entry).values():
        for part in cells_of(side):
            keys = ("dropout", "recurrent_dropout", "rate", "stddev")
            if any(part["config"].get(key) for key in keys):
                return True
            if class_of(part) == "BatchNormalization" and part["config"].get("trainable", True):
                return True
    return False


def unknown_in(entry: Entry) -> str:
    """What is not modelled in a layer that has no steps, if its name does not say."""
    inner = next(iter(sides_of(entry).values()))
    if class_of(inner) in ("Dense", "Activation") and inner["config"].get("activation") != "linear":
        return f"unknown activation {shown(inner['config'].get('activation'))}"
    return f"unknown {class_of(inner):.40}" if class_of(inner).startswith("custom ") else ""


def shown(activation: Any) -> str:
    return f"{activation.get('config') if isinstance(activation, dict) else activation!s:.40}"


@dataclass
class Reader:
    """`version` is that of the Keras that wrote the model, or "" if it is not known."""

    version: str
    options: Options

    def activation(self, spec: Any) -> Activation | None:
        """None if we do not model it."""
        if isinstance(spec, Activation):
            return spec
        if isinstance(spec, dict):
            if spec["class_name"] == "function":  # the user's own may have any name
                return self.activation(spec["config"]) if class_of(spec) == "function" else None
            steps = self.steps(spec, list)
            return steps[0] if steps and isinstance(steps[0], Activation) else None
        if spec == "hard_sigmoid" and self.version[:1].isdigit():
            return HardSigmoid(0.2 if self.version[0] in "012" else 1 / 6)
        if spec == "leaky_relu":
            return LeakyReLU(0.2)
        return NAMES[spec or "linear"] if spec is None or spec in SAME_AS_OURS else None

    def steps(self, entry: Entry, arrays: Arrays) -> list[Step] | None:
        """What a layer does to each sample, less any softmax; None if we do not model it."""
        name, config = class_of(entry), entry["config"]
        if is_function(entry):
            return None
        if name in PASSING or name == "Softmax":
            return []
        if name == "TimeDistributed":
            return self.steps(config["layer"], arrays)
        if name in ("Dense", "Activation"):
            last = self.activation("linear" if is_softmax(entry) else config.get("activation"))
            if name == "Activation" or last is None:
                return None if last is None else [last]
            stored = arrays()
            whole = len(stored) == 1 + config.get("use_bias", True)  # else quantised or adapted
            return [wiring.dense_layer(*stored), last] if whole else None
        if name == "BatchNormalization" and config.get("axis", -1) in (-1, 2, [-1], [2]):
            rest = iter(arrays())
            scale, shift = (
                next(rest) if config.get(k, True) else None for k in ("scale", "center")
            )
            mean, variance = next(rest), next(rest)
            return wiring.batch_norm(scale, shift, mean, variance, config["epsilon"])
        if name == "ELU":
            return [ELU(config["alpha"])]
        plain = config.get("max_value") is None and not config.get("threshold")
        if name in ("ReLU", "LeakyReLU") and plain:
            return [LeakyReLU(config.get("negative_slope", config.get("alpha", 0.0)))]
        return None

    def blocks(self, name: str, entry: Entry, arrays: list[Tensor]) -> list[Block]:
        """One block, or one for each direction."""
        sides = sides_of(entry)
        counts = [_array_count(cell) for side in sides.values() for cell in cells_of(side)]
        blocks, position = [], 0
        for direction, side in sides.items():
            ending = direction and f".{direction}"
            layers = []
            for index, cell in enumerate(cells := cells_of(side)):
                own = slice(sum(counts[:position]), sum(counts[: position + 1]))
                label = name + ending + (f".cell_{index}" if len(cells) > 1 else "")
                layers.append(Layer(label, partial(self._cell, cell, arrays, own, sum(counts))))
                position += 1
            notes = [BACKWARDS] if side["config"].get("go_backwards") else []
            blocks.append(Block(name + ending, layers, notes))
        return blocks

    def _cell(self, entry: Entry, stored: list[Tensor], own: slice, total: int) -> Cell:
        name, config = class_of(entry), entry["config"]
        kind = KINDS.get(name.removesuffix("Cell").removeprefix("CuDNN"))
        if kind is None:
            raise InputError(f"the equations of a {name:.60} are not modelled. {BUILD_IT}")
        if len(stored) != total:
            raise InputError(
                f"it has {len(stored)} arrays, but a {name} of Keras 2 or 3 has {total}. {BUILD_IT}"
            )
        U, W, *bias = stored[own]
        units = config.get("units", len(W))
        if W.shape != (units, gate_count(kind) * units):
            raise InputError(f"a {name} of {units} units has no recurrent kernel of {W.shape}.")
        settings: dict[str, Any] = {"notes": []}
        # A mixed policy stores float32, and computes in half precision.
        settings["arithmetics"] = tuple(re.findall(r"b?float16", str(config.get("dtype"))))
        self._set(settings, "activation", config.get("activation", "tanh"))
        if kind is Elman:
            return Cell(kind, W.T, U.T, tuple(bias), settings=settings)
        usual = config.get("inner_activation", "sigmoid")  # its name in Keras 1
        self._set(settings, "gate_activation", config.get("recurrent_activation", usual))
        if bias and bias[0].shape == (2 * W.shape[1],):
            U, W = _from_cudnn(U, W, gate_count(kind))
            bias = [bias[0].reshape(2, -1)]
        biases = tuple(bias[0]) if bias and bias[0].ndim == 2 else tuple(bias)
        if kind is GRU:
            # Keras before 2.1.5 had no such setting, and reset first.
            settings["reset_after"] = config.get("reset_after", len(biases) == 2)
            if biases and len(biases) != 1 + settings["reset_after"]:
                raise InputError(f"reset_after does not agree with a bias of {bias[0].shape}.")
        return Cell(kind, W.T, U.T, biases, "zrn" if kind is GRU else None, settings)

    def _set(self, settings: dict[str, Any], key: str, spec: Any) -> None:
        settings[key] = self.activation(spec)
        if spec == "hard_sigmoid" and settings[key] is not None:
            formula = "0.2x + 0.5" if settings[key].slope == 0.2 else "x/6 + 0.5"
            note = f"hard_sigmoid is clip({formula}, 0, 1), as in Keras {self.version:.20}."
            settings["notes"].append(note)
        elif spec == "hard_sigmoid":
            settings[key] = getattr(self.options, key)
            if settings[key] is None:
                raise InputError(
                    "hard_sigmoid differs between Keras 2 and 3, and the file has no version. Add "
                    f"--{key.replace('_', '-')} hard_sigmoid_keras2, or hard_sigmoid for Keras 3."
                )
        elif isinstance(spec, dict) and class_of(spec).startswith("custom "):
            raise InputError(
                f"its {key} {shown(spec)} is not Keras's own, but custom code. {BUILD_IT}"
            )
        elif settings[key] is None:
            raise InputError(
                f"the activation {shown(spec)} is not modelled. Those that are: "
                f"{', '.join(SAME_AS_OURS)}, hard_sigmoid and leaky_relu."
            )


def is_softmax(entry: Entry) -> bool:
    inner = next(iter(sides_of(entry).values()))
    return class_of(inner) == "Softmax" or inner["config"].get("activation") == "softmax"


def _array_count(cell: Entry) -> int:
    return 2 + bool(cell["config"].get("use_bias", True))


def _from_cudnn(U: Tensor, W: Tensor, gates: int) -> tuple[Tensor, Tensor]:
    """CuDNN layers keep each gate's block in the other memory order."""
    U, W = (
        np.hstack([block.reshape(block.shape[::-1]).T for block in np.hsplit(kernel, gates)])
        for kernel in (U, W)
    )
    return read_only(U), read_only(W)
