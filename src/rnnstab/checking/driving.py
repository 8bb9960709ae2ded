"""Measure a network under the user's data, or under noise in the input box."""

import math
from functools import partial

import numpy as np

from rnnstab.budget import Budget
from rnnstab.checking.result import Driven
from rnnstab.dynamics.measure.exponents import driven_drift, lyapunov_exponent, merging
from rnnstab.dynamics.measure.settling import Ending, Settling
from rnnstab.intervals import Array
from rnnstab.proofs import Box
from rnnstab.running.long_runs import Model, affordable_steps, noise, playing, random_starts

_RANDOM_STARTS = 8
_LONGEST_NOISE = 2**16  # steps to wait for runs that are not closing in
_NOISE_SAMPLES = 2**11  # steps, over all the runs, that the exponent is averaged over


def bounded(box: Box) -> Box:
    """The box, with each infinite end moved to within 1 of its point nearest zero."""
    low = np.where(np.isfinite(box.low), box.low, box.nearest_zero - 1)
    return Box(low=low, high=np.where(np.isfinite(box.high), box.high, box.nearest_zero + 1))


def drive(
    net: Model,
    box: Box,
    data: Array | None,
    settling: Settling,
    tol: float,
    budget: Budget,
    rng: np.random.Generator,
) -> Driven:
    """Memory, the largest Lyapunov exponent and drift. `budget.seconds` limits only the memory."""
    reset = net.reset_state
    starts = np.vstack([reset, random_starts(net, _RANDOM_STARTS, reset, rng)])
    affordable, warmup = affordable_steps(net, budget, len(starts)), settling.warmup_steps or 0
    merge = partial(merging, net, starts, tol=tol, budget=budget.part(0.4), expected=warmup)
    if data is not None:
        span, feed = Box(low=data.min(axis=0), high=data.max(axis=0)), playing(data)
        steps, patience = min(len(data), 8 * affordable), 4 * affordable
        merged = merge(feed, steps, patience=patience)
        runs, steps, skip = 1, len(data), min(len(data) // 10, 200)
    else:
        span = bounded(box)
        feed, longest = noise(span.low, span.high, rng), min(_LONGEST_NOISE, affordable)
        steps = 6 * affordable
        merged = merge(feed, steps, patience=longest)
        # A short memory lets many short runs stand for one long run, in far fewer steps.
        steps = min(max(128, 4 * (merged.memory_steps or longest)), max(longest, 16))
        runs, skip = math.ceil(min(_NOISE_SAMPLES, affordable) / steps), steps // 4
        feed = noise(span.low, span.high, rng, (runs,))
    exponent = lyapunov_exponent(
        net, np.tile(reset, (runs, 1)), feed, steps, skip=skip, budget=budget.part(0.9), rng=rng
    )
    if data is None:
        feed = noise(span.low, span.high, rng)
    # Runs that have merged do not depend on the time since the reset.
    # And a run under noise that is shorter than the warm-up shows only the warm-up.
    warming = settling.ending == Ending.UNFINISHED or exponent.steps < warmup
    suspect = data is not None or (merged.memory_steps is None and not warming)
    drift = driven_drift(net, exponent, feed, budget) if suspect else None
    return Driven(None if data is None else len(data), span, merged, exponent, drift)
