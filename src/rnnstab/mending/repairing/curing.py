"""Between two searches: tune and scout, until nothing repels and the outputs are back."""

from collections.abc import Callable

import numpy as np

from rnnstab.budget import Budget
from rnnstab.mending.repairing.scouts import Scouts
from rnnstab.mending.repairing.searching import Level
from rnnstab.mending.repairing.tuning import AIM_DB, Tuner
from rnnstab.networks import Network
from rnnstab.proofs import Witness

MOST_LOOKS = 48  # of the tuner, for the orbits to calm down
SCOUTING_LOOKS = 2  # from one round of the scouts to the next
POLISHES, POLISHING_LOOKS = 3, 8  # for one witness, and between two looks at the held-out error
WORTHWHILE_DB, SLIP_DB = 0.4, 2.0  # a gain to go on for, and a loss since the last polish
SHRINK, SLOWER = 0.9, 0.7  # for the feedback and the pace, at each witness that would not go


class Curer:
    """`error_db` judges a network on held-out inputs."""

    def __init__(
        self,
        tuner: Tuner,
        error_db: Callable[[Network], float],
        rng: np.random.Generator,
        budget: Budget,
    ) -> None:
        self.tuner, self._error_db, self._rng, self._budget = tuner, error_db, rng, budget
        self._scouts: Scouts | None = None
        self._pace, self._looks, self._quiet_rounds = 1.0, 0, 0
        self._tolerated_db = AIM_DB

    @property
    def error_db(self) -> float:
        return self._error_db(self.tuner.network)

    def remove(self, witness: Witness | None, level: Level, *, scouting: bool) -> None:
        """With `scouting`, go on until the scouts have been quiet for as long as a search lasts."""
        if witness:
            self.tuner.watch(witness, self._budget)
        self._calm(level, level.rounds * scouting)
        for _ in range(POLISHES):
            if not self._polish(level):
                break
            self._calm(level, 0)

    def weaken(self) -> None:
        """Where the outputs depend on a fault, fitting them only brings it back in a new place."""
        self.tuner.shrink(SHRINK)
        self._pace *= SLOWER

    def _look(self, level: Level) -> bool:
        """Scout, if it is time to, and take some steps. True if no watched orbit repelled."""
        tuner, budget = self.tuner, self._budget
        self._looks += 1
        if self._looks % SCOUTING_LOOKS == 0:
            net = tuner.network.as_run
            if self._scouts is None or self._scouts.level is not level:
                self._scouts = Scouts(net, level, int(self._rng.integers(2**32)))
            found = tuner.follow_up(self._scouts.leads(net, budget), level.box, budget)
            self._quiet_rounds = 0 if found else self._quiet_rounds + 1
        return tuner.advance(level.box, budget, self._pace)

    def _calm(self, level: Level, quiet_rounds: int) -> None:
        """Until no orbit repels, and the scouts have found none in so many rounds on end."""
        self._quiet_rounds, sees_all = 0, False
        for _ in range(MOST_LOOKS):
            calm = self._look(level) and self._quiet_rounds >= quiet_rounds
            if self._budget.expired or (calm and sees_all):
                break
            if sees_all := calm:
                self.tuner.wake()

    def _polish(self, level: Level) -> bool:
        """Lower an error that has slipped, for as long as that pays. True if there was one."""
        before, error = np.inf, self.error_db
        if not error > self._tolerated_db:
            return False
        while error > AIM_DB and before - error > WORTHWHILE_DB and not self._budget.expired:
            for _ in range(POLISHING_LOOKS):
                self._look(level)
            before, error = error, self.error_db
        self._tolerated_db = max(min(before, error) + SLIP_DB, AIM_DB)
        return True
