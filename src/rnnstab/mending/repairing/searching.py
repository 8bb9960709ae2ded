"""Where repair looks for witnesses, worst first: at rest, then at ever greater input levels."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.mending.material import Mask, Material
from rnnstab.networks import Network
from rnnstab.search.certify import Refuter
from rnnstab.search.refute.constants import refute_at
from rnnstab.search.refute.search_space import SearchSpace
from rnnstab.search.refute.witnesses import Refutation

LEVELS = (0.0, 0.25, 0.5, 1.0)  # shares of the inputs' range; the knobs always have all of theirs
ALIKE = 0.1  # a level this near to the data's is not worth a search of its own
REST_SETTINGS = 9  # of the knobs, at each of which the model is left in silence
PARTIAL, FULL = 4, 12  # rounds of the search for periodic inputs, below and at the last level


class Level(NamedTuple):
    """The inputs up to some level, and how many `rounds` of search make them clear."""

    box: Box
    at_rest: bool
    rounds: int


def levels(net: Network, box: Box, knobs: Mask, material: Material) -> list[Level]:
    space = SearchSpace(net, box, 0)
    ends, driven = np.array([space.low, space.high]), (space.low < space.high) & ~knobs
    shares = set(LEVELS if driven.any() else LEVELS[:1])
    if material.given is not None and driven.any():
        reach = np.abs(material.given - space.rest).max(axis=(0, 1))[driven]
        own = float((reach / np.abs(ends - space.rest).max(axis=0)[driven]).max())
        if own < 1 - ALIKE:
            shares = {own, 0.0, *(share for share in shares if abs(share - own) > ALIKE)}
    found = []
    for share in sorted(shares):
        low, high = np.where(driven, space.inputs(np.array([[-share], [share]])), ends)
        found.append(Level(Box(low, high), not share, FULL if share == max(shares) else PARTIAL))
    return found


def search(net: Network, level: Level, seed: int, budget: Budget) -> Refutation | None:
    """The first witness, with the runtime's curves or else with exact ones."""
    for found in _outcomes(net, level, seed, budget):
        if found or budget.expired:
            return found
    return None


def search_again(net: Network, level: Level, seed: int, budget: Budget) -> Refutation | None:
    """The part of `search` that a new seed changes."""
    refuters = (Refuter(each, level.box, seed, lambda _: None) for each in _versions(net))
    return next(filter(None, (each.periodically(level.rounds, budget) for each in refuters)), None)


def _versions(net: Network) -> Iterable[Network]:
    return dict.fromkeys([net.as_run, net])


def _outcomes(net: Network, level: Level, seed: int, budget: Budget) -> Iterator[Refutation | None]:
    for version in _versions(net):
        refuter = Refuter(version, level.box, seed, lambda _: None)
        yield refuter.quickly(budget)
        if level.at_rest and not level.box.is_point:
            space = SearchSpace(version, level.box, seed)
            shares = np.linspace(0, 1, REST_SETTINGS)[:, None] * np.ones(net.input_size)
            for u in space.low + space.rng.permuted(shares, axis=0) * (space.high - space.low):
                yield refute_at(space, space.clipped(u), budget)
        else:
            yield refuter.thoroughly(level.rounds, budget)
