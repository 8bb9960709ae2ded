"""What the compiled loop is told (`Plan`) and everything it remembers (`Memory`).

Each row of weights acts on `[window, 1, feedback]`, padded with zeros to whole vectors. The window
holds the series' taps and then each outside input's, newest first. A readout is one more row, in
which the neurons' new outputs take the place of the feedback.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rnnstab.intervals import Array
from rnnstab.running.lowering import LANES

GRADIENT, NORMALISED, KALMAN = range(3)
NO_STAGE, LMS, RLS = range(3)
LINEAR, NETWORK = range(2)


class Plan(NamedTuple):
    """Sizes and settings. Each field keeps one type, so that the loop is compiled once."""

    taps: int
    inputs: int
    input_taps: int
    input_delay: int
    window: int
    neurons: int
    delays: int
    modules: int
    width: int  # of a padded row
    size: int  # of all rows together
    has_readout: bool
    logistic: bool
    rate: float  # infinite when the feedback is free
    method: int
    learning_rate: float
    drift: float
    module_weight: float
    stage: int
    stage_taps: int
    stage_rate: float
    stage_forgetting: float
    scaling: bool
    blend: bool
    # Without a readout, the scaled forecast is `gain * (first neuron - rest)`.
    gain: float
    rest: float


class Memory(NamedTuple):
    """Arrays that the loop changes in place. A covariance is as `kalman` describes."""

    weights: Array  # (rows, width)
    prior: Array  # the variance of each weight before any data; 0 for one that is not learned
    covariance: Array
    windows: Array  # (modules, width): each module's window, then the 1
    states: Array  # (modules, neurons * delays), newest first
    sensitivities: Array  # (modules, neurons * delays, neurons * width): d state / d weight
    arrears: Array  # like states; see `sensitivity.add_arrears`
    outputs: Array  # (modules,)
    slopes: Array  # (modules, size): d output / d weight
    errors: Array  # (modules,)
    known: Array  # 1 where the module's target may be learned from, else 0
    stage_weights: Array
    stage_line: Array
    stage_covariance: Array
    linear_weights: Array
    linear_covariance: Array
    linear_trend: Array
    channels: Any  # a CHANNEL record for the series and for each input
    mixes: Any  # a MIX record for the linear filter and one for the network
    status: Any  # one STATUS record
    costs: Array  # what a unit of each feedback column adds to its row's gain
    # Scratch space.
    drive: Array
    fresh: Array
    fresh_sensitivities: Array
    former_weights: Array
    normal: Array
    factor: Array


SCRATCH = Memory._fields[Memory._fields.index("drive") :]


def _record(names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.float64) for name in names.split()])


CHANNEL = _record(
    "count mean variance centre scale last"
    " quick_mean quick_variance calm"  # with a short memory, and how long it has been faint
)
# Fading sums of error times offer, of offer², and of both squares with a short memory.
MIX = _record("share cross power recent")
STATUS = _record(
    "low high"  # the range of recent samples
    " suspect has_suspect spiky"  # a sample far outside it, and whether the last such was a spike
    " gap repeats pause"  # missing and equal samples in a row, and samples until learning resumes
    " noise usual_noise"  # the variance of the network's error, lately and in the long run
    " age"  # Kalman steps since the filter started, or started over
    " fading usual_lag"  # see `blending.learn_linear`
)


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def zeros(*shape: int) -> Array:
    """An array that starts on a cache line."""
    size = math.prod(shape)
    room = np.zeros(size + LANES)
    start = -room.ctypes.data // room.itemsize % LANES
    return room[start : start + size].reshape(shape)


def feedback_columns(plan: Plan) -> slice:
    return slice(plan.window + 1, plan.window + 1 + plan.neurons * plan.delays)


def allocate(plan: Plan) -> Memory:
    """Zeros of the right shapes."""
    fed_back, hidden = plan.neurons * plan.delays, plan.neurons * plan.width
    stage, linear = padded(plan.stage_taps), padded(plan.window + 1)
    return Memory(
        weights=zeros(plan.size // plan.width, plan.width),
        prior=zeros(plan.size),
        covariance=zeros(plan.size + 2, plan.size),
        windows=zeros(plan.modules, plan.width),
        states=zeros(plan.modules, fed_back),
        sensitivities=zeros(plan.modules, fed_back, hidden),
        arrears=zeros(plan.modules, fed_back),
        outputs=zeros(plan.modules),
        slopes=zeros(plan.modules, plan.size),
        errors=zeros(plan.modules),
        known=zeros(padded(plan.modules)),
        stage_weights=zeros(stage),
        stage_line=zeros(stage),
        stage_covariance=zeros(stage + 2, stage),
        linear_weights=zeros(linear),
        linear_covariance=zeros(linear + 2, linear),
        linear_trend=zeros(linear),
        channels=np.zeros(1 + plan.inputs, CHANNEL),
        mixes=np.zeros(2, MIX),
        status=np.zeros(1, STATUS),
        costs=zeros(fed_back),
        drive=zeros(2, plan.width),
        fresh=zeros(plan.neurons),
        fresh_sensitivities=zeros(plan.neurons, hidden),
        former_weights=zeros(plan.size),
        normal=zeros(plan.size),
        factor=zeros(plan.neurons + 2, plan.neurons),
    )


def lasting(memory: Memory) -> dict[str, Any]:
    """The arrays that carry over from one sample to the next."""
    return {name: array for name, array in memory._asdict().items() if name not in SCRATCH}


def copied(plan: Plan, memory: Memory) -> Memory:
    return filled(plan, lasting(memory))


def filled(plan: Plan, arrays: Mapping[str, Any]) -> Memory:
    """Aligned, writable copies of `lasting` arrays. Raises ValueError if they do not fit `plan`."""
    copy = allocate(plan)
    for name, target in lasting(copy).items():
        source = arrays[name]
        if (target.shape, target.dtype) != (source.shape, source.dtype):
            raise ValueError("an array does not fit the settings")
        target[...] = source
    return copy
