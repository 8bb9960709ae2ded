"""Activation functions. All are globally Lipschitz."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.program.curves import CURVES, Curve, Piece


class Shape(NamedTuple):
    """An activation as `gain * curve(slope*v + shift; parameter) + offset`."""

    curve: str
    slope: float | Array = 1.0
    shift: float = 0.0
    gain: float = 1.0
    offset: float = 0.0
    parameter: float = 0.0


@dataclass(frozen=True, eq=False)
class Activation(arrays.Immutable, ABC):
    """A function applied to each unit. A `slope` is one number, or one for each unit."""

    def __post_init__(self) -> None:
        for field in fields(self):
            name = field.name
            value: Any = arrays.numbers(getattr(self, name), f"The activation's {name}")
            per_unit = name == "slope" and value.ndim == 1 and value.size > 0
            value = arrays.frozen(value) if per_unit else arrays.number(value, name)
            if name in ("slope", "gain", "limit") and not np.all(value > 0):
                raise InputError(f"The activation's {name} must be positive, not {np.min(value)}.")
            if name in ("negative_slope", "alpha") and value < 0:
                raise InputError(f"The activation's {name} must not be negative, but is {value}.")
            arrays.settle(self, **{name: value})

    @abstractmethod
    def _shape(self) -> Shape: ...

    @cached_property
    def shape(self) -> Shape:
        return self._shape()

    @property
    def curve(self) -> Curve:
        return CURVES[self.shape.curve]

    @property
    def pieces(self) -> list[Piece]:
        """Where the curve is exactly straight."""
        return self.curve.pieces(self.shape.parameter)

    @property
    def is_logistic(self) -> bool:
        return self.shape.curve == "logistic" and (self.shape.gain, self.shape.offset) == (1, 0)

    @cached_property
    def _has_slope(self) -> bool:
        return bool(np.any(self.shape.slope != 1.0))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Activation) and all(map(np.array_equal, self.shape, other.shape))

    def __hash__(self) -> int:
        return hash(self.shape.curve)

    def __call__(self, v: ArrayLike) -> Array:
        shape = self.shape
        y: Array = self._outer(self.curve.value(self._inner(_floats(v)), shape.parameter))
        return y

    def derivative(self, v: ArrayLike, value: Array | None = None) -> Array:
        """The slope at `v`; at a kink, that of the flatter side of a ReLU or clip.

        Giving the `value` there saves computing it again.
        """
        shape, curve = self.shape, self.curve
        inner = self._inner(_floats(v))
        if value is None or shape.gain != 1 or shape.offset:
            value = curve.value(inner, shape.parameter)
        slope = curve.derivative(inner, value, shape.parameter)
        return slope * (shape.gain * shape.slope) if self._has_slope or shape.gain != 1 else slope

    @quiet
    def enclose(self, v: Interval) -> Interval:
        """Enclose the values over `v`."""
        shape = self.shape
        result: Interval = self._outer(self.curve.enclose(self._inner(v), shape.parameter))
        return result

    @quiet
    def enclose_slope(self, v: Interval) -> Interval:
        """Enclose the slopes over `v`, on both sides of any kink."""
        shape = self.shape
        slope = self.curve.enclose_derivative(self._inner(v), shape.parameter)
        slope = slope * shape.slope if self._has_slope else slope
        return slope * shape.gain if shape.gain != 1 else slope

    @cached_property
    def range(self) -> tuple[float, float]:
        """Bounds on every value."""
        values = self.enclose(Interval.everything(1))
        return float(values.low.min()), float(values.high.max())

    @cached_property
    def slope_range(self) -> tuple[float | Array, float | Array]:
        """The least and the greatest slope. The least may be negative."""
        least, most = self.curve.slopes(self.shape.parameter)
        return least * self.shape.gain * self.shape.slope, most * self.shape.gain * self.shape.slope

    @cached_property
    def slope_bound(self) -> float | Array:
        """The Lipschitz constant L: `slope/4` for the logistic, `slope` for tanh."""
        return (
            max(map(abs, self.curve.slopes(self.shape.parameter)))
            * self.shape.gain
            * self.shape.slope
        )

    def with_slope(self, slope: float) -> Self:
        name, own = type(self).__name__, vars(self).get("slope")
        if own is None or np.ptp(own) > 0:
            has = "has no slope to set" if own is None else "has a slope for each unit"
            raise InputError(
                f"This network's {name} {has}. Sweep the scale of its weights instead."
            )
        return replace(self, slope=slope)  # type: ignore[call-arg]

    def _inner(self, v: Any) -> Any:
        v = v * self.shape.slope if self._has_slope else v
        return v + self.shape.shift if self.shape.shift else v

    def _outer(self, y: Any) -> Any:
        y = y * self.shape.gain if self.shape.gain != 1 else y
        return y + self.shape.offset if self.shape.offset else y


def _floats(v: ArrayLike) -> Array:
    array = np.asarray(v)
    return array if array.dtype.kind == "f" else array.astype(np.float64)


@dataclass(frozen=True, eq=False)
class Tanh(Activation):
    """`gain * tanh(slope * v)`."""

    slope: Any = 1.0
    gain: float = 1.0

    def _shape(self) -> Shape:
        return Shape("tanh", self.slope, gain=self.gain)


@dataclass(frozen=True, eq=False)
class Logistic(Activation):
    """`1 / (1 + exp(-slope * v))`."""

    slope: Any = 1.0

    def _shape(self) -> Shape:
        return Shape("logistic", self.slope)


@dataclass(frozen=True, eq=False)
class CentredLogistic(Activation):
    """The logistic less 1/2."""

    slope: Any = 1.0

    def _shape(self) -> Shape:
        return Shape("tanh", self.slope / 2, gain=0.5)  # the same function, with no cancellation


@dataclass(frozen=True, eq=False)
class ReLU(Activation):
    """`max(v, 0)`."""

    def _shape(self) -> Shape:
        return Shape("ramp")


@dataclass(frozen=True, eq=False)
class LeakyReLU(Activation):
    """`v` above zero, `negative_slope * v` below."""

    negative_slope: float = 0.01

    def _shape(self) -> Shape:
        return Shape("ramp", parameter=self.negative_slope)


@dataclass(frozen=True, eq=False)
class HardSigmoid(Activation):
    """`clip(slope * v + offset, 0, 1)`. Torch and Keras 3 use 1/6; Keras 2 and ONNX use 0.2."""

    slope: Any = 1 / 6
    offset: float = 0.5

    def _shape(self) -> Shape:
        return Shape("unit_clip", self.slope, shift=self.offset)


@dataclass(frozen=True, eq=False)
class HardTanh(Activation):
    """`clip(v, -limit, limit)`."""

    limit: float = 1.0

    def _shape(self) -> Shape:
        return Shape("clip", parameter=self.limit)


@dataclass(frozen=True, eq=False)
class Linear(Activation):
    """`slope * v + offset`."""

    slope: Any = 1.0
    offset: float = 0.0

    def _shape(self) -> Shape:
        return Shape("identity", self.slope, offset=self.offset)


@dataclass(frozen=True, eq=False)
class ELU(Activation):
    """`v` above zero, `alpha * (exp(v) - 1)` below."""

    alpha: float = 1.0

    def _shape(self) -> Shape:
        return Shape("elu", parameter=self.alpha)


@dataclass(frozen=True, eq=False)
class Softsign(Activation):
    """`v / (1 + |v|)`."""

    def _shape(self) -> Shape:
        return Shape("softsign")


@dataclass(frozen=True, eq=False)
class Softplus(Activation):
    """`log(1 + exp(v))`."""

    def _shape(self) -> Shape:
        return Shape("softplus")


@dataclass(frozen=True, eq=False)
class SiLU(Activation):
    """`v / (1 + exp(-v))`, also called swish. It is not monotone."""

    def _shape(self) -> Shape:
        return Shape("silu")


@dataclass(frozen=True, eq=False)
class FastTanh(Activation):
    """`gain * f(slope * v)`, with the f that NAM's plug-in takes for tanh. It tends to 1.008."""

    slope: Any = 1.0
    gain: float = 1.0

    def _shape(self) -> Shape:
        return Shape("fast_tanh", self.slope, gain=self.gain)


@dataclass(frozen=True, eq=False)
class FastSigmoid(Activation):
    """`(f(slope * v / 2) + 1) / 2`, with the f of `FastTanh`. It runs from -0.004 to 1.004."""

    slope: Any = 1.0

    def _shape(self) -> Shape:
        return Shape("fast_tanh", self.slope / 2, gain=0.5, offset=0.5)


def with_fast_tanh(activation: Activation) -> Activation:
    """What a runtime with the fast tanh computes in place of `activation`."""
    shape = activation.shape
    if activation.is_logistic:
        return FastSigmoid(shape.slope)
    return FastTanh(shape.slope, shape.gain) if shape.curve == "tanh" else activation


NAMES: dict[str, Activation] = {
    "tanh": Tanh(),
    "logistic": Logistic(),
    "sigmoid": Logistic(),
    "centred_logistic": CentredLogistic(),
    "centered_logistic": CentredLogistic(),
    "relu": ReLU(),
    "leaky_relu": LeakyReLU(),
    "hard_sigmoid": HardSigmoid(),
    "hard_sigmoid_keras2": HardSigmoid(0.2),
    "hard_tanh": HardTanh(),
    "linear": Linear(),
    "identity": Linear(),
    "elu": ELU(),
    "softsign": Softsign(),
    "softplus": Softplus(),
    "silu": SiLU(),
    "swish": SiLU(),
    "fast_tanh": FastTanh(),
    "fast_sigmoid": FastSigmoid(),
}


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def as_activation(activation: Activation | str, units: int | None = None) -> Activation:
    """An activation or its name, in any letter case, checked to fit so many units."""
    if isinstance(activation, str):
        named = (found for name, found in NAMES.items() if _letters(name) == _letters(activation))
        activation = next(named, activation)
    if not isinstance(activation, Activation):
        raise InputError(f"Unknown activation {activation!r:.60}; use one of {', '.join(NAMES)}.")
    slopes = np.shape(activation.shape.slope)
    if units is not None and slopes not in ((), (units,)):
        raise InputError(f"The activation has {slopes[0]} slopes for {units} units.")
    return activation
