"""Proofs of stability."""

import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from rnnstab.box import Box
from rnnstab.intervals import Interval
from rnnstab.networks import Network
from rnnstab.phrases import at_most
from rnnstab.proofs.fields import interval_of, number, require
from rnnstab.proofs.proof import EXACT_CURVES, Claim, Proof, Status, verify
from rnnstab.proofs.small.grid import Grids
from rnnstab.proofs.small.marginal import Marginal
from rnnstab.proofs.small.scalar import Cuts
from rnnstab.proofs.stable.constants import Layer, least_constant, received
from rnnstab.proofs.stable.gain import Gains, MaxNorm
from rnnstab.proofs.stable.metric import Metric
from rnnstab.proofs.stable.quadratic import Quadratic
from rnnstab.proofs.stable.regions import MAX_ROUNDS, Region, layer_regions, named_region
from rnnstab.proofs.stable.tightened import Tightened

METRICS: tuple[type[Metric], ...] = (MaxNorm, Quadratic, Cuts, Grids, Marginal, Tightened)
BOTH_CURVES = ", with exact tanh and with the fast tanh of NAM's plug-in"


@dataclass(frozen=True, eq=False)
class Contraction:
    """After `rounds` of nested boxes, one layer contracts by `rate` in `metric`."""

    rounds: int
    rate: float
    metric: Metric


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Proof):
    """For inputs in `box`, every run enters `region`, and two runs close in as `C * rate**k`.

    `constant` is that C, in the max norm, for runs that have entered. None claims no value for it.

    For a model whose runtime has the fast tanh, `fast_tanh` is the certificate on `net.as_run`.
    Without it, the claim is about the exact curves only, and says so.
    """

    box: Box
    region: Box
    rate: float
    layers: tuple[Contraction, ...]
    fast_tanh: "Certificate | None" = None
    constant: float | None = None

    @property
    def method(self) -> str:
        return ", ".join(dict.fromkeys(layer.metric.method for layer in self.layers))

    def check(self, net: Network) -> Claim:
        return self.checked(net)[0]

    def checked(self, net: Network) -> tuple[Claim, list[Layer]]:
        """The claim, and the layers that it rests on, for proofs that build on this one."""
        require(isinstance(self.layers, tuple | list), "it has no list of layers")
        require(len(self.layers) == len(net.layers), "it has the wrong number of layers")
        rate, stacked = number(self.rate, "rate", 0.0, 1.0), len(net.layers) > 1
        states: list[Interval] = []
        layers: list[Layer] = []
        for proof, region in zip(self.layers, self.regions(net), strict=True):
            own = number(proof.rate, "layer's rate", 0.0, rate)
            require(type(proof.metric) in METRICS, "its metric is of no known kind")
            proof.metric.check(region, own)
            # A cascade of contractions has every rate above theirs, if its links have bounded gain.
            slower = own < rate or rate == 1 or not stacked
            require(slower, "a stack's rate must be above each layer's")
            linked = not states or _has_bounded_link(net, states, self.box.interval, region)
            require(linked, "a link's gain has no bound")
            states.append(region.states)
            layers.append(Layer(region, proof.metric, own))
        named = interval_of(self.region, "region", net.state_size)
        require(Interval.concatenate(states).within(named).all(), "runs may stay out of its region")
        both = self.fast_tanh is not None and net.as_run is not net
        if both and self.fast_tanh is not None:
            require(type(self.fast_tanh) is Certificate, "its second part is no certificate")
            rate = max(rate, verify(net.as_run, self.fast_tanh, self.box).rate or 0.0)
        meaning = (
            f"any two runs close in as C·{rate!r}^k"
            if rate < 1
            else "any two runs converge, at no geometric rate"
        )
        if self.constant is not None:
            constant = number(self.constant, "constant", 1.0, sys.float_info.max)
            self.check_region(layers)
            least = least_constant(net, self.box.interval, layers, float(self.rate))
            if both and self.fast_tanh is not None:
                least = max(least, self.fast_tanh.constant or math.inf)
            require(least <= constant, f"its constant is {least:.9g}, not {constant:.9g}")
            where = "the region of each curve" if both else "its region"
            meaning += f", with C at most {at_most(constant)} in {where}"
        text = f"stable for {self.box}: {meaning}{BOTH_CURVES if both else ''}"
        assumed = () if both or net.as_run is net else (EXACT_CURVES,)
        return Claim(Status.STABLE, "contraction", rate, text, self.box, assumed), layers

    def check_region(self, layers: list[Layer]) -> None:
        """Runs enter any wider box too, but what is proved of starts holds only in the last."""
        states = Interval.concatenate([layer.region.states for layer in layers])
        fits = self.region.interval.within(named_region(states, margins=2).interval)
        require(fits.all(), "its region holds starts that it does not cover")

    def with_constant(self, net: Network, regions: Iterable[Region]) -> "Certificate":
        """A candidate with its constant, from its layers' `regions`."""
        layers = [Layer(r, p.metric, p.rate) for r, p in zip(regions, self.layers, strict=True)]
        least = least_constant(net, self.box.interval, layers, self.rate)
        # Room for another machine's rounding, which grows with the metric's condition.
        constant = least * (1.0 + 1e-9) * least**1e-4
        return replace(self, constant=constant if constant < math.inf else None)

    def regions(self, net: Network) -> Iterator[Region]:
        """Each layer's last nested box, for what reaches it from those before."""
        require(
            all(type(p) is Contraction for p in self.layers), "a layer's proof is of no known kind"
        )
        rounds = (int(number(p.rounds, "number of rounds", 1, MAX_ROUNDS)) for p in self.layers)
        return layer_regions(net, interval_of(self.box, "box", net.input_size), rounds)

    def __repr__(self) -> str:
        return f"Certificate({self.box}, rate={self.rate:.6g}, {self.method})"


def _has_bounded_link(
    net: Network, earlier: list[Interval], inputs: Interval, region: Region
) -> bool:
    """Whether a step of this layer is Lipschitz in the states of the layers before it."""
    gaps = received(net, earlier, inputs, np.ones((1, net.spans[len(earlier)].start)), None)
    still = np.zeros((1, region.program.state_size))
    return gaps is None or bool(np.isfinite(Gains.on(region)(still, gaps)).all())
