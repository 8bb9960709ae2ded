"""Start a predictor's memory, and drive the compiled loops in chunks so that Ctrl-C is seen."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.predictors import blending, contraction, kalman, loop
from rnnstab.predictors.layout import KALMAN, Memory, Plan, allocate, feedback_columns

Progress: TypeAlias = Callable[[str], None]

# Kinds of weight, and the standard deviation of each before any data.
TAP, BIAS, FEEDBACK, READOUT, DIRECT = range(5)
SPREADS = np.array([0.3, 1.0, 0.3, 0.5, 1.0])
FIXED = -1
_FIRST_FEEDBACK = 0.4  # its gain, roughly
_WORK_PER_CHUNK = 2 * 10**8
NO_BATCH = loop.Batch(np.zeros((0, 0)), np.zeros(0))


def weight_kinds(plan: Plan) -> NDArray[np.intp]:
    """The kind of each weight, in the shape of `Memory.weights`."""
    kinds = np.full((plan.size // plan.width, plan.width), FIXED)
    kinds[:, : plan.window], kinds[:, plan.window] = TAP, BIAS
    kinds[:, feedback_columns(plan)] = FEEDBACK if plan.rate else FIXED
    if plan.has_readout:
        kinds[-1, : plan.window + 1], kinds[-1, feedback_columns(plan)] = DIRECT, READOUT
    return kinds


def _ages(plan: Plan) -> Array:
    """How many samples older than its channel's newest each entry of the window is."""
    inputs = np.tile(np.arange(plan.input_taps), plan.inputs)
    return np.concatenate([np.arange(plan.taps), inputs], dtype=np.float64)


def random_weights(plan: Plan, seed: int) -> Array:
    """Weights to start from."""
    rng, neurons = np.random.default_rng(seed), plan.neurons
    weights = np.zeros((plan.size // plan.width, plan.width))
    taps = rng.normal(size=(neurons, plan.window)) * 0.8 ** _ages(plan) / np.sqrt(1 + plan.inputs)
    weights[:neurons, : plan.window] = 0.3 * taps
    weights[:neurons, plan.window] = 0.8 * rng.normal(size=neurons)
    rotation = np.linalg.qr(rng.normal(size=(neurons, neurons)))[0]
    feedback = np.zeros((neurons, neurons * plan.delays))
    if plan.has_readout:
        feedback[:] = _FIRST_FEEDBACK * rotation
        weights[-1, feedback_columns(plan)] = 0.01 * rng.normal(size=neurons)
    else:  # the first neuron is the output, and starts at rest
        feedback[1:, :neurons] = _FIRST_FEEDBACK * rotation[1:] / np.sqrt(neurons)
        weights[0] = 0.0
    weights[:, : plan.window + 1] *= 2.0 if plan.logistic else 1.0
    if plan.rate:
        weights[:neurons, feedback_columns(plan)] = contraction.squashed(plan, feedback)
    return weights


def start(plan: Plan, weights: Array) -> Memory:
    """The memory of a predictor that has seen no samples."""
    feedback = weights[: plan.neurons, feedback_columns(plan)]
    inside = np.isfinite(contraction.unsquashed(plan, feedback)).all()
    if not (inside if plan.rate else not feedback.any()):
        raise InputError(
            f"The feedback in initial_weights is not inside the bound for rate={plan.rate:g}. "
            "Shrink it, or set rate=None."
        )
    memory = allocate(plan)
    memory.weights[:] = weights
    memory.costs[:] = contraction.column_costs(plan)
    kinds = weight_kinds(plan).ravel()
    memory.prior[:] = np.where(kinds == FIXED, 0.0, SPREADS[kinds] ** 2)
    # Older samples tend to matter less. Assuming so speeds up the first few hundred steps.
    recency = np.maximum(0.8 ** _ages(plan), 0.05)
    memory.prior.reshape(-1, plan.width)[:, : plan.window] *= recency
    np.fill_diagonal(memory.covariance[:-2], memory.prior)
    np.fill_diagonal(memory.stage_covariance[: plan.stage_taps], kalman.FIRST_VARIANCE)
    np.fill_diagonal(memory.linear_covariance[: plan.window + 1], [*(10 * recency**2), 100])
    memory.linear_weights[0] = 1.0
    memory.windows[:, plan.window] = 1.0
    memory.channels["scale"], memory.channels["last"] = 1.0, np.nan
    memory.status["noise"] = memory.status["usual_noise"] = 0.1 / plan.gain**2
    memory.mixes["share"] = 0.5
    memory.status["fading"] = blending.FIRST_FADING
    return memory


def chunks(plan: Plan, count: int) -> Iterator[slice]:
    work = plan.size * (plan.neurons * plan.delays + (plan.size if plan.method == KALMAN else 0))
    length = max(1, _WORK_PER_CHUNK // (plan.modules * work + plan.window**2 + 1000))
    return (slice(first, first + length) for first in range(0, count, length))


def run(
    plan: Plan,
    memory: Memory,
    columns: list[Array],
    *,
    learn: bool = True,
    batch: loop.Batch = NO_BATCH,
    progress: Progress | None = None,
) -> Array:
    """Predictions of the series, which is the first of `columns`. The others are the inputs."""
    predictions = np.empty(len(columns[0]))
    for part in chunks(plan, len(predictions)):
        if progress and not getattr(loop.advance, "signatures", True):
            progress("Loading the predictor. Its first use ever compiles it, which takes a while")
        elif progress:
            progress(f"Predicting sample {part.start + 1:,} of {len(predictions):,}")
        out = predictions[part]
        table = np.empty((len(out), len(columns)))
        for number, column in enumerate(columns):
            table[:, number] = column[part]
        room = loop.Batch(batch.windows[part], batch.targets[part])
        loop.advance(plan, memory, table, out, learn, room)
    return predictions


def replay(plan: Plan, memory: Memory, windows: Array, jacobian: Array = NO_BATCH.windows) -> Array:
    """The network's outputs over recorded windows, from a zero state."""
    memory.states[:] = memory.arrears[:] = memory.sensitivities[:] = 0.0
    outputs = np.empty(len(windows))
    for part in chunks(plan, len(windows)):
        loop.replay(plan, memory, windows[part], outputs[part], jacobian[part])
    return outputs
