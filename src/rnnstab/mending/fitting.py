"""Fit stable weights to the outputs of another network, by backpropagation through time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rnnstab import running
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.mending.descent import adam
from rnnstab.mending.parametrisations import Parametrisation
from rnnstab.mending.tape import NUMPY, Parameters, gradients, leaves
from rnnstab.mending.template import Template
from rnnstab.networks import Network
from rnnstab.program import evaluation
from rnnstab.program.adjoint import as_rows, pull_back, pull_back_run
from rnnstab.program.operations import Program

T = TypeVar("T")
Indices = NDArray[np.intp]

SHORTEST_WINDOW, WINDOW = 16, 64  # steps of one unrolled piece
LANES = 32  # pieces in one batch
PACE = 0.05  # the learning rate, relative to the size of an array's entries
LEAST_SIZE, LOG_SIZE = 0.1, 0.5  # the sizes taken for small entries, and for logarithms


class _Windows:
    """A signal cut into pieces, each starting where the one before it last ended.

    When all pieces fit in a batch, gradients are handed back across the cuts in the same way.
    """

    def __init__(self, net: Network, inputs: Array, targets: Array) -> None:
        filling = len(inputs) * int(inputs.shape[1]) // LANES + 1
        self.length = min(WINDOW, len(inputs), max(SHORTEST_WINDOW, filling))
        self.per_record = -(-len(inputs) // self.length)
        self.inputs, self.targets = self._cut(inputs), self._cut(targets)
        self.valid = self._cut(np.ones((*inputs.shape[:2], 1)))
        self.count = self.inputs.shape[1]
        self.starts = np.tile(net.reset_state, (self.count, 1))
        self.handed_back = np.zeros_like(self.starts)
        self.has_next = np.arange(1, self.count + 1) % self.per_record > 0
        for piece in range(self.per_record - 1):
            chosen = np.arange(piece, self.count, self.per_record)
            self.run(net.program, chosen)

    def _cut(self, signal: Array) -> Array:
        """From (T, records, channels) to (length, records × pieces, channels)."""
        padded = np.pad(signal, [(0, -len(signal) % self.length), (0, 0), (0, 0)])
        _, records, channels = signal.shape
        pieces = padded.reshape(self.per_record, self.length, records, channels).transpose(
            1, 2, 0, 3
        )
        return pieces.reshape(self.length, records * self.per_record, channels)

    def batch(self, number: int) -> Indices:
        lanes = min(LANES, self.count)
        chosen: Indices = (np.arange(lanes) * self.count // lanes + number) % self.count
        return chosen

    def run(self, program: Program, chosen: Indices) -> Array:
        """The start of each chosen piece, then its states."""
        start = self.starts[chosen]
        states = np.concatenate([start[None], running.run(program, start, self.inputs[:, chosen])])
        goes_on = self.has_next[chosen]
        self.starts[chosen[goes_on] + 1] = states[-1, goes_on]
        return states

    def hand_back(self, chosen: Indices, adjoints: Array) -> None:
        if self.count <= LANES:
            follows = self.has_next[chosen - 1]
            self.handed_back[chosen[follows] - 1] = adjoints[follows]


def _output_error(
    program: Program, states: Array, inputs: Array, targets: Array, valid: Array
) -> tuple[float, Array]:
    """The outputs' squared error over the valid steps, and half its gradient in the states."""
    x, u, wanted, counted = as_rows([states, inputs, targets, valid])
    registers = evaluation.evaluate(program, x, u)
    gap = (evaluation.result(program, registers) - wanted) * counted
    return float(np.vdot(gap, gap)), pull_back(program, registers, gap)[0].reshape(states.shape)


@quiet
def fit(
    template: Template,
    forms: Sequence[Parametrisation],
    inputs: Array,
    targets: Array,
    *,
    steps: int,
    progress: Callable[[str], None],
) -> tuple[Network, list[Array | None]]:
    """The network in which `inputs` (T, records, channels) give `targets`, and its layers' scales.

    `forms` holds a parametrisation for each layer.
    """
    net, starts = template.net, [form.nearest() for form in forms]
    start = {f"{k} {name}": value for k, own in enumerate(starts) for name, value in own.items()}

    def by_layer(named: Mapping[str, T]) -> Iterator[tuple[Parametrisation, dict[str, T]]]:
        for k, form in enumerate(forms):
            yield form, {name: named[f"{k} {name}"] for name in starts[k]}

    def built(parameters: Parameters) -> Network:
        return net.with_layers([form.build(own) for form, own in by_layer(parameters)])

    windows, done = _Windows(built(start), inputs, targets), 0
    spread = float(np.var(targets, axis=(0, 1)).sum()) or 1.0

    def error(parameters: Parameters) -> tuple[float, Parameters]:
        nonlocal done
        nodes = leaves(parameters)
        vector = NUMPY.concatenate([form.vector(own) for form, own in by_layer(nodes)])
        program, chosen = template.program(vector.value), windows.batch(done)
        states, u = windows.run(program, chosen), windows.inputs[:, chosen]
        wanted, valid = windows.targets[:, chosen], windows.valid[:, chosen]
        squares, cotangent = _output_error(net.output_program, states[1:], u, wanted, valid)
        scale = 1 / (spread * valid.sum())
        cotangent *= scale
        cotangent[-1] += windows.handed_back[chosen]
        found = pull_back_run(program, states[:-1], u, cotangent)
        windows.hand_back(chosen, found.start)
        gradient, loss = template.gathered(found.weights), squares * scale
        done += 1
        progress(f"Fitting, step {done} of {steps}: outputs differ by {loss**0.5:.1%}")
        # An early gradient can be huge, and would silence Adam for long.
        gradient = np.nan_to_num(gradient / max(1.0, float(np.linalg.norm(gradient))))
        return loss, gradients(vector, gradient, nodes)

    rates = {name: PACE * _size(name, value) for name, value in start.items()}
    fitted = adam(error, start, steps=steps, rates=rates)
    return built(fitted), [form.scales(own) for form, own in by_layer(fitted)]


def _size(name: str, values: Array) -> float:
    if name.endswith("log_scales"):
        return LOG_SIZE
    return max(float(np.sqrt(np.mean(values * values))), LEAST_SIZE)
