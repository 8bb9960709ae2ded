"""Search for a certificate, layer by layer and cheap tests first."""

import math
from typing import Any, NamedTuple

import numpy as np

from rnnstab.budget import Budget
from rnnstab.errors import InvalidProof
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.proofs import Box, Certificate, Claim, verify
from rnnstab.proofs.stable.certificate import Contraction
from rnnstab.proofs.stable.gain import MaxNorm
from rnnstab.proofs.stable.quadratic import Quadratic, open_loop
from rnnstab.proofs.stable.regions import layer_inputs, named_region, nested_regions
from rnnstab.search.line import line_metric
from rnnstab.search.prove.circle import CircleSearch
from rnnstab.search.prove.grid import grid_metric
from rnnstab.search.prove.marginal import marginal_metric
from rnnstab.search.prove.max_norm import max_norm_metric
from rnnstab.search.prove.sizes import affords_quadratic
from rnnstab.search.prove.tightening import tightened_metric

Scalings = dict[int, Array]  # of the channels, by layer

_FIRST_ROUNDS = 6
_SMALL = 48  # states, up to which a better rate than the first costs next to nothing
_NEARLY = 1.3  # a peak gain below which a small layer is likelier to be proved than refuted


class Attempt(NamedTuple):
    """A verified certificate and its claim, or None; and the best rate that `method` reached."""

    certificate: Certificate | None
    nearest: float
    method: str
    claim: Claim | None = None


def prove(
    net: Network, box: Box, *, rate: float = 1.0, tighten: bool = False, time_limit: float = 30
) -> Attempt:
    """Look for a certificate of at most `rate`, without trying to refute."""
    prover = Prover(net, box, rate, tighten=tighten)
    return prover.attempt(Budget.lasting(time_limit), thorough=True)


class Prover:
    """A search that can be run quickly first and thoroughly later, keeping what it has found.

    Provers of like networks may share `scalings`, where thorough searches leave each layer's.
    """

    def __init__(
        self,
        net: Network,
        box: Box,
        rate: float,
        *,
        tighten: bool,
        scalings: Scalings | None = None,
    ) -> None:
        self._net, self._box, self._tighten = net, box, tighten
        self._target, self._searches = rate, list[_LayerSearch]()
        self._scalings = {} if scalings is None else scalings

    def attempt(self, budget: Budget, *, thorough: bool, relaxing: bool = True) -> Attempt:
        """`relaxing` allows a proof on relaxed ranges, which bounds no gap by its start."""
        layers = self._net.layers
        target = self._target * (1.0 - 2.0**-30) if len(layers) > 1 else self._target
        for index, layer in enumerate(layers):
            if index == len(self._searches):
                earlier = [search.region.states for search in self._searches]
                inputs = layer_inputs(self._net, earlier, self._box.interval)
                self._searches.append(_LayerSearch(layer, inputs, self._scalings.get(index)))
            search = self._searches[index]
            if search.proof is None:
                settle = self._tighten or index + 1 < len(layers)
                search.run(target, budget, thorough or self._tighten, self._tighten, settle)
            if thorough and search.circle:
                self._scalings[index] = search.circle.channel_scales
            if search.proof is None and thorough and self._target >= 1:
                search.try_marginal(budget)
            if search.proof is None and thorough and relaxing:
                search.try_relaxed(target, budget)
            if search.proof is None:
                where = f" on layer {index + 1}" if len(layers) > 1 else ""
                return Attempt(None, search.nearest, search.method + where)
        return self._verified()

    def _verified(self) -> Attempt:
        proofs = tuple(search.proof for search in self._searches if search.proof)
        rate = max(proof.rate for proof in proofs)
        if len(proofs) > 1:
            rate = math.nextafter(rate + 1e-6 * (self._target - rate), 1.0)
        states = Interval.concatenate([search.region.states for search in self._searches])
        certificate = Certificate(
            self._net.fingerprint, self._box, named_region(states), rate, proofs
        ).with_constant(self._net, (search.region for search in self._searches))
        try:
            return Attempt(certificate, rate, certificate.method, verify(self._net, certificate))
        except InvalidProof:
            for search in self._searches:
                search.distrust()
            del self._searches[1:]
            return Attempt(None, rate, certificate.method)


class _LayerSearch:
    def __init__(self, layer: Network, inputs: Interval, scaling: Array | None) -> None:
        self._scaling = scaling
        self._regions = nested_regions(layer, inputs)
        self.region, self._settled = next(self._regions), False
        self.proof: Contraction | None = None
        self.nearest, self.method = math.inf, MaxNorm(np.empty(0)).method
        self.circle: CircleSearch | None = None
        self._check_candidates = False

    def distrust(self) -> None:
        """`verify` refused what was found, so from now on try each candidate before keeping it."""
        self.proof, self._check_candidates = None, True

    def run(self, target: float, budget: Budget, thorough: bool, tighten: bool, deep: bool) -> None:
        # Nesting may crawl for ever, and must leave time for the other tests.
        nesting = budget.part(0.3)
        if self.circle is None:
            self._nest(1024 if tighten else 64 if deep else _FIRST_ROUNDS, nesting)
            self._try_gains(target, budget, tighten)
            while not (self.proof or self._settled):
                self._nest(4 * self.region.rounds, nesting)
                self._try_gains(target, budget, tighten)
        if tighten or self.proof is None:
            self._try_circle(target, budget, thorough, tighten)
        for subdivide in (line_metric, grid_metric) if thorough else (line_metric,):
            if self.proof is None and (found := subdivide(self.region, target, budget)):
                self._keep(found[0], found[1], target)

    def try_relaxed(self, target: float, budget: Budget) -> None:
        if found := tightened_metric(self.region, target, budget):
            self._keep(*found, target)

    def try_marginal(self, budget: Budget) -> None:
        if metric := marginal_metric(self.region, budget):
            self.proof = Contraction(self.region.rounds, 1.0, metric)

    @quiet
    def _nest(self, rounds: int, budget: Budget) -> None:
        while not self._settled and self.region.rounds < rounds:
            old, self.region = self.region, next(self._regions, self.region)
            self._settled = not _shrank(old.states, self.region.states)
            self._settled |= budget.expired

    def _keep(self, rate: float, metric: Any, target: float) -> None:
        if rate < self.nearest:
            self.nearest, self.method = rate, metric.method
        if rate < target and (self.proof is None or rate < self.proof.rate):
            try:
                if self._check_candidates:
                    metric.check(self.region, rate)
                self.proof = Contraction(self.region.rounds, rate, metric)
            except InvalidProof:
                pass

    def _try_gains(self, target: float, budget: Budget, tighten: bool) -> None:
        rate, metric = max_norm_metric(self.region, target, tighten=tighten, budget=budget)
        self._keep(rate, metric, target)

    def _try_circle(self, target: float, budget: Budget, thorough: bool, tighten: bool) -> None:
        if not affords_quadratic(self.region.program, budget):
            return
        try:
            circle = self.circle = self.circle or CircleSearch(open_loop(self.region), budget)
        except InvalidProof:
            return
        circle.budget = budget
        if self._scaling is not None:
            circle.resume(self._scaling)
            self._scaling = None
        found = circle.first(target)
        if thorough and (found is None or self._check_candidates):
            found = circle.optimised(target) or found
        elif found is None and self.region.program.state_size <= _SMALL:
            found = circle.optimised(target, _NEARLY)
        if found is None:
            rate = circle.nearest(target, self.nearest) if thorough else math.inf
            self._keep(rate, Quadratic(np.empty(0), np.empty(0)), 0.0)
            return
        self._keep(*found, target)
        if tighten:
            self._check_candidates = True
            self._keep(*circle.tightened(*found), target)
        elif self.region.program.state_size <= _SMALL:
            self._keep(*circle.lowered(*found, 0.1), target)


def _shrank(old: Interval, new: Interval) -> bool:
    """Whether an end became finite, or moved by enough to matter."""
    width = old.high - old.low
    scale = np.where(np.isfinite(width), width, new.mignitude)
    moved = np.fmax(new.low - old.low, old.high - new.high)
    return bool((moved > 5e-4 * scale + 1e-10 * new.mignitude + 1e-100).any())
