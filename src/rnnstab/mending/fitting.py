"""Fit stable weights to the outputs of another network, by backpropagation through time."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rnnstab import running
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.mending.adjoint import Template, pull_back, with_layers
from rnnstab.mending.descent import adam
from rnnstab.mending.parametrisations import Parametrisation
from rnnstab.mending.tape import NUMPY, Parameters, gradients, leaves
from rnnstab.networks import Network
from rnnstab.program import evaluation
from rnnstab.program.operations import STATE, Program

T = TypeVar("T")
Indices = NDArray[np.intp]

WINDOW = 64  # steps of one unrolled piece
LANES = 32  # pieces in one batch
PACE = 0.05  # the learning rate, relative to the size of an array's entries


class _Windows:
    """A signal cut into pieces, each starting where the one before it last ended.

    When all pieces fit in a batch, gradients are handed back across the cuts in the same way.
    """

    def __init__(self, net: Network, inputs: Array, targets: Array) -> None:
        self.length = int(
            min(WINDOW, len(inputs), max(16, len(inputs) * inputs.shape[1] // LANES + 1))
        )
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


@quiet
def fit(
    net: Network,
    forms: Sequence[Parametrisation],
    starts: Sequence[Parameters],
    inputs: Array,
    targets: Array,
    *,
    steps: int,
    progress: Callable[[str], None],
) -> list[Parameters]:
    """Each layer's parameters, fitted so that `inputs` (T, records, channels) give `targets`."""
    template = Template(net)
    first = with_layers(net, [form.build(p) for form, p in zip(forms, starts, strict=True)])
    windows, done = _Windows(first, inputs, targets), 0
    spread = float(np.var(targets, axis=(0, 1)).sum()) or 1.0

    def by_layer(named: Mapping[str, T]) -> list[dict[str, T]]:
        return [{name: named[f"{k} {name}"] for name in start} for k, start in enumerate(starts)]

    def error(parameters: Parameters) -> tuple[float, Parameters]:
        nonlocal done
        nodes = leaves(parameters)
        vector = NUMPY.concatenate(
            [c.vector(n) for c, n in zip(forms, by_layer(nodes), strict=True)]
        )
        program, chosen = template.program(vector.value), windows.batch(done)
        states, u = windows.run(program, chosen), windows.inputs[:, chosen]
        valid = windows.valid[:, chosen]
        gap = (
            evaluation.step(net.output_program, states[1:], u) - windows.targets[:, chosen]
        ) * valid
        scale = 1 / (spread * valid.sum())
        cotangent = pull_back(net.output_program, states[1:], u, gap * scale, chained=False)[1][
            STATE
        ]
        cotangent[-1] += windows.handed_back[chosen]
        registers, adjoints = pull_back(program, states[:-1], u, cotangent, chained=True)
        windows.hand_back(chosen, adjoints[STATE][0])
        gradient, loss = template.gradient(registers, adjoints), float(np.vdot(gap, gap)) * scale
        done += 1
        progress(f"Fitting, step {done} of {steps}: outputs differ by {loss**0.5:.1%}")
        # An early gradient can be huge, and would silence Adam for long.
        gradient = np.nan_to_num(gradient / max(1.0, float(np.linalg.norm(gradient))))
        return loss, gradients(vector, gradient, nodes)

    start = {
        f"{k} {name}": value for k, named in enumerate(starts) for name, value in named.items()
    }
    rates = {name: PACE * _size(name, value) for name, value in start.items()}
    return by_layer(adam(error, start, steps=steps, rates=rates))


def _size(name: str, values: Array) -> float:
    if name.endswith("log_scales"):
        return 0.5
    return max(float(np.sqrt(np.mean(values * values))), 0.1)
