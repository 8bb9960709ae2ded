"""Where a predictor's network ends up when it is fed its own predictions. It is measured."""

import copy
from typing import NamedTuple

import numpy as np

from rnnstab.dynamics.attractors.finder import attractors
from rnnstab.predictors.kinds import RNNPredictor

RUNAWAY, UNSETTLED = "runaway", "unsettled"
_TRANSIENT, _WATCHED = 5000, 1000  # steps that are run, and the last ones that give the range
_CLASSIFIED = 256  # steps for `attractors`, which starts where those end


class LoopEnd(NamedTuple):
    """`kind` is an attractor's, or else `RUNAWAY` or `UNSETTLED`."""

    kind: str
    period: float | None
    low: float
    high: float


def loop_end(predictor: RNNPredictor, inputs: int) -> LoopEnd:
    """The predictor's compiled loop takes it through the transient, as through a gap."""
    gap, later = np.full((_TRANSIENT, 1 + inputs), np.nan), copy.copy(predictor)
    run = later.filter(gap[:, 0], inputs=gap[:, 1:], learn=False)[-_WATCHED:]
    loop, low, high = later.loop_, float(run.min()), float(run.max())
    limits = loop.saturation
    if limits is not None and (low <= limits.low[0] or high >= limits.high[0]):
        return LoopEnd(RUNAWAY, None, low, high)
    held, start = loop.input_range.low[None], loop.reset_state[None]
    ends = attractors(loop, held, starts=start, max_steps=_CLASSIFIED)
    if len(ends):
        return LoopEnd(ends[0].kind, ends[0].period, low, high)
    return LoopEnd(UNSETTLED, None, low, high)
