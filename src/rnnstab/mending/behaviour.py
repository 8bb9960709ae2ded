"""What a network does, measured: its outputs, and whether it holds a state without input."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import Budget
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program.evaluation import step
from rnnstab.proofs import Box
from rnnstab.running.long_runs import (
    Runs,
    affordable_steps,
    chunks,
    noise,
    playing,
    repeating,
    stages,
)

RECORDS, RECORD_STEPS = 8, 128
PROBES = 16  # states of a run, from which the network is left at rest
FIRST_STAGE, TRANSIENT, PATIENCE, WORK_SECONDS = 64, 512, 3000, 0.5  # steps, then planned work
# One step's motion, as a share of the gap between runs, above which they oscillate and below which
# they rest.
MOVING, STILL = 1e-3, 1e-6
# The share of that gap which must outlast a doubling of the time: for an oscillation, for rest
# states, and for anything to be said once patience runs out.
SUSTAINED, FROZEN, LINGERING = 0.95, 0.9999, 0.7
NOTICEABLE = 0.01  # of the outputs' variation


class Reference(NamedTuple):
    """The `outputs` to imitate, (steps, records, channels), at the steps that are `kept`."""

    outputs: Array
    kept: NDArray[np.bool_]

    @classmethod
    def of(cls, net: Network, records: Array) -> "Reference":
        return cls(respond(net, records)[0], np.ones((*records.shape[:2], 1), bool))

    @property
    def filled(self) -> Array:
        """With its record's mean in the place of each output that is not kept."""
        counts = np.maximum(self.kept.sum(axis=0), 1)
        return np.where(self.kept, self.outputs, self.outputs.sum(axis=0, where=self.kept) / counts)


def as_records(signal: Array) -> Array:
    """The caller's inputs, as (steps, records, channels)."""
    if len(signal) < 2 or 0 in signal.shape[1:-1]:
        raise InputError("data needs at least two steps of input. Give a longer signal.")
    return signal.reshape(len(signal), int(np.prod(signal.shape[1:-1])), signal.shape[-1])


def finite_ends(box: Box) -> tuple[Array, Array]:
    """The box's ends, or 1 from rest where it has none."""
    rest = box.nearest_zero
    low = np.where(np.isfinite(box.low), box.low, rest - 1)
    return low, np.where(np.isfinite(box.high), box.high, rest + 1)


def noise_records(box: Box, rng: np.random.Generator) -> Array:
    """Uniform noise in the box, each record holding its samples twice as long as the last."""
    samples = noise(*finite_ends(box), rng, (RECORDS,))(0, RECORD_STEPS)
    records = np.arange(RECORDS)
    held: Array = samples[np.arange(RECORD_STEPS)[:, None] >> records % 5, records]
    return held


@quiet
def respond(net: Network, records: Array) -> tuple[Array, Array]:
    """The outputs at every step, and the states at some steps spread over the records."""
    steps, count, _ = records.shape
    outputs, kept, done = np.empty((steps, count, net.output_size)), [], 0
    marks = np.linspace(steps - 1, 0, -(-PROBES // count), endpoint=False).astype(int)
    x = np.broadcast_to(net.reset_state, (count, net.state_size))
    for inputs, states in chunks(net, x, playing(records), 0, steps, net.output_size):
        outputs[done : done + len(states)] = step(net.output_program, states, inputs)
        kept += [states[mark - done] for mark in marks if done <= mark < done + len(states)]
        done += len(states)
    return outputs, np.concatenate(kept)[:PROBES]


@quiet
def difference(outputs: Array, reference: Array) -> float:
    """The root mean square, which is infinite if either overflowed."""
    return float(np.fmin(np.sqrt(np.mean((outputs - reference) ** 2)), np.inf))


@quiet
def variation(outputs: Array) -> float:
    """The root mean square of the outputs about their means."""
    return difference(outputs, outputs.mean(axis=(0, 1)))


@quiet
def lasting_behaviour(net: Network, starts: Array, rest: Array, scale: float) -> str | None:
    """What keeps runs from `starts` apart under the input `rest`, if anything does."""
    budget, gaps = Budget(WORK_SECONDS), []
    limit = min(PATIENCE, affordable_steps(net, budget, len(starts)))
    spans = stages(limit, first=FIRST_STAGE, growth=2)
    for stretch in Runs.of(net, starts, repeating(rest[None]), spans, budget):
        x, stop = stretch.last, stretch.stop
        outputs = step(net.output_program, x, rest)
        gaps.append(float(np.ptp(outputs, axis=0).max()))
        if not NOTICEABLE * scale < gaps[-1] < np.inf:
            return None
        later = step(net.output_program, step(net.program, x, rest), rest)
        motion = np.abs(later - outputs).max() / gaps[-1]
        if stop >= TRANSIENT and motion > MOVING and gaps[-1] > SUSTAINED * gaps[-2]:
            break
        if motion < STILL and len(gaps) > 1 and gaps[-1] > FROZEN * gaps[-2]:
            apart = np.abs(outputs[:, None] - outputs).max(axis=-1) > NOTICEABLE * gaps[-1]
            count = sum(row[:number].all() for number, row in enumerate(apart))
            return f"comes to rest in {count} different states"
    if len(gaps) < 2 or gaps[-1] < LINGERING * gaps[-2]:
        return None
    return f"oscillates or holds its state for all of {stop:,} steps"
