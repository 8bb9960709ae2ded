"""Errors in the output, in dB below what the output does under typical inputs."""

import math
from dataclasses import dataclass

import numpy as np

from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.running.long_runs import Model, affordable_steps, mix, play, playing

MOST_KEPT = 2**24  # outputs of a first pass; longer data is cut, so that memory stays bounded
FEWEST_STEPS = 16  # data is never cut shorter than this
_PROBE_PARTS = 8  # each of the probe's halves holds every loudness and pace


@dataclass(frozen=True, eq=False)
class Reference:
    """A first pass over `samples` from the reset state, which ended in the state `last`.

    `outputs` are those from step `half` on, and `variance` is theirs, about each channel's mean.
    """

    samples: Array
    outputs: Array
    variance: float
    last: Array

    @classmethod
    @quiet
    def of(cls, model: Model, samples: Array, budget: Budget, expected: int = 0) -> "Reference":
        """The pass over as much of `samples` as the budget covers. `expected` is as for `play`."""
        most = min(affordable_steps(model, budget), MOST_KEPT // max(model.output_size, 1))
        steps = min(len(samples), max(most, FEWEST_STEPS))
        x, pieces = model.reset_state, []
        for piece in play(model, x, playing(samples), 0, steps, budget, expected):
            x = piece.last
            pieces.append(piece.outputs)
            if budget.expired:
                break
        whole = np.concatenate(pieces)
        late = whole[len(whole) // 2 :].copy()
        return cls(samples[: len(whole)], late, float(np.var(late, axis=0).mean()), x)

    @property
    def half(self) -> int:
        return len(self.samples) // 2

    @property
    def usable(self) -> bool:
        """Whether the output moved, and stayed finite. Otherwise no level means anything."""
        return 0 < self.variance < math.inf

    def db(self, mean_square: float) -> float:
        """The level of an error: -inf for none, and inf for an overflow."""
        if not mean_square:
            return -math.inf
        ratio = mean_square / self.variance if self.usable else math.inf
        return math.inf if math.isnan(ratio) else 10 * math.log10(max(ratio, math.ulp(0)))

    @quiet
    def level(self, errors: Array) -> float:
        return self.db(float(np.mean(np.square(errors))))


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
