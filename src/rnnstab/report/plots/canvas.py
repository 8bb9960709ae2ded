"""What the plots of fixed points and sweeps share: marks, planes and files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from rnnstab.atomic import atomic_write
from rnnstab.dynamics.fixed_points.result import Kind
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.report.plots import MARK
from rnnstab.report.plots.figures import BLUE, GREY, ORANGE
from rnnstab.report.records.states import unit_name
from rnnstab.storage import PathLike

GREEN, PURPLE, RED = "#2a8a57", "#8250a8", "#b3261e"
MARKS: dict[Kind, dict[str, Any]] = {
    Kind.ATTRACTOR: {"marker": "o", "color": BLUE},
    Kind.SADDLE: {"marker": "x", "color": ORANGE},
    Kind.REPELLER: {"marker": "o", "color": RED, "markerfacecolor": "white"},
    Kind.MARGINAL: {"marker": "D", "color": PURPLE},
    Kind.KINK: {"marker": "v", "color": GREY},
    Kind.CONTINUUM: {"marker": ".", "color": GREEN},
}
_FORMATS = ("png", "svg", "pdf")
_STYLE = {"axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


def picture_format(path: PathLike) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _FORMATS:
        raise InputError(f"Cannot write {path}: save a plot as .png, .svg or .pdf.")
    return suffix


@contextmanager
def drawing(path: PathLike | None, size: tuple[float, float]) -> Iterator[Figure]:
    """A figure with one legend for all its axes, saved at the end if there is a path."""
    suffix = None if path is None else picture_format(path)
    with matplotlib.style.context(["default", _STYLE]), np.errstate(all="ignore"):
        figure = Figure(figsize=size, dpi=130, layout="constrained")
        yield figure
        pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
        if entries := {label: handle for pair in pairs for handle, label in pair}:
            columns = min(len(entries), int(size[0] / 1.2))
            figure.legend(
                entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
            )
        if path is not None:
            with atomic_write(path) as stream:
                figure.savefig(stream, format=suffix, metadata={"Creator": MARK})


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
