"""What the plots of fixed points and sweeps share: marks, and the planes to draw them in."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rnnstab.dynamics.fixed_points.result import Kind
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.report.plots.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED
from rnnstab.report.text.wording import unit_name

MARKS: dict[Kind, dict[str, Any]] = {
    Kind.ATTRACTOR: {"marker": "o", "color": BLUE},
    Kind.SADDLE: {"marker": "x", "color": ORANGE},
    Kind.REPELLER: {"marker": "o", "color": RED, "markerfacecolor": "white"},
    Kind.MARGINAL: {"marker": "D", "color": PURPLE},
    Kind.KINK: {"marker": "v", "color": GREY},
    Kind.CONTINUUM: {"marker": ".", "color": GREEN},
}


class Frame(NamedTuple):
    """A few orthonormal directions through `origin`, with their names and shares of variance."""

    origin: Array
    directions: Array
    names: list[str]
    shares: Array

    def project(self, states: Array) -> Array:
        return (states - self.origin) @ self.directions.T


def principal_frame(net: Network, clouds: Sequence[tuple[Array, float]], count: int) -> Frame:
    """The principal components of weighted clouds of states; the state itself if it is as small."""
    size = net.state_size
    if size <= count:
        names = [unit_name(net, entry) for entry in range(size)]
        return Frame(np.zeros(size), np.eye(size), names, np.full(size, 1 / size))
    clouds = [(cloud[:: len(cloud) // 512 + 1], weight) for cloud, weight in clouds if len(cloud)]
    states = np.vstack([*(cloud for cloud, _ in clouds), np.tile(net.reset_state, (count, 1))])
    weights = np.concatenate([*(np.full(len(c), w / len(c)) for c, w in clouds), [1e-12] * count])
    origin = np.average(states, axis=0, weights=weights)
    _, spreads, directions = np.linalg.svd(np.sqrt(weights)[:, None] * (states - origin), False)
    directions = directions[:count]
    directions *= np.sign(directions[np.arange(count), np.abs(directions).argmax(axis=1)])[:, None]
    shares = np.nan_to_num(spreads[:count] ** 2 / np.sum(spreads**2))
    return Frame(origin, directions, [f"PC {k + 1}" for k in range(count)], shares)
