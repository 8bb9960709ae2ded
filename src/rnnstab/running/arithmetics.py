"""How each arithmetic rounds.

Weights, inputs, the state and each operation's result are rounded. Within an operation, half
precisions work in float32, as their runtimes do.
"""

import weakref
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rnnstab.intervals import Array, Matrix
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program import arithmetics as names
from rnnstab.program.activations import with_fast_tanh
from rnnstab.program.evaluation import Floats, result, step
from rnnstab.program.interpreter import interpret
from rnnstab.program.operations import Operation, Program
from rnnstab.program.rewriting import with_activations, with_arrays
from rnnstab.running.streams import FlatStream

LAST_LEVEL = 255  # of the 256 that an int8 has


class Grid(NamedTuple):
    """Each entry of the state is `spacing` times a whole number from `first` to `first + 255`."""

    spacing: Array
    first: Array

    @classmethod
    def over(cls, states: Array, model: Network | FlatStream) -> "Grid":
        """As quantised runtimes have it: one grid for each tensor, with zero among its levels."""
        spacing, first = np.ones(states.shape[1]), np.zeros(states.shape[1])
        for part in _tensors(model):
            least, most = states[:, part].min(initial=0.0), states[:, part].max(initial=0.0)
            spacing[part] = gap = (most - least) / LAST_LEVEL or 1.0
            first[part] = np.rint(least / gap)
        return cls(spacing, first)

    def __call__(self, x: Array) -> Array:
        levels = np.clip(x / self.spacing, self.first, self.first + LAST_LEVEL)
        rounded: Array = np.rint(levels) * self.spacing
        return rounded


def _tensors(model: Network | FlatStream) -> list[slice]:
    """The parts of the state that a runtime keeps apart."""
    return [
        slice(span.start + part.start, span.start + part.stop)
        for layer, span in zip(model.layers, model.spans, strict=True)
        for part in layer.state_parts.values()
    ]


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """Operations work in `dtype`. With a `grid`, the state is put on it after each step."""

    name: str
    dtype: type = np.float64
    grid: Grid | None = None
    _adapted: weakref.WeakKeyDictionary[Program, Program] = field(
        default_factory=weakref.WeakKeyDictionary, init=False, repr=False
    )

    @cached_property
    def half(self) -> Any:
        """The `finfo` of the type that results are rounded to, if that is narrower than `dtype`."""
        if self.name != names.BFLOAT16:
            return np.finfo(np.float16) if self.name == names.FLOAT16 else None
        import ml_dtypes

        return ml_dtypes.finfo(ml_dtypes.bfloat16)  # type: ignore[no-untyped-call]

    def rounded(self, values: Array) -> Array:
        values = values if self.half is None else values.astype(self.half.dtype)
        return values.astype(self.dtype, copy=False)

    def held(self, x: Array) -> Array:
        """A state, as it is kept between steps."""
        return self.rounded(x) if self.grid is None else self.grid(x)

    def adapt(self, program: Program) -> Program:
        """The program with this arithmetic's weights and curves. Only float64 makes no copy."""
        if self.name == names.FLOAT64:
            return program
        if program not in self._adapted:
            fast = self.name == names.FAST_TANH
            curved = with_activations(program, with_fast_tanh) if fast else program
            self._adapted[program] = with_arrays(curved, self._weights)
        return self._adapted[program]

    def _weights(self, matrix: Matrix) -> Matrix:
        if isinstance(matrix, np.ndarray):
            return self.rounded(matrix)
        sparse = matrix.astype(self.dtype)
        sparse.data = self.rounded(matrix.data)
        return sparse

    def step(self, adapted: Program, x: Array, u: Array) -> Array:
        """The result of an adapted program, from arguments that are rounded already."""
        if self.dtype is np.float64:
            return step(adapted, x, u)
        return result(adapted, interpret(adapted, _Rounding(self), x, u))

    @quiet
    def output(self, net: Network, states: Array, inputs: Array) -> Array:
        """The outputs at the `states` that `inputs`, with as many axes, have led to."""
        return self.step(self.adapt(net.output_program), states, self.rounded(inputs))

    @quiet
    def stream_outputs(self, stream: FlatStream, x: Array, inputs: Array) -> tuple[Array, Array]:
        """As `stream.outputs`, with the state rounded before each step. Counters stay whole."""
        if self.name == names.FLOAT64:
            return stream.outputs(x, inputs)
        is_real = np.zeros(stream.state_size, bool)
        for leaf in stream.state_nest.leaves:
            is_real[leaf.span] = leaf.precision > 0
        outputs = []
        for u in inputs:
            x, y = stream.outputs(np.where(is_real, self.held(x), x), u[None])
            outputs.append(y)
        return x, np.concatenate(outputs)


class _Rounding(Floats):
    def __init__(self, arithmetic: Arithmetic) -> None:
        self.rounded = arithmetic.rounded

    def apply(self, operation: Operation, registers: list[Any]) -> Any:
        return self.rounded(super().apply(operation, registers))


FLOAT64 = Arithmetic(names.FLOAT64)
# An int8 state is missing, since its grid depends on the run.
ARITHMETICS = {
    names.FLOAT64: FLOAT64,
    names.FAST_TANH: Arithmetic(names.FAST_TANH),
    **{n: Arithmetic(n, np.float32) for n in (names.FLOAT32, names.FLOAT16, names.BFLOAT16)},
}


def int8_state(grid: Grid) -> Arithmetic:
    return Arithmetic(names.INT8_STATE, grid=grid)
