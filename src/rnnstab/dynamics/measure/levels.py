"""Errors in the output, in dB below what the output does under typical inputs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.running.long_runs import Model, affordable_steps, mix, play, playing

MOST_KEPT = 2**24  # outputs of a first pass; longer data is cut, so that memory stays bounded
FEWEST_STEPS = 16  # data is never cut shorter than this
_STILL = 1e-12  # an output that varies by less than this share of its size has only rounded
_SUM_SLACK = 0.02  # quantised probabilities add up to 1 only so nearly
_PROBE_PARTS = 8  # each of the probe's halves holds every loudness and pace


@quiet
def decibels(mean_squares: Array, variance: float) -> Array:
    """The levels of errors beside an output's variance: -inf for none, and inf for an overflow."""
    levels = 10 * np.log10(mean_squares / (variance if variance < math.inf else 0.0))
    return np.where(mean_squares == 0, -np.inf, np.where(np.isnan(levels), np.inf, levels))


@dataclass(frozen=True, eq=False)
class Reference:
    """A first pass over `samples` from the reset state, by way of `middle` to the state `last`.

    `outputs` are those from step `half` on, and `variance` is theirs, about each channel's mean.
    `decision` is "probability" or "class" if that is what they are. Runs that are to round as
    this one did give `play` the same `expected`.
    """

    samples: Array
    outputs: Array
    variance: float
    middle: Array
    last: Array
    decision: str | None
    expected: int

    @classmethod
    @quiet
    def of(cls, model: Model, samples: Array, budget: Budget, expected: int = 0) -> "Reference":
        """The pass over as much of `samples` as the budget covers."""
        most = min(affordable_steps(model, budget), 2 * MOST_KEPT // max(model.output_size, 1))
        steps = min(len(samples), max(most, FEWEST_STEPS))
        half, feed, expected = steps // 2, playing(samples), max(expected, steps)
        middle = model.reset_state
        for piece in play(model, middle, feed, 0, half, budget, expected):
            middle = piece.last
            if budget.expired and FEWEST_STEPS < 2 * piece.stop < 2 * half:
                steps, half = 2 * piece.stop, piece.stop
                break
        last, outputs = middle, np.empty((steps - half, model.output_size))
        for piece in play(model, middle, feed, half, steps, budget, expected):
            last, outputs[piece.start - half : piece.stop - half] = piece.last, piece.outputs
        variance, decision = float(np.var(outputs, axis=0).mean()), _decision(model, outputs)
        if variance <= (_STILL * np.abs(outputs).max()) ** 2:
            variance = 0.0
        return cls(samples[:steps], outputs, variance, middle, last, decision, expected)

    @property
    def half(self) -> int:
        return len(self.samples) // 2

    @property
    def usable(self) -> bool:
        """Whether the output moved, and stayed finite. Otherwise no level means anything."""
        return 0 < self.variance < math.inf

    def levels(self, mean_squares: Array) -> Array:
        return decibels(mean_squares, self.variance)

    def db(self, mean_square: float) -> float:
        return float(self.levels(np.array(mean_square)))

    @quiet
    def level(self, errors: Array) -> float:
        return self.db(float(np.mean(np.square(errors))))

    def decisions(self, outputs: Array) -> Array:
        """Whether a probability is above a half, or the likeliest class."""
        return np.asarray(outputs.argmax(1) if self.decision == "class" else outputs[:, 0] > 0.5)


def _decision(model: Model, outputs: Array) -> str | None:
    """A network shows its last curve. Of a stream there are only the values to go by."""
    if not model.has_readout or not 0 <= outputs.min() <= outputs.max() <= 1:
        return None
    if outputs.shape[1] > 1:
        return "class" if np.allclose(outputs.sum(axis=1), 1, atol=_SUM_SLACK) else None
    if isinstance(model, Network):
        curve = model.output_program.activation(model.output_program.outputs[0])
        return "probability" if curve is not None and curve.is_logistic else None
    return "probability" if outputs.max() > 0.5 > outputs.min() else None


class Difference(NamedTuple):
    """Between two runs' outputs at `compared` steps: in dB, and in output units.

    `changed` counts the steps at which they decide differently, if they decide anything.
    """

    db: float
    rms: float
    peak: float
    changed: int | None
    compared: int


class Tally:
    """Adds up a `Difference`, a piece of the runs at a time."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._squares, self._peak, self._changed, self._steps = 0.0, 0.0, 0, 0

    @quiet
    def add(self, outputs: Array, others: Array) -> None:
        errors = np.nan_to_num(np.abs(outputs - others), nan=np.inf, posinf=np.inf)
        self._squares += float(np.square(errors).sum()) / errors.shape[1]
        self._peak, self._steps = max(self._peak, float(errors.max())), self._steps + len(errors)
        if self._reference.decision:
            decide = self._reference.decisions
            self._changed += int((decide(outputs) != decide(others)).sum())

    @property
    def difference(self) -> Difference:
        square = self._squares / max(self._steps, 1)
        changed = self._changed if self._reference.decision else None
        return Difference(self._reference.db(square), square**0.5, self._peak, changed, self._steps)


def probe(box: Box, steps: int, seed: int = 0) -> Array:
    """What stands in for data: noise in a bounded box, loud and soft, quick and slow by turns."""
    rng, length = np.random.default_rng(seed), -(-steps // (2 * _PROBE_PARTS))
    parts = []
    for part in range(2 * _PROBE_PARTS):
        dwell, gain = 4 ** (part % 4), (1.0, 0.25)[part // 4 % 2]
        held = mix(box.low, box.high, rng.random((-(-length // dwell), len(box.low))))
        held = (1 - gain) * box.nearest_zero + gain * held
        parts.append(np.repeat(held, dwell, axis=0)[:length])
    return np.clip(np.concatenate(parts)[:steps], box.low, box.high)
