"""The gradient of a network's output error on a signal, by backpropagation through time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import UNLIMITED
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.mending.behaviour import respond
from rnnstab.networks import Network
from rnnstab.program import evaluation
from rnnstab.program.adjoint import as_rows, pull_back, pull_back_run
from rnnstab.program.operations import Program
from rnnstab.program.rewriting import in_single_precision
from rnnstab.running.long_runs import chunks, playing, runner

Indices = NDArray[np.intp]

SHORTEST_WINDOW, WINDOW = 16, 128  # steps of one unrolled piece
LANES = 24  # pieces in one batch
USUAL_BATCHES = 100  # in a fit, over which compiling must pay
LEAST_SIZE = 0.1  # taken for an array of small entries


def size_of(values: Array) -> float:
    """What a learning rate for this array is a share of."""
    return max(float(np.sqrt(np.mean(values * values))) if values.size else 0.0, LEAST_SIZE)


class Slope(NamedTuple):
    """The squared error as a share of the targets' variance, and half its gradients.

    `weights` is in those of the program. `states`, `inputs` and `gaps` are rows, from which the
    gradient in the readout follows.
    """

    loss: float
    weights: Array
    states: Array
    inputs: Array
    gaps: Array


class Imitation:
    """What `teacher` makes of `inputs` (steps, records, channels), cut into pieces.

    Each piece starts where the one before it last ended, and at first where `pupil` takes it.
    When all pieces fit in a batch, gradients are handed back across the cuts in the same way.
    """

    @quiet
    def __init__(self, teacher: Network, pupil: Network, inputs: Array) -> None:
        targets = respond(teacher, inputs)[0]
        self.spread = float(np.var(targets, axis=(0, 1)).sum()) or 1.0
        filling = len(inputs) * int(inputs.shape[1]) // LANES + 1
        self._length = min(WINDOW, len(inputs), max(SHORTEST_WINDOW, filling))
        self._per_record = -(-len(inputs) // self._length)
        self._inputs, self._targets = self._cut(inputs), self._cut(targets)
        self._valid = self._cut(np.ones((*inputs.shape[:2], 1)))
        self._count, self._batches = self._inputs.shape[1], 0
        steps, lanes = USUAL_BATCHES * self._length, min(LANES, self._count)
        self._run = runner(pupil.program, steps, lanes, UNLIMITED).func
        self._starts = self._first_starts(pupil, inputs)
        self._handed_back = np.zeros_like(self._starts)
        self._has_next = np.arange(1, self._count + 1) % self._per_record > 0

    def _cut(self, signal: Array) -> Array:
        """From (steps, records, channels) to (length, records × pieces, channels)."""
        padded = np.pad(signal, [(0, -len(signal) % self._length), (0, 0), (0, 0)])
        _, records, channels = signal.shape
        pieces = padded.reshape(self._per_record, self._length, records, channels)
        shape = self._length, records * self._per_record, channels
        return pieces.transpose(1, 2, 0, 3).reshape(shape)

    def _first_starts(self, net: Network, inputs: Array) -> Array:
        x = np.tile(net.reset_state, (inputs.shape[1], 1))
        starts, done = [x[None]], 0
        for _, states in chunks(net, x, playing(inputs), 0, len(inputs)):
            starts.append(states[(-done - 1) % self._length :: self._length].copy())
            done += len(states)
        by_record = np.concatenate(starts)[: self._per_record].swapaxes(0, 1)
        return by_record.reshape(self._count, net.state_size)

    def _next_batch(self) -> Indices:
        lanes, self._batches = min(LANES, self._count), self._batches + 1
        chosen: Indices = (
            np.arange(lanes) * self._count // lanes + self._batches - 1
        ) % self._count
        return chosen

    @quiet
    def slope(self, program: Program, output: Program) -> Slope:
        """On the next batch, for the network with these programs."""
        chosen = self._next_batch()
        start, u, valid = self._starts[chosen], self._inputs[:, chosen], self._valid[:, chosen]
        states = np.concatenate([start[None], self._run(program, start, u)])
        goes_on = self._has_next[chosen] & np.isfinite(states[-1]).all(axis=1)
        self._starts[chosen[goes_on] + 1] = states[-1, goes_on]

        x, rows, wanted, counted = as_rows([states[1:], u, self._targets[:, chosen], valid])
        registers = evaluation.evaluate(output, x, rows)
        gaps = (evaluation.result(output, registers) - wanted) * counted
        scale = 1 / (self.spread * valid.sum())
        loss, gaps = float(np.vdot(gaps, gaps)) * scale, gaps * scale
        cotangent = pull_back(output, registers, gaps)[0].reshape(states[1:].shape)
        cotangent[-1] += self._handed_back[chosen]
        # A gradient needs few digits, and single precision halves its cost.
        singles: list[Any] = [array.astype(np.float32) for array in (states[:-1], u, cotangent)]
        found = pull_back_run(in_single_precision(program), *singles)
        if self._count <= LANES:
            follows = self._has_next[chosen - 1]
            self._handed_back[chosen[follows] - 1] = np.nan_to_num(
                found.start[follows], posinf=0, neginf=0
            )
        return Slope(loss, found.weights.astype(float), x, rows, gaps)


@quiet
def tamed(gradient: Array) -> Array:
    """An early gradient can be huge, and would silence Adam for long."""
    gradient = np.nan_to_num(gradient, posinf=0.0, neginf=0.0)
    return gradient / max(1.0, float(np.linalg.norm(gradient)))
