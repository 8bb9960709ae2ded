"""Boxes of inputs, which every verdict is about."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.intervals import Array, Interval

_CHANNELS_SHOWN = 6


@dataclass(frozen=True, eq=False)
class Box(arrays.Immutable):
    """Each channel from `low` to `high`: scalars for all channels, or one each. Ends may be inf."""

    low: Any
    high: Any

    def __post_init__(self) -> None:
        low = arrays.numbers(self.low, "The range's low end", infinite=True)
        high = arrays.numbers(self.high, "The range's high end", infinite=True)
        if max(low.ndim, high.ndim) > 1 or (low.ndim and high.ndim and low.shape != high.shape):
            raise InputError(
                "A range's ends must be numbers, or lists of one length, but have shapes "
                f"{low.shape} and {high.shape}."
            )
        low, high = np.broadcast_arrays(low, high)
        backwards = low > high
        if backwards.any():
            raise InputError(
                f"The range is reversed: {low[backwards][0]:g} is above {high[backwards][0]:g}. "
                "Give the low end first."
            )
        if (low == np.inf).any() or (high == -np.inf).any():
            raise InputError("The range holds no finite number.")
        arrays.settle(self, low=arrays.frozen(low), high=arrays.frozen(high))

    @staticmethod
    def of(given: Any) -> "Box":
        """A box as it is, or from the pair (low, high)."""
        if isinstance(given, Box):
            return given
        try:
            low, high = given
        except (TypeError, ValueError):
            raise InputError(
                "input_range must be (low, high) or rnnstab.Box(low=..., high=...)."
            ) from None
        ends = [arrays.numbers(end, "The input range", infinite=True) for end in (low, high)]
        if all(end.shape == (2,) for end in ends):
            raise InputError(
                "A 2×2 input_range could be (low, high) or a pair for each channel. "
                "Write rnnstab.Box(low=..., high=...)."
            )
        return Box(*ends)

    @property
    def interval(self) -> Interval:
        return Interval(self.low, self.high)

    @property
    def is_point(self) -> bool:
        return bool((self.low == self.high).all())

    @property
    def nearest_zero(self) -> Array:
        point: Array = np.clip(0.0, self.low, self.high)
        return point

    def for_channels(self, size: int) -> "Box":
        """The box with one entry for each of so many inputs."""
        if self.low.ndim and len(self.low) != size:
            raise InputError(
                f"The input range has {len(self.low)} channels, but the network takes {size}."
            )
        return Box(np.full(size, self.low), np.full(size, self.high))

    def holds(self, points: Array) -> bool:
        return bool(Interval.of(points).within(self.interval).all())

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Box)
            and np.array_equal(self.low, other.low)
            and np.array_equal(self.high, other.high)
        )

    def __hash__(self) -> int:
        return hash((*self.low.ravel().tolist(), *self.high.ravel().tolist()))

    def __str__(self) -> str:
        ends = list(zip(self.low.ravel().tolist(), self.high.ravel().tolist(), strict=True))
        if not ends:
            return "no input"
        alike = len(set(ends)) == 1
        shown = ends[: 1 if alike else _CHANNELS_SHOWN]
        rest = "" if alike or len(ends) == len(shown) else f", … ({len(ends)} channels)"
        if self.is_point:
            values = ", ".join(_digits(low) for low, _ in shown) + rest
            return "the constant input " + (values if alike else f"({values})")
        sides = (f"[{_digits(low)}, {_digits(high)}]" for low, high in shown)
        return "inputs in " + " × ".join(sides) + rest


def _digits(value: float) -> str:
    """Every digit that tells the number from its neighbours: a rounded box is another claim."""
    return repr(value + 0.0).removesuffix(".0")
