"""One online update of the network's weights, which leaves the feedback inside its bound."""

import math

from rnnstab.compiling import inlined
from rnnstab.predictors import kalman
from rnnstab.predictors.contraction import breach
from rnnstab.predictors.layout import GRADIENT, KALMAN, NETWORK, Memory, Plan
from rnnstab.predictors.rows import add_multiple, dot, set_multiple

LEAST_NOISE = 1e-10
_NOISE_MEMORY = 100.0  # samples
_DOUBT = 2.5  # times that the spread counts: where the weights are unsure, so is the linearisation
# What a filter concludes from random weights is mostly wrong, so for a while it drifts faster.
_EARLY_DRIFT, _YOUTH = 2e-5, 4000.0
# Rises in the noise after which it starts over. Less will do if the linear filter is doing better.
_UPSET, _UPSET_IF_OUTDONE = 100.0, 8.0
_SURPRISE = 4.0  # standard deviations, past which an error counts as noise
# How far inside the bound each correction aims. A large one would jolt a well-fitted network.
_MARGINS = (1e-5, 1e-4, 1e-3, 3e-3, 3e-3, 1e-2)
_BOUND_NOISE = 1e-5  # the variance with which the Kalman filter measures the bound


@inlined
def update(plan: Plan, memory: Memory) -> None:
    """Learn from the modules' errors. An update that cannot be kept inside the bound is undone."""
    weights = memory.weights
    set_multiple(memory.former_weights, 0, 1.0, weights, 0, plan.size)
    if plan.method == KALMAN:
        _kalman_step(plan, memory)
    else:
        _gradient_step(plan, memory)
    if plan.rate == 0.0:
        for j in range(plan.neurons):
            for m in range(memory.costs.shape[0]):
                weights[j, plan.window + 1 + m] = 0.0
    elif plan.rate < math.inf:
        for attempt in range(len(_MARGINS) + 1):
            gain = breach(plan, memory)
            if gain == 0.0:
                break
            if attempt == len(_MARGINS):
                set_multiple(weights, 0, 1.0, memory.former_weights, 0, plan.size)
            else:
                _pull_back(plan, memory, gain - 1.0 + _MARGINS[attempt])


@inlined
def _gradient_step(plan: Plan, memory: Memory) -> None:
    slopes, size = memory.slopes, plan.size
    power, emphasis = 0.0, 1.0
    for i in range(plan.modules):
        power += emphasis * memory.known[i] * dot(slopes, i * size, slopes, i * size, size)
        emphasis *= plan.module_weight
    if plan.method != GRADIENT:
        length = plan.learning_rate / (power + 1.0)
    elif 2.0 * plan.learning_rate * power > 1.0:
        length = 1.0 / power  # a longer step would overshoot, and could diverge
    else:
        length = 2.0 * plan.learning_rate
    for i in range(plan.modules):
        add_multiple(memory.weights, 0, length * memory.errors[i], slopes, i * size, size)
        length *= plan.module_weight


@inlined
def _kalman_step(plan: Plan, memory: Memory) -> None:
    """Only the first module's error is new: the others' targets have been measured already."""
    covariance, status, error = memory.covariance, memory.status[0], memory.errors[0]
    spread = kalman.project(covariance, memory.slopes, plan.size, 1.0)
    if not spread >= 0.0:
        kalman.forget(covariance)
        loosen(memory, 1.0)
        return
    variance = max(_DOUBT * spread + status.noise, (error / _SURPRISE) ** 2)
    kalman.correct(covariance, memory.weights, error, variance)
    change = (error * error / variance - 1.0) / _NOISE_MEMORY
    status.noise = max(status.noise * (1.0 + change), LEAST_NOISE)
    _keep_learning(plan, memory)


@inlined
def _keep_learning(plan: Plan, memory: Memory) -> None:
    """Let the weights drift: faster at first, and afresh once the series has changed its ways."""
    status = memory.status[0]
    status.age += 1.0
    # The usual noise follows a rise slowly and a fall faster.
    status.usual_noise *= 1.0 + (1.0 if status.noise > status.usual_noise else -9.0) / _YOUTH
    outdone = plan.blend and memory.mixes[NETWORK].share < 0.5
    if status.noise > (_UPSET_IF_OUTDONE if outdone else _UPSET) * status.usual_noise:
        status.age, status.usual_noise = 0.0, status.noise
        loosen(memory, 1.0)
    steady = plan.drift * min(1.0, math.sqrt(status.noise))  # a close fit is easily spoilt
    loosen(memory, steady + _EARLY_DRIFT / (1.0 + status.age / _YOUTH) ** 2)


@inlined
def loosen(memory: Memory, share: float) -> None:
    """Add a share of its prior variance to each weight's, unless it has that much already."""
    for k in range(memory.prior.shape[0]):
        if memory.covariance[k, k] < memory.prior[k]:
            memory.covariance[k, k] += share * memory.prior[k]


@inlined
def _pull_back(plan: Plan, memory: Memory, excess: float) -> None:
    """Move the weights against the bound's normal, by as little as the method's own metric allows.

    The Kalman filter takes the bound as a measurement, so the other weights make up for the change.
    """
    weights, normal, size = memory.weights, memory.normal, plan.size
    if plan.method == KALMAN:
        spread = kalman.project(memory.covariance, normal, size, 1.0)
        if spread > 0.0:
            variance = spread + _BOUND_NOISE
            kalman.correct(memory.covariance, weights, -excess * variance / spread, variance)
    elif plan.has_readout:
        add_multiple(weights, 0, -excess / dot(normal, 0, normal, 0, size), normal, 0, size)
    else:  # a row's bound has corners, so shrink the row instead
        for j in range(plan.neurons):
            for m in range(plan.window + 1, plan.width):
                if normal[j * plan.width + m]:
                    weights[j, m] /= 1.0 + excess
