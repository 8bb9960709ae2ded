"""What `fixed_points` returns."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rnnstab.dynamics.fixed_points.attraction import attracts, on_kinks
from rnnstab.dynamics.fixed_points.domains import Domains, Targets, domains
from rnnstab.dynamics.fixed_points.slow import slow_points
from rnnstab.dynamics.fixed_points.starts import typical_size
from rnnstab.dynamics.fixed_points.velocity import Velocity
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.proofs.proof import EXACT_CURVES

_BLUR = 1e-8  # how far off a point that is not verified is taken to be


class Kind(StrEnum):
    """What the eigenvalues say of a fixed point."""

    ATTRACTOR = "attractor"
    SADDLE = "saddle"
    REPELLER = "repeller"
    MARGINAL = "marginal"  # none is clearly outside the unit circle, nor all proved inside
    KINK = "kink"  # the Jacobian jumps there, and it is not shown to attract on every side
    CONTINUUM = "continuum"


@dataclass(frozen=True, eq=False, repr=False)
class FixedPoints:
    """The fixed points of `network` under the constant `input`, one for each row of `states`.

    `residuals` are the max norms of `step(x) - x`. Exactly one true fixed point is proved to lie
    within `radii` of a verified state. `continua` has None for an isolated point, and otherwise
    the points found on the continuum. `proof` says how the list was proved complete, or is None.
    Eigenvalues, modes, time constants and slow points are measured, on first use.
    """

    network: Network
    input: Array
    states: Array
    residuals: Array
    radii: Array
    continua: tuple[Array | None, ...]
    proof: str | None
    starts: Array

    def __len__(self) -> int:
        return len(self.states)

    @cached_property
    def verified(self) -> NDArray[np.bool_]:
        return np.asarray(np.isfinite(self.radii).all(axis=1))

    @property
    def complete(self) -> bool:
        """Whether it is proved that the network's domain holds no other fixed point."""
        return self.proof is not None

    @property
    def assumptions(self) -> tuple[str, ...]:
        """The network's own, and exact curves where its runtime has others."""
        net = self.network
        return net.assumptions if net.as_run is net else (*net.assumptions, EXACT_CURVES)

    @cached_property
    def eigenvalues(self) -> NDArray[np.complex128]:
        """Those of each point's Jacobian, largest modulus first: (points, state_size)."""
        values = np.empty(self.states.shape, dtype=np.complex128)
        for row, state in zip(values, self.states, strict=True):
            row[:] = np.linalg.eigvals(self.network.jacobian(state, self.input))
            row[:] = row[by_modulus(row)]
        return values

    def modes(self, index: int) -> NDArray[np.complex128]:
        """One point's eigenvectors, as columns in the order of its eigenvalues."""
        values, vectors = np.linalg.eig(self.network.jacobian(self.states[index], self.input))
        return vectors[:, by_modulus(values)].astype(np.complex128)

    @cached_property
    @quiet
    def time_constants(self) -> Array:
        """The steps in which each mode shrinks by a factor e; negative if it grows by that."""
        constants: Array = 1.0 / np.log(1.0 / np.abs(self.eigenvalues))
        return constants

    @cached_property
    def unstable_modes(self) -> NDArray[np.intp]:
        """How many of each point's eigenvalues lie outside the unit circle."""
        counts: NDArray[np.intp] = (np.abs(self.eigenvalues) > 1.0 + self._margins[:, None]).sum(1)
        return counts

    @cached_property
    def on_kink(self) -> NDArray[np.bool_]:
        """Whether each point is on a kink, such as a ReLU's; `eigenvalues` are then one side's."""
        return on_kinks(self.network, self._boxes, self.input)

    @cached_property
    def attracting(self) -> NDArray[np.bool_]:
        """Whether each point is shown to attract all that is near it; if verified, proved."""
        if self.proof == "certificate":
            return np.ones(1, dtype=bool)
        radii, boxes = np.abs(self.eigenvalues[:, 0]), self._boxes
        attracting = np.zeros(len(self), dtype=bool)
        for row in np.flatnonzero(radii < 1.0 - np.where(self.verified, 0.0, self._margins)):
            isolated = self.continua[row] is None
            attracting[row] = isolated and attracts(
                self.network, boxes[row, None], self.input[None], radii[row]
            )
        return attracting

    @cached_property
    def kinds(self) -> list[Kind]:
        def kind(members: Array | None, attracting: bool, unstable: int, kinked: bool) -> Kind:
            if members is not None:
                return Kind.CONTINUUM
            if attracting or kinked or not unstable:
                return Kind.ATTRACTOR if attracting else Kind.KINK if kinked else Kind.MARGINAL
            return Kind.REPELLER if unstable == self.network.state_size else Kind.SADDLE

        return list(map(kind, self.continua, self.attracting, self.unstable_modes, self.on_kink))

    def domains(
        self, starts: ArrayLike | int | None = None, *, max_steps: int | None = None, seed: int = 0
    ) -> Domains:
        """Run from `starts`, and tell which point each run comes to.

        Given a count (up to 500 by default), starts are uniform in a box around zero that holds
        [-1, 1] and the fixed points. `max_steps` defaults to many time constants of the slowest
        attractor.
        """
        velocity = Velocity(self.network, self.input)
        slowest = np.abs(self.time_constants[self.attracting, 0]).max(initial=0.0)
        targets = Targets(velocity, self.states, self.attracting, self.continua, slowest)
        return domains(targets, starts, max_steps, seed)

    @cached_property
    def slow_points(self) -> Array:
        """Local minima of the speed that are not fixed points, slowest first."""
        velocity = Velocity(self.network, self.input)
        return slow_points(velocity, self.starts, typical_size(self.starts))

    @property
    def slow_residuals(self) -> Array:
        moved = self.network.step(self.slow_points, self.input) - self.slow_points
        residuals: Array = np.abs(moved).max(axis=1)
        return residuals

    @property
    def _margins(self) -> Array:
        """How far from the unit circle an eigenvalue must be to count."""
        return np.where(self.verified, 1e-12 + 100 * self.radii.max(axis=1), 100 * _BLUR)

    @property
    def _boxes(self) -> Interval:
        return Interval.around(self.states, np.where(self.verified[:, None], self.radii, _BLUR))

    def __repr__(self) -> str:
        ending = f"complete by {self.proof}" if self.complete else "not proved complete"
        return f"FixedPoints({len(self)} found, {self.verified.sum()} verified, {ending})"


def by_modulus(values: NDArray[np.inexact]) -> NDArray[np.intp]:
    return np.lexsort((-values.imag, -values.real, -np.round(np.abs(values), 13)))
