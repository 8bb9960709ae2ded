"""What the plots of fixed points, attractors and sweeps share: marks, colours and views."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import hsv_to_rgb, to_hex
from matplotlib.figure import Figure

from rnnstab.dynamics.fixed_points.result import Kind
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.report.plots.style import BLUE, GREEN, GREY, ORANGE, PURPLE
from rnnstab.report.text.wording import unit_name

INK = "#2b2f33"  # colours are kept for attractors
MOST_NAMED = 16  # attractors in a legend
# These stay apart for readers with the common kinds of colour blindness.
_COLOURS = (BLUE, ORANGE, GREEN, "#cc79a7", "#56b4e9", "#e6b400", PURPLE, "#7a4a21")
_GOLDEN = 0.381966  # of the circle of hues, a step that never comes back to the same one
_FLAT = 0.05  # a third component with less of the variance is left out
_STRIDE, _FEWEST_PLACES = 0.25, 8  # of a run's extent, and the states that make it a curve
MARKS: dict[Kind, dict[str, Any]] = {
    Kind.ATTRACTOR: {"marker": "o", "color": INK},
    Kind.SADDLE: {"marker": "x", "color": INK},
    Kind.REPELLER: {"marker": "o", "color": INK, "markerfacecolor": "white"},
    Kind.MARGINAL: {"marker": "D", "color": GREY},
    Kind.KINK: {"marker": "v", "color": GREY},
    Kind.CONTINUUM: {"marker": ".", "color": GREY},
}


def colour(number: int) -> str:
    """That of an attractor."""
    if number < len(_COLOURS):
        return _COLOURS[number]
    return to_hex(tuple(hsv_to_rgb((number * _GOLDEN % 1, 0.7, 0.85 - 0.3 * (number % 2)))))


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


def portrait_axes(figure: Figure, panel: Any, frame: Frame) -> tuple[Any, Frame]:
    """Axes in two or three dimensions, as the frame needs, and the part of it that they show."""
    count = 2 if len(frame.names) < 3 or frame.shares[2] < _FLAT else 3
    axes = figure.add_subplot(panel, projection="3d" if count == 3 else None)
    axes.set(**{f"{axis}label": frame.names[k] for k, axis in enumerate("xyz"[:count])})
    axes.locator_params(nbins=5)
    if count == 3:
        _clear_panes(axes)
    return axes, frame._replace(directions=frame.directions[:count])


def _clear_panes(axes: Any) -> None:
    axes.grid(False)
    axes.set_box_aspect(None, zoom=0.9)  # or the labels run into the next panel
    for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
        axis.set_pane_color((0.0, 0.0, 0.0, 0.02))


def draw_runs(axes: Any, frame: Frame, runs: Array, colours: Sequence[str], **more: Any) -> None:
    """(steps, runs, states), faintly. A run that keeps leaping about is drawn as dots."""
    clipped = {"axlim_clip": True} if len(frame.directions) == 3 else {}
    for run, own in zip(frame.project(runs).swapaxes(0, 1), colours, strict=True):
        line = "-" if is_smooth(run[np.isfinite(run).all(axis=1)], 0.75) else "."
        axes.plot(
            *run.T, line, color=own, alpha=0.3, lw=0.6, ms=3, mew=0, zorder=1, **clipped, **more
        )


def is_smooth(places: Array, share: float = 1.0) -> bool:
    """Whether this share of the steps are short enough for a line to show the way."""
    if len(places) < _FEWEST_PLACES:
        return share < 1
    strides = np.linalg.norm(np.diff(places, axis=0), axis=1)
    return bool(np.quantile(strides, share) <= _STRIDE * np.ptp(places, axis=0).max())


def square_around(places: Array, margin: float = 0.7) -> Array:
    """As (low, high) for each axis."""
    places = places if len(places) else np.zeros((1, places.shape[1]))
    middle = 0.5 * (places.min(axis=0) + places.max(axis=0))
    reach = margin * np.ptp(places, axis=0).max() or max(1.0, np.abs(middle).max())
    return np.column_stack([middle - reach, middle + reach])


def unit_circle(axes: Any, title: str) -> None:
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 2001))
    axes.plot(circle.real, circle.imag, color=GREY, linewidth=0.8)
    axes.locator_params(nbins=5)
    axes.set(xlabel="real part", ylabel="imaginary part", title=title, aspect="equal")
