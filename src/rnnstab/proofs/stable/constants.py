"""The C of a certificate: in its region, `max |e[k]| <= C rate^k max |e[0]|` for any two runs.

A layer's gap shrinks by ρ a step in its norm, and grows by at most δ s^k through its link, where
s is the rate of the layers before it. For any t above the smaller of ρ and s and not below the
larger, that adds up to at most `t^k (length of e[0] + δ s / (t - min(ρ, s)))`.

A metric that subdivides has a norm only in a smaller box. Until every run is there, gaps are
bounded step by step with the gains of the box that they have reached.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rnnstab.errors import InvalidProof
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import above, down, quiet
from rnnstab.networks import Network
from rnnstab.program.evaluation import enclose
from rnnstab.proofs.small.grid import Grids, narrowed
from rnnstab.proofs.small.scalar import Cuts, ScalarMap
from rnnstab.proofs.stable.gain import Bound, Gains, MaxNorm
from rnnstab.proofs.stable.metric import Metric, Norm
from rnnstab.proofs.stable.regions import Region, side_by_side

_LINE_CELLS, _LINE_GRIDS = 256, 8  # which narrow a line down to rounding, unless runs are slow


class Layer(NamedTuple):
    """A layer whose `metric` has been checked at this `rate` on this `region`."""

    region: Region
    metric: Metric
    rate: float


def received(
    net: Network, earlier: Sequence[Interval], inputs: Interval, gaps: Array, input_gaps: Bound
) -> Bound:
    """How far the next layer's inputs differ, if the earlier states and the inputs differ so."""
    feed = net.feed(len(earlier))
    if feed is None:
        return input_gaps
    return Gains(feed, enclose(feed, side_by_side(earlier), inputs))(gaps, input_gaps)


@quiet
def least_constant(net: Network, inputs: Interval, layers: Sequence[Layer], rate: float) -> float:
    """The least C that this argument shows, for a `rate` of at least each layer's; or inf."""
    gaps, before = np.zeros((1, 0)), 0.0
    for index, layer in enumerate(layers):
        entry = _entry(layer)
        if entry is None or rate >= 1:
            return math.inf
        regions, norm = entry
        # Each layer takes an even share of the room that is left below the rate.
        top, left = max(before, layer.rate), len(layers) - index
        t = rate if left == 1 else min(top + (rate - top) / left, rate) if index else top
        earlier = [other.region.states for other in layers[:index]]
        link = received(net, earlier, inputs, gaps, None) if index else None
        link = None if link is None else above(link * before, 1)
        own, peak = _transient(regions, link, t)
        length = norm.length(own)
        if link is not None:
            room = np.maximum(down(np.array(t - min(before, layer.rate))), 0.0)
            push = norm.length(Gains.on(layer.region)(np.zeros_like(own), link))
            length = above(length + push / room, 2)
        gaps, before = np.hstack([gaps, np.maximum(peak, above(length * norm.reach(), 1))]), t
    return float(np.fmin(gaps, np.inf).max())


def _transient(regions: list[Region], link: Bound, t: float) -> tuple[Array, Array]:
    """Bounds on the gap over `t^k`: once runs are in the last region, and at its largest."""
    gap = peak = np.ones((1, regions[0].program.state_size))
    for region, following in pairwise(regions):
        gains = Gains.on(region)
        for _ in range(following.rounds - region.rounds):
            gap = above(gains(gap, link) / t, 1)
            peak = np.maximum(peak, gap)
    return gap, peak


def _entry(layer: Layer) -> tuple[list[Region], Norm] | None:
    """Regions that runs enter in turn, and the norm in which they contract in the last."""
    regions, metric = [layer.region], layer.metric
    if isinstance(metric, Grids):
        for size in metric.sizes:
            regions.append(narrowed(regions[-1], int(size)))
        metric = metric.metric
    elif isinstance(metric, Cuts):
        try:
            while _steepest(regions[-1]) > layer.rate and len(regions) <= _LINE_GRIDS:
                regions.append(narrowed(regions[-1], _LINE_CELLS))
        except InvalidProof:  # the line has no end
            return None
        if _steepest(regions[-1]) <= layer.rate:
            metric = MaxNorm(np.ones(layer.region.program.state_size))
    return None if metric.norm is None else (regions, metric.norm)


def _steepest(region: Region) -> float:
    f = ScalarMap(region)
    return float(f(f.span[None])[1].magnitude[0])
