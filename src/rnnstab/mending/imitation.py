"""The gradient of a network's output error on a signal, by backpropagation through time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import UNLIMITED
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.mending.behaviour import Reference
from rnnstab.mending.memory import fading_steps
from rnnstab.networks import Network
from rnnstab.program import evaluation
from rnnstab.program.adjoint import RunGradients, as_rows, pull_back
from rnnstab.program.operations import Program
from rnnstab.program.rewriting import in_single_precision
from rnnstab.running import pull_back_compiled
from rnnstab.running.long_runs import chunks, playing, runner

Indices = NDArray[np.intp]

# Steps of one unrolled piece. One that is shorter than the network's memory misleads the gradient.
SHORTEST_WINDOW, USUAL_WINDOW, LONGEST_WINDOW = 16, 128, 512
BATCH, FEWEST_LANES = 3072, 8  # steps and pieces in one batch
GROUPS = 4  # of lanes, which take turns, so that one batch is unlike the last
SKETCH_WINDOW, SKETCH_LANES = 256, 16
USUAL_BATCHES = 100  # in a fit, over which compiling must pay
LEAST_SIZE = 0.1  # taken for an array of small entries


def size_of(values: Array) -> float:
    """What a learning rate for this array is a share of."""
    return max(float(np.sqrt(np.mean(values * values))) if values.size else 0.0, LEAST_SIZE)


class Slope(NamedTuple):
    """Each piece's part in the squared error over the targets' variance, and half its gradients.

    `weights` is in those of the program. `states`, `inputs` and `gaps` are rows, from which the
    gradient in the readout follows.
    """

    losses: Array
    weights: Array
    states: Array
    inputs: Array
    gaps: Array


class Imitation:
    """What `teacher` makes of `inputs` (steps, records, channels), or else `wanted`, in pieces.

    Each piece starts where the one before it last ended, and at first where `pupil` takes it.
    When all pieces fit in a batch, gradients are handed back across the cuts in the same way.
    """

    @quiet
    def __init__(
        self, teacher: Network, pupil: Network, inputs: Array, wanted: Reference | None = None
    ) -> None:
        wanted = wanted or Reference.of(teacher, inputs)
        targets = wanted.filled
        # About each record's own mean, since a knob can move that far.
        self.spread = float(np.var(targets, axis=0).mean(axis=0).sum()) or 1.0
        memory = fading_steps(teacher, inputs) or LONGEST_WINDOW
        window = min(max(memory, USUAL_WINDOW), LONGEST_WINDOW)
        self._lanes = max(BATCH // window, FEWEST_LANES)
        filling = len(inputs) * int(inputs.shape[1]) // self._lanes + 1
        self._length = min(window, len(inputs), max(SHORTEST_WINDOW, filling))
        self._per_record = -(-len(inputs) // self._length)
        self._inputs, self._targets = self._cut(inputs), self._cut(targets)
        self._valid = self._cut(wanted.kept.astype(float))
        self._count, self._taken = self._inputs.shape[1], 0
        self._lanes = min(self._lanes, self._count)
        self._run = runner(pupil.program, USUAL_BATCHES * self._length, self._lanes, UNLIMITED).func
        self._starts = self._first_starts(pupil, inputs)
        self._handed_back = np.zeros_like(self._starts)
        self._has_next = np.arange(1, self._count + 1) % self._per_record > 0

    @property
    def batches(self) -> int:
        """In one pass over the signal."""
        return int(self._count // self._lanes)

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
        groups = min(GROUPS, self.batches)
        turn, group = divmod(self._taken, groups)
        self._taken += 1
        streams = np.arange(self._lanes) * groups + group
        chosen: Indices = (streams * self._count // (self._lanes * groups) + turn) % self._count
        return chosen

    def _played(self, program: Program, output: Program, start: Array, u: Array) -> "_Played":
        states = np.concatenate([start[None], self._run(program, start, u)])
        registers = evaluation.evaluate(output, *as_rows([states[1:], u]))
        return _Played(program, output, states, u, registers)

    @quiet
    def slope(self, program: Program, output: Program, *, by_piece: bool = False) -> Slope:
        """On the next batch, for the network with these programs."""
        chosen = self._next_batch()
        played = self._played(program, output, self._starts[chosen], self._inputs[:, chosen])
        ends, valid = played.states[-1], self._valid[:, chosen]
        goes_on = self._has_next[chosen] & np.isfinite(ends).all(axis=1)
        self._starts[chosen[goes_on] + 1] = ends[goes_on]

        wanted, scale = self._targets[:, chosen], 1 / (self.spread * max(valid.sum(), 1))
        gaps = (evaluation.result(output, played.registers).reshape(wanted.shape) - wanted) * valid
        losses, gaps = scale * np.sum(gaps**2, axis=(0, 2)), as_rows([gaps * scale])[0]
        found = played.pulled_back(gaps, self._handed_back[chosen], by_piece=by_piece)
        if self._count == self._lanes:
            follows = self._has_next[chosen - 1]
            self._handed_back[chosen[follows] - 1] = np.nan_to_num(
                found.start[follows], posinf=0, neginf=0
            )
        x, u, *_ = played.registers
        return Slope(losses, found.weights.astype(float), x, u, gaps)

    @quiet
    def sketch(self, program: Program, output: Program, rng: np.random.Generator) -> Array:
        """Rows r such that the mean of `(r·change)²` is the loss from a change of weights."""
        chosen, steps = rng.integers(self._count, size=SKETCH_LANES), slice(SKETCH_WINDOW)
        played = self._played(program, output, self._starts[chosen], self._inputs[steps, chosen])
        (valid,) = as_rows([self._valid[steps, chosen]])
        noise = valid * rng.standard_normal((len(valid), output.result_size))
        scale = (SKETCH_LANES / (self.spread * max(valid.sum(), 1))) ** 0.5
        return played.pulled_back(scale * noise, 0.0, by_piece=True).weights.astype(float)


class _Played(NamedTuple):
    """A batch's `states` from its starts on, and the `registers` of its outputs, as rows."""

    program: Program
    output: Program
    states: Array
    inputs: Array
    registers: list[Array]

    def pulled_back(self, on_outputs: Array, on_ends: Any, *, by_piece: bool) -> RunGradients:
        before = self.states[:-1]
        cotangent = pull_back(self.output, self.registers, on_outputs)[0].reshape(before.shape)
        cotangent[-1] += on_ends
        # A gradient needs few digits, and single precision halves its cost.
        singles: list[Any] = [
            array.astype(np.float32) for array in (before, self.inputs, cotangent)
        ]
        x, u, cotangent = singles
        groups = x.shape[1] if by_piece else None
        return pull_back_compiled(in_single_precision(self.program), x, u, cotangent, groups)


@quiet
def tamed(gradient: Array) -> Array:
    """An early gradient can be huge, and would silence Adam for long."""
    gradient = np.nan_to_num(gradient, posinf=0.0, neginf=0.0)
    return gradient / max(1.0, float(np.linalg.norm(gradient)))
