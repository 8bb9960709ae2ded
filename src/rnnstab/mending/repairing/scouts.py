"""The refuter's populations, kept climbing while the weights move.

A search starts afresh and ends at its first witness. These find trouble by the handful, and before
it has grown into a witness.
"""

from itertools import cycle

from rnnstab.budget import Budget
from rnnstab.mending.repairing.searching import Level
from rnnstab.networks import Network
from rnnstab.search.refute.periodic import constant_lane, periodic_lanes
from rnnstab.search.refute.population import Lead
from rnnstab.search.refute.search_space import SearchSpace


class Scouts:
    def __init__(self, net: Network, level: Level, seed: int) -> None:
        self._space = space = SearchSpace(net, level.box, seed)
        periodic = [] if level.at_rest else periodic_lanes(space, seed, at_once=True)
        self._lanes = cycle([constant_lane(space), *periodic])
        self.level = level

    def leads(self, net: Network, budget: Budget) -> list[Lead]:
        """From one more round of the next population."""
        space = SearchSpace(net, self.level.box, int(self._space.rng.integers(2**32)))
        return next(self._lanes).scout(space, budget)
