"""Tensor operations that record what they do, for readers to run a model with.

A tensor is `Symbols`, or an ordinary array if it is constant. Symbols are an array of ids, so
NumPy's own slicing, reshaping and transposing apply to them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rnnstab import arrays
from rnnstab.graphs.flow import MAX_ENTRIES, UNTIMED, Flow, Ids, Kind, Opaque, Unmodelled
from rnnstab.networks import Activation, HardTanh, Linear, Network, ReLU

Tensor = Any


def _softmax(rows: Any) -> Any:
    powers = np.exp(rows - rows.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


SOFTMAX = Opaque("Softmax", lambda *_: (0.0, 1.0), lambda *_: True, _softmax)


class Symbols(np.ndarray[Any, np.dtype[np.int64]]):
    """The ids, in a `Flow`, of a tensor's entries."""


def symbols(ids: Any) -> Symbols:
    return np.asarray(ids, np.int64).view(Symbols)


class Recorder:
    """With `forwards`, a layer that reads time backwards is run forwards instead.

    That is another model, but its layers have the same equations and receive the same ranges.
    `reversed_layers` names those that read time backwards, and `has_recurred` tells whether any
    layer has run along the sequence.
    """

    def __init__(self, *, forwards: bool = False) -> None:
        self.flow, self.forwards, self.has_recurred = Flow(), forwards, False
        self.reversed_layers: list[str] = []

    def sequence(self, steps: int, width: int) -> Symbols:
        """Inputs of shape (steps, width). A model has one sequence: slice it for each input."""
        return symbols([self.flow.source(width, time) for time in range(steps)])

    def untimed(self, *shape: int) -> Symbols:
        """An input that is given once for a call, such as a state or a knob."""
        return symbols(self.flow.source(math.prod(shape)).reshape(shape))

    def ids(self, x: Tensor) -> Ids:
        """The ids of any tensor, as a plain array."""
        if isinstance(x, Symbols):
            return np.asarray(x)
        return self.flow.constant(_weights(x)).reshape(np.shape(x))

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Symbols:
        return symbols(np.concatenate([self.ids(part) for part in parts], axis))

    def pad(self, x: Tensor, widths: Sequence[Sequence[int]], value: float = 0.0) -> Symbols:
        _check_size(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
        return symbols(np.pad(self.ids(x), np.array(widths), constant_values=self.ids(value)))

    def add(self, a: Tensor, b: Tensor) -> Symbols:
        return self.elementwise(Kind.SUM, (1, 1), a, b)

    def subtract(self, a: Tensor, b: Tensor) -> Symbols:
        return self.elementwise(Kind.SUM, (1, -1), a, b)

    def multiply(self, a: Tensor, b: Tensor) -> Symbols:
        return self.elementwise(Kind.PRODUCT, None, a, b)

    def activate(self, activation: Activation, x: Tensor) -> Tensor:
        return x if activation == Linear() else self.elementwise(Kind.ACTIVATE, activation, x)

    def clip(self, x: Tensor, low: float, high: float) -> Tensor:
        if math.isinf(low) and math.isinf(high):
            return x
        if math.isinf(high):
            return self.add(self.activate(ReLU(), self.subtract(x, low)), low)
        if math.isinf(low):
            return self.subtract(high, self.activate(ReLU(), self.subtract(high, x)))
        middle, limit = (low + high) / 2, HardTanh((high - low) / 2)
        if not middle:
            return self.activate(limit, x)
        return self.add(self.activate(limit, self.subtract(x, middle)), middle)

    def leaky(self, x: Tensor, slopes: Tensor) -> Symbols:
        """`x` above zero, and `slopes * x` below."""
        below = self.activate(ReLU(), self.elementwise(Kind.SUM, (-1,), x))
        return self.subtract(self.activate(ReLU(), x), self.multiply(slopes, below))

    def batch_norm(self, x: Tensor, scale: Any, shift: Any, mean: Any, variance: Any) -> Symbols:
        """`variance` includes the layer's epsilon."""
        gain = _weights(scale) / np.sqrt(_weights(variance))
        return self.add(self.multiply(gain, self.subtract(x, mean)), shift)

    def layer_norm(self, x: Tensor, epsilon: float) -> Symbols:
        """Along the last axis, with no scale or shift."""
        reach = math.sqrt(x.shape[-1])

        def value(rows: Any) -> Any:
            return (rows - rows.mean(1, keepdims=True)) / np.sqrt(
                rows.var(1, keepdims=True) + epsilon
            )

        known = Opaque(
            "LayerNormalization", lambda *_: (-reach, reach), lambda *_: epsilon > 0, value
        )
        return self.along_rows(Kind.OPAQUE, known, x, x.shape[-1])

    def softmax(self, x: Tensor) -> Symbols:
        return self.along_rows(Kind.OPAQUE, SOFTMAX, x, x.shape[-1])

    def dense(self, x: Tensor, matrix: Any, bias: Any = None) -> Symbols:
        """`matrix @ row + bias` for each row along the last axis."""
        matrix = arrays.matrix(_weights(matrix), "A weight matrix", columns=x.shape[-1])
        y = self.along_rows(Kind.MATMUL, matrix, x, len(matrix))
        return y if bias is None else self.add(y, bias)

    def convolve(
        self, x: Tensor, kernel: Any, strides: Sequence[int], dilations: Sequence[int]
    ) -> Symbols:
        """Without padding: x is (batch, channels, *axes), and `kernel` (filters, group, *axes)."""
        filters, group, *sizes = kernel.shape
        groups, axes = x.shape[1] // group, tuple(range(2, x.ndim))
        _check_size((filters, x.shape[1], *sizes))
        reach = [(size - 1) * gap + 1 for size, gap in zip(sizes, dilations, strict=True)]
        windows = sliding_window_view(self.ids(x), reach, axes)
        windows = windows[:, :, *(slice(None, None, gap) for gap in (*strides, *dilations))]
        _check_size(windows.shape)
        rows = np.moveaxis(windows, 1, len(axes) + 1).reshape(
            len(x), *windows.shape[2 : x.ndim], -1
        )
        matrix = np.zeros((groups, filters // groups, groups, kernel[0].size))
        matrix[np.arange(groups), :, np.arange(groups)] = _weights(kernel).reshape(
            groups, -1, kernel[0].size
        )
        return symbols(np.moveaxis(self.dense(symbols(rows), matrix.reshape(filters, -1)), -1, 1))

    def recur(
        self, cell: Network, inputs: Tensor, start: Tensor, *, backwards: bool = False
    ) -> tuple[Symbols, Symbols]:
        """The state beside each of the `inputs` (steps, batch, channels), and the last one."""
        inputs = self.ids(inputs)
        if inputs.ndim != 3 or inputs.shape[2] != cell.input_size or not len(inputs):
            raise Unmodelled(f"{self.flow.name} cannot take inputs of shape {inputs.shape}")
        advances = np.diff(self.flow.times(inputs).max(axis=(1, 2)))
        self.has_recurred |= bool(advances.any())
        if backwards and (advances > 0).any():
            self.reversed_layers.append(self.flow.name)
            backwards = not self.forwards
        x = np.broadcast_to(self.ids(start), (inputs.shape[1], cell.state_size))
        states = []
        for u in inputs[:: -1 if backwards else 1]:
            pairs = zip(x, u, strict=True)
            x = np.array([self.flow.add(Kind.CELL, cell, *p, size=cell.state_size) for p in pairs])
            states.append(x)
        return symbols(states[:: -1 if backwards else 1]), symbols(x)

    def elementwise(self, kind: Kind, detail: Any, *operands: Tensor) -> Symbols:
        """A node for each step of the sequence that the entries belong to."""
        shape = np.broadcast_shapes(*map(np.shape, operands))
        _check_size(shape)
        flat = [np.broadcast_to(self.ids(x), shape).ravel() for x in operands]
        times = np.max([self.flow.times(ids) for ids in flat], axis=0, initial=UNTIMED)
        order, result = np.argsort(times, kind="stable"), np.empty(len(times), np.int64)
        for group in np.split(order, np.flatnonzero(np.diff(times[order])) + 1):
            parts = (ids[group] for ids in flat)
            result[group] = self.flow.add(kind, detail, *parts, size=len(group))
        return symbols(result.reshape(shape))

    def along_rows(self, kind: Kind, detail: Any, x: Tensor, size: int) -> Symbols:
        """A node of `size` entries for each row along the last axis."""
        rows = self.ids(x).reshape(-1, x.shape[-1])
        results = [self.flow.add(kind, detail, row, size=size) for row in rows]
        return symbols(results).reshape(*x.shape[:-1], size).view(Symbols)

    def opaque(self, known: Opaque, operands: Sequence[Tensor], shape: Sequence[int]) -> Symbols:
        """A result of which every entry may depend on every entry of the operands."""
        _check_size(shape)
        varying = [np.asarray(x).ravel() for x in operands if isinstance(x, Symbols)]
        ids = self.flow.add(Kind.OPAQUE, known, *varying, size=math.prod(shape))
        return symbols(ids.reshape(shape))


def _weights(x: Any) -> Any:
    numbers = np.asarray(x).astype(np.float64, copy=False)
    if not np.isfinite(numbers).all():
        raise Unmodelled("it computes with a constant that is not finite")
    return numbers


def _check_size(shape: Any) -> None:
    if not 0 < math.prod(shape) <= MAX_ENTRIES:
        raise Unmodelled(f"one of its tensors is empty or past the limit of {MAX_ENTRIES:,} values")
