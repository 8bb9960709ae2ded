"""Prove mended layers one at a time, with what their construction knows, and join the proofs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rnnstab.budget import Budget
from rnnstab.errors import InvalidProof
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.mending.parametrisations import MARGIN, inner_rate
from rnnstab.networks import Network
from rnnstab.program.operations import Activate
from rnnstab.proofs import Box, Certificate, Claim, verify
from rnnstab.proofs.stable.certificate import Contraction
from rnnstab.proofs.stable.quadratic import Quadratic, open_loop
from rnnstab.proofs.stable.regions import Region, layer_inputs, named_region, region_after
from rnnstab.search import Verdict
from rnnstab.search.certify import certified, certified_with_both
from rnnstab.search.prove.prover import Attempt, Prover, Scalings
from rnnstab.solvers.riccati import BoundedReal, System

ROUNDS = 6  # of nested boxes, for a proof from known scales
SLACKS = 1e-6, 1e-9  # relative room for the check's rounding; the smaller serves nearer the edge


class Proved(NamedTuple):
    """A layer, its certificate, the claim that `verify` accepted, and any scales known."""

    layer: Network
    certificate: Certificate
    claim: Claim
    scales: Array | None = None

    @property
    def states(self) -> Interval:
        return next(self.certificate.regions(self.layer)).states


@dataclass(frozen=True, eq=False)
class Goal:
    """To contract faster than `rate` on `inputs`, as shown by a search of `time_limit` seconds."""

    inputs: Interval
    rate: float
    time_limit: float

    @property
    def box(self) -> Box:
        return Box(self.inputs.low, self.inputs.high)

    def after(self, net: Network, earlier: Sequence[Interval]) -> "Goal":
        """The goal for the layer of `net` after those whose states are in the `earlier` boxes."""
        return replace(self, inputs=layer_inputs(net, earlier, self.inputs))

    def search(
        self,
        layer: Network,
        *,
        thorough: bool = True,
        relaxing: bool = True,
        scalings: Scalings | None = None,
    ) -> Proved | None:
        # The room below the rate lets a stack of such layers claim the rate itself.
        prover = Prover(
            layer, self.box, self.rate * (1 - 2.0**-30), tighten=False, scalings=scalings
        )
        found = prover.attempt(
            Budget.lasting(self.time_limit), thorough=thorough, relaxing=relaxing
        )
        if found.certificate is None or found.claim is None:
            return None
        return Proved(layer, found.certificate, found.claim)

    def search_as_run(self, net: Network) -> Certificate | None:
        """A certificate on the whole network with its runtime's curves."""
        found = self.search(net.as_run, thorough=False) or self.search(net.as_run)
        return found and found.certificate

    def from_scales(self, layer: Network, scales: Array | None) -> Proved | None:
        """A nearest network lies too close to the edge of the test for a search to find these."""
        if scales is None:
            return None
        region = region_after(layer, self.inputs, ROUNDS)
        rate = inner_rate(self.rate, MARGIN / 10)  # most of the margin goes to finding P
        try:
            metric = _quadratic(region, scales, rate)
            if metric is None:
                return None
            proofs = (Contraction(ROUNDS, rate, metric),)
            found = Certificate(
                layer.fingerprint, self.box, named_region(region.states), rate, proofs
            ).with_constant(layer, [region])
            return Proved(layer, found, verify(layer, found), scales)
        except InvalidProof:
            return None


def slope_ranges(region: Region) -> tuple[Interval, float | Array]:
    """The slopes of a layer's one activation in the region, and their bound everywhere."""
    (operation,) = (op for op in region.program.operations if isinstance(op, Activate))
    slopes = operation.activation.enclose_slope(operation.argument.read(region.registers))
    return slopes, operation.activation.slope_bound


@quiet
def _quadratic(region: Region, scales: Array, rate: float) -> Quadratic | None:
    """Solve for P. The scales are for slopes in [0, L], and the region's lie in some [l, h]."""
    slopes, steepest = slope_ranges(region)
    low, high = slopes.low, slopes.high
    # By the S-lemma, this multiple of the narrow sector's inequality implies the wide one's.
    overlap = steepest * (low + high) - 2 * low * high
    s = scales * np.sqrt(np.maximum(overlap, 1e-8 * overlap.max()))
    loop, size = open_loop(region), region.program.state_size
    if loop.channels.shape[0] != len(s) or not s.min() > 0:
        return None
    s /= np.exp(np.log(s).mean())
    (A, B), (C, D) = (np.hsplit(ball.middle, [size]) for ball in loop)
    equation = BoundedReal(System(A, B / s, s[:, None] * C, s[:, None] * D / s))
    unit = float(np.mean((s[:, None] * C) ** 2)) * size
    solutions = (equation.solve(rate, slack * unit) for slack in SLACKS)
    P = next((P for P in solutions if P is not None), None)
    return None if P is None else Quadratic(P, s * s)


def verdict_on(
    net: Network, box: Box, parts: Sequence[Proved], as_run: Certificate | None = None
) -> Verdict:
    """The verdict on the network whose layers are `parts`, with any certificate on `net.as_run`."""
    proofs = [part.certificate for part in parts]
    rate = max(proof.rate for proof in proofs)
    whole = replace(
        proofs[0],
        network=net.fingerprint,
        box=box,
        rate=rate * (1 + 2.0**-31) if len(parts) > 1 else rate,  # half of the room that was left
        layers=tuple(proof.layers[0] for proof in proofs),
    )
    if len(parts) > 1:
        regions = list(whole.regions(net))
        states = Interval.concatenate([region.states for region in regions])
        whole = replace(whole, region=named_region(states)).with_constant(net, regions)
    if as_run is not None:
        return certified_with_both(net, whole, as_run)
    claim = parts[0].claim if net is parts[0].layer else verify(net, whole)
    return certified(whole.box, Attempt(whole, whole.rate, whole.method, claim))
