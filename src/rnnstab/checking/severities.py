"""Follow up every sign of a latch or an oscillation: the witnesses, random starts and the knobs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from rnnstab.budget import Budget
from rnnstab.data import Data
from rnnstab.dynamics.measure.effects import runaway
from rnnstab.dynamics.measure.settling import Ending, Settling
from rnnstab.dynamics.measure.severity import Severity, Survey
from rnnstab.intervals import Array
from rnnstab.proofs import Certificate, Witness
from rnnstab.running.long_runs import affordable_steps, random_starts
from rnnstab.search import Verdict

if TYPE_CHECKING:
    from rnnstab.dynamics.measure.basins import Basin

_HINTS = 4  # of the random starts that did not reach the rest state
_QUIET_SEEKERS = 8  # random starts, where the reset state oscillates
_LONGEST_ESCAPE = 4096


def at_rest_inputs(
    survey: Survey,
    verdicts: tuple[Verdict, Verdict],
    settling: Settling,
    basin: Basin | None,
    budget: Budget,
) -> list[Severity]:
    """What lasts under the rest input, at any knob setting. `verdicts` are for the box and rest."""
    net, (verdict, at_rest) = survey.net, verdicts
    turning = survey.knobs.any() and not isinstance(verdict.proof, Certificate)
    hints = list(_hints(survey, at_rest, settling, basin))
    if not hints and not turning:
        return []
    if turning and isinstance(verdict.proof, Witness) and verdict.proof is not at_rest.proof:
        hints.append(verdict.proof.states)
    states = np.vstack([np.zeros((0, net.state_size)), *hints])
    found = survey.effects(survey.rest[None], states[np.isfinite(states).all(axis=1)], budget)
    return found + _escapes(survey, at_rest, budget)


def _hints(
    survey: Survey, at_rest: Verdict, settling: Settling, basin: Basin | None
) -> Iterator[Array]:
    if isinstance(at_rest.proof, Certificate):
        return
    if isinstance(at_rest.proof, Witness):
        yield at_rest.proof.states
    if basin is not None and len(basin.others):
        yield basin.others[:_HINTS]
    if settling.ending == Ending.OSCILLATES:
        yield random_starts(survey.net, _QUIET_SEEKERS, survey.net.reset_state, survey.rng)


def of_witness(
    survey: Survey, verdict: Verdict, known: list[Severity], budget: Budget
) -> list[Severity]:
    """What lasts under the witness's own input, if it is of a kind that is not `known` at rest."""
    proof = verdict.proof
    if not isinstance(proof, Witness) or (proof.inputs == survey.rest).all():
        return []
    found = _escapes(survey, verdict, budget) or survey.effects(
        proof.inputs, proof.states, budget.part(0.5, work=0.5)
    )
    kinds = {each.effect.kind for each in known}
    new = [each for each in found if each.effect.kind not in kinds]
    return [survey.with_levels(each, budget.part(1.0, work=0.5 / len(new))) for each in new]


def _escapes(survey: Survey, verdict: Verdict, budget: Budget) -> list[Severity]:
    proof, net = verdict.proof, survey.net
    if not isinstance(proof, Witness) or proof.kind != "escape":
        return []
    steps = min(affordable_steps(net, budget, 2), _LONGEST_ESCAPE)
    return [Severity(runaway(net, proof.inputs, proof.states[0], steps, budget))]


def with_causes(
    survey: Survey, found: list[Severity], data: Data | None, budget: Budget, *, pauses: bool
) -> list[Severity]:
    """Each with its trigger, and with whether the data brings it on."""
    results = []
    for number, each in enumerate(found):
        own = budget.part(1 / (len(found) - number), work=1 / len(found))
        each = survey.with_trigger(each, own.part(0.7))
        if data is not None:
            free = survey.knobs & np.isin(np.arange(len(survey.rest)), data.left_out)
            each = survey.with_data(each, data.samples, free, own, pauses=pauses)
        results.append(each)
    return results
