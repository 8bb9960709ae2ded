"""`check`: the verdict on a network, and the measurements that say what it means."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from rnnstab import arguments, arrays
from rnnstab.bounds.distances import forgetting_steps
from rnnstab.bounds.local import LocalProof
from rnnstab.budget import Budget, Stopwatch
from rnnstab.checking.driving import bounded, drive
from rnnstab.checking.result import Report
from rnnstab.checking.severities import Signs, severities
from rnnstab.checking.subjects import flattened, inputs_of, is_audio, unproved, with_data
from rnnstab.data import Data, knobs, open_data, read_data
from rnnstab.dynamics.measure.arithmetic import chosen_arithmetics, measure_arithmetics
from rnnstab.dynamics.measure.levels import Reference
from rnnstab.dynamics.measure.rollouts import split_data
from rnnstab.dynamics.measure.settling import (
    Ending,
    Settling,
    output_span,
    settle,
    with_only_equilibrium,
)
from rnnstab.dynamics.measure.severity import Severity, Survey
from rnnstab.dynamics.measure.use import Questions, Use, measure_use, probe_for
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.proofs import Box, Certificate, Status, Witness
from rnnstab.running.long_runs import Model
from rnnstab.running.streams import Stream
from rnnstab.search import Verdict, prove_local
from rnnstab.search.certify import decide, refuted
from rnnstab.search.refute.witnesses import refute_with

if TYPE_CHECKING:
    from rnnstab.checking.composite import Parts
    from rnnstab.checking.sources import Composite
    from rnnstab.checking.unmeasured import BlockReport
    from rnnstab.dynamics.measure.basins import Basin
    from rnnstab.formats import Keywords

# Measurements are planned for the time limit, within these bounds; the deadline still ends them.
_LEAST_PLANNED, _MOST_PLANNED = 10.0, 3600.0
# Of the time limit. Compiling cannot be interrupted, and must not cost a network its verdict.
_KEPT_FOR_VERDICT = 0.15
_FOR_ROLLOUTS = 0.25
_LONGEST_CLICK = 2**14  # steps that are searched for one, in a run that never rests


@quiet
def check(
    net: Any,
    *,
    input: ArrayLike | None = None,
    input_range: Any = None,
    rest_input: ArrayLike | None = None,
    data: Any = None,
    duration: int | str | None = None,
    within_db: float = -40,
    arithmetic: Any = None,
    window: int | None = None,
    tol: float = 1e-6,
    time_limit: float = 30,
    sample_rate: float | None = None,
    tighten: bool = False,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
    spent: float = 0,
    **loading: Unpack[Keywords],
) -> Report | BlockReport:
    """Find what a user of `net` could notice, and decide whether it is stable.

    It may be a `Network`; a `Stream`, which is only measured; or a file or live model, which is
    checked as a whole, with the keywords of `load`.

    input, input_range, tighten, seed, progress
        As for `certify`.
    rest_input
        The constant input at rest. By default it is `input`, else the box's point nearest zero.
    data
        Typical inputs, (steps, input_size), or a CSV, `.npy` or sound file of them. Without it,
        memory and the Lyapunov exponent are measured under uniform noise in the box.
    duration
        How long to loop the data for aging: steps, or a time such as "1h". It is run to its end,
        outside the time limit. By default it is a count of steps that the model's size sets.
    within_db
        The level of error that matters, for findings, the reset interval and the context.
    arithmetic
        Names to measure besides float32 and the file's own, such as "float16", or "all".
    window
        The steps after which the model is reset in use, if its file does not say.
    tol
        How near two states must be, in the max norm, to count as the same.
    time_limit, spent
        Seconds for everything, and how many of them the caller needs, as for reading the model.
        Measurements come first, and the verdict may take most of what they leave.
    sample_rate
        Steps a second. By default it is the network's, else that of a sound file in `data`.
    """
    watch = Stopwatch()
    data = None if data is None else open_data(data)
    tol, time_limit = arguments.positive(tol, "tol"), arguments.time_limit(time_limit)
    seed, tell, composite = arguments.seed(seed), progress or (lambda _: None), None
    if loading or not isinstance(net, Network | Stream):
        from rnnstab.checking.sources import Composite, open_subject

        net = net if isinstance(net, Composite) else open_subject(net, data, **loading)
        if isinstance(net, Composite):
            if net.stream is None:
                return net.report(input, input_range, Budget.lasting(time_limit), seed, tell)
            composite, net, window = net, net.stream, window or net.window
    model = flattened(net, data) if isinstance(net, Stream) else arguments.network(net)
    box, u = inputs_of(model, input, input_range, rest_input)
    rate = model.sample_rate
    if sample_rate is not None:
        rate = arguments.positive(sample_rate, "The sample rate")
    given, samples, notes = None, None, model.notes
    rollouts, data = split_data(model, data, box, u, Budget.lasting(_FOR_ROLLOUTS * time_limit))
    if data is not None:
        given = read_data(data, model, box)
        if input is None and input_range is None:
            box = with_data(model, box, given.samples)
        samples, notes = given.samples, (*notes, *given.notes_at(rate))
        rate = rate or given.sample_rate
    names = chosen_arithmetics(model, arithmetic)
    asked = Questions.of(model, duration, within_db, window, rate)
    spent = watch.seconds + min(arrays.number(spent, "spent"), time_limit / 2)
    planned = min(max(time_limit, _LEAST_PLANNED), _MOST_PLANNED)
    budget = Budget(planned, time_limit=time_limit).ending_in(time_limit - spent)
    exam = _Examination(model, u, tol, budget, seed, tell, composite, samples)
    run, audio = exam.net, is_audio(model, rate)
    reach = _reach(model, box, input_range)

    # Measurements come first. Their work is planned, whereas a search takes all that it is given.
    exam.tell("Running to the rest state")
    settling = settle(run, u, tol=tol, budget=budget.part(0.25, work=0.1))
    span = exam.output_span(settling)
    exam.tell("Measuring the memory and the Lyapunov exponent")
    share = 0.3 if data is None else 0.5
    driven = drive(run, box, samples, settling, tol, budget.part(share, work=0.02), exam.rng)
    use = exam.use(box, reach, samples, asked, driven.merging.memory_steps)
    exam.tell("Trying other arithmetics")
    rounding = exam.budget.part(0.25, work=0.05)
    effects = measure_arithmetics(model, names, use.reference.samples, u, rounding)

    verdict = exam.decide(box, 0.8, tighten=tighten)
    at_rest = _carried_to(u, verdict)
    if at_rest is None:
        at_rest = exam.decide(Box(low=u, high=u), 0.25)
    certificate = at_rest.proof if isinstance(at_rest.proof, Certificate) else None
    if certificate is not None:
        settling = with_only_equilibrium(run, u, settling, exam.budget.part(0.3, work=0.1))
    proved_warmup = exam.proved_warmup(settling, certificate)
    eigenvalues, local = exam.near(settling.state)

    basin = None if certificate is not None else exam.random_starts(settling)
    at_rest = exam.with_second_rest_state(at_rest, settling, basin)
    if isinstance(at_rest.proof, Witness) and box.holds(u):
        verdict = at_rest.on(box)  # no witness matters more than this one
    found = exam.severities(Signs(verdict, at_rest, settling, basin), reach, given, pauses=audio)
    verdict = exam.with_latch_at_rest(verdict, found)

    return Report(
        network=model,
        verdict=verdict,
        at_rest=at_rest,
        rest_input=u,
        tol=tol,
        settling=settling,
        output_span=span,
        proved_warmup=proved_warmup,
        local=local,
        eigenvalues=eigenvalues,
        basin=basin,
        driven=driven,
        use=use,
        arithmetic=effects,
        severities=tuple(found),
        knobs=knobs(model, box),
        is_audio=audio,
        window=asked.window,
        sample_rate=rate,
        notes=(*notes, *use.notes),
        seconds=watch.seconds,
        rollouts=rollouts,
        parts=exam.parts,
    )


def _carried_to(u: Array, verdict: Verdict) -> Verdict | None:
    """The verdict for the constant input `u`, if the one for the box already gives it."""
    box, proof = verdict.box, verdict.proof
    if box.holds(u) and box.is_point:
        return verdict
    covered = verdict.status == Status.STABLE and box.holds(u)
    if covered or (isinstance(proof, Witness) and (proof.inputs == u).all()):
        return verdict.on(Box(low=u, high=u))
    return None


def _reach(model: Model, box: Box, input_range: Any) -> Box:
    """Where probes and pulses may go. A constant input has no room, so only its knobs count."""
    if not box.is_point:
        return bounded(box)
    whole = bounded(inputs_of(model, None, input_range, None)[0])
    held = knobs(model, whole)
    return Box(np.where(held, box.low, whole.low), np.where(held, box.low, whole.high))


@dataclasses.dataclass
class _Examination:
    """The stages of a check. Each takes a share of the time that is left, or is passed over."""

    subject: Model
    u: Array
    tol: float
    budget: Budget
    seed: int
    tell: Callable[[str], None]
    composite: Composite | None
    samples: Array | None
    parts: Parts | None = None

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
        seconds = share * max(self.budget.remaining, _KEPT_FOR_VERDICT * self.budget.time_limit)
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
        budget = self.budget.part(0.5, work=0.15)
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

    def near(self, rest: Array | None) -> tuple[Any, LocalProof | None]:
        """The eigenvalues at the rest state, and a proof that it attracts."""
        if rest is None or not isinstance(self.net, Network) or not self._affords_algebra():
            return None, None
        eigenvalues = np.linalg.eigvals(self.net.jacobian(rest, self.u))
        if np.abs(eigenvalues).max() >= 1 or not self._affords_algebra(2):
            return eigenvalues, None
        self.tell("Proving that the rest state attracts")
        local = prove_local(self.net, rest, self.u)
        return eigenvalues, local and local.around(rest)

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
        if self.budget.expired:
            return []
        self.tell("Measuring what instability does to the output")
        turned = knobs(self.net, reach) & (reach.low < reach.high)
        survey = Survey(self.net, reach, self.u, turned, self.rng)
        return severities(survey, signs, data, self.budget.part(0.9, work=0.3), pauses=pauses)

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
