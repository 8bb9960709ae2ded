"""The compiled loops: predict a sample, then learn from it; and replay a batch for `fit`.

Numba's cache watches only this file. After changing a helper, delete this folder's `__pycache__`.
"""

import math
from functools import partial
from typing import NamedTuple

from rnnstab.compiling import compiled, inlined
from rnnstab.intervals import Array
from rnnstab.predictors import blending, kalman, scaling, sensitivity
from rnnstab.predictors.codegen import plain_loops, reference
from rnnstab.predictors.layout import KALMAN, LMS, NETWORK, NO_STAGE, Memory, Plan
from rnnstab.predictors.rows import add_multiple, dot, push, set_multiple
from rnnstab.predictors.updates import update

_BASELINE_FORGETTING = 0.999
_SILENCE = 256  # equal samples in a row, after which there is nothing more to learn from them

# These loops allocate nothing. Without Numba's runtime they do not count references either.
_loop = partial(compiled, _nrt=False, no_cfunc_wrapper=True)


class Batch(NamedTuple):
    """The windows that a network saw, and its targets: NaN where it had none to learn from."""

    windows: Array
    targets: Array


@_loop
def advance(
    plan: Plan, memory: Memory, table: Array, predictions: Array, learn: bool, batch: Batch
) -> None:
    """Predict each sample in the first column of `table`; the other columns are outside inputs.

    A `batch` with room is filled in, and then the scales stay as they are.
    """
    plan, memory = reference(plan), reference(memory)
    status, series, windows = memory.status[0], memory.channels[0], memory.windows
    recording = batch.targets.shape[0] > 0
    for k in range(table.shape[0]):
        _take_inputs(plan, memory, table, k, learn and not recording)
        sensitivity.step(plan, memory, learn)
        if plan.method == KALMAN:
            sensitivity.carry_arrears(plan, memory)
        network, linear, simple, blended = _forecasts(plan, memory)
        expected = series.centre + series.scale * blended
        guess = scaling.plausible(status, expected)
        if plan.scaling:
            expected = guess
        if status.has_suspect and not status.spiky:
            expected += status.suspect - (series.centre + series.scale * windows[0, 0])
        predictions[k] = expected

        sample, earlier = _screen(plan, memory, table[k, 0], guess)
        present = not math.isnan(sample)
        teaches = present and status.pause == 0.0 and (status.high > status.low or not plan.scaling)
        target = (sample - series.centre) / series.scale
        push(memory.known, 0, plan.modules, 1.0 if teaches else 0.0)
        if recording:
            set_multiple(batch.windows, k * plan.width, 1.0, windows, 0, plan.width)
            batch.targets[k] = target / plan.gain + plan.rest if teaches else math.nan
        if learn and teaches:
            if plan.blend:
                blending.learn_shares(memory, target, network, linear, simple)
            if status.repeats < _SILENCE:
                _learn(plan, memory, target, network, linear)

        status.pause = max(status.pause - 1.0, 0.0)
        _take_sample(plan, memory, earlier, sample, guess, learn and not recording)


@inlined
def _forecasts(plan: Plan, memory: Memory) -> tuple[float, float, float, float]:
    """Scaled forecasts: the network's, the linear filter's, that blended with persistence, all."""
    network = plan.gain * (memory.outputs[0] - plan.rest)
    if plan.stage != NO_STAGE:
        push(memory.stage_line, 0, plan.stage_taps, network)
        network = dot(memory.stage_weights, 0, memory.stage_line, 0, memory.stage_line.shape[0])
    if not plan.blend:
        return network, 0.0, 0.0, network
    linear, simple = blending.simple_forecasts(memory)
    return network, linear, simple, simple + memory.mixes[NETWORK].share * (network - simple)


@inlined
def _screen(plan: Plan, memory: Memory, sample: float, guess: float) -> tuple[float, float]:
    """This sample and, if it was held back until now, the one before. NaN stands for neither.

    A sample far out of range is held back. The next tells whether it was a spike or a jump.
    """
    status = memory.status[0]
    earlier = math.nan
    if math.isnan(sample):
        status.has_suspect = 0.0
        status.gap += 1.0
        if status.gap > plan.taps:  # the window holds nothing but guesses
            status.pause = plan.taps + 1.0
        return sample, earlier
    status.gap = 0.0
    wild = scaling.plausible(status, sample) != sample and status.high > status.low
    if status.has_suspect:
        status.has_suspect = 0.0
        status.spiky = 1.0
        if wild or abs(sample - status.suspect) < 2.0 * abs(sample - guess):
            earlier, status.spiky, status.pause = status.suspect, 0.0, max(status.pause, 1.0)
    elif wild and plan.scaling and memory.channels[0].count >= scaling.SETTLED:
        status.suspect, status.has_suspect, sample = sample, 1.0, math.nan
    return sample, earlier


@inlined
def _learn(plan: Plan, memory: Memory, target: float, network: float, linear: float) -> None:
    for i in range(plan.modules):
        wanted = (memory.windows[i - 1, 0] if i else target) / plan.gain + plan.rest
        memory.errors[i] = memory.known[i] * (wanted - memory.outputs[i])
    update(plan, memory)
    if plan.method == KALMAN:
        sensitivity.add_arrears(plan, memory)
    line, size = memory.stage_line, memory.stage_line.shape[0]
    if plan.stage == LMS:
        length = min(plan.stage_rate, 1.0 / dot(line, 0, line, 0, size))
        add_multiple(memory.stage_weights, 0, length * (target - network), line, 0, size)
    elif plan.stage != NO_STAGE:
        weights, error = memory.stage_weights, target - network
        kalman.least_squares(
            memory.stage_covariance, weights, line, plan.stage_taps, error, plan.stage_forgetting
        )
    if plan.blend:
        blending.learn_linear(plan, memory, target - linear)


@inlined
def _take_sample(
    plan: Plan, memory: Memory, earlier: float, sample: float, guess: float, track: bool
) -> None:
    status, series = memory.status[0], memory.channels[0]
    if not math.isnan(sample):
        status.repeats = status.repeats + 1.0 if sample == series.last else 0.0
        series.last = sample
    for turn in range(1 if math.isnan(earlier) else 0, 2):
        value = sample if turn else earlier
        if math.isnan(value):
            value = guess
        elif status.repeats < _SILENCE:
            scaling.widen_range(memory, value)
            if track:
                scaling.observe(plan, memory, 0, value)
        scaled = (value - series.centre) / series.scale
        if turn:
            sensitivity.pass_windows_on(plan, memory)
            push(memory.windows, 0, plan.taps, scaled)
        else:
            memory.windows[0, 0] = scaled


@inlined
def _take_inputs(plan: Plan, memory: Memory, table: Array, k: int, track: bool) -> None:
    """A missing input keeps its last value."""
    for number in range(1, 1 + plan.inputs):
        channel, value = memory.channels[number], table[k, number]
        held = channel.last
        if not math.isnan(value):
            channel.last = value
        value = held if plan.input_delay else channel.last
        if not math.isnan(value):
            if track:
                scaling.observe(plan, memory, number, value)
            start = plan.taps + (number - 1) * plan.input_taps
            push(memory.windows, start, plan.input_taps, (value - channel.centre) / channel.scale)


@_loop
def replay(plan: Plan, memory: Memory, windows: Array, outputs: Array, jacobian: Array) -> None:
    """Run the network alone over recorded windows. The Jacobian is filled in if it has room."""
    plan, memory = reference(plan), reference(memory)
    differentiate = jacobian.shape[0] > 0
    for k in range(windows.shape[0]):
        sensitivity.pass_windows_on(plan, memory)
        set_multiple(memory.windows, 0, 1.0, windows, k * plan.width, plan.width)
        sensitivity.step(plan, memory, differentiate)
        outputs[k] = memory.outputs[0]
        if differentiate:
            set_multiple(jacobian, k * plan.size, 1.0, memory.slopes, 0, plan.size)


@_loop
def advance_linear(
    covariance: Array, weights: Array, line: Array, taps: int, samples: Array, predictions: Array
) -> None:
    """A textbook RLS filter, which predicts through gaps."""
    plain_loops()
    for k in range(samples.shape[0]):
        predictions[k] = value = dot(weights, 0, line, 0, line.shape[0])
        if math.isnan(samples[k]):
            value = min(1.0, max(-1.0, value))  # the caller scales samples to this range
        else:
            error, value = samples[k] - value, samples[k]
            kalman.least_squares(covariance, weights, line, taps, error, _BASELINE_FORGETTING)
        push(line, 0, taps, value)
