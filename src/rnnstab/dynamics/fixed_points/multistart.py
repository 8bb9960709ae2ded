"""The search for fixed points from many starts.

This only finds where the points roughly are; `search.equilibria` then solves for them. Its Newton
steps are rough and capped, with no line search, which would trap them in local minima of the
speed. Starts that get nowhere descend the speed and try again. Then, since fixed points come
in clusters, new starts are made around each one found.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rnnstab.dynamics.fixed_points.velocity import (
    SINGULAR,
    Velocity,
    distinct,
    magnitude,
    rms,
    squared_distances,
)
from rnnstab.intervals import Array
from rnnstab.solvers.newton import chunks

_WAVE = 1024  # starts in hand at once
_PATIENCE = 6  # Newton steps that a start may take without a marked gain
_MOST_STEPS = 60
_GAIN = 0.7  # a marked gain leaves this share of the speed
_RUGGED = 0.4  # once this share of a wave is lost, starts descend the speed first
_OFFSPRING = 8  # new starts around each point found
_FEW = 64  # points that are too few to be the samples of a continuum
_SOLVES_PER_START = 20  # what the search around the points found may spend
# These are shares of a typical entry's size.
_CAP = 0.25  # on a step; it doubles while steps gain what they promise
_ARRIVED = 1e-4  # the step after one this short would be lost in single precision
_SAME = 1e-5


class Multistart:
    """Collects approximate fixed points in `found`. `scale` is the size of a typical entry."""

    def __init__(
        self,
        velocity: Velocity,
        scale: float,
        rng: np.random.Generator,
        progress: Callable[[str], None],
    ) -> None:
        self.velocity, self.scale, self.rng, self.progress = velocity, scale, rng, progress
        self.found = np.empty((0, velocity.net.state_size))
        self.solves = 0
        self.rugged = False  # whether Newton's method alone loses many starts

    def try_starts(self, starts: Array) -> None:
        # A small first wave finds most of the points that the later ones will head for.
        steps = int(np.clip(4 * self.velocity.solve_cost ** (1 / 3), 150, 1000))
        for wave in np.split(starts, range(_WAVE // 8, len(starts), _WAVE)):
            lost = self.velocity.confine(wave)
            if not self.rugged:
                lost = self.follow(lost)
                self.rugged = len(lost) > max(_RUGGED * len(wave), 16)
            if len(lost):
                lost = self.velocity.descend(lost, steps)
                lost = lost[np.argsort(rms(self.velocity(lost)))]
                self.follow(lost[distinct(lost, 0.02 * self.scale)][: 3 * len(wave) // 4 + 1])

    def fast_forward(self, starts: Array) -> None:
        """Follow runs by ever longer implicit steps. In a network with very slow modes, Newton's
        method may miss even the attractor that they all lead to."""
        x, shifts = self.velocity.confine(starts), np.ones(len(starts))
        for _ in range(_MOST_STEPS * (1 if len(self.found) else 5)):
            x, shifts = self.velocity.stride(x, shifts, 0.05 * self.scale)
            going = shifts > 1e-8
            if not going.all():
                self.follow(x[~going])
            x, shifts = x[going], shifts[going]
            if not len(x):
                break

    def explore(self, start_count: int) -> None:
        """Search around each point, until several passes over them all find nothing new."""
        limit, done, fruitless = self.solves + _SOLVES_PER_START * start_count, 0, 0
        while len(self.found) and fruitless < (6 if self.rugged else 2) and self.solves < limit:
            known = len(self.found)
            affordable = (limit - self.solves) // (8 * _OFFSPRING) + 1
            parents = self.found[done : done + min(affordable, _WAVE // _OFFSPRING)]
            self.follow(self._offspring(parents))
            done += len(parents)
            if len(self.found) > known:
                fruitless = 0
            elif done == known:
                done, fruitless = 0, fruitless + 1

    def _offspring(self, parents: Array) -> Array:
        """Mirror images, points between, and steps along which the velocity changes least."""
        x = np.repeat(parents, _OFFSPRING // 2, axis=0)
        soft = self.velocity.solve_roughly(x, self.rng.standard_normal(x.shape))
        self.solves += len(x)
        # On a continuum, or in the blur of a multiple root, every start would find a new point.
        isolated = rms(soft) < 0.1 * SINGULAR
        x, soft, plain = x[isolated], soft[isolated], parents[isolated[:: _OFFSPRING // 2]]
        soft *= (self.scale * self.rng.uniform(0.1, 1.4, len(x)) / rms(soft))[:, None]
        moved = self.velocity.confine(np.vstack([x + soft, x - soft]))
        moved = self.velocity.descend(moved, 100) if self.rugged and len(x) else moved
        between = 0.5 * (plain + self.rng.choice(self.found, len(plain)))
        centre = self.found.mean(axis=0)
        mirrored = -(parents if len(self.found) <= _FEW else plain)
        return np.vstack([self.velocity.confine(mirrored), between, centre, moved])

    def follow(self, starts: Array) -> Array:
        """Take capped steps. Add to `found`, and return the starts that led to no fixed point."""
        self.progress(f"Searching: {len(self.found):,} fixed points so far")
        starts = starts[np.isfinite(starts).all(axis=1)]
        usual = _CAP * self.scale
        x, lost = starts, np.zeros(len(starts), dtype=bool)
        rows: Any = np.arange(len(x))
        caps: Any = np.full(len(x), usual)
        idle: Any = np.zeros(len(x), dtype=int)
        best, hoped = np.full(len(x), np.inf), np.full(len(x), -1.0)
        for _ in range(_MOST_STEPS):
            r = self.velocity(x)
            speed = rms(r)
            caps = np.where(speed < hoped, 2.0 * caps, usual)
            idle = np.where((speed < _GAIN * best) | (speed < hoped), 0, idle + 1)
            best = np.where(idle == 0, speed, best)
            going = (idle < _PATIENCE) & np.isfinite(speed)
            lost[rows[~going]] = True
            x, r, speed, rows, caps, idle, best = (
                a[going] for a in (x, r, speed, rows, caps, idle, best)
            )
            if not len(x):
                break
            d = self.velocity.solve_roughly(x, -r)
            self.solves += len(x)
            length = rms(d)
            still = speed < 1e-13 * self.scale
            arrived = still | (length < _ARRIVED * self.scale)
            self.add(np.where(still[:, None], x, x + d)[arrived])
            going = ~arrived & ~self._heading_home(x + d, length)
            share = np.minimum(1.0, caps / length)
            x, hoped = self.velocity.confine(x + share[:, None] * d), speed * (1.0 - 0.8 * share)
            x, rows, caps, idle, best, hoped = (
                a[going] for a in (x, rows, caps, idle, best, hoped)
            )
        else:
            lost[rows] = True
        return starts[lost]

    def _heading_home(self, targets: Array, lengths: Array) -> np.typing.NDArray[np.bool_]:
        """Whether each full step would end, for its length, very near a known point."""
        nearest = np.full(len(targets), np.inf)
        for rows in chunks(np.arange(len(self.found)), len(targets)):
            nearest = np.fmin(nearest, squared_distances(targets, self.found[rows]).min(axis=1))
        reach = 0.2 * np.minimum(lengths, 0.3 * self.scale)
        home: np.typing.NDArray[np.bool_] = nearest < targets.shape[1] * reach**2
        return home

    def add(self, points: Array) -> None:
        if len(points):
            both = np.vstack([self.found, points[np.isfinite(points).all(axis=1)]])
            self.found = both[distinct(both, _SAME * np.minimum(self.scale, magnitude(both)))]
