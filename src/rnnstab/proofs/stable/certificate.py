"""Proofs of stability."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rnnstab.box import Box
from rnnstab.intervals import Interval
from rnnstab.networks import Network
from rnnstab.program.evaluation import enclose
from rnnstab.proofs.fields import interval_of, number, require
from rnnstab.proofs.proof import EXACT_CURVES, Claim, Proof, Status, verify
from rnnstab.proofs.small.grid import Grids
from rnnstab.proofs.small.marginal import Marginal
from rnnstab.proofs.small.scalar import Cuts
from rnnstab.proofs.stable.gain import Gains, MaxNorm
from rnnstab.proofs.stable.metric import Metric
from rnnstab.proofs.stable.quadratic import Quadratic
from rnnstab.proofs.stable.regions import (
    MAX_ROUNDS,
    Region,
    layer_regions,
    side_by_side,
)

METRICS: tuple[type[Metric], ...] = (MaxNorm, Quadratic, Cuts, Grids, Marginal)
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

    For a model whose runtime has the fast tanh, `fast_tanh` is the certificate on `net.as_run`.
    Without it, the claim is about the exact curves only, and says so.
    """

    box: Box
    region: Box
    rate: float
    layers: tuple[Contraction, ...]
    fast_tanh: "Certificate | None" = None

    @property
    def method(self) -> str:
        return ", ".join(dict.fromkeys(layer.metric.method for layer in self.layers))

    def check(self, net: Network) -> Claim:
        require(isinstance(self.layers, tuple | list), "it has no list of layers")
        require(len(self.layers) == len(net.layers), "it has the wrong number of layers")
        rate, stacked = number(self.rate, "rate", 0.0, 1.0), len(net.layers) > 1
        states: list[Interval] = []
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
        text = f"stable for {self.box}: {meaning}{BOTH_CURVES if both else ''}"
        assumed = () if both or net.as_run is net else (EXACT_CURVES,)
        return Claim(Status.STABLE, "contraction", rate, text, self.box, assumed)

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
    feed, states = net.feed(len(earlier)), side_by_side(earlier)
    if feed is None:
        return True
    gaps = Gains(feed, enclose(feed, states, inputs))(np.ones((1, feed.state_size)))
    still = np.zeros((1, region.program.state_size))
    return bool(np.isfinite(Gains.on(region)(still, gaps)).all())
