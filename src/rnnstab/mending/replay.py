"""Record a formula of many small array operations once, then run it and its gradient compiled.

A gate constraint is some hundred such operations. One at a time, torch takes longer over them than
over 200 steps of an LSTM.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.compiling import compiled
from rnnstab.intervals import Array
from rnnstab.mending.tape import Backend
from rnnstab.networks import Activation, Logistic, Tanh

Places: TypeAlias = NDArray[np.uint32]

ADD, SUBTRACT, MULTIPLY, DIVIDE, LARGER, SMALLER, ABS, EXP, TANH, LOGISTIC, PRODUCT = range(11)
_CURVES = {Tanh(): TANH, Logistic(): LOGISTIC}


class Slot:
    """Stands for an array while a formula is recorded: the place of each entry in one buffer."""

    def __init__(self, recorder: _Recorder, places: Places) -> None:
        self.recorder, self.places = recorder, places

    def apply(self, code: int, other: Any = 0.0) -> Slot:
        other = other if isinstance(other, Slot) else self.recorder.constant(other)
        left, right = np.broadcast_arrays(self.places, other.places)
        return self.recorder.record(code, left.shape, left, right)

    def __add__(self, other: Any) -> Slot:
        return self.apply(ADD, other)

    def __sub__(self, other: Any) -> Slot:
        return self.apply(SUBTRACT, other)

    def __rsub__(self, other: Any) -> Slot:
        return self.recorder.constant(other) - self

    def __mul__(self, other: Any) -> Slot:
        return self.apply(MULTIPLY, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> Slot:
        return self.apply(DIVIDE, other)

    def __matmul__(self, vector: Slot) -> Slot:
        """Both must be whole arrays or slices of their rows, which lie in order."""
        firsts = self.places[:, 0]
        return self.recorder.record(PRODUCT, firsts.shape, firsts, vector.places)

    def __getitem__(self, index: Any) -> Slot:
        return Slot(self.recorder, self.places[index])

    def reshape(self, *shape: int) -> Slot:
        return Slot(self.recorder, self.places.reshape(shape))

    def abs(self) -> Slot:
        return self.apply(ABS)

    def exp(self) -> Slot:
        return self.apply(EXP)

    def clamp(self, min: float | None = None, max: float | None = None) -> Slot:
        raised = self if min is None else self.apply(LARGER, min)
        return raised if max is None else raised.apply(SMALLER, max)


class _Recorder:
    def __init__(self) -> None:
        self.size = self.read = 0
        self.steps: list[tuple[int, ...]] = []  # code, result's start, and three marks in operands
        self.operands: list[Places] = []
        self.constants: list[tuple[Places, Array]] = []

    def fresh(self, shape: Sequence[int]) -> Slot:
        start, self.size = self.size, self.size + int(np.prod(shape))
        return Slot(self, np.arange(start, self.size, dtype=np.uint32).reshape(shape))

    def constant(self, value: Any) -> Slot:
        slot = self.fresh(np.shape(value))
        self.constants.append((slot.places.ravel(), np.ravel(value).astype(float)))
        return slot

    def record(self, code: int, shape: Sequence[int], left: Places, right: Places) -> Slot:
        start, self.read = self.read, self.read + left.size + right.size
        self.steps.append((code, self.size, start, start + left.size, self.read))
        self.operands += [left.ravel(), right.ravel()]
        return self.fresh(shape)


def _activate(activation: Activation, v: Slot) -> Slot:
    return v.apply(_CURVES[activation])


class Replay:
    """`formula(backend, *arrays)`, for arrays of the given shapes. It must end in an operation."""

    def __init__(self, formula: Callable[..., Slot], shapes: Sequence[Sequence[int]]) -> None:
        recorder = _Recorder()
        slots = [recorder.fresh(shape) for shape in shapes]
        self._arguments = list(map(_Span, slots))
        self._result = _Span(formula(Backend(recorder.constant, _activate), *slots))
        self._size, self._steps = recorder.size, np.array(recorder.steps)
        self._operands = np.concatenate(recorder.operands)
        self._constants = [np.concatenate(part) for part in zip(*recorder.constants, strict=True)]

    def forward(self, arguments: Sequence[Any]) -> tuple[Array, Array]:
        """The result, and every value on the way, which `backward` needs."""
        values = np.empty(self._size)
        values[self._constants[0]] = self._constants[1]
        for span, argument in zip(self._arguments, arguments, strict=True):
            span.of(values)[...] = argument
        _forward(self._steps, self._operands, values)
        return self._result.of(values), values

    def backward(self, values: Array, cotangent: Any) -> list[Array]:
        """The gradient of `sum(cotangent * result)` in each argument."""
        totals = np.zeros(self._size)
        self._result.of(totals)[...] = cotangent
        _backward(self._steps, self._operands, values, totals)
        return [span.of(totals) for span in self._arguments]


class _Span:
    def __init__(self, slot: Slot) -> None:
        self._where = slice(int(slot.places.flat[0]), int(slot.places.flat[-1]) + 1)
        self._shape = slot.places.shape

    def of(self, buffer: Any) -> Any:
        return buffer[self._where].reshape(self._shape)


def _run(steps: Any, operands: Places, values: Array) -> None:
    for code, first, start, middle, stop in steps:
        left, right, out = operands[start:middle], operands[middle:stop], values[first:]
        for k in range(len(left)):
            if code == PRODUCT:
                row, vector, total = values[left[k] :], values[right[0] :], 0.0
                for j in range(len(right)):
                    total += row[j] * vector[j]
                out[k] = total
                continue
            a, b = values[left[k]], values[right[k]]
            if code == MULTIPLY:
                out[k] = a * b
            elif code == ABS:
                out[k] = abs(a)
            elif code == ADD:
                out[k] = a + b
            elif code == SUBTRACT:
                out[k] = a - b
            elif code == DIVIDE:
                out[k] = a / b
            elif code == LARGER:
                out[k] = b if a < b else a
            elif code == SMALLER:
                out[k] = b if a > b else a
            elif code == EXP:
                out[k] = np.exp(a)
            else:
                out[k] = np.tanh(a) if code == TANH else 1 / (1 + np.exp(-a))


def _run_back(steps: Any, operands: Places, values: Array, totals: Array) -> None:
    for code, first, start, middle, stop in steps[::-1]:
        left, right = operands[start:middle], operands[middle:stop]
        outs, incoming = values[first:], totals[first:]
        for k in range(len(left)):
            g, i = incoming[k], left[k]
            if code == PRODUCT:
                row, vector = values[i:], values[right[0] :]
                to_row, to_vector = totals[i:], totals[right[0] :]
                for j in range(len(right)):
                    to_row[j] += g * vector[j]
                for j in range(len(right)):
                    to_vector[j] += g * row[j]
                continue
            j, a, out = right[k], values[i], outs[k]
            if code == MULTIPLY:
                totals[i] += g * values[j]
                totals[j] += g * a
            elif code == ABS:
                totals[i] += g * ((a > 0) - (a < 0))
            elif code in (ADD, SUBTRACT):
                totals[i] += g
                totals[j] += g if code == ADD else -g
            elif code == DIVIDE:
                totals[i] += g / values[j]
                totals[j] -= g * out / values[j]
            elif code in (LARGER, SMALLER):
                totals[i] += g * (out == a)
            elif code == EXP:
                totals[i] += g * out
            else:
                totals[i] += g * (1 - out * out if code == TANH else out * (1 - out))


_forward = compiled(_run, fastmath={"reassoc"})
_backward = compiled(_run_back)
