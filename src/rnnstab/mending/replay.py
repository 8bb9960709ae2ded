"""Compile a formula that `tape` has recorded, and its gradient, for use at every training step.

A gate constraint is some hundred small operations, and torch takes longer over them than over
200 steps of an LSTM. In benchmarks/mending.py, a constrained LSTM's training step costs 1.5 times
a free one's with this and 2.8 times without at batch 1, and 1.1 against 1.4 times at batch 16.
"""

from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.compiling import compiled
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.mending.tape import NUMPY, Node, activated
from rnnstab.networks import Logistic, Tanh

Places: TypeAlias = NDArray[np.uint32]  # of an array's entries, in the one buffer of values

ADD, SUBTRACT, MULTIPLY, DIVIDE, LARGER, SMALLER, ABS, EXP, TANH, LOGISTIC, PRODUCT = range(11)
_CODES = {
    np.add: ADD,
    np.subtract: SUBTRACT,
    np.multiply: MULTIPLY,
    np.divide: DIVIDE,
    np.maximum: LARGER,
    np.minimum: SMALLER,
    np.abs: ABS,
    np.exp: EXP,
    Tanh(): TANH,
    Logistic(): LOGISTIC,
    np.matmul: PRODUCT,
}


class _Layout:
    """A place in one buffer for every entry of every node, and the steps that fill them."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.size = self._read = 0
        self.steps: list[tuple[int, ...]] = []  # code, result's start, and three marks in operands
        self.operands: list[Places] = []
        self.given: list[tuple[Places, Array]] = []
        self.places: dict[Node, Places] = {}
        for node in nodes:
            self.places[node] = self._place(node)

    def _fresh(self, shape: Sequence[int]) -> Places:
        start, self.size = self.size, self.size + int(np.prod(shape))
        return np.arange(start, self.size, dtype=np.uint32).reshape(shape)

    def _place(self, node: Node) -> Places:
        operation, operands = node.operation, node.operands
        if operation is None:
            self.given.append((places := self._fresh(node.value.shape), node.value))
            return places
        if operation in (getitem, np.reshape):
            return np.asarray(operation(self.places[operands[0]], operands[1]))
        if operation is activated:
            operation, operands = operands[1], operands[:1]
        read = [self.places[x] if isinstance(x, Node) else self._place(Node(x)) for x in operands]
        if operation is np.matmul:  # of a matrix and a vector, whose entries must lie in order
            left, right = read[0][:, 0], read[1]
        else:
            left, right = np.broadcast_arrays(read[0], read[-1])
        start, self._read = self._read, self._read + left.size + right.size
        self.steps.append((_CODES[operation], self.size, start, start + left.size, self._read))
        self.operands += [left.ravel(), right.ravel()]
        return self._fresh(node.value.shape)

    def view(self, node: Node) -> Callable[[Array], Array]:
        """From a buffer to the part of it that is `node`."""
        start, shape = int(self.places[node].flat[0]), node.value.shape
        span = slice(start, start + node.value.size)
        return lambda buffer: buffer[span].reshape(shape)


class Replay:
    """`formula(backend, *arrays)`, for arrays of the given shapes. It must end in an operation."""

    @quiet
    def __init__(self, formula: Callable[..., Node], shapes: Sequence[Sequence[int]]) -> None:
        arguments = [Node(np.zeros(shape)) for shape in shapes]
        result = formula(NUMPY, *arguments)
        layout = _Layout(list(dict.fromkeys([*arguments, *result.history()])))
        self._arguments, self._result = list(map(layout.view, arguments)), layout.view(result)
        self._size, self._steps = layout.size, np.array(layout.steps)
        self._operands = np.concatenate(layout.operands)
        constants = zip(*layout.given[len(arguments) :], strict=True)
        self._constants = [np.concatenate(part, axis=None) for part in constants]

    def forward(self, arguments: Sequence[Any]) -> tuple[Array, Array]:
        """The result, and every value on the way, which `backward` needs."""
        values = np.empty(self._size)
        values[self._constants[0]] = self._constants[1]
        for view, argument in zip(self._arguments, arguments, strict=True):
            view(values)[...] = argument
        _forward(self._steps, self._operands, values)
        return self._result(values), values

    def backward(self, values: Array, cotangent: Any) -> list[Array]:
        """The gradient of `sum(cotangent * result)` in each argument."""
        totals = np.zeros(self._size)
        self._result(totals)[...] = cotangent
        _backward(self._steps, self._operands, values, totals)
        return [view(totals) for view in self._arguments]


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
