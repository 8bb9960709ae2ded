"""Proofs that runs which start near a state, under inputs in a box, forget their start.

1. Every such run keeps to the `ranges`: see `proofs/stable/relaxation.py` and `responses.py`.
2. The quadratic certificate holds on them, so the gap between two such runs shrinks at every step.

The first alone proves little, since bounded activations always have ranges. Nothing is claimed of
other starts, so this is never a verdict.
"""

import sys
from dataclasses import dataclass

from rnnstab.box import Box
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.phrases import at_least, at_most
from rnnstab.proofs.fields import finite, interval_of, number, require
from rnnstab.proofs.proof import Claim, Proof, Status
from rnnstab.proofs.stable.quadratic import Quadratic
from rnnstab.proofs.stable.relaxation import Centre, confined, loop_on, slope_count
from rnnstab.proofs.stable.responses import Responses


@dataclass(frozen=True, eq=False, repr=False)
class RegionalCertificate(Proof):
    """For inputs in `box`, runs that start within `radius` of `state` (max norm) stay in `region`,
    and any two of them close in as `C * rate**k`.

    `input` is the central input, and `slopes` are those of the relaxation on the `ranges`.
    """

    box: Box
    state: Array
    radius: float
    rate: float
    input: Array
    ranges: Box
    slopes: Array
    metric: Quadratic

    @property
    def region(self) -> Box:
        size = len(self.state)
        return Box(self.ranges.low[:size], self.ranges.high[:size])

    def subject(self, net: Network) -> Network:
        exact = isinstance(self.network, str) and self.network == net.fingerprint
        return net if exact else net.as_run

    def check(self, net: Network) -> Claim:
        program, inputs = net.program, interval_of(self.box, "box", net.input_size)
        radius = number(self.radius, "radius", sys.float_info.min, sys.float_info.max)
        rate = number(self.rate, "rate", 0.0, 1.0)
        require(type(self.metric) is Quadratic, "its metric is of no known kind")
        state = finite(self.state, "state", net.state_size)
        centre = Centre(program, state, finite(self.input, "input", net.input_size))
        ranges = interval_of(self.ranges, "ranges", len(centre.values))
        registers = confined(program, ranges, inputs)
        system = centre.relaxed(finite(self.slopes, "slopes", slope_count(program)), registers)
        reached = Responses(system).from_start(system, radius)
        require(reached.within(ranges).all(), "a run may leave its ranges")
        contracts = self.metric.fits(loop_on(program, registers), rate)
        require(contracts, "its matrix inequality does not hold")
        text = (
            f"proved for {self.box}, and only for starts within {at_least(radius)} of its state, "
            f"that any two runs close in as C·{rate!r}^k"
        )
        return Claim(Status.UNDECIDED, "regional", rate, text, self.box)

    def __repr__(self) -> str:
        radius, rate = at_least(self.radius), at_most(self.rate)
        return f"RegionalCertificate({self.box}, radius={radius}, rate={rate})"
