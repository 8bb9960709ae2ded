"""Where runs end, with one number, colour and name for each place in all of a result's pictures."""

import numpy as np

from rnnstab.dynamics.attractors.census import ESCAPED, UNSETTLED
from rnnstab.dynamics.attractors.finder import attractors
from rnnstab.dynamics.attractors.result import Attractors
from rnnstab.dynamics.fixed_points.domains import ELSEWHERE
from rnnstab.dynamics.fixed_points.result import FixedPoints
from rnnstab.intervals import Array
from rnnstab.report.plots.attractors import label
from rnnstab.report.plots.canvas import colour
from rnnstab.report.plots.style import GREY, PALE
from rnnstab.solvers.newton import Rows

_UNLISTED = -3
_NOWHERE = {
    UNSETTLED: (PALE, "not settled"),
    ESCAPED: ("#000000", "escapes"),
    _UNLISTED: (GREY, "stops elsewhere"),
}
_SECONDS, _STEPS = 5.0, 4096  # for the attractors that a list of fixed points leaves out


class Destinations:
    """Fixed points keep their numbers. `attractors` has the other places by theirs, which follow.

    `clouds` are all their states, each with its weight in the choice of a view.
    """

    def __init__(self, found: FixedPoints | Attractors) -> None:
        self.clouds: list[tuple[Array, float]] = []
        if isinstance(found, Attractors):
            self._points, self._found = None, found
            self.attractors = dict(enumerate(found))
            self._colours = list(self.attractors)
        else:
            self._points = found
            self._found = attractors(
                found.network, found.input[None], max_steps=_STEPS, time_limit=_SECONDS
            )
            moving = (attractor for attractor in self._found if attractor.moves)
            self.attractors = dict(enumerate(moving, start=len(found)))
            wide = [k for k, members in enumerate(found.continua) if members is not None]
            self._colours = [*self.attractors, *np.flatnonzero(found.attracting).tolist(), *wide]
            self.clouds += [(found.states[found.attracting], 1.0), (members(found), 0.1)]
        self.clouds += [(attractor.states, 1.0) for attractor in self.attractors.values()]
        self.clouds = [cloud for cloud in self.clouds if len(cloud[0])]

    def ends(self, starts: Array) -> Rows:
        if self._points is None:
            return self._found.ends_from(starts)
        ends = np.full(len(starts), UNSETTLED)
        if self.attractors or self._found.escaped:
            reached = self._found.ends_from(starts)
            ends[reached == ESCAPED] = ESCAPED
            for end, attractor in self.attractors.items():
                ends[reached == self._found.index(attractor)] = end
        if (left := ends == UNSETTLED).any():
            resting = self._points.domains(starts[left]).ends
            ends[left] = np.where(resting == ELSEWHERE, _UNLISTED, resting)
        return ends

    def colour(self, end: int) -> str:
        if end in self._colours:
            return colour(self._colours.index(end))
        return _NOWHERE.get(end, _NOWHERE[_UNLISTED])[0]

    def name(self, end: int) -> str:
        if end in self.attractors:
            return label(end, self.attractors[end])
        return _NOWHERE[end][1] if end < 0 else f"to point {end}"


def members(found: FixedPoints) -> Array:
    """The fixed points, with all that were found on each continuum."""
    return np.vstack([found.states, *(own for own in found.continua if own is not None)])
