"""What the Keras layers without a loop do to a sequence, or the range that they keep it in."""

import functools
import math
import re
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from rnnstab.formats.common.cells import exact
from rnnstab.formats.common.stepwise import Channels, Stepwise, rearranging
from rnnstab.formats.keras.calls import found
from rnnstab.formats.keras.layers import Arrays, Entry, Reader, class_of, is_function, shown
from rnnstab.graphs.flow import Opaque
from rnnstab.program.activations import NAMES

ONCE, SEQUENCE = 2, 3  # the ranks of a tensor with no axis of time, and of one with it
BACKEND_EPSILON = 1e-7
# Each result is an operand, a mean of some, or padding.
LOCAL = re.compile(r"((Max|Average)Pooling|UpSampling|ZeroPadding|Cropping)[123]D")
GLOBAL = re.compile(
    r"Global(Max|Average)Pooling[123]D|Flatten|Reshape|Permute|GetItem|SlicingOpLambda|Transpose"
)
JOINING = ("Concatenate", "Maximum", "Minimum", "Average")
# Smooth curves that stay below relu, and fall no further under zero than this.
RECTIFIERS, RECTIFIER_DIP = ("gelu", "mish", "hard_silu", "hard_swish", "relu6"), 0.4
CURVES = ("Tanh", "Sigmoid", "Relu", "Softplus", "Softsign")
FUNCTIONS = (
    *CURVES,
    "Add",
    "Subtract",
    "Multiply",
    "TrueDivide",
    "Divide",
    "Concatenate",
    "GetItem",
)
TF_FUNCTIONS = {
    "__operators__.add": "Add",
    "math.add": "Add",
    "math.subtract": "Subtract",
    "math.multiply": "Multiply",
    "math.truediv": "TrueDivide",
}


@dataclass(frozen=True)
class Value:
    """A Keras tensor: at each step, its newest entry if the model's input had ended there.

    A tensor of rank `ONCE` is what the model would give if it did. One that is `turned` lists the
    steps backwards. Padding at the end makes a tensor run `ahead` of these rows.
    """

    channels: Channels
    rank: int | None = SEQUENCE
    turned: bool = False
    ahead: int = 0

    def holding(self, channels: Channels) -> "Value":
        return replace(self, channels=channels)

    def is_last(self, axis: Any) -> bool:
        axes = np.ravel(axis).tolist()
        return axes == [-1] or (self.rank is not None and axes == [self.rank - 1])


class Operations:
    """`shifted` tells whether a layer starts or ends at another step than the model's input.

    `reach` is how many steps the convolutions look back, all together.
    """

    def __init__(self, model: Stepwise, reader: Reader, length: int | None) -> None:
        self.model, self.recorder, self.reader = model, model.recorder, reader
        self.length, self.shifted, self.reach = length, False, 0

    def apply(self, entry: Entry, arrays: Arrays, args: list[Any]) -> Value | None:
        """None if nothing is known of the layer."""
        name, config = class_of(entry), entry["config"]
        if name == "TimeDistributed" and isinstance(x := args[0], Value):
            rank = ONCE if x.rank == SEQUENCE else None
            inner = self.apply(config["layer"], arrays, [Value(x.channels, rank)])
            return inner and (x.holding(inner.channels) if inner.rank == ONCE else inner)
        name = TF_FUNCTIONS.get(config.get("function"), name) if name == "TFOpLambda" else name
        values, stored = list(found(args, Value)), lambda: [exact(a, name) for a in arrays()]
        if is_function(entry) and name not in FUNCTIONS:  # a layer of that name may differ
            return self._in_range(name, values) if name in ("Reshape", "Transpose") else None
        result = self._merged(name, config, args, values)
        if result is None and len(values) == 1:
            result = self._by_channel(name, entry, stored, values[0])
            result = result or self._along_time(name, config, stored, values[0])
            result = result or self._reshaped(name, config, args, values[0])
        with_constants = name in JOINING and len(list(found(args, Value | Real))) > len(values)
        overshoots = config.get("interpolation", "nearest") not in ("nearest", "bilinear")
        return result or (None if with_constants or overshoots else self._in_range(name, values))

    def unknown(self, name: str, values: list[Value]) -> Value:
        return Value(self.model.opaque(Opaque(name), *(x.channels for x in values)), None)

    def _in_range(self, name: str, values: list[Value]) -> Value | None:
        if not (LOCAL.fullmatch(name) or GLOBAL.fullmatch(name) or name in JOINING):
            return None
        local = not GLOBAL.fullmatch(name) or values[0].rank == ONCE
        known = rearranging(name, local=local)
        if name.startswith("ZeroPadding"):
            known = known._replace(bounds=lambda low, high: (min(low, 0.0), max(high, 0.0)))
        return Value(self.model.opaque(known, *(x.channels for x in values)), None)

    def _merged(self, name: str, config: Entry, args: list[Any], values: list[Value]) -> Any:
        recorder = self.recorder
        operation = {"Subtract": recorder.subtract, "Multiply": recorder.multiply}.get(name)
        operation = recorder.add if name in ("Add", "Average") else operation
        numbers = [arg for arg in args if not any(found(arg, Value))]
        if len(values) == 1 == len(numbers) and _is_row(numbers[0]):
            constant, first = np.array(numbers[0], float), args[0] is values[0]
            if name in ("TrueDivide", "Divide") and first and constant.all():
                operation, constant = recorder.multiply, 1 / constant
            if (apply := operation) is None or name == "Average":
                return None
            ordered = apply if first else lambda x, number: apply(number, x)
            return values[0].holding(
                self.model.with_constant(ordered, values[0].channels, constant)
            )
        joins = name == "Concatenate" and values[0].is_last(config.get("axis", -1))
        if numbers or not (operation or joins):
            return None
        values = self.aligned(values)
        widths = [x.channels.width for x in values]
        if operation is None:
            if None in widths:
                return None
            rows = recorder.concatenate([x.channels.rows for x in values], 1)
            return values[0].holding(Channels(rows))
        if None in widths:
            # Each column that stands for many is a value of its own, even if two are one tensor.
            alone = (self.model.opaque(rearranging(name), x.channels) for x in values)
            result = values[0].holding(
                Channels(functools.reduce(operation, (x.rows for x in alone)), False)
            )
        elif len({*widths} - {1}) > 1:
            return None
        else:
            rows = functools.reduce(operation, (x.channels.rows for x in values))
            result = values[0].holding(Channels(rows))
        return self._scaled(result, 1 / len(values)) if name == "Average" else result

    def aligned(self, values: list[Value]) -> list[Value]:
        """The values with their rows at the same steps, or else with only their ranges kept."""
        if len({(x.rank, x.turned) for x in values}) > 1:
            known = rearranging("a merge of different steps")
            return [
                Value(self.model.opaque(known, x.channels, width=x.channels.width), None)
                for x in values
            ]
        ahead = max(x.ahead for x in values)
        return [
            replace(x, channels=self.model.delayed(x.channels, ahead - x.ahead), ahead=ahead)
            for x in values
        ]

    def _scaled(self, x: Value, gain: Any = None, shift: Any = None) -> Value:
        for operation, constant in ((self.recorder.multiply, gain), (self.recorder.add, shift)):
            if constant is not None:
                x = x.holding(self.model.with_constant(operation, x.channels, constant))
        return x

    def _by_channel(self, name: str, entry: Entry, stored: Any, x: Value) -> Value | None:
        config, channels = entry["config"], x.channels
        if name == "Activation":
            return self.activated(config["activation"], x)
        if name == "Dense":
            linear = entry | {"config": config | {"activation": "linear"}}
            if steps := self.reader.steps(linear, stored):
                return self.activated(
                    config["activation"], x.holding(self.model.through(steps, channels))
                )
        if name == "Masking":
            return x
        if name == "Rescaling" and _is_row(config["scale"]) and _is_row(config["offset"]):
            return self._scaled(x, config["scale"], config["offset"])
        if name == "Normalization" and (not config["axis"] or x.is_last(config["axis"])):
            given = config.get("mean") is not None
            mean, variance = (config["mean"], config["variance"]) if given else stored()[:2]
            spread = np.maximum(np.sqrt(variance), BACKEND_EPSILON)
            if config.get("invert"):
                return self._scaled(x, spread, mean)
            return self._scaled(self._scaled(x, shift=-np.array(mean)), 1 / spread)
        if name == "BatchNormalization" and x.is_last(config["axis"]):
            steps = self.reader.steps(entry | {"config": config | {"axis": -1}}, stored)
            return x.holding(self.model.through(steps, channels)) if steps else None
        if name == "LayerNormalization" and x.is_last(config["axis"]):
            return self._layer_norm(config, stored(), x)
        if name == "PReLU" and _is_row(slopes := stored()[0]):
            return x.holding(self.model.with_constant(self.recorder.leaky, channels, slopes))
        if name == "ReLU" and not config.get("threshold") and not config.get("negative_slope"):
            rows = self.recorder.clip(channels.rows, 0.0, config["max_value"])
            return x.holding(replace(channels, rows=rows))
        if name == "Embedding" and len(tables := stored()) == 1:
            ends = tables[0].min(), tables[0].max()
            known = Opaque(name, lambda *_: ends)
            return Value(self.model.opaque(known, channels, width=tables[0].shape[1]))
        if is_function(entry) and name in CURVES:
            return self.activated(name.lower(), x)
        return None

    def _layer_norm(self, config: Entry, stored: list[Any], x: Value) -> Value | None:
        width = stored[0].size if stored else x.channels.width
        if width is None or config.get("rms_scaling"):
            return None
        rows = self.recorder.layer_norm(self.model.fitted(x.channels, width), config["epsilon"])
        rest = iter(stored)
        gain, shift = (next(rest) if config.get(k, True) else None for k in ("scale", "center"))
        return self._scaled(x.holding(Channels(rows)), gain, shift)

    def activated(self, spec: Any, x: Value) -> Value:
        if spec == "softmax":
            return x.holding(self.model.softmax(x.channels))
        activation = NAMES["silu"] if spec in ("silu", "swish") else self.reader.activation(spec)
        if activation is None:
            known = Opaque(f"the activation {shown(spec)}")
            if spec in RECTIFIERS:
                known = Opaque(known.name, _rectified, lambda *_: True)
            return x.holding(self.model.opaque(known, x.channels, width=x.channels.width))
        return x.holding(self.model.through([activation], x.channels))

    def _along_time(self, name: str, config: Entry, stored: Any, x: Value) -> Value | None:
        if config.get("data_format", "channels_last") != "channels_last":
            return None
        in_order = x.rank == SEQUENCE and not x.turned
        if name in ("ZeroPadding1D", "Cropping1D") and in_order:
            self.shifted = True
            sign, key = (1, "padding") if name == "ZeroPadding1D" else (-1, "cropping")
            return replace(x, ahead=x.ahead + sign * int(np.ravel(config[key])[-1]))
        if name not in ("Conv1D", "Conv2D", "Conv3D"):
            return None
        kernel, *rest = stored()
        if len(rest) != config.get("use_bias", True):
            return None
        bias = rest[0] if rest else None
        if name == "Conv1D" and in_order and np.max(config["strides"]) == 1:
            dilation = int(np.max(config["dilation_rate"]))
            reach, padding = (len(kernel) - 1) * dilation, config["padding"]
            self.reach += reach
            self.shifted |= bool(reach) and padding != "causal"
            channels = self.model.filtered(x.channels, kernel, bias, dilation)
            y = Value(channels, ahead=x.ahead + math.ceil(reach / 2) * (padding == "same"))
        else:
            y = Value(self.model.weighted_sums(name, x.channels, kernel, bias), None)
        return self.activated(config.get("activation"), y)

    def _reshaped(self, name: str, config: Entry, args: list[Any], x: Value) -> Value | None:
        width = x.channels.width
        if name == "RepeatVector":  # a sequence of its own, which starts when the input has ended
            known = rearranging(name)
            return Value(self.model.opaque(known, x.channels, width=width))
        if name == "GetItem" and x.rank is not None and width is not None:
            return _indexed(x, args[-1])
        if name not in ("Flatten", "Reshape") or x.rank is None:
            return None
        shape = list(config.get("target_shape", [width]))
        if shape in ([width], [-1]) and (x.rank == ONCE or self.length == 1):
            return replace(x, rank=ONCE)
        if len(shape) == 2 and shape[1] == width:
            return replace(x, rank=SEQUENCE)
        return None


def _rectified(low: float, high: float) -> tuple[float, float]:
    return -RECTIFIER_DIP, max(high, 0.0)


def _indexed(x: Value, key: Any) -> Value | None:
    """A slice of the channels, of every step or of the last."""
    assert x.rank is not None
    keys, everything = list(key) if isinstance(key, list) else [key], slice(None)
    gap = keys.index(...) if ... in keys else len(keys)
    keys = [key for key in keys if key is not ...]
    keys[gap:gap] = [everything] * (x.rank - len(keys))
    batch, *time, channels = keys
    whole = len(keys) == x.rank and batch == everything and time in ([], [everything], [-1])
    if not whole or not isinstance(channels, slice) or (time == [-1] and x.turned):
        return None
    x = x.holding(Channels(x.channels.rows[:, channels]))
    return replace(x, rank=ONCE) if time == [-1] else x


def _is_row(constant: Any) -> bool:
    """Whether this is a number, or numbers along the last axis."""
    array = np.asarray(constant)
    return array.dtype.kind in "iuf" and array.size == np.atleast_1d(array).shape[-1]
