"""The stages of a check."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rnnstab.bounds.distances import forgetting_steps
from rnnstab.bounds.local import LocalProof
from rnnstab.budget import Budget
from rnnstab.checking.severities import Signs, severities
from rnnstab.checking.subjects import unproved
from rnnstab.data import Data, knobs
from rnnstab.dynamics.margin import Amplitudes, Margin
from rnnstab.dynamics.measure.levels import Reference
from rnnstab.dynamics.measure.settling import (
    Ending,
    Settling,
    output_span,
)
from rnnstab.dynamics.measure.severity import Severity, Survey
from rnnstab.dynamics.measure.use import Questions, Use, measure_use, probe_for
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.proofs import Box, Certificate, Status, Witness
from rnnstab.running.long_runs import Model
from rnnstab.search import Verdict
from rnnstab.search.certify import decide, refuted
from rnnstab.search.local import Neighbourhood, neighbourhood
from rnnstab.search.prove.prover import Prover
from rnnstab.search.refute.witnesses import refute_with
from rnnstab.search.regional import Widest

if TYPE_CHECKING:
    from rnnstab.checking.composite import Parts
    from rnnstab.checking.sources import Composite
    from rnnstab.dynamics.measure.basins import Basin

# Of the time limit. Compiling cannot be interrupted, and must not cost a network its verdict.
_KEPT_FOR_VERDICT = 0.15
_FOR_QUIETING = 1.0  # seconds, to turn a witness down
_LONGEST_CLICK = 2**14  # steps that are searched for one, in a run that never rests


class NearRest(NamedTuple):
    """What is known near the rest state. `reached` says that runs from reset end there."""

    eigenvalues: Any = None
    around: Neighbourhood | None = None
    local: LocalProof | None = None
    warmup: int | None = None
    reached: bool = False


@dataclasses.dataclass
class Examination:
    """Each stage takes a share of the time that is left, or is passed over."""

    subject: Model
    u: Array
    tol: float
    budget: Budget
    seed: int
    tell: Callable[[str], None]
    composite: Composite | None
    samples: Array | None
    parts: Parts | None = None
    out_of_time: tuple[str, ...] = ()

    @property
    def net(self) -> Model:
        """What is measured. The verdict is about the `subject`, with its exact curves as well."""
        return self.subject.as_run

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def _affords_algebra(self, times: float = 1.0) -> bool:
        return self.budget.part(0.3).affords_eigenvalues(self.net.state_size, times)

    def decide(self, box: Box, share: float, *, tighten: bool = False) -> Verdict:
        kept = _KEPT_FOR_VERDICT * self.budget.time_limit if self.parts is None else 0.0
        seconds = share * max(self.budget.remaining, kept)
        # The search's width comes from the time limit, so that it does not vary with the clock.
        budget = Budget(share * self.budget.time_limit).ending_in(seconds)
        if self.composite is not None:
            found = self.composite.decide(box, self.u, self.samples, self.seed, self.tell, budget)
            self.parts = self.parts or found
            return found.verdict
        if not isinstance(self.subject, Network):
            return unproved(box)
        return decide(self.subject, box, budget, tighten=tighten, seed=self.seed, tell=self.tell)

    def output_span(self, settling: Settling) -> Array | None:
        net, last, budget = self.net, settling.last, self.budget.part(0.15)
        if net.has_readout and settling.warmup_steps is not None:
            return output_span(net, net.reset_state, self.u, settling.warmup_steps + 1, budget)
        if net.has_readout and settling.ending == Ending.OSCILLATES:
            return output_span(net, last.first, self.u, last.stop - last.start, budget)
        if net.has_readout and settling.ending != Ending.OVERFLOWS:
            steps = min(last.stop // 4 + 1, _LONGEST_CLICK)
            return output_span(net, net.reset_state, self.u, steps, budget)
        return None

    def use(
        self, box: Box, reach: Box, samples: Array | None, asked: Questions, memory: int | None
    ) -> Use:
        net, left, probed = self.net, self.budget.remaining, samples is None
        held, midway = knobs(net, box), reach.low / 2 + reach.high / 2
        span = Box(np.where(held, midway, reach.low), np.where(held, midway, reach.high))
        if samples is None:
            samples = probe_for(net, span, asked, memory, self.seed)
        budget = self.budget.part(0.6, work=0.15)
        if probed and box.is_point:  # there is no use to measure, but levels need a reference
            return Use(Reference.of(net, samples, budget), probed, asked.within_db)
        use = measure_use(net, samples, self.u, asked, budget, probed=probed, tell=self.tell)
        if asked.duration is not None:
            self.budget = self.budget.ending_in(left)
        return use

    def proved_warmup(self, settling: Settling, certificate: Certificate | None) -> int | None:
        if certificate is None or not isinstance(self.net, Network):
            return None
        if settling.warmup_steps is None or not self._affords_algebra():
            return None
        certificate = certificate.fast_tanh or certificate
        return forgetting_steps(self.net, certificate, self.net.reset_state, self.tol, self.u)

    def near_rest(self, settling: Settling, box: Box) -> NearRest:
        net, rest, steps = self.net, settling.state, settling.warmup_steps
        if rest is None or not isinstance(net, Network) or not self._affords_algebra():
            return NearRest()
        eigenvalues = np.linalg.eigvals(net.jacobian(rest, self.u))
        if np.abs(eigenvalues).max() >= 1 or not self._affords_algebra(2):
            return NearRest(eigenvalues)
        self.tell("Proving that the rest state attracts")
        # A wide neighbourhood takes most of a small check, and adds nothing to a stable verdict.
        quick = Prover(net, box, 1.0, tighten=False).attempt(self.budget.part(0.02), thorough=False)
        budget = self.budget.part(0.25, work=0.15)
        around = neighbourhood(net, rest, self.u, budget, widen=quick.certificate is None)
        local = around.proof.around(rest) if around and around.proof else None
        found = NearRest(eigenvalues, around, local)
        if not (around and local and np.abs(local.state - rest).max() <= self.tol) or steps is None:
            return found
        self.tell("Proving that the run from reset comes to rest")
        budget = self.budget.part(0.3, work=0.15)
        arrival = around.arrival_from(net.reset_state, self.tol, steps, budget)
        return found if arrival is None else found._replace(warmup=arrival.steps, reached=True)

    def _amplitudes(self, verdict: Verdict) -> Amplitudes | None:
        """None where a margin would say nothing."""
        if not isinstance(self.subject, Network) or verdict.status == Status.STABLE:
            return None
        amplitudes = Amplitudes(self.subject, verdict.box, self.u)
        return None if amplitudes.held.all() else amplitudes

    def stable_amplitude(self, near: NearRest, verdict: Verdict) -> Widest | None:
        if (amplitudes := self._amplitudes(verdict)) is None:
            return None
        self.tell("Proving a margin")
        return amplitudes.stable(near.around, self.budget.part(0.5, work=0.15))

    def margin(self, near: NearRest, stable: Widest | None, verdict: Verdict) -> Margin | None:
        if (amplitudes := self._amplitudes(verdict)) is None:
            return None
        witness = None
        if isinstance(verdict.proof, Witness):
            budget = self.budget.part(0.5).at_most(_FOR_QUIETING)
            witness = amplitudes.quietest(verdict.proof, budget)
        return amplitudes.margin(near.around, stable, None, witness)

    def random_starts(self, settling: Settling) -> Basin | None:
        from rnnstab.dynamics.measure.basins import basin

        if settling.state is None:
            return None
        self.tell("Trying random starts")
        warmup, budget = settling.warmup_steps or 0, self.budget.part(0.4, work=0.04)
        return basin(
            self.net,
            self.u,
            settling.state,
            tol=self.tol,
            warmup=warmup,
            budget=budget,
            rng=self.rng,
        )

    def with_second_rest_state(
        self, at_rest: Verdict, settling: Settling, basin: Basin | None
    ) -> Verdict:
        """Random starts run for far longer than the refuter's, and may find what it missed."""
        if at_rest.proof is not None or settling.state is None or basin is None:
            return at_rest
        if not basin.stopped or not isinstance(self.net, Network) or not self._affords_algebra(4):
            return at_rest
        self.tell("Proving that there is a second rest state")
        ends = basin.others[np.isfinite(basin.others).all(axis=1)]
        states = np.vstack([settling.state, ends])
        found = refute_with(self.net, states, self.u[None], self.budget.part(0.4))
        return at_rest if found is None else refuted(at_rest.box, found)

    def severities(
        self, signs: Signs, reach: Box, data: Data | None, *, pauses: bool
    ) -> list[Severity]:
        self.tell("Measuring what instability does to the output")
        turned = knobs(self.net, reach) & (reach.low < reach.high)
        survey = Survey(self.net, reach, self.u, turned, self.rng)
        survey.cut_short = self.budget.expired
        loops = self.parts.loops if self.parts else ()
        played = next((part.played for part in loops if part.played is not None), None)
        found = severities(
            survey,
            dataclasses.replace(signs, played=played),
            data,
            self.budget.part(0.9, work=0.3),
            pauses=pauses,
        )
        if survey.cut_short:
            self.out_of_time += ("latches", "oscillations")
        return found

    def with_latch_at_rest(self, verdict: Verdict, found: list[Severity]) -> Verdict:
        """A latch that turning the knobs has shown becomes the witness, if it can be proved."""
        proof, net = verdict.proof, self.net
        for effect in (each.effect for each in found if each.effect.kind == "latch"):
            if effect.calm is None or not isinstance(net, Network) or not self._affords_algebra(4):
                break
            better = proof is None or (
                isinstance(proof, Witness)
                and proof.kind == "two_orbits"
                and not np.array_equal(proof.inputs, effect.hold)
            )
            if better and verdict.box.holds(effect.hold):
                states = np.array([effect.calm, effect.state])
                if proved := refute_with(net, states, effect.hold, self.budget.part(0.8)):
                    return refuted(verdict.box, proved)
        return verdict
