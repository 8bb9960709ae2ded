"""A slice of the state space, coloured by where the run from each state ends."""

from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from rnnstab.arguments import whole
from rnnstab.dynamics.attractors.result import Attractors
from rnnstab.dynamics.fixed_points.result import FixedPoints
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.report.plots.attractors import draw_attractor
from rnnstab.report.plots.canvas import MOST_NAMED, principal_frame, square_around
from rnnstab.report.plots.destinations import Destinations
from rnnstab.report.plots.portraits import draw_points
from rnnstab.report.plots.style import GREY, drawing
from rnnstab.storage import PathLike

_TINT = 0.35  # of an attractor's colour, for its basin


def plot_basins(
    found: FixedPoints | Attractors, path: PathLike | None = None, *, resolution: int | None = None
) -> Figure:
    """Colour a grid of starts by the attractor that each run comes to, whether it rests or moves.

    With over two states the grid is a slice: the plane of the attractors' principal components.
    """
    if not isinstance(found, FixedPoints | Attractors):
        raise InputError(
            f"Plot the result of fixed_points or attractors, not a {type(found).__name__}."
        )
    net = found.network
    default = int(np.clip(400 / np.sqrt(net.state_size), 24, 200))  # each start costs a run
    side = default if resolution is None else whole(resolution, "resolution", 2, 1000)
    with drawing(path, (6.4, 6)) as figure:
        places = Destinations(found)
        frame = principal_frame(net, [*places.clouds, (found.starts, 1e-3)], 2)
        shown = np.vstack([states for states, _ in places.clouds] or [found.starts])
        ticks = [np.linspace(low, high, side) for low, high in square_around(frame.project(shown))]
        grid = np.stack(np.meshgrid(*ticks), axis=-1)
        starts = np.clip(frame.origin + grid @ frame.directions, net.domain.low, net.domain.high)
        ends = places.ends(starts.reshape(-1, net.state_size)).reshape(-1, side)
        axes = figure.add_subplot(xlabel=frame.names[0], ylabel="".join(frame.names[1:]))
        across = ticks[-1][[0, -1]] if len(ticks) > 1 else (-1, 1)
        extent = (ticks[0][0], ticks[0][-1], across[0], across[1])
        image = _image(axes, places, ends)
        axes.imshow(image, origin="lower", extent=extent, aspect="auto", interpolation="nearest")
        if len(ticks) == 1:
            frame = frame._replace(directions=np.array([[1.0], [0.0]]))
            axes.set_yticks([])
        for end, attractor in places.attractors.items():
            draw_attractor(axes, attractor, frame, places.colour(end))
        if isinstance(found, FixedPoints):
            draw_points(axes, found, frame, places)
        sliced = ", in a slice; the attractors are projected onto it" * (net.state_size > 2)
        axes.set_title(f"Where runs end{sliced}")
    return figure


def _image(axes: Any, places: Destinations, ends: Any) -> Array:
    """The picture of these ends. Each colour goes into the legend."""
    image, reached = np.ones((*ends.shape, 3)), np.unique(ends)
    for end in reached.tolist():
        tint = 1 - _TINT * (1 - np.array(to_rgb(places.colour(end))))
        image[ends == end] = tint
        if len(reached) <= MOST_NAMED or end < 0:
            name = places.name(end)
            axes.plot([], [], "s", color=tint, markeredgecolor=GREY, markersize=9, label=name)
    return image
