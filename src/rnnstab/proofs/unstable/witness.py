"""Proofs of instability."""

from dataclasses import dataclass

import numpy as np

from rnnstab.box import Box
from rnnstab.intervals import Array, Ball, Interval
from rnnstab.intervals.definite import dominates
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program.domain import allowed_starts, domain
from rnnstab.program.tight import enclose_jacobian
from rnnstab.proofs.fields import finite, floats, number, require, symmetric
from rnnstab.proofs.proof import Claim, Proof, Status
from rnnstab.proofs.small.neutral import drifts, enclose_neutral_orbit
from rnnstab.proofs.unstable.escape import escapes
from rnnstab.proofs.unstable.orbits import enclose_orbits

MAX_PERIOD = 1024
_MOST_GROWTH = 1e30


@dataclass(frozen=True, eq=False, repr=False)
class Witness(Proof):
    """Under the periodic `inputs`, of shape (period, input_size), the network does not forget.

    `orbits` has shape (1 or 2, period, state_size). By `kind`:

    - "two_orbits": two different periodic runs lie within rounding of them. If they are
      `neutral`, they need not be isolated, and are checked in exact arithmetic.
    - "repelling": one does, and some runs beside it leave it by at least `growth` a step.
    - "escape": the run from the first state grows by more than `growth` a period, for ever.
      `orbits` holds that state alone. An integrator's run grows by a constant instead: `growth` is
      1, and the rows of `drift` are the ends of a box that it stays in, and the way it moves.

    It refutes stability on `box`, which must hold its inputs: by default, the least that does.
    """

    kind: str
    inputs: Array
    orbits: Array
    growth: float | None = None
    metrics: Array | None = None
    neutral: bool = False
    drift: Array | None = None
    box: Box | None = None

    @property
    def period(self) -> int:
        return len(self.inputs)

    @property
    def states(self) -> Array:
        """Each run's state at the start of a period."""
        return self.orbits[:, 0]

    @property
    def span(self) -> Box:
        """The least box that holds the inputs."""
        return Box(self.inputs.min(axis=0), self.inputs.max(axis=0))

    def subject(self, net: Network) -> Network:
        """A model must be stable with both curves, so a witness on either refutes it."""
        return (
            net if isinstance(self.network, str) and self.network == net.fingerprint else net.as_run
        )

    @quiet
    def check(self, net: Network) -> Claim:
        checks = {"two_orbits": _two_orbits, "repelling": _repelling, "escape": _escape}
        require(isinstance(self.kind, str) and self.kind in checks, "its kind is unknown")
        inputs = finite(self.inputs, "inputs", None, net.input_size)
        require(len(inputs) <= MAX_PERIOD, f"its period is past the limit of {MAX_PERIOD}")
        require(self.drift is None or self.kind == "escape", "it holds parts of another kind")
        neutral_fits = self.neutral is False or (self.neutral is True and self.kind == "two_orbits")
        require(neutral_fits, "it holds parts of another kind")
        finding = checks[self.kind](net, self, inputs)
        cause = Box(inputs[0], inputs[0]) if len(inputs) == 1 else f"a period-{len(inputs)} input"
        claim = Claim(
            Status.UNSTABLE, self.kind, None, f"unstable: under {cause}, {finding}", self.span
        )
        return claim if self.box is None else claim.on(self.box)

    def __repr__(self) -> str:
        return f"Witness({self.kind}, period={self.period})"


def _starts(net: Network) -> Interval:
    return allowed_starts(net.program, net.reset_state)


def _enclosed(net: Network, witness: Witness, inputs: Array, count: int) -> Interval:
    """Boxes around isolated orbits. An average leaves none outside the range of its target."""
    orbits = finite(witness.orbits, "states", count, len(inputs), net.state_size)
    radii = enclose_orbits(net.program, orbits, np.broadcast_to(inputs, (count, *inputs.shape)))
    require(np.isfinite(radii).all(), "no orbit is proved to pass through its states")
    boxes, starts = Interval.around(orbits, radii), _starts(net)
    allowed = boxes[:, 0].within(starts) | domain(net.program, net.reset_state).within(
        starts.widened(1e-5)
    )
    require(allowed.all(), "it starts outside the network's domain")
    return boxes


def _enclosed_exactly(net: Network, witness: Witness, inputs: Array) -> Interval:
    orbits = finite(witness.orbits, "states", 2, len(inputs), net.state_size)
    a, b = (enclose_neutral_orbit(net.program, orbit, inputs) for orbit in orbits)
    boxes = Interval(np.array([a.low, b.low]), np.array([a.high, b.high]))
    require(boxes.within(_starts(net)).all(), "it starts outside the network's domain")
    return boxes


def _two_orbits(net: Network, witness: Witness, inputs: Array) -> str:
    require(witness.growth is None and witness.metrics is None, "it holds parts of another kind")
    if witness.neutral:
        boxes = _enclosed_exactly(net, witness, inputs)
    else:
        boxes = _enclosed(net, witness, inputs, 2)
    require(boxes[0].apart_from(boxes[1]).any(), "its two orbits may be one")
    return "it has two equilibria" if len(inputs) == 1 else "it has two periodic orbits"


def _repelling(net: Network, witness: Witness, inputs: Array) -> str:
    """Chetaev's argument: near the orbit, a negative `eᵀ P_k e` falls ever faster."""
    period, size = len(inputs), net.state_size
    growth = number(witness.growth, "growth", 1.0, _MOST_GROWTH)
    P = symmetric(witness.metrics, "metric", period, size, size)
    J = enclose_jacobian(net.program, _enclosed(net, witness, inputs, 1)[0], Interval.of(inputs))
    for k in range(period):
        falls = dominates(growth * (growth * P[k]), (J[k], P[(k + 1) % period]))
        require(falls, "its Stein inequality does not hold")
    require(_takes_a_negative_value(P[0]), "its metric shows no direction that grows")
    what = "an equilibrium" if period == 1 else "a periodic orbit"
    return f"{what} repels runs by a factor of at least {growth!r} a step"


def _takes_a_negative_value(P: Array) -> bool:
    scale = 1.0 / np.sqrt(np.abs(P).max(axis=1))
    direction = (scale * np.linalg.eigh(scale[:, None] * P * scale)[1][:, 0])[:, None]
    value = direction.T @ (P @ Ball.of(direction))
    return bool(value.middle[0, 0] < -value.radius[0, 0])


def _escape(net: Network, witness: Witness, inputs: Array) -> str:
    start = finite(witness.orbits, "states", 1, 1, net.state_size)[0, 0]
    growth = number(witness.growth, "growth", 1.0, _MOST_GROWTH)
    require(Interval.of(start).within(_starts(net)).all(), "it starts outside the network's domain")
    if witness.drift is not None:
        require(growth == 1 and witness.metrics is None, "it holds parts of another kind")
        return _drift(net, witness.drift, start, inputs)
    Q = symmetric(witness.metrics, "metric", 1, net.state_size, net.state_size)[0]
    require(escapes(net.program, start, inputs, Q, growth), "its run is not proved to escape")
    return f"a run grows without bound, by a factor of at least {growth!r} a period"


def _drift(net: Network, rows: Array, start: Array, inputs: Array) -> str:
    rows = floats(rows, "drift", 3, len(start))
    box, direction = Interval(rows[0], rows[1]), finite(rows[2], "direction", len(start))
    require(Interval.of(start).within(box).all(), "it starts outside its box")
    rises = all(drifts(net.program, box, u, direction) for u in inputs)
    require(rises, "its run is not proved to escape")
    return "a run grows without bound, by a constant or more a step"
