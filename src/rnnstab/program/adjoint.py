"""The one reverse mode: gradients in the state, the input and the weights of a program."""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
    """The links from an operation's result, which is the last register, back to its operands."""

    def affine(self, operation: Affine, registers: list[Any]) -> list[_Link]:
        return [
            _Link(value, matrix) if matrix.ndim == 1 else _Link(value, matrix=matrix)
            for matrix, value in operation.terms
        ]

    def activate(self, operation: Activate, registers: list[Any]) -> list[_Link]:
        v = operation.argument.read(registers)
        return [_Link(operation.argument, operation.activation.derivative(v, registers[-1]))]

    def blend(self, operation: Blend, registers: list[Any]) -> list[_Link]:
        gate, gap = operation.gate.read(registers), operation.a.read(registers)
        links = [_Link(operation.a, gate)]
        if operation.b is not None:
            links.append(_Link(operation.b, 1.0 - gate))
            gap = gap - operation.b.read(registers)
        links.append(_Link(operation.gate, gap))
        return links if operation.added is None else [*links, _Link(operation.added)]


_LINKS = _Links()
Route: TypeAlias = tuple[Array, Array, Array | None, Any]  # target, source, factor, matrix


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
            for link in _LINKS.apply(operation, self._registers[: register + 1]):
                if self._registers[link.operand.register].ndim > 1:
                    yield register, link

    def routes(self) -> Iterator[Route]:
        for register, (operand, factor, matrix) in self.links():
            yield operand.read(self.adjoints), self.adjoints[register], factor, matrix

    def results(self) -> Iterator[tuple[Array, slice]]:
        """The adjoint of each part of the result, and that part's place in it."""
        start = 0
        for output in self._program.outputs:
            yield output.read(self.adjoints), slice(start, start := start + len(output))


def _send(routes: Iterable[Route], step: Any = ...) -> None:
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


def send_back(routes: Sequence[Route], steps: int) -> None:
    """Pass gradients along the routes of a run, from its last step to its first."""
    for step in reversed(range(steps)):
        _send(routes, step)


def pull_back_run(
    program: Program,
    states: Array,
    inputs: Array,
    cotangent: Array,
    groups: int | None = None,
    send: Callable[[Sequence[Route], int], None] = send_back,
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
    carried = np.concatenate([np.zeros_like(cotangent[:1]), cotangent])
    if len(states) > 1:  # a step's result is the next step's state, so the two share an adjoint
        sweep.adjoints[STATE] = carried[:-1]
    arrivals = [(target, carried[1:, :, place], None, None) for target, place in sweep.results()]
    send([*arrivals, *sweep.routes()], len(states))

    def grouped(array: Array) -> Array:
        parts = array.reshape(len(array), groups or 1, shape[1] // (groups or 1), array.shape[2])
        return parts.swapaxes(0, 1).reshape(groups or 1, -1, array.shape[2])

    sums = [
        _outer_sum(array, grouped(sweep.adjoints[register]), x and grouped(x.read(registers)))
        for register, array, x in weights_of(program)
    ]
    start = sweep.adjoints[STATE][0]
    weights = np.concatenate([np.zeros((groups or 1, 0)), *sums], axis=1)
    return RunGradients(start, sweep.adjoints[INPUT], weights if groups else weights[0])


def as_rows(registers: Iterable[Array]) -> list[Array]:
    """From (steps, batch, size) to (steps × batch, size)."""
    return [v.reshape(v.shape[0] * v.shape[1], v.shape[2]) for v in registers]


def _outer_sum(array: Matrix, adjoint: Array, x: Any) -> Any:
    """For each group of rows, the gradient in the stored entries of `array`, which multiplies `x`.

    A bias multiplies None.
    """
    if array.ndim == 1:
        return (adjoint if x is None else adjoint * x).sum(1)
    if isinstance(array, np.ndarray):
        return (adjoint.mT @ x).reshape(len(x), -1)
    rows = enumerate(np.split(array.indices, array.indptr[1:-1]))
    return np.hstack([(adjoint[:, None, :, row] @ x[..., own])[:, 0] for row, own in rows])
