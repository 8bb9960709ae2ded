"""Search for the largest starts, or the loudest inputs, that a regional certificate covers."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from rnnstab.bounds.ranges import Ranges
from rnnstab.bounds.regional import RegionalCertificate
from rnnstab.budget import Budget
from rnnstab.errors import InvalidProof
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.proofs import Box, verify
from rnnstab.proofs.stable.relaxation import Centre, best_slopes, confined, loop_on
from rnnstab.search.prove.circle import CircleSearch
from rnnstab.search.prove.sizes import affordable_knots, affords_ranges

T = TypeVar("T")
# From one size, the radius of the starts and the box of inputs. Both grow with it.
Family: TypeAlias = Callable[[float], tuple[float, Box]]
Widest: TypeAlias = tuple[float, RegionalCertificate]  # a size, and its proof

_SMALLEST = 1e-12
_FEW_CHANNELS = 64  # up to which scaling them well costs less than finding the ranges
_PRECISION = 1.04  # the ratio at which a bisection stops
_REDRAWS, _BENT = 2, 0.03  # slopes are drawn afresh while the best differ this much from them
_WORTHWHILE = 1.05  # the least gain that new slopes are tried for
_KEPT_GAP = 0.05  # of the gap between the linearised rate and 1, which the claim keeps


def largest(
    attempt: Callable[[float], T | None],
    first: float,
    most: float,
    stride: float,
    budget: Budget,
    least: float = _SMALLEST,
) -> tuple[float, T] | None:
    """The largest size up to `most` that succeeds, by growing strides and then by bisection."""
    best, low, high, size = None, 0.0, math.inf, min(first, most)
    while size > least and not budget.expired:
        size = most if size >= most else min(float(f"{size:.3g}"), most)  # a claim shows each digit
        found = attempt(size)
        best, low, high = (best, low, size) if found is None else ((size, found), size, high)
        if low >= most or high <= _PRECISION * low:
            break
        onward = min(size * stride, most) if best else size / stride
        size, stride = math.sqrt(low * high) if 0 < low * high < math.inf else onward, stride**1.5
    return best


class RegionalSearch:
    """Certificates around the equilibrium `state` under `u`, whose linearised `rate` is below 1."""

    def __init__(self, net: Network, state: Array, u: Array, rate: float) -> None:
        self.net, self.state, self.input, self.rate = net, state, u, rate
        self.tangents: Ranges | None = None

    @quiet
    def widest(self, family: Family, first: float, most: float, budget: Budget) -> Widest | None:
        """The largest size up to `most` that is proved, with its verified certificate."""
        net, searching = self.net, budget.part(0.8)
        if not affords_ranges(net.program, budget):
            return None
        try:
            knots = affordable_knots(net.program, budget)
            if self.tangents is None:
                centre = Centre(net.program, self.state, self.input)
                self.tangents = Ranges(centre, best_slopes(net.program, centre.points), knots)
            attempt = partial(self._certificate, self.tangents, family, searching)
            best = largest(attempt, first, most, 3.0, searching)
            for _ in range(_REDRAWS):
                cheap = affords_ranges(net.program, searching.part(0.2, work=0.2))
                if not (best and best[0] < most and cheap):
                    break
                size, proof = best
                registers = confined(net.program, proof.ranges.interval, proof.box.interval)
                slopes = best_slopes(net.program, registers)
                if not np.abs(slopes - proof.slopes).max(initial=0.0) > _BENT:
                    break
                search = Ranges(self.tangents.centre, slopes, knots)
                attempt = partial(self._certificate, search, family, searching)
                found = largest(attempt, _WORTHWHILE * size, most, 1.1, searching, size)
                if found is None:
                    break
                best = found
            return best if best and verify(net, best[1]) else None
        except InvalidProof:
            return None

    def _certificate(
        self, search: Ranges, family: Family, budget: Budget, size: float
    ) -> RegionalCertificate | None:
        net, (radius, box) = self.net, family(size)
        if (ranges := search.kept(radius, box.interval)) is None:
            return None
        try:
            loop = loop_on(net.program, confined(net.program, ranges, box.interval))
            circle = CircleSearch(loop, budget, self.rate)
            found = circle.first(target := 1.0 - _KEPT_GAP * (1.0 - self.rate))
            if found is None and loop.channels.shape[0] <= _FEW_CHANNELS:
                found = circle.optimised(target)
            if found is None or not found[1].fits(loop, found[0]):
                return None
        except (InvalidProof, np.linalg.LinAlgError):
            return None
        claim = (box, self.state, radius, float(found[0]))
        evidence = (self.input, Box(ranges.low, ranges.high), search.slopes, found[1])
        return RegionalCertificate(net.fingerprint, *claim, *evidence)
