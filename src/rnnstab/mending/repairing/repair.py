"""`repair`: search, change the weights against what was found, and search again, level by level."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rnnstab import arguments, arrays
from rnnstab.budget import Budget
from rnnstab.data import knobs
from rnnstab.errors import InputError
from rnnstab.mending import behaviour, weights
from rnnstab.mending.fidelity import Fidelity, Judge
from rnnstab.mending.material import gather, outside
from rnnstab.mending.repairing.result import Repaired
from rnnstab.mending.repairing.scouts import Scouts
from rnnstab.mending.repairing.searching import Level, levels, search
from rnnstab.mending.repairing.tuning import Tuner
from rnnstab.mending.stored_starts import restarted
from rnnstab.networks import Network
from rnnstab.search import Verdict
from rnnstab.search.certify import MAX_REFUTED_STATES, refuted
from rnnstab.search.refute.driven import refute_under
from rnnstab.search.refute.witnesses import Refutation

Stored = Callable[[Network], Network]

TIME_LIMIT = 120.0
MAX_ERROR_DB = -20.0  # the most that one could ship
FURTHER_DB = 6.0  # what later cures may add, if that at rest has passed the limit already
ACCOUNT_SHARE = 0.05  # of the time, kept for saying what was removed
SCOUTING_LOOKS, LEAST_PACE = 2, 0.4
MOST_LOOKS, POLISHING_LOOKS = 32, 12  # of the tuner: between searches, and to finish a level
POLISHING_TRIES = 3
WORTHWHILE_DB, INAUDIBLE_DB = 0.5, -36.0  # a clear model is polished for such gains, down to this
# Witnesses at rest, while the error is large or at all, after which each weakens all feedback.
PATIENCE, MOST_PATIENCE, SHRINK = 5, 30, 0.9
HOPELESS_DB = 6.0  # over the limit, from where finishing a level would not come back


def repair(
    net: Network,
    *,
    data: Any = None,
    input_range: Any = None,
    max_error_db: float = MAX_ERROR_DB,
    time_limit: float = TIME_LIMIT,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
) -> Repaired:
    """Change the weights as little as the outputs allow, until no witness of instability is found.

    Faults at rest go first, whatever they cost. Those at greater input levels go as far as
    `time_limit`, in seconds, and `max_error_db` allow. The result is the best network met, which
    may be `net` itself. It proves nothing: `stabilize` does that, at a greater change.

    `data` is a signal, its file, or inputs of shape (T, input_size) or (T, records, input_size).
    Without it an audio model is played a synthetic guitar, and any other gets noise. The range is
    the network's own by default.
    """
    return Repair(net, data, input_range, max_error_db, time_limit, seed, progress).run()


class _Best(NamedTuple):
    """A network that is clear on the first so many levels."""

    network: Network
    cleared: int
    fidelity: Fidelity


class Repair:
    """One network to repair, with its checked settings."""

    def __init__(
        self,
        net: Network,
        data: Any,
        input_range: Any,
        max_error_db: float,
        time_limit: float,
        seed: int,
        progress: Callable[[str], None] | None,
    ) -> None:
        self.net, self.box = net, arguments.input_box(net, None, input_range)
        self._limit = arrays.number(max_error_db, "max_error_db")
        self._whole = Budget.lasting(arguments.time_limit(time_limit))
        self._budget = self._whole.part(1 - ACCOUNT_SHARE)
        self._rng, self._tell = (
            np.random.default_rng(arguments.seed(seed)),
            progress or (lambda _: None),
        )
        if net.state_size > MAX_REFUTED_STATES:
            raise InputError(
                f"Witnesses are sought only up to {MAX_REFUTED_STATES:,} states, and this network "
                f"has {net.state_size:,}. Use stabilize."
            )
        self._material = material = gather(net, self.box, data, self._rng, fits=True)
        if material.flaw:
            raise InputError(f"{material.flaw} Give inputs like those that the model will get.")
        if material.given is not None and (leaves := outside(material.given, self.box)):
            raise InputError(
                f"{leaves} The range is {self.box}: scale the data as the model expects it, or "
                "widen the range (--input-range)."
            )
        self._levels = levels(net, self.box, knobs(net, self.box) | material.knobs, material)
        self._judge = Judge(net, material, self.box)
        self._stubborn, self._quiet = False, 0
        self._scouts: Scouts | None = None
        self._met: list[Refutation] = []  # the first witness at each level

    @cached_property
    def _tuner(self) -> Tuner:
        return Tuner(self.net, self._material.fitted, self._rng)

    def run(self, stored: Stored = lambda net: net) -> Repaired:
        """`stored` gives a network as its file will hold it, which is what must be clear."""
        best, found, stopped = _Best(self.net, 0, self._judge(self.net)), None, None
        for level in self._levels:
            self._tell(f"Searching {level.box}")
            found = self._search(best.network, level)
            self._met += [found] if found else []
            cured = self._cure(level, found, stored) if found else best.network
            if cured is None or (not found and self._budget.expired):
                stopped = self._why_stopped(None if self._budget.expired else self._tuner.error_db)
                break
            fidelity = self._judge(cured) if found else best.fidelity
            if level.at_rest:
                is_over = fidelity.error_db > self._limit
                self._limit = fidelity.error_db + FURTHER_DB if is_over else self._limit
            elif fidelity.error_db > self._limit:
                stopped = self._why_stopped(fidelity.error_db)
                break
            best, found = _Best(cured, best.cleared + 1, fidelity), None
        gain = np.inf
        while not stopped and gain > WORTHWHILE_DB and best.fidelity.error_db > INAUDIBLE_DB:
            cured = self._polished(best.network, level, stored)
            before, best = best, _Best(cured, best.cleared, self._judge(cured))
            gain = before.fidelity.error_db - best.fidelity.error_db
        return self._account(best, found, stopped)

    def _search(self, net: Network, level: Level) -> Refutation | None:
        return search(net, level, self._seed(), self._budget)

    def _cure(self, level: Level, found: Refutation | None, stored: Stored) -> Network | None:
        """A network that is clear on this level, unless time runs out or the error is too large."""
        tuner, budget, count, cured = self._tuner, self._budget, 0, None
        while found:
            count += 1
            self._tell(f"Removing witness {count} for {level.box}")
            # Where the outputs depend on a fault, fitting them only brings it back in a new place.
            patience = PATIENCE if tuner.error_db > MAX_ERROR_DB else MOST_PATIENCE
            self._stubborn |= level.at_rest and count > patience
            if self._stubborn:
                tuner.shrink(SHRINK)
            else:
                tuner.watch(found.witness, budget)
                self._calm(level, 1.0, level.rounds // 3 * (found.witness.period > 1))
                if not level.at_rest and tuner.error_db > self._limit + HOPELESS_DB:
                    return None
            cured = self._as_stored(stored)
            found = self._search(cured, level)
            if budget.expired:
                return None
        if cured and self._judge(cured).error_db > (INAUDIBLE_DB if level.at_rest else self._limit):
            return self._polished(cured, level, stored)
        return cured

    def _as_stored(self, stored: Stored) -> Network:
        return stored(restarted(self.net, self._tuner.network, self.box.nearest_zero))

    def _polished(self, clear: Network, level: Level, stored: Stored) -> Network:
        """A network nearer to the original's outputs that is clear too, or else this one."""
        tuner, budget = self._tuner, self._budget
        for attempt in range(POLISHING_TRIES):
            if self._stubborn:  # in ever shorter strides, since nothing holds the fault off
                tuner.return_to(clear)
            self._polish(level, max(POLISHING_LOOKS >> 2 * attempt, 2))
            if budget.expired:
                break
            found = self._search(polished := self._as_stored(stored), level)
            if budget.expired:
                break
            if not found:
                clear = min(clear, polished, key=lambda net: self._judge(net).error_db)
                break
            tuner.watch(found.witness, budget)
        tuner.return_to(clear)
        return clear

    def _polish(self, level: Level, looks: int) -> None:
        self._tell("Bringing the outputs back")
        for look in range(looks):
            self._look(level, look, max(1 - look / POLISHING_LOOKS, LEAST_PACE))
        self._calm(level, LEAST_PACE, level.rounds // 3)

    def _look(self, level: Level, number: int, pace: float) -> bool:
        """Scout, if it is time to, and take some steps. True if no watched orbit repelled."""
        tuner, budget = self._tuner, self._budget
        if number % SCOUTING_LOOKS == SCOUTING_LOOKS - 1:
            if self._scouts is None or self._scouts.level is not level:
                self._scouts = Scouts(tuner.network.as_run, level, self._seed())
            leads = self._scouts.leads(tuner.network.as_run, budget)
            self._quiet = 0 if tuner.follow_up(leads, budget) else self._quiet + 1
        return tuner.advance(level.box, budget, pace)

    def _calm(self, level: Level, pace: float, quiet: int) -> None:
        """Until no orbit repels, and the scouts have found none in `quiet` rounds on end."""
        self._quiet, awake = 0, True
        self._tuner.wake()
        for look in range(MOST_LOOKS):
            calm = self._look(level, look, pace) and self._quiet >= quiet
            if self._budget.expired or (calm and awake):
                break
            if awake := calm:
                self._tuner.wake()

    def _seed(self) -> int:
        return int(self._rng.integers(2**32))

    def _why_stopped(self, error_db: float | None) -> str:
        if error_db is None:
            return "time ran out. A longer --time-limit may get further."
        return (
            f"removing more took the error to {error_db:.0f} dB, past the limit of "
            f"{self._limit:.0f} dB. A higher --max-error allows that."
        )

    def _account(self, best: _Best, found: Refutation | None, stopped: str | None) -> Repaired:
        """`found` is on the best network, at the first level that is not clear."""
        net, cleared = best.network, self._levels[: best.cleared]
        self._tell("Trying the witnesses again on the original")
        removed = (
            () if net is self.net else tuple(self._removed(self._met[: -1 if found else None]))
        )
        change, size = weights.distance(self.net, net)
        return Repaired(
            net,
            removed,
            (refuted(self.box, found),) if found else (),
            (cleared[-1].box if stopped else self.box) if cleared else None,
            stopped,
            best.fidelity,
            change,
            change / size if change else 0.0,
            tuple(self._warnings(best)),
            self._material.notes,
        )

    def _removed(self, met: list[Refutation]) -> Iterator[Verdict]:
        """A witness that was met on the way counts only if the original has one for its inputs."""
        for found in met:
            original: Refutation | None = found
            if not found.witness.is_about(self.net):
                original = refute_under(self.net.as_run, found.witness.inputs, 0, self._whole)
            if original:
                yield refuted(self.box, original)

    def _warnings(self, best: _Best) -> Iterator[str]:
        if best.network is self.net:
            return
        if best.fidelity.error_db > MAX_ERROR_DB:
            yield "The repaired network behaves differently from the original."
            outputs, visited = behaviour.respond(self.net, self._material.judged)
            rest, scale = self.box.nearest_zero, behaviour.variation(outputs)
            if lasting := behaviour.lasting_behaviour(self.net, visited, rest, scale):
                yield (
                    f"Once these inputs stop, the original {lasting} (measured). If that is its "
                    "memory and no fault, keep the original."
                )
        if self._material.given is None and self._material.source.startswith("noise"):
            yield "The outputs were kept only for noise. Give typical inputs (--data)."
