"""`certify`: provers and refuters in turn, the cheap ones first."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from rnnstab import arguments
from rnnstab.arguments import input_box
from rnnstab.budget import Budget
from rnnstab.networks import Network
from rnnstab.phrases import at_most
from rnnstab.proofs import Box, Certificate, Status, Witness, verify
from rnnstab.proofs.stable.certificate import BOTH_CURVES
from rnnstab.search.line import refute_on_line
from rnnstab.search.prove.prover import Attempt, Prover
from rnnstab.search.refute.constants import refute_at, refute_constant
from rnnstab.search.refute.cycles import refute_cycle
from rnnstab.search.refute.jumps import refute_at_jumps
from rnnstab.search.refute.neutral import refute_neutral
from rnnstab.search.refute.periodic import climb_constants, climb_periodic
from rnnstab.search.refute.search_space import SearchSpace
from rnnstab.search.refute.witnesses import Refutation, has_time_for_a_witness
from rnnstab.search.verdict import Verdict

MAX_REFUTED_STATES = 4_000  # a witness needs dense Jacobians
_ROUNDS_PER_SECOND = 0.4  # of the time limit; the count, not the clock, ends a small search
_MOST_ROUNDS = 2_000
_METHODS = {"two_orbits": "two orbits", "repelling": "repelling orbit", "escape": "escaping run"}


def certify(
    net: Network,
    *,
    input: Any = None,
    input_range: Any = None,
    tighten: bool = False,
    time_limit: float = 30,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
) -> Verdict:
    """Decide whether `net` forgets its start, for every input sequence in a box.

    `input` is one constant vector, and takes the place of `input_range`: (low, high), scalars or
    one for each channel and possibly infinite, or a `Box`. By default it is `net.input_range`.
    The first proof found is returned; `tighten` goes on to the smallest rate. A longer
    `time_limit`, in seconds, also makes the search for a witness wider. `progress` is told of each
    stage.
    """
    box = input_box(net, input, input_range)
    budget = Budget.lasting(arguments.time_limit(time_limit))
    tell = progress or (lambda _: None)
    return decide(net, box, budget, tighten=tighten, seed=arguments.seed(seed), tell=tell)


def decide(
    net: Network, box: Box, budget: Budget, *, tighten: bool, seed: int, tell: Callable[[str], None]
) -> Verdict:
    """`certify`, on checked arguments. The budget's work sets how wide the search is."""
    one = partial(_decide_one, box=box, tighten=tighten, seed=seed, tell=tell)
    if net.as_run is net:
        return one(net, budget)
    # The plug-in's curves go first, since a witness on them is one that a user can hear.
    as_run = one(net.as_run, budget.part(0.6, work=0.6))
    exact = as_run if as_run.status == Status.UNSTABLE else one(net, budget.part(1.0, work=0.4))
    return _with_both_curves(net, exact, as_run)


def _with_both_curves(net: Network, exact: Verdict, as_run: Verdict) -> Verdict:
    box = exact.box
    if isinstance(exact.proof, Witness):
        return refuted(box, Refutation(exact.proof, verify(net, exact.proof)))
    if isinstance(exact.proof, Certificate) and isinstance(as_run.proof, Certificate):
        return certified_with_both(net, exact.proof, as_run.proof)
    if as_run.proof is not None:
        known = "it is stable with the fast tanh of NAM's plug-in, but with exact tanh"
        return replace(exact, reason=f"{known} {exact.reason}")
    known = "it is stable with exact tanh, but " if exact.proof else ""
    return replace(as_run, reason=f"{known}with the fast tanh of NAM's plug-in {as_run.reason}")


def certified_with_both(net: Network, exact: Certificate, as_run: Certificate) -> Verdict:
    """The verdict on a network from its own certificate and one on `net.as_run`."""
    constant = exact.constant and as_run.constant and max(exact.constant, as_run.constant)
    both = replace(exact, fast_tanh=as_run, constant=constant)
    attempt = Attempt(both, max(exact.rate, as_run.rate), both.method, verify(net, both))
    verdict = certified(both.box, attempt)
    return replace(verdict, reason=verdict.reason + BOTH_CURVES)


def _decide_one(
    net: Network, budget: Budget, box: Box, tighten: bool, seed: int, tell: Callable[[str], None]
) -> Verdict:
    prover = Prover(net, box, 1.0, tighten=False)
    tell("Trying the quick stability tests")
    attempt = prover.attempt(budget, thorough=False)
    if attempt.certificate is None:
        refuter = Refuter(net, box, seed, tell)
        if found := refuter.quickly(budget.part(0.6)):
            return refuted(box, found)
        tell("Optimising a quadratic certificate")
        attempt = prover.attempt(budget.part(0.6), thorough=True)
        if attempt.certificate is None:
            if found := refuter.thoroughly(rounds_in(budget), budget, persist=True):
                return refuted(box, found)
            out_of_time = budget.expired or not has_time_for_a_witness(net, budget)
            return _undecided(net, box, attempt, out_of_time=out_of_time)
    if tighten:
        tell("Tightening the rate")
        tighter = Prover(net, box, 1.0, tighten=True).attempt(budget, thorough=True)
        attempt = tighter if tighter.certificate and tighter.nearest < attempt.nearest else attempt
    return certified(box, attempt)


def rounds_in(budget: Budget) -> int:
    """How many rounds may bring a search no nearer to a witness before it gives up."""
    return math.ceil(min(budget.seconds * _ROUNDS_PER_SECOND, _MOST_ROUNDS))


class Refuter:
    """Looks for the witness that matters most: at rest, then constant, then of short period.

    The seed varies only the search for periodic inputs, and extra starts at a lone input.
    """

    def __init__(self, net: Network, box: Box, seed: int, tell: Callable[[str], None]) -> None:
        self._space, self._seed, self._tell = SearchSpace(net, box, 0), seed, tell

    def quickly(self, budget: Budget) -> Refutation | None:
        return self._first(self._constants(budget), budget)

    def thoroughly(
        self, rounds: int, budget: Budget, *, persist: bool = False
    ) -> Refutation | None:
        """Climb for about `rounds` rounds; with `persist`, on while that pays and work is left."""
        parts = (
            self._more_constants(rounds, budget, persist),
            self._periods(rounds, budget, persist),
        )
        return self._first(chain(*parts), budget)

    def at_constants(self, rounds: int, budget: Budget, *, persist: bool) -> Refutation | None:
        """The first part of `thoroughly`, which no seed changes unless there is one input."""
        return self._first(self._more_constants(rounds, budget, persist), budget)

    def at_periods(self, rounds: int, budget: Budget, *, persist: bool) -> Refutation | None:
        """The second part."""
        return self._first(self._periods(rounds, budget, persist), budget)

    def _first(self, outcomes: Iterator[Refutation | None], budget: Budget) -> Refutation | None:
        net = self._space.net
        if net.state_size > MAX_REFUTED_STATES or budget.expired:
            return None
        if not has_time_for_a_witness(net, budget):
            return None
        for found in outcomes:
            if found or budget.expired:
                return found
        return None

    def _constants(self, budget: Budget) -> Iterator[Refutation | None]:
        self._tell("Looking for a second or a repelling equilibrium at rest")
        yield refute_at(self._space, self._space.rest, budget)
        yield refute_on_line(self._space.net, self._space.rest, budget)
        yield refute_neutral(self._space, budget, at_rest=True)
        if not self._space.is_point:
            self._tell("Looking for a constant input that latches or oscillates")
            yield refute_constant(self._space, budget)
            yield refute_neutral(self._space, budget, at_rest=False)

    def _more_constants(
        self, rounds: int, budget: Budget, persist: bool
    ) -> Iterator[Refutation | None]:
        space = self._space
        yield refute_cycle(space, budget)
        if space.is_point:
            self._tell("Looking for equilibria from more starts")
            for number in range(1 + rounds // 16):
                own = space.seeded(self._seed, number) if number else space
                yield refute_at(own, space.rest, budget, effort=4)
            return
        self._tell("Looking more closely at constant inputs")
        yield refute_at_jumps(space, budget)
        yield from climb_constants(space, rounds, budget, persist=persist)

    def _periods(self, rounds: int, budget: Budget, persist: bool) -> Iterator[Refutation | None]:
        if self._space.is_point:
            return
        self._tell("Looking for a periodic input")
        outcomes = climb_periodic(self._space, self._seed, rounds, budget, persist=persist)
        for number, found in enumerate(outcomes, 1):
            yield found
            self._tell(f"Looking for a periodic input (round {number} done)")


def certified(box: Box, attempt: Attempt) -> Verdict:
    rate = attempt.nearest
    reason = (
        f"any two runs close in at a rate of at most {at_most(rate)} a step"
        if rate < 1
        else "any two runs converge, though at no geometric rate"
    )
    proof, claim = attempt.certificate, attempt.claim
    return Verdict(Status.STABLE, box, attempt.method, reason, proof, claim, rate, rate)


def refuted(box: Box, found: Refutation) -> Verdict:
    witness, claim = replace(found.witness, box=box), found.claim.on(box)
    advice = [
        "If it should forget its start, `rnnstab repair` removes such faults and keeps the "
        "outputs; `rnnstab stabilize` changes more, and gives a proof."
    ]
    if not (witness.inputs == box.nearest_zero).all():
        advice.insert(0, "If real inputs never look like the witness, check a narrower range.")
    reason, method = claim.text.removeprefix("unstable: "), _METHODS[witness.kind]
    return Verdict(Status.UNSTABLE, box, method, reason, witness, claim, advice=tuple(advice))


def _undecided(net: Network, box: Box, attempt: Attempt, *, out_of_time: bool) -> Verdict:
    nearest = attempt.nearest if math.isfinite(attempt.nearest) else None
    if nearest is None:
        proving = "no test bounds its gain, since a gate can keep a state's whole value"
    elif nearest < 1.001:
        proving = (
            f"the best test ({attempt.method}) came within 0.001 of the rate 1 that it must beat"
        )
    else:
        proving = (
            f"the best test ({attempt.method}) gave a rate of {nearest:.4g}, and needs below 1"
        )
    if net.state_size > MAX_REFUTED_STATES:
        refuting = f"witnesses are sought only up to {MAX_REFUTED_STATES:,} states"
    else:
        refuting = "no witness of instability was found" + (" in the time" if out_of_time else "")
    advice = [
        "Raise the time limit, or change the seed, to search further.",
        "`rnnstab stabilize` finds the nearest network that can be proved stable.",
    ]
    if not box.is_point:
        advice.insert(0, "Try a narrower input range, or one constant input.")
    reason = f"{proving}; {refuting}"
    return Verdict(
        Status.UNDECIDED,
        box,
        attempt.method,
        reason,
        nearest=nearest,
        advice=tuple(advice),
        assumptions=net.assumptions,
    )
