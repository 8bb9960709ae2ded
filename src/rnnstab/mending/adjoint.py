"""Gradients of a run in a network's weights, read off its `Program`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rnnstab.intervals import Array
from rnnstab.intervals.interval import apply
from rnnstab.mending import weights
from rnnstab.networks import Network, Stack
from rnnstab.program import evaluation
from rnnstab.program.operations import (
    FIRST_RESULT,
    INPUT,
    STATE,
    Activate,
    Affine,
    Operation,
    Program,
    Value,
)

TAG = 2.0**48  # far above any fixed number of a program, and exact when an index is added


def with_layers(net: Network, layers: Sequence[Network]) -> Network:
    return net.replace(layers=list(layers)) if isinstance(net, Stack) else layers[0]


class Template:
    """A network's program, with the place of every weight in it.

    The places are found by building the network with a tag for each weight.
    """

    def __init__(self, net: Network) -> None:
        sizes = [len(weights.flatten(layer)) for layer in net.layers]
        self.size = sum(sizes)
        tags = np.split(TAG + np.arange(self.size), np.cumsum(sizes)[:-1])
        self._tagged = with_layers(net, list(map(weights.rebuild, net.layers, tags))).program

    def program(self, vector: Array) -> Program:
        """The program of the network whose layers' weights are `vector`, end to end."""

        def filled(array: Any) -> Any:
            values = weights.entries(array)
            if not values.size or values[0] < TAG:
                return array
            return weights.with_entries(array, vector[(values - TAG).astype(np.intp)])

        def operation(old: Operation) -> Operation:
            if not isinstance(old, Affine):
                return old
            terms = tuple((filled(matrix), value) for matrix, value in old.terms)
            return Affine(old.size, terms, None if old.bias is None else filled(old.bias))

        return replace(self._tagged, operations=tuple(map(operation, self._tagged.operations)))

    def gradient(self, registers: Sequence[Array], adjoints: Sequence[Array]) -> Array:
        """The gradient in the weights, from every register and its adjoint over a run."""
        total = np.zeros(self.size)
        for register, operation in enumerate(self._tagged.operations, FIRST_RESULT):
            if not isinstance(operation, Affine):
                continue
            adjoint = adjoints[register].reshape(-1, operation.size)
            for array, value in [*operation.terms, (operation.bias, None)]:
                tags = np.zeros(0) if array is None else weights.entries(array)
                if tags.size and tags[0] >= TAG:
                    x = 1.0 if value is None else value.read(registers).reshape(len(adjoint), -1)
                    total[(tags - TAG).astype(np.intp)] += _outer_sum(array, adjoint, x)
        return total


def _outer_sum(array: Any, adjoint: Array, x: Any) -> Any:
    """The gradient in each stored entry of `array`, which multiplies `x`."""
    if array.ndim == 1:
        return (adjoint * x).sum(0)
    if isinstance(array, np.ndarray):
        return (adjoint.T @ x).ravel()
    rows = np.split(array.indices, array.indptr[1:-1])
    return np.concatenate([adjoint[:, row] @ x[:, columns] for row, columns in enumerate(rows)])


def _edges(operation: Operation, registers: Sequence[Array]) -> Iterator[tuple[Value, Any, bool]]:
    """Each operand, the factor that carries the adjoint to it, and whether that is a matrix."""
    if isinstance(operation, Affine):
        for matrix, value in operation.terms:
            yield value, matrix.T, matrix.ndim == 2
    elif isinstance(operation, Activate):
        slope = operation.activation.derivative(operation.argument.read(registers))
        yield operation.argument, slope, False
    else:
        gate, gap = operation.gate.read(registers), operation.a.read(registers)
        yield operation.a, gate, False
        if operation.b is not None:
            gap = gap - operation.b.read(registers)
            yield operation.b, 1.0 - gate, False
        yield operation.gate, gap, False
        if operation.added is not None:
            yield operation.added, 1.0, False


def pull_back(
    program: Program, x: Array, u: Array, cotangent: Array, *, chained: bool
) -> tuple[list[Array], list[Array]]:
    """Every register at the states `x` (T, batch, size), and its adjoint.

    `cotangent` is the gradient in the program's result. If `chained`, result k is state k + 1.
    """
    shape = x.shape[:-1]
    values = evaluation.evaluate(program, x.reshape(-1, x.shape[-1]), u.reshape(np.prod(shape), -1))
    registers = [
        v.reshape(*shape, v.shape[-1]) if v.ndim > 1 else np.tile(v, (*shape, 1)) for v in values
    ]
    adjoints = [np.zeros(register.shape) for register in registers]
    links = []
    for register, operation in reversed(list(enumerate(program.operations, FIRST_RESULT))):
        source = adjoints[register]
        for value, factor, is_matrix in _edges(operation, registers):
            if value.register != INPUT:
                factor = factor if is_matrix else np.broadcast_to(factor, source.shape)
                links.append((value.read(adjoints), source, factor, is_matrix))
    ends = np.cumsum([0, *map(len, program.outputs)])
    outputs = [
        (v.read(adjoints), slice(ends[k], ends[k + 1])) for k, v in enumerate(program.outputs)
    ]
    carried: Any = 0.0
    times: Any = reversed(range(len(x))) if chained else [slice(None)]
    for k in times:
        incoming = cotangent[k] + carried
        for target, span in outputs:
            target[k] += incoming[..., span]
        for target, source, factor, is_matrix in links:
            target[k] += apply(factor, source[k]) if is_matrix else source[k] * factor[k]
        carried = adjoints[STATE][k]
    return registers, adjoints
