"""`repair`: search, change the weights against what was found, and search again, level by level."""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rnnstab import arguments, arrays
from rnnstab.budget import Budget
from rnnstab.data import knobs
from rnnstab.errors import InputError
from rnnstab.mending import behaviour, weights
from rnnstab.mending.fidelity import Fidelity, Judge, in_db
from rnnstab.mending.material import gather, outside
from rnnstab.mending.repairing.curing import Curer
from rnnstab.mending.repairing.result import Repaired
from rnnstab.mending.repairing.searching import Level, levels, search, search_again
from rnnstab.mending.repairing.tuning import Tuner
from rnnstab.mending.repairing.watchdog import unstuck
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
STUCK_SHARE = 0.2  # of the time, at most, for finding where the original gets stuck
ACCOUNT_SHARE = 0.05  # of the time, kept for saying what was removed
# Witnesses at rest, while the error is large or at all, after which each weakens all feedback.
PATIENCE, MOST_PATIENCE = 5, 30
# Each periodic witness shows that one clean search means little, and calls for more with new seeds.
SEARCHES_PER_WITNESS, MOST_SEARCHES = 2, 6
RESERVE = 2.5  # searches' time, that must be left to cure what a further search finds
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
        self._knobs = knobs(net, self.box) | material.knobs
        self._levels = levels(net, self.box, self._knobs, material)
        self._judge = self._whole_judge = Judge(net, material, self.box)
        self._wanted: behaviour.Reference | None = None
        self._witnesses = self._periodic = 0  # so far
        self._met: list[Refutation] = []  # the first witness at each level

    @cached_property
    def _curer(self) -> Curer:
        tuner = Tuner(self.net, self._material.fitted, self._wanted, self._rng)
        return Curer(tuner, lambda net: self._judge(net).error_db, self._rng, self._budget)

    def run(self, stored: Stored = lambda net: net) -> Repaired:
        """`stored` gives a network as its file will hold it, which is what must be clear."""
        best, found, stopped = _Best(self.net, 0, self._judge(self.net)), None, None
        for level in self._levels:
            self._tell(f"Searching {level.box}")
            found = search(best.network, level, self._seed(), self._budget)
            finished = bool(found) or not self._budget.expired
            self._met += [found] if found else []
            if found and level.at_rest:
                self._leave_out_stuck()
            cured = self._cure(level, found, stored) if found else best.network
            if not found and finished and level is self._levels[-1] and cured is not self.net:
                cured = self._confirmed(best.network, level, stored)
            if cured is None or not finished:
                error = None if self._budget.expired else self._curer.error_db
                stopped = self._why_stopped(error)
                break
            fidelity = best.fidelity if cured is best.network else self._judge(cured)
            if level.at_rest:
                is_over = fidelity.error_db > self._limit
                self._limit = fidelity.error_db + FURTHER_DB if is_over else self._limit
            elif fidelity.error_db > self._limit:
                stopped = self._why_stopped(fidelity.error_db)
                break
            best, found = _Best(cured, best.cleared + 1, fidelity), None
        return self._account(best, found, stopped)

    def _confirmed(self, clear: Network, level: Level, stored: Stored) -> Network | None:
        """Earlier cures leave faint trouble, which scouts find better than one search does."""
        before, cured = self._witnesses, self._cure(level, None, stored)
        is_lost = cured is None or self._judge(cured).error_db > self._limit
        return clear if is_lost and self._witnesses == before else cured

    def _leave_out_stuck(self) -> None:
        """From the fit and from the choice of a result, but not from the error that is reported."""
        material, budget = self._material, self._budget.part(STUCK_SHARE)
        net, rest = self.net.as_run, self.box.nearest_zero
        self._wanted = unstuck(net, material.fitted, rest, self._knobs, budget)
        if self._wanted and (judged := unstuck(net, material.judged, rest, self._knobs, budget)):
            self._judge = Judge(self.net, material, self.box, judged)

    def _search(self, net: Network, level: Level) -> tuple[Refutation | None, bool]:
        """A witness on a cure, if one is found, and whether the search came to an end in time."""
        budget, before = self._budget, self._budget.remaining
        found = search(net, level, self._seed(), budget)
        finished, seconds = bool(found) or not budget.expired, before - budget.remaining
        wanted = min(1 + SEARCHES_PER_WITNESS * self._periodic, MOST_SEARCHES)
        for _ in range(wanted if self._is_whole(level) else 0):
            if found or budget.remaining < RESERVE * seconds:
                break
            found = search_again(net, level, self._seed(), budget)
        return found, finished

    def _is_whole(self, level: Level) -> bool:
        """Whether it is all of a range in which inputs can move."""
        return level is self._levels[-1] and not level.at_rest

    def _seed(self) -> int:
        return int(self._rng.integers(2**32))

    def _cure(self, level: Level, found: Refutation | None, stored: Stored) -> Network | None:
        """A network that is clear on this level, unless time runs out or the error is too large."""
        if self._budget.expired:
            return None
        curer, tuner = self._curer, self._curer.tuner
        for count in itertools.count(1):
            self._tell(f"Removing witness {count} for {level.box}" if found else "Scouting")
            # A search is quick to find a constant input, so that is no reason to scout for long.
            is_periodic = found is not None and found.witness.period > 1
            self._periodic += is_periodic
            self._witnesses += found is not None
            scouting = is_periodic or (count == 1 and self._is_whole(level))
            patience = PATIENCE if tuner.error_db > MAX_ERROR_DB else MOST_PATIENCE
            if level.at_rest and count > patience:
                curer.weaken()
            curer.remove(found and found.witness, level, scouting=scouting)
            if not level.at_rest and tuner.error_db > self._limit + HOPELESS_DB:
                break
            cured = stored(restarted(self.net, tuner.network, self.box.nearest_zero))
            found, finished = self._search(cured, level)
            if not found:
                return cured if finished else None
        return None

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
        fidelity = best.fidelity if self._judge is self._whole_judge else self._whole_judge(net)
        return Repaired(
            net,
            removed,
            (refuted(self.box, found),) if found else (),
            (cleared[-1].box if stopped else self.box) if cleared else None,
            stopped,
            fidelity,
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
        if self._judge is not self._whole_judge:
            yield (
                "These inputs leave the original stuck, and the error counts that. Beside an "
                f"original that is reset each time, it is {in_db(best.fidelity.error_db)}. If that "
                "is its memory and no fault, keep the original."
            )
        elif best.fidelity.error_db > MAX_ERROR_DB:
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
