"""Follow up every sign of a latch or an oscillation: the witnesses, random starts and the knobs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rnnstab.budget import Budget
from rnnstab.data import Data
from rnnstab.dynamics.measure.effects import runaway
from rnnstab.dynamics.measure.settling import Ending, Settling
from rnnstab.dynamics.measure.severity import Severity, Survey
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.proofs import Certificate, Witness
from rnnstab.running.long_runs import affordable_steps, random_starts
from rnnstab.search import Verdict

if TYPE_CHECKING:
    from rnnstab.dynamics.measure.basins import Basin

_HINTS = 4  # of the random starts that did not reach the rest state
_QUIET_SEEKERS = 8  # random starts, where the reset state oscillates
_LONGEST_ESCAPE = 4096


@dataclass(frozen=True)
class Signs:
    """What a check has seen so far: the verdicts for the box and at rest, and the runs at rest.

    `played` is the input under which a block inside a stream has a witness.
    """

    verdict: Verdict
    at_rest: Verdict
    settling: Settling
    basin: Basin | None
    played: Array | None = None


def severities(
    survey: Survey, signs: Signs, data: Data | None, budget: Budget, *, pauses: bool
) -> list[Severity]:
    """One of each kind. One at rest, at any knob setting, goes before one under another input."""
    found = _at_rest(survey, signs, budget.part(0.4, work=0.35))
    known: set[str] = {each.effect.kind for each in found}
    found += _of_witness(survey, signs, known, budget.part(0.5, work=0.25))
    for number, each in enumerate(found):
        own = budget.part(1 / (len(found) - number), work=0.4 / len(found))
        found[number] = survey.with_trigger(each, own.part(0.7))
        if data is not None:
            free = survey.knobs & np.isin(np.arange(len(survey.rest)), data.left_out)
            found[number] = survey.with_data(found[number], data.samples, free, own, pauses=pauses)
    return found


def _witness(survey: Survey, verdict: Verdict) -> Witness | None:
    """A stream's witness is about a block inside it, whose states and inputs are not its own."""
    own = isinstance(survey.net, Network)
    return verdict.proof if own and isinstance(verdict.proof, Witness) else None


def _at_rest(survey: Survey, signs: Signs, budget: Budget) -> list[Severity]:
    turning = survey.knobs.any() and not isinstance(signs.verdict.proof, Certificate)
    hints = list(_hints(survey, signs))
    if not hints and not turning:
        return []
    witness = _witness(survey, signs.verdict)
    if turning and witness is not None and not (witness.inputs == survey.rest).all():
        hints.append(witness.states)
    states = np.vstack([np.zeros((0, survey.net.state_size)), *hints])
    found = survey.effects(survey.rest[None], states[np.isfinite(states).all(axis=1)], budget)
    if signs.settling.state is not None:  # then what a shorter run from reset did was a transient
        found = [each for each in found if not _at_once(survey, each)]
    escapes = _escapes(survey, _witness(survey, signs.at_rest), budget)
    return escapes + [each for each in found if not escapes or each.effect.kind != "drift"]


def _at_once(survey: Survey, found: Severity) -> bool:
    return found.effect.from_reset and bool((found.effect.hold == survey.rest).all())


def _hints(survey: Survey, signs: Signs) -> Iterator[Array]:
    if isinstance(signs.at_rest.proof, Certificate):
        return
    if witness := _witness(survey, signs.at_rest):
        yield witness.states
    if signs.basin is not None and len(signs.basin.others):
        yield signs.basin.others[:_HINTS]
    if signs.settling.ending == Ending.OSCILLATES:
        yield random_starts(survey.net, _QUIET_SEEKERS, survey.net.reset_state, survey.rng)


def _of_witness(survey: Survey, signs: Signs, known: set[str], budget: Budget) -> list[Severity]:
    net, witness = survey.net, _witness(survey, signs.verdict)
    hold = signs.played if witness is None else witness.inputs
    if hold is None or (witness is not None and (hold == survey.rest).all()):
        return []
    hints = witness.states if witness else random_starts(net, 1, net.reset_state, survey.rng)
    found = _escapes(survey, witness, budget)
    found = found or survey.effects(hold, hints, budget.part(0.5, work=0.5))
    new = [each for each in found if each.effect.kind not in known]
    return [survey.with_levels(each, budget.part(1.0, work=0.5 / len(new))) for each in new]


def _escapes(survey: Survey, witness: Witness | None, budget: Budget) -> list[Severity]:
    if witness is None or witness.kind != "escape":
        return []
    steps = min(affordable_steps(survey.net, budget, 2), _LONGEST_ESCAPE)
    return [Severity(runaway(survey.net, witness.inputs, witness.states[0], steps, budget))]
