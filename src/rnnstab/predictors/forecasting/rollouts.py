"""The network's own forecast: its predictions, fed back as samples."""

import numpy as np

from rnnstab.intervals import Array
from rnnstab.predictors import layout, running
from rnnstab.predictors.forecasting.history import Places
from rnnstab.predictors.layout import Memory, Plan

_WARM_UP = 100  # samples past the taps, after which a state has forgotten where it began


def rollout(plan: Plan, memory: Memory, steps: int, inputs: Array | None) -> Array:
    """From the present state. `inputs` are (k, steps); without them each keeps its last value."""
    gap = np.broadcast_to(np.nan, steps)
    columns = [gap, *([gap] * plan.inputs if inputs is None else inputs)]
    return running.run(plan, layout.copied(plan, memory), columns, learn=False)


def past_rollouts(
    plan: Plan, memory: Memory, columns: Array, origins: Places, steps: int, inputs_known: bool
) -> Array:
    """(origins, steps): what today's weights would have forecast from earlier samples."""
    lead = max(plan.taps, plan.input_taps) + _WARM_UP
    places = np.clip(origins[:, None] + np.arange(-lead, steps), 0, columns.shape[1] - 1)
    stretches = columns[:, places]
    stretches[: 1 if inputs_known else None, :, lead:] = np.nan
    joined = list(stretches.reshape(len(columns), -1))
    values = running.run(plan, layout.copied(plan, memory), joined, learn=False)
    return values.reshape(len(origins), -1)[:, lead:]
