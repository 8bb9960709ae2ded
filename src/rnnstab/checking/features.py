"""What the loops inside a model receive once a constant or periodic input has been played to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.checking.driving import bounded
from rnnstab.formats.common.whole import Whole
from rnnstab.graphs.flow import Ids
from rnnstab.intervals import Array
from rnnstab.running.long_runs import mix

_MOST_STEPS = 256  # in which what is in front of a loop must come to repeat itself exactly
_MOST_TURNS = 4  # of the input in one period of the features: rounding can double a period
_PROBES, _PIECES = 6, (1, 1, 1, 1, 2, 2, 4, 8)  # random constants, and steps in pieces of the data


def probes(
    box: Box, rest: Array, data: Array | None, rng: np.random.Generator
) -> Iterator[tuple[str, Array]]:
    """Periods of inputs in the box, with words for them. Those that matter most come first."""
    if box.holds(rest):
        yield "the rest input", rest[None]
    for steps in _PIECES if data is not None else ():
        assert data is not None
        start = int(rng.integers(max(len(data) - steps, 0) + 1))
        if box.holds(piece := data[start : start + steps]):
            where = f"step {start:,}" if steps == 1 else f"the {len(piece)} steps from {start:,}"
            yield f"{where} of the data, repeated", piece
    if box.is_point:
        yield from [("its constant input", box.low[None])] * (not box.holds(rest))
        return
    low, high = bounded(box).low, bounded(box).high
    yield "every input at the top of its range", high[None]
    yield "every input at the bottom of its range", low[None]
    for size in np.geomspace(1, 0.01, _PROBES):
        point = box.nearest_zero + size * (mix(low, high, rng.random(len(low))) - box.nearest_zero)
        yield "a constant probe in its range", np.clip(point, low, high)[None]
    yield "inputs that alternate between the ends of their range", np.array([low, high])


class Player:
    """Runs a model, and watches the `wanted` entries with every state that they depend on."""

    def __init__(
        self, whole: Whole, wanted: Sequence[Ids], run: Callable[[Array, Ids], Array], source: str
    ) -> None:
        self.wiring, self.wanted, self.run, self.source = whole.wiring, wanted, run, source
        self.behind = self.wiring.states_behind(wanted)

    @staticmethod
    def of(whole: Whole, wanted: Sequence[Ids]) -> Player | None:
        wiring = whole.wiring
        if whole.call.run is not None and wiring.origins is None:
            return Player(whole, wanted, whole.call.run, "its runtime")
        return Player(whole, wanted, wiring.run, "a float64 run") if wiring.can_run else None

    def features(self, cycle: Array, budget: Budget) -> list[Array | None]:
        """One period of each loop's inputs, or None if they do not come to repeat."""
        wiring, size = self.wiring, len(self.wiring.states)
        ids, values = np.concatenate([wiring.following, *self.wanted]), np.zeros(wiring.flow.size)
        ends = np.cumsum([size, *map(len, self.wanted)])
        found: list[Array | None] = [None] * len(self.wanted)
        states, seen = [wiring.reset_state], list[Array]()
        for step in range(_MOST_STEPS):
            values[wiring.states], values[wiring.inputs] = states[-1], cycle[step % len(cycle)]
            row = self.run(values, ids)
            if budget.expired or not np.isfinite(row[:size]).all():
                break
            kept = _MOST_TURNS * len(cycle)
            states, seen = [*states[-kept:], row[:size]], [*seen[-kept:], row]
            for period in range(len(cycle), len(states), len(cycle)):
                moved = states[-1] != states[-1 - period]
                for k, behind in enumerate(self.behind):
                    if found[k] is None and not moved[behind].any():
                        found[k] = np.array(seen[-period:])[:, ends[k] : ends[k + 1]]
            if all(features is not None for features in found):
                break
        return [None if rows is None or not np.isfinite(rows).all() else rows for rows in found]
