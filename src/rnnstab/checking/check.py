"""`check`: the verdict on a network, and the measurements that say what it means."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from rnnstab import arguments, arrays
from rnnstab.budget import Budget, Stopwatch
from rnnstab.checking.driving import bounded, drive
from rnnstab.checking.examination import Examination
from rnnstab.checking.result import Report
from rnnstab.checking.severities import Signs
from rnnstab.checking.subjects import flattened, inputs_of, with_data
from rnnstab.data import is_audio, knobs, open_data, read_data
from rnnstab.dynamics.measure.arithmetic import chosen_arithmetics, measure_arithmetics
from rnnstab.dynamics.measure.rollouts import split_data
from rnnstab.dynamics.measure.settling import (
    settle,
    with_only_equilibrium,
)
from rnnstab.dynamics.measure.use import Questions
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.proofs import Box, Certificate, Status, Witness
from rnnstab.running.long_runs import Model
from rnnstab.running.streams import Stream
from rnnstab.search import Verdict

if TYPE_CHECKING:
    from rnnstab.checking.unmeasured import BlockReport
    from rnnstab.formats import Keywords

# Measurements are planned for the time limit, within these bounds; the deadline still ends them.
_LEAST_PLANNED, _MOST_PLANNED = 10.0, 3600.0
_FOR_ROLLOUTS = 0.25
# Of the time left, for the rest state and then the memory. A stream's steps are dear, and its
# findings nearly all come from aging, which follows.
_SHARES, _STREAM_SHARES = (0.25, 0.3), (0.1, 0.17)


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
    exam = Examination(model, u, tol, budget, seed, tell, composite, samples)
    run, audio = exam.net, is_audio(model, rate)
    reach = _reach(model, box, input_range)

    # Measurements come first. Their work is planned, whereas a search takes all that it is given.
    resting, driving = _SHARES if isinstance(model, Network) else _STREAM_SHARES
    exam.tell("Running to the rest state")
    settling = settle(run, u, tol=tol, budget=budget.part(resting, work=0.1))
    span = exam.output_span(settling)
    exam.tell("Measuring the memory and the Lyapunov exponent")
    driven = drive(run, box, samples, settling, tol, budget.part(driving, work=0.02), exam.rng)
    use = exam.use(box, reach, samples, asked, driven.merging.memory_steps)
    exam.tell("Trying other arithmetics")
    rounding = exam.budget.part(0.25, work=0.05)
    effects = measure_arithmetics(model, names, use.reference.samples, u, rounding)
    near = exam.near_rest(settling, box)

    verdict = exam.decide(box, 0.8, tighten=tighten)
    at_rest = _carried_to(u, verdict)
    if at_rest is None:
        at_rest = exam.decide(Box(low=u, high=u), 0.25)
    certificate = at_rest.proof if isinstance(at_rest.proof, Certificate) else None
    if certificate is not None and settling.state is None:
        settling = with_only_equilibrium(run, u, settling, exam.budget.part(0.3, work=0.1))
        near = exam.near_rest(settling, box)
    proved_warmup = (
        exam.proved_warmup(settling, certificate) if near.warmup is None else near.warmup
    )
    stable = exam.stable_amplitude(near, verdict)

    basin = None if certificate is not None else exam.random_starts(settling)
    at_rest = exam.with_second_rest_state(at_rest, settling, basin)
    if isinstance(at_rest.proof, Witness) and box.holds(u):
        verdict = at_rest.on(box)  # no witness matters more than this one
    found = exam.severities(Signs(verdict, at_rest, settling, basin), reach, given, pauses=audio)
    verdict = exam.with_latch_at_rest(verdict, found)
    margin = exam.margin(near, stable, verdict)

    return Report(
        network=model,
        verdict=verdict,
        at_rest=at_rest,
        rest_input=u,
        tol=tol,
        settling=settling,
        output_span=span,
        proved_warmup=proved_warmup,
        offset_is_proved=near.reached or proved_warmup is not None,
        local=near.local,
        margin=margin,
        eigenvalues=near.eigenvalues,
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
        out_of_time=(*use.out_of_time, *exam.out_of_time),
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
