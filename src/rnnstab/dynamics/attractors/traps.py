"""An attractor with the neighbourhood in which a run counts as having reached it."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from rnnstab.dynamics.fixed_points.velocity import squared_distances
from rnnstab.intervals import Array
from rnnstab.solvers.newton import Rows, chunks

FREE = -1


class Kind(StrEnum):
    """What a run does on an attractor."""

    POINT = "point"
    CYCLE = "cycle"  # it repeats exactly
    CIRCLE = "circle"  # it goes round a closed curve, in a period that is not a whole number
    TORUS = "torus"  # it has two or more frequencies of its own
    CHAOS = "chaos"
    CONTINUUM = "continuum"  # it rests or repeats, and runs beside it stay beside it


class Cloud(NamedTuple):
    """`points` are in units of `scale`, from `centre`, so that no large entry hides the others."""

    centre: Array
    scale: Array
    points: Array

    @classmethod
    def of(cls, states: Array, scale: Array) -> "Cloud":
        centre = states.mean(axis=0)
        return cls(centre, scale, (states - centre) / scale)

    @property
    def radius(self) -> float:
        return float(np.sqrt(np.vecdot(self.points, self.points).mean()))

    def distances(self, x: Array) -> Array:
        """From each row to the nearest point."""
        scaled, gaps = (x - self.centre) / self.scale, np.empty(len(x))
        for rows in chunks(np.arange(len(x)), 4 * len(self.points)):
            nearest = squared_distances(scaled[rows], self.points).argmin(axis=1)
            gaps[rows] = np.linalg.norm(scaled[rows] - self.points[nearest], axis=1)
        return gaps


class Trap(NamedTuple):
    """`states` is one period, or a stretch of a run, from the start of the input's period.

    `cloud` samples the attractor at those starts. `period` is None if the run has none, and
    `exponent`, the largest Lyapunov exponent, is only given for chaos.
    """

    kind: Kind
    states: Array
    period: float | None
    cloud: Cloud
    reach: float
    exponent: float | None = None

    def remoteness(self, x: Array) -> Array:
        """At most 1 for a state in the trap. For a state far from it, a lower bound."""
        centre, scale, points = self.cloud
        outermost = np.sqrt(np.vecdot(points, points).max())
        gaps: Array = np.linalg.norm((x - centre) / scale, axis=1) - outermost
        near = gaps <= self.reach
        gaps[near] = self.cloud.distances(x[near])
        return gaps / self.reach


def caught(traps: Sequence[Trap], x: Array, *, chaotic: bool = False) -> tuple[Rows, Array]:
    """For each state, the index of the trap that holds it or FREE, and its least remoteness.

    Looks either at the `chaotic` traps or at the others.
    """
    labels, least = np.full(len(x), FREE), np.full(len(x), np.inf)
    for index, trap in enumerate(traps):
        if (trap.kind == Kind.CHAOS) == chaotic and trap.kind != Kind.CONTINUUM:
            remoteness = trap.remoteness(x)
            labels[(remoteness < least) & (remoteness <= 1)] = index
            least = np.fmin(least, remoteness)
    return labels, least
