"""Causal scaling, and the screening of samples that are far out of range.

Each channel has a running mean and variance. Its centre and scale jump to them only when they are
well off, so that on a steady signal the weights have a fixed function to learn.
"""

import math
from typing import Any

import numpy as np

from rnnstab.compiling import inlined
from rnnstab.intervals import Array
from rnnstab.predictors.layout import KALMAN, NETWORK, Memory, Plan
from rnnstab.predictors.updates import LEAST_NOISE, loosen

REACH = 2.0  # how many times the range's own width a plausible sample can lie outside it
SETTLED = 32  # samples before the range means anything
_QUICK_MEMORY, _CALM, _MEMORY, _RANGE_MEMORY = 32.0, 300.0, 1000.0, 20_000.0  # samples
_SMALLEST = 1e-140
_LOOSENING = 0.01


@inlined
def least_scale(mean: float) -> float:
    return max(1e-12 * abs(mean), _SMALLEST)


def usual_range(values: Array) -> tuple[float, float]:
    """Outside this, a sample is an outlier among `values`."""
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    reach = REACH * (high - low) if high > low else math.inf
    return low - reach, high + reach


def preset(memory: Memory, table: Array) -> None:
    """Set the scales and the range from a batch of (samples, channels), discounting outliers."""
    for number, (channel, column) in enumerate(zip(memory.channels, table.T, strict=True)):
        values = column[~np.isnan(column)]
        if not values.size:
            continue
        low, high = usual_range(values)
        values = values[(low <= values) & (values <= high)]
        mean, variance = values.mean(), values.var()
        scale = max(math.sqrt(variance), least_scale(mean))
        channel["count"], channel["last"] = len(values), values[0]
        channel["mean"] = channel["quick_mean"] = channel["centre"] = mean
        channel["variance"] = channel["quick_variance"] = variance
        channel["scale"] = scale
        if not number:
            memory.status["low"], memory.status["high"] = values.min(), values.max()


@inlined
def plausible(status: Any, value: float) -> float:
    """The nearest value that is within reach of recent samples."""
    reach = REACH * (status.high - status.low)
    result: float = min(status.high + reach, max(status.low - reach, value))
    return result


@inlined
def widen_range(memory: Memory, value: float) -> None:
    status, series = memory.status[0], memory.channels[0]
    if not series.count:
        status.low = status.high = value
    shrinkage = (status.high - status.low) * (0.5 / _RANGE_MEMORY)
    status.low, status.high = (
        min(value, status.low + shrinkage),
        max(value, status.high - shrinkage),
    )


@inlined
def observe(plan: Plan, memory: Memory, number: int, value: float) -> None:
    """Take a sample into a channel's statistics, and rescale the channel if it is due."""
    channel = memory.channels[number]
    channel.count += 1.0
    if not plan.scaling:
        return
    share = 1.0 / channel.count if channel.count < _MEMORY else 1.0 / _MEMORY
    channel.mean, channel.variance = _moments(channel.mean, channel.variance, value, share)
    channel.quick_mean, channel.quick_variance = _moments(
        channel.quick_mean, channel.quick_variance, value, max(share, 1.0 / _QUICK_MEMORY)
    )
    # After a jump or a loud passage, the long memory would take many times its length to recover.
    faint = 0.0 < channel.quick_variance < 0.0025 * channel.variance
    channel.calm = channel.calm + 1.0 if faint else 0.0
    if channel.calm > _CALM:
        channel.mean, channel.variance = channel.quick_mean, channel.quick_variance
        channel.count = _QUICK_MEMORY
    least, square = least_scale(channel.mean), channel.scale * channel.scale
    variance, offset = max(channel.variance, least * least), channel.mean - channel.centre
    if channel.count == 1.0:
        channel.centre, channel.scale = value, least
    elif variance > 4.0 * square or variance < square / 16.0 or offset * offset > square:
        _rescale(plan, memory, number, channel.mean, math.sqrt(variance))


@inlined
def _moments(mean: float, variance: float, value: float, share: float) -> tuple[float, float]:
    change = value - mean
    return mean + share * change, (1.0 - share) * (variance + share * change * change)


@inlined
def _rescale(plan: Plan, memory: Memory, number: int, centre: float, scale: float) -> None:
    channel, status = memory.channels[number], memory.status[0]
    ratio, shift = channel.scale / scale, (channel.centre - centre) / scale
    channel.centre, channel.scale = centre, scale
    start = plan.taps + (number - 1) * plan.input_taps if number else 0
    stop = start + (plan.input_taps if number else plan.taps)
    total = 0.0
    for k in range(start, stop):
        total += memory.linear_weights[k]
        for i in range(plan.modules):
            memory.windows[i, k] = memory.windows[i, k] * ratio + shift
    # The weights keep their values. The intercepts make up for the new centre, or relearn it.
    bias = plan.window
    if number:
        memory.linear_weights[bias] -= total * shift
    else:
        memory.linear_weights[bias] = memory.linear_weights[bias] * ratio + (1.0 - total) * shift
        for k in range(plan.stage_taps):
            memory.stage_line[k] = memory.stage_line[k] * ratio + shift
        status.noise = min(1.0, max(status.noise * ratio * ratio, LEAST_NOISE))
        status.usual_noise = min(1.0, max(status.usual_noise * ratio * ratio, LEAST_NOISE))
        for k in range(2):
            mix = memory.mixes[k]
            mix.cross, mix.power = mix.cross * ratio**2, mix.power * ratio**2
            mix.recent *= ratio**2
            # The network now computes something else, and has to earn its share again. So has the
            # linear filter, if the series was too faint for it.
            if k == NETWORK or ratio > 10.0:
                mix.share, mix.cross, mix.power = 0.0, 0.0, 0.05 * mix.power
    if plan.method == KALMAN:
        loosen(memory, _LOOSENING)
