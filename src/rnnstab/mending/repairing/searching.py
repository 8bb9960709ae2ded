"""Where repair looks for witnesses, worst first: at rest, then at ever greater input levels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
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
PARTIAL, FULL = 3, 12  # rounds of the search for periodic inputs, below and at the last level
CHECK_SECONDS = 30.0  # the work of a default `certify`, whose constant inputs must all be clear


class Level(NamedTuple):
    """The inputs up to some level, and how many `rounds` of search make them clear."""

    box: Box
    rest: Box  # the part of it in which only the knobs vary
    rounds: int

    @property
    def at_rest(self) -> bool:
        return self.box is self.rest


def levels(net: Network, box: Box, knobs: Mask, material: Material) -> list[Level]:
    space = SearchSpace(net, box, 0)
    ends, driven = np.array([space.low, space.high]), (space.low < space.high) & ~knobs
    shares = set(LEVELS if driven.any() else LEVELS[:1])
    if material.given is not None and driven.any():
        reach = np.abs(material.given - space.rest).max(axis=(0, 1))[driven]
        own = float((reach / np.abs(ends - space.rest).max(axis=0)[driven]).max())
        if own < 1 - ALIKE:
            shares = {own, 0.0, *(share for share in shares if abs(share - own) > ALIKE)}
    boxes = [
        Box(*np.where(driven, space.inputs(np.array([[-share], [share]])), ends))
        for share in sorted(shares)
    ]
    return [Level(own, boxes[0], FULL if own is boxes[-1] else PARTIAL) for own in boxes]


def search(net: Network, level: Level, seed: int, budget: Budget) -> Refutation | None:
    """The first witness, with the runtime's curves or else with exact ones."""
    for found in _outcomes(net, level, seed, budget):
        if found or budget.expired:
            return found
    return None


def search_again(net: Network, level: Level, seed: int, budget: Budget) -> Refutation | None:
    """The part of `search` that a new seed changes."""
    budget = replace(budget, seconds=CHECK_SECONDS)
    refuters = (Refuter(each, level.box, seed, lambda _: None) for each in _versions(net))
    outcomes = (each.at_periods(level.rounds, budget, persist=True) for each in refuters)
    return next(filter(None, outcomes), None)


def _versions(net: Network) -> Iterable[Network]:
    return dict.fromkeys([net.as_run, net])


def _outcomes(net: Network, level: Level, seed: int, budget: Budget) -> Iterator[Refutation | None]:
    budget = replace(budget, seconds=CHECK_SECONDS * level.rounds / FULL)
    for version in _versions(net):
        refuter = Refuter(version, level.box, seed, lambda _: None)
        yield refuter.quickly(budget)
        yield from _in_silence(version, level, seed, budget)
        yield refuter.at_constants(level.rounds, budget, persist=True)
        if not level.at_rest:
            yield refuter.at_periods(level.rounds, budget, persist=False)


def _in_silence(
    net: Network, level: Level, seed: int, budget: Budget
) -> Iterator[Refutation | None]:
    """A search of all the inputs seldom lands there, and a later cure can undo an earlier one."""
    if level.rest.is_point:
        return
    space = SearchSpace(net, level.rest, seed)
    shares = np.linspace(0, 1, REST_SETTINGS)[:, None] * np.ones(net.input_size)
    for u in space.low + space.rng.permuted(shares, axis=0) * (space.high - space.low):
        yield refute_at(space, space.clipped(u), budget)
    if not level.at_rest:
        yield (refuter := Refuter(net, level.rest, seed, lambda _: None)).quickly(budget)
        yield refuter.at_constants(PARTIAL, budget, persist=False)
