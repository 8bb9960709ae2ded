"""`check`: the verdict on a network, then the measurements that say what it means."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from rnnstab.dynamics.runs import Budget
from rnnstab.dynamics.settling import settle
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network, arrays
from rnnstab.proofs import Box, Certificate, Witness, forgetting_steps, input_box
from rnnstab.report.driving import bounded, drive, read_data
from rnnstab.report.result import Report
from rnnstab.search import Verdict, certify, prove_local
from rnnstab.search.deciding import checked_time_limit

if TYPE_CHECKING:
    from rnnstab.dynamics.basins import Basin
    from rnnstab.dynamics.steering import Trigger

# A higher time limit buys longer measurements, up to this many seconds.
_MOST_USEFUL_TIME = 3600.0


@quiet
def check(
    net: Network,
    *,
    input: ArrayLike | None = None,
    input_range: Any = (-1, 1),
    rest_input: ArrayLike | None = None,
    data: Any = None,
    tol: float = 1e-6,
    time_limit: float = 30,
    sample_rate: float | None = None,
    tighten: bool = False,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Decide whether `net` is stable, and measure its rest state, warm-up and memory.

    input, input_range, tighten, seed, progress
        As for `certify`.
    rest_input
        The constant input at rest. By default it is `input`, else the box's point nearest zero.
    data
        Typical inputs, (steps, input_size), or a CSV, `.npy` or sound file of them. Without it,
        memory and the Lyapunov exponent are measured under uniform noise in the box.
    tol
        How near two states must be, in the max norm, to count as the same.
    time_limit
        Seconds for everything. The verdict may take most of them.
    sample_rate
        Steps a second. By default it is the network's, else that of a sound file in `data`.
    """
    began = time.monotonic()
    box = input_box(net, input, input_range)
    u = box.nearest_zero if rest_input is None else input_box(net, rest_input, None).low
    tol, time_limit = _positive(tol, "tol"), checked_time_limit(time_limit)
    samples, data_rate, notes = (None, None, ()) if data is None else read_data(data, net, box)
    rate = net.sample_rate if sample_rate is None else _positive(sample_rate, "The sample rate")
    if rate and data_rate and rate != data_rate:
        notes += (
            f"The data is at {data_rate:g} Hz, the model at {rate:g} Hz; it was not resampled.",
        )
    tell = progress or (lambda sentence: None)
    whole = Budget(min(time_limit, _MOST_USEFUL_TIME), began + time_limit)

    def decide(where: Box, share: float, tighten: bool) -> Verdict:
        limit = max(whole.part(share).remaining, 1e-3)
        return certify(
            net, input_range=where, tighten=tighten, time_limit=limit, seed=seed, progress=progress
        )

    verdict = decide(box, 0.8, tighten)
    verdict, at_rest = _verdicts(verdict, u, lambda point: decide(point, 0.25, False))
    rng, certificate = np.random.default_rng(seed), at_rest.proof
    proved = isinstance(certificate, Certificate)

    tell("Running to the rest state")
    settling = settle(net, u, tol=tol, budget=whole.part(0.3, work=0.1), unique=proved)
    rest, local, bound, basin = settling.state, None, None, None
    if isinstance(certificate, Certificate) and settling.warmup_steps is not None:
        if whole.part(0.3).affords_eigenvalues(net.state_size):
            bound = forgetting_steps(net, certificate, net.reset_state, tol, u)
    eigenvalues = None
    if rest is not None and whole.part(0.3).affords_eigenvalues(net.state_size):
        eigenvalues = np.linalg.eigvals(net.jacobian(rest, u))
        if np.abs(eigenvalues).max() < 1 and whole.part(0.3).affords_eigenvalues(len(rest), 2):
            tell("Proving that the rest state attracts")
            local = prove_local(net, rest, u)

    tell("Measuring the memory and the Lyapunov exponent")
    driven = drive(net, box, samples, tol, whole.part(0.5 if data is None else 0.8, work=0.02), rng)

    if rest is not None and not proved:
        from rnnstab.dynamics import basins

        tell("Trying random starts")
        warmup, budget = settling.warmup_steps or 0, whole.part(0.4, work=0.04)
        basin = basins.basin(net, u, rest, tol=tol, warmup=warmup, budget=budget, rng=rng)

    trigger = None
    for hold, hints in _leads(u, verdict, at_rest, basin) if net.input_size else ():
        if trigger is None and not whole.expired:
            tell("Looking for an input that leads to another attractor")
            reach = input_box(net, None, input_range) if box.is_point else box
            trigger = _trigger(net, hold, hints, reach, whole.part(0.9, work=0.1), rng)

    return Report(
        network=net,
        verdict=verdict,
        at_rest=at_rest,
        rest_input=u,
        tol=tol,
        settling=settling,
        proved_warmup=bound,
        local=local,
        eigenvalues=eigenvalues,
        basin=basin,
        driven=driven,
        trigger=trigger,
        sample_rate=rate or data_rate,
        notes=(*net.notes, *notes),
        seconds=time.monotonic() - began,
    )


def _positive(value: Any, name: str) -> float:
    number = arrays.number(value, name)
    if number <= 0:
        raise InputError(f"{name} must be positive, not {number:g}.")
    return number


def _verdicts(
    verdict: Verdict, u: Array, decide: Callable[[Box], Verdict]
) -> tuple[Verdict, Verdict]:
    """The verdicts for the box and for the rest input, each using what the other has proved."""
    box, point, proof = verdict.box, Box(low=u, high=u), verdict.proof
    inside = box.holds(u)
    if inside and box.is_point:
        return verdict, verdict
    covers_rest = inside and isinstance(proof, Certificate)
    if covers_rest or (isinstance(proof, Witness) and (proof.inputs == u).all()):
        return verdict, dataclasses.replace(verdict, box=point)
    at_rest = decide(point)
    if inside and isinstance(at_rest.proof, Witness):
        return dataclasses.replace(at_rest, box=box), at_rest
    return verdict, at_rest


def _leads(
    u: Array, verdict: Verdict, at_rest: Verdict, basin: Basin | None
) -> Iterator[tuple[Array, Array]]:
    """Inputs under which there may be several attractors, with states near the others."""
    hints = [at_rest.proof.states] if isinstance(at_rest.proof, Witness) else []
    if basin is not None and len(basin.others):
        hints.append(basin.others[:2])
    if hints:
        yield u[None], np.concatenate(hints)
    if isinstance(verdict.proof, Witness) and not (verdict.proof.inputs == u).all():
        yield verdict.proof.inputs, verdict.proof.states


def _trigger(
    net: Network, hold: Array, hints: Array, reach: Box, budget: Budget, rng: np.random.Generator
) -> Trigger | None:
    from rnnstab.dynamics.steering import find_trigger

    reach = bounded(reach)
    low, high = np.minimum(reach.low, hold.min(axis=0)), np.maximum(reach.high, hold.max(axis=0))
    return find_trigger(net, hold, hints, low, high, budget=budget, rng=rng)
