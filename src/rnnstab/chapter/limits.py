"""How far the library's own tests reach, to set beside the chapter's."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rnnstab import arguments
from rnnstab.arguments import input_box
from rnnstab.chapter.bounds import Condition, conditions
from rnnstab.networks import Network
from rnnstab.search.prove.prover import prove

_DOUBLINGS = 10
_PRECISION = 1.005


def certified_bound(
    net: Network, *, input: Any = None, input_range: Any = None, time_limit: float = 30
) -> Condition:
    """The tests of `rnnstab.certify` as a condition, whose value is the best rate that they reach.

    Unlike the chapter's, they depend on the biases and the inputs. The largest scale and slope are
    proved stable, and lie within 0.5% of one that was not, or 1024 times past the chapter's best.
    `time_limit` is for each search for a proof.
    """
    box, seconds = input_box(net, input, input_range), arguments.time_limit(time_limit)
    start = max(condition.largest_scale or 0.0 for condition in conditions(net))

    def largest(scaled: Callable[[Any, float], Network]) -> float:
        def proved(scale: float) -> bool:
            return prove(scaled(net, scale), box, time_limit=seconds).certificate is not None

        return start if start == math.inf else _last_true(proved, start or 1.0)

    slope = getattr(getattr(net, "activation", None), "slope", None)
    largest_slope = None if slope is None else largest(_steeper) * float(np.max(slope))
    rate = prove(net, box, tighten=True, time_limit=seconds).nearest
    return Condition("the tests of certify", rate, largest(type(net).with_scale), largest_slope)


def _steeper(net: Any, scale: float) -> Network:
    activation = dataclasses.replace(net.activation, slope=net.activation.slope * scale)
    scaled: Network = net.replace(activation=activation)
    return scaled


def _last_true(test: Callable[[float], bool], start: float) -> float:
    """Double or halve from `start` until the answer changes, then bisect. 0 if nothing passes."""
    low, high, trial = 0.0, math.inf, start / _PRECISION
    while high > low * _PRECISION and abs(math.log2(trial / start)) < _DOUBLINGS + 0.5:
        low, high = (trial, high) if test(trial) else (low, trial)
        trial = 2 * low if high == math.inf else math.sqrt(low * high) or high / 2
    return low
