"""`margin`: how loud the input may be before stability is no longer proved, and when it is lost."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rnnstab import arguments
from rnnstab.bounds.regional import RegionalCertificate
from rnnstab.budget import Budget
from rnnstab.data import knobs
from rnnstab.dynamics.measure.settling import settle
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.phrases import at_least, at_most
from rnnstab.proofs import Box, Certificate, Witness
from rnnstab.proofs.proof import proviso
from rnnstab.search.certify import decide
from rnnstab.search.equilibria import solve_periodic
from rnnstab.search.local import Neighbourhood, neighbourhood
from rnnstab.search.refute.witnesses import refute_with
from rnnstab.search.regional import Widest

_LOUDEST = 1e6  # where the range has no end
_STARTS = 0.02  # of the rest state's proved radius; wider starts leave less room for the input
_BISECTIONS = 10
_SEARCHES, _QUIETER = 4, 0.8  # fresh searches, each below this share of the quietest witness


@dataclass(frozen=True, eq=False, repr=False)
class Margin:
    """Two proved amplitudes of the input around `rest_input`, with the `held` channels kept there.

    While each other input stays within `stable_up_to` of it, runs that start within `radius` of
    `rest_state` (max norm) forget their start, by `proof`. A radius of inf is every start. Where
    nothing is proved, `proof` is None and both numbers are 0.

    Within `unstable_from` there is an input under which runs from some starts, which may be far
    from rest, do not forget: the `witness`. Both are None if none was found.
    """

    stable_up_to: float
    unstable_from: float | None
    radius: float
    rest_state: Array | None
    rest_input: Array
    held: NDArray[np.bool_]
    proof: RegionalCertificate | Certificate | None
    witness: Witness | None
    assumptions: tuple[str, ...] = ()

    def __str__(self) -> str:
        near = f"for starts within {at_least(self.radius)} of rest"
        stable = (
            f"Forgets its start under inputs within {at_least(self.stable_up_to)} of the rest "
            f"input, {'for every start' if self.radius == math.inf else near} (proved)"
            if self.proof
            else "No amplitude is proved stable"
        )
        if self.unstable_from is None:
            unstable = "No amplitude is proved unstable"
        elif self.unstable_from:
            size = at_most(self.unstable_from, 2)
            unstable = f"Unstable from {size}, for some starts, not always near rest (proved)"
        else:
            unstable = "Unstable even at the rest input, for some starts (proved)"
        held = " Knobs and constant inputs are held at the rest input." * bool(self.held.any())
        return f"{stable}{proviso(self.assumptions)}. {unstable}.{held}"

    def __repr__(self) -> str:
        return f"<Margin: {self}>"


@quiet
def margin(
    net: Network,
    *,
    input_range: Any = None,
    rest_input: ArrayLike | None = None,
    time_limit: float = 30,
    seed: int = 0,
) -> Margin:
    """The input amplitudes up to which `net` is proved stable near rest, and from which it is not.

    Neither is sought past the ends of `input_range`, by default `net.input_range`. `rest_input` is
    by default the point of it that is nearest zero. Knobs are held there. A NAM model runs with
    its plug-in's curves.
    """
    net, seed = arguments.network(net), arguments.seed(seed)
    box = arguments.input_box(net, None, input_range)
    u = box.nearest_zero if rest_input is None else arguments.input_box(net, rest_input).low
    budget, around = Budget.lasting(arguments.time_limit(time_limit)), Amplitudes(net, box, u)

    def proof_within(size: float, share: float) -> Certificate | Witness | None:
        part = budget.part(share, work=share / 2)
        return decide(net, around.box(size), part, tighten=False, seed=seed, tell=_silent).proof

    settling = settle(net.as_run, u, tol=1e-6, budget=budget.part(0.2, work=0.1))
    state = settling.last.last if settling.state is None else settling.state
    near = neighbourhood(net.as_run, state, u, budget.part(0.4))
    stable = around.stable(near, budget.part(0.6))
    whole = proof_within(math.inf, 0.5)
    witness = around.quietest(whole, budget.part(0.3)) if isinstance(whole, Witness) else None
    for attempt in range(_SEARCHES):
        if witness is None or not (size := around.of(witness)) or budget.expired:
            break
        # A search of a box starts at its point nearest zero, which need not be the rest input.
        if attempt == 0 and isinstance(found := proof_within(0.0, 0.1), Witness):
            witness = found
        elif isinstance(found := proof_within(_QUIETER * size, 0.3), Witness):
            witness = around.quietest(found, budget.part(0.3))
        else:
            break
    return around.margin(near, stable, whole if isinstance(whole, Certificate) else None, witness)


def _silent(_: str) -> None:
    """`margin` reports no progress."""


class Amplitudes:
    """The inputs of a box, by their distance from `u` in the channels that are not held."""

    def __init__(self, net: Network, box: Box, u: Array) -> None:
        self._net, self._u = net, u
        self.held = knobs(net, box) | (box.low == box.high)
        self._range = box.interval.hull(Interval.of(u)).where(~self.held, Interval.of(u))

    def _around(self, size: float) -> Interval:
        u, exact = self._u, self.held | (self._u == 0) | (size == 0)
        sizes = np.where(self.held, 0.0, size)
        return Interval(u - sizes, u + sizes).where(exact, Interval.around(u, sizes))

    def box(self, size: float) -> Box:
        inside = self._around(size).meet(self._range)
        return Box(inside.low, inside.high)

    def of(self, witness: Witness) -> float:
        """Its amplitude, rounded up; inf if it moves a held channel."""
        moved = witness.inputs != self._u
        if moved[:, self.held].any():
            return math.inf
        rounded = (Interval.of(witness.inputs) - self._u).magnitude
        sizes = np.where(self._u == 0, np.abs(witness.inputs), rounded)
        return float(sizes[moved].max(initial=0.0))

    def stable(self, near: Neighbourhood | None, budget: Budget) -> Widest | None:
        if near is None or near.proof is None or self.held.all():
            return None
        ends = np.maximum(self._range.high - self._u, self._u - self._range.low)
        local = near.proof.radius

        def family(size: float) -> tuple[float, Box]:
            inputs = self._around(size)
            return min(_STARTS * local, size), Box(inputs.low, inputs.high)

        return near.search.widest(family, local, min(float(ends.max()), _LOUDEST), budget)

    def quietest(self, witness: Witness, budget: Budget) -> Witness | None:
        """Turn its input down for as long as its orbits can be followed and proved."""
        net, u = witness.subject(self._net), self._u
        swing, low, high = np.where(self.held, 0.0, witness.inputs - u), 0.0, 1.0
        best = witness if self.of(witness) < math.inf else None
        for step in range(_BISECTIONS):
            if budget.expired or (best is None and step) or (best and not self.of(best)):
                break
            share = 1.0 if best is None else 0.5 * (low + high)
            inputs, states = u + share * swing, (best or witness).states
            roots = solve_periodic(net.program, states, inputs, budget=budget)
            points = roots.points[roots.converged]
            found = refute_with(net, points, inputs, budget) if len(points) else None
            best, low, high = (found.witness, low, share) if found else (best, share, high)
        return best

    def margin(
        self,
        near: Neighbourhood | None,
        stable: Widest | None,
        certificate: Certificate | None,
        witness: Witness | None,
    ) -> Margin:
        """A `certificate` is on the whole range, and is taken unless `stable` reaches farther."""
        size, radius = (stable[0], stable[1].radius) if stable else (0.0, 0.0)
        proof: RegionalCertificate | Certificate | None = stable[1] if stable else None
        if certificate is not None:
            u, ends = self._u, self._range
            sides = np.minimum(ends.high - u, u - ends.low)
            sides = np.where((u == 0) | (sides == 0), sides, np.nextafter(sides, 0.0))
            if (whole := float(min(sides[~self.held], default=0.0))) >= size:
                size, radius, proof = whole, math.inf, certificate
        state = None if near is None else near.search.state
        loud = None if witness is None else self.of(witness)
        evidence = (proof, witness, self._net.assumptions)
        return Margin(size, loud, radius, state, self._u, self.held, *evidence)
