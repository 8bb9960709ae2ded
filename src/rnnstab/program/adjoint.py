"""The one reverse mode: gradients in the state, the input and the weights of a program."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rnnstab.intervals import Array, Matrix
from rnnstab.program.evaluation import evaluate
from rnnstab.program.interpreter import Rules
from rnnstab.program.operations import (
    INPUT,
    STATE,
    Activate,
    Affine,
    Blend,
    Program,
    Value,
)
from rnnstab.program.weights import weights_of


class _Link(NamedTuple):
    """A result's gradient reaches `operand` times `factor`, or through `matrix`, or as it is."""

    operand: Value
    factor: Array | None = None
    matrix: Any = None


class _Links(Rules[Any]):
    """The links from an operation's result back to its operands."""

    def affine(self, operation: Affine, registers: list[Any]) -> list[_Link]:
        return [
            _Link(value, matrix) if matrix.ndim == 1 else _Link(value, matrix=matrix)
            for matrix, value in operation.terms
        ]

    def activate(self, operation: Activate, registers: list[Any]) -> list[_Link]:
        argument = operation.argument
        return [_Link(argument, operation.activation.derivative(argument.read(registers)))]

    def blend(self, operation: Blend, registers: list[Any]) -> list[_Link]:
        gate, gap = operation.gate.read(registers), operation.a.read(registers)
        links = [_Link(operation.a, gate)]
        if operation.b is not None:
            links.append(_Link(operation.b, 1.0 - gate))
            gap = gap - operation.b.read(registers)
        links.append(_Link(operation.gate, gap))
        return links if operation.added is None else [*links, _Link(operation.added)]


_LINKS = _Links()
_Route: TypeAlias = tuple[Array, Array, Array | None, Any]  # target, source, factor, matrix


class _Sweep:
    """The adjoint of every register, filled in from the result backwards.

    A register with no batch axis is a constant here, and its adjoint stays zero.
    """

    def __init__(self, program: Program, registers: list[Array], like: Array) -> None:
        self._program, self._registers, batch = program, registers, like.shape[:-1]
        self.adjoints = [np.zeros((*batch, v.shape[-1]), like.dtype) for v in registers]

    def links(self) -> Iterator[tuple[int, _Link]]:
        """Last first, and lazily: a factor that is used at once is still in the cache."""
        register = len(self._registers)
        for operation in reversed(self._program.operations):
            register -= 1
            for link in _LINKS.apply(operation, self._registers):
                if self._registers[link.operand.register].ndim > 1:
                    yield register, link

    def routes(self) -> Iterator[_Route]:
        for register, (operand, factor, matrix) in self.links():
            yield operand.read(self.adjoints), self.adjoints[register], factor, matrix

    def results(self) -> Iterator[tuple[Array, slice]]:
        """The adjoint of each part of the result, and that part's place in it."""
        start = 0
        for output in self._program.outputs:
            yield output.read(self.adjoints), slice(start, start := start + len(output))


def _send(routes: Iterable[_Route], step: Any = ...) -> None:
    """Pass gradients on, at one step if the registers are of a run."""
    for targets, sources, factor, matrix in routes:
        target, source = targets[step], sources[step]
        if factor is None:
            target += source if matrix is None else source @ matrix
        else:
            target += source * (factor[step] if factor.ndim == 3 else factor)


def pull_back(program: Program, registers: list[Array], cotangent: Array) -> tuple[Array, Array]:
    """The gradients of `cotangent · result` in the state and in the input, for a batch of rows.

    An input that the whole batch shares, as one vector, is held fixed: its gradient is zero.
    """
    sweep = _Sweep(program, registers, cotangent)
    for target, place in sweep.results():
        target += cotangent[..., place]
    _send(sweep.routes())
    return sweep.adjoints[STATE], sweep.adjoints[INPUT]


class RunGradients(NamedTuple):
    start: Array
    inputs: Array
    weights: Array  # in the order of `weight_vector`


def pull_back_run(
    program: Program, states: Array, inputs: Array, cotangent: Array, groups: int | None = None
) -> RunGradients:
    """The gradients of `sum(cotangent * run)`, where step k of the run leaves from `states[k]`.

    All three are (steps, batch, size). With `groups`, the batch is that many equal parts, and the
    weights' gradient has a row for each.
    """
    shape = states.shape[:-1]
    values = evaluate(program, *as_rows([states, inputs]))
    registers = [
        v.reshape(*shape, v.shape[-1]) if v.ndim > 1 else np.broadcast_to(v, (*shape, len(v)))
        for v in values
    ]
    sweep = _Sweep(program, registers, cotangent)
    routes, results = list(sweep.routes()), list(sweep.results())
    carried = np.zeros_like(cotangent[0])
    for step in reversed(range(len(states))):
        carried = carried + cotangent[step]
        for targets, place in results:
            target = targets[step]
            target += carried[:, place]
        _send(routes, step)
        carried = sweep.adjoints[STATE][step]

    def summed(part: slice) -> Array:
        own = (as_rows(v[:, part] for v in whole) for whole in (registers, sweep.adjoints))
        return _weight_gradient(program, *own)

    size = shape[1] // (groups or 1)
    weights = np.array([summed(slice(k, k + size)) for k in range(0, shape[1], size)])
    return RunGradients(carried, sweep.adjoints[INPUT], weights if groups else weights[0])


def as_rows(registers: Iterable[Array]) -> list[Array]:
    """From (steps, batch, size) to (steps × batch, size)."""
    return [v.reshape(v.shape[0] * v.shape[1], v.shape[2]) for v in registers]


def _weight_gradient(
    program: Program, registers: Sequence[Array], adjoints: Sequence[Array]
) -> Array:
    parts = [np.zeros(0)]
    for register, array, operand in weights_of(program):
        x = 1.0 if operand is None else operand.read(registers)
        parts.append(_outer_sum(array, adjoints[register], x))
    return np.concatenate(parts)


def _outer_sum(array: Matrix, adjoint: Array, x: Any) -> Any:
    """The gradient in each stored entry of `array`, which multiplies `x`."""
    if array.ndim == 1:
        return (adjoint * x).sum(0)
    if isinstance(array, np.ndarray):
        return (adjoint.T @ x).ravel()
    rows = np.split(array.indices, array.indptr[1:-1])
    return np.concatenate([adjoint[:, row] @ x[:, columns] for row, columns in enumerate(rows)])
