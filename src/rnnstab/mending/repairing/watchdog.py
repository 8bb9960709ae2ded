"""The original's outputs as they would be if someone reset it each time that it got stuck.

Where the inputs set off a latch, imitating all that follows would ruin the rest of the model.
"""

import numpy as np

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.mending.behaviour import Reference, respond
from rnnstab.mending.material import PIECE, Mask
from rnnstab.networks import Network
from rnnstab.running.long_runs import Feed, play, playing, repeating

FEWEST_PIECES, SHORTEST_PIECE = 8, 32
SILENCE, LISTENED = 2048, 128  # steps at rest after each piece, and the last ones of those
STUCK = 0.5  # of a lively piece's deviation
MOST_STUCK = 0.5  # of the pieces; a model that is stuck more often is meant to be


@quiet
def unstuck(
    net: Network, records: Array, rest: Array, knobs: Mask, budget: Budget
) -> Reference | None:
    """Without the pieces after which it does not come back to rest. None if there are none.

    It is None too if time runs out.
    """
    length = min(PIECE, max(len(records) // FEWEST_PIECES, SHORTEST_PIECE))
    spans = [slice(start, start + length) for start in range(0, len(records), length)]
    outputs, kept = respond(net, records)[0], np.ones((*records.shape[:2], 1), bool)
    lively = np.quantile([outputs[span].std(axis=0).max(axis=-1) for span in spans], 0.75)
    x = reset = np.tile(net.reset_state, (records.shape[1], 1))
    for span in spans:
        if budget.expired:
            return None
        inputs = records[span]
        x, outputs[span] = _played(net, x, playing(inputs), len(inputs))
        silence = repeating(np.tile(np.where(knobs, inputs[-1], rest), (1, 2, 1)))
        ends, heard = _played(net, np.vstack([reset, x]), silence, SILENCE)
        healthy, own = np.split(heard[-LISTENED:], 2, axis=1)
        gaps = np.abs(own.mean(0) - healthy.mean(0)) + np.abs(own.std(0) - healthy.std(0))
        stuck = gaps.max(axis=1) > STUCK * lively
        kept[span, stuck], x = False, np.where(stuck[:, None], ends[: len(x)], x)
    return Reference(outputs, kept) if 0 < 1 - kept.mean() <= MOST_STUCK else None


def _played(net: Network, x: Array, feed: Feed, steps: int) -> tuple[Array, Array]:
    """The last states, and all the outputs."""
    pieces = list(play(net, x, feed, 0, steps))
    return pieces[-1].last, np.concatenate([piece.outputs for piece in pieces])
