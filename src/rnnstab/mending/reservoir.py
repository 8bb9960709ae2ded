"""The largest multiple of a reservoir's recurrent matrix that is proved stable."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rnnstab import arguments, arrays
from rnnstab.errors import InputError
from rnnstab.intervals import Interval
from rnnstab.intervals.rounding import above
from rnnstab.mending.nearest import refuse_hopeless
from rnnstab.mending.proving import Goal, Proved, verdict_on
from rnnstab.networks import Elman, Network, RateRNN
from rnnstab.program.evaluation import enclose_step
from rnnstab.proofs import Certificate
from rnnstab.search import Verdict
from rnnstab.search.prove.prover import Scalings

SEARCH_RANGE = 1e6  # times the scale that a norm bound proves
MOST_ENTRY_STEPS = 10_000  # for runs to reach the proof's region
FINEST_TOL = 1e-6
SMALL, STRETCH = 64, 0.04  # units; and how far past the last proof a larger one's scaling is fitted


@dataclass(frozen=True, eq=False)
class Scaled:
    """`network` has the matrix `scale * W`, and `verdict` proves it stable.

    `unproved` is the next larger scale that was tried; it may well be stable too. It is infinite if
    every scale tried was proved.
    """

    scale: float
    unproved: float
    network: Elman | RateRNN
    verdict: Verdict

    @cached_property
    def spectral_radius(self) -> float:
        """That of the scaled matrix, measured: the setting that reservoir libraries ask for."""
        return float(np.abs(np.linalg.eigvals(arrays.dense(self.network.W))).max())

    def washout(self, tol: float = 1e-6) -> int | None:
        """A proved number of steps after which the start changes no state by more than `tol`.

        It holds for every input sequence in the range, and all starts with entries in [-1, 1].
        None means that the proof gives no such number. Ask `largest_scale` for a `rate`.
        """
        tol = arguments.positive(tol, "tol")
        proof, ones = self.verdict.proof, np.ones(self.network.state_size)
        assert isinstance(proof, Certificate)
        (layer,), (region,) = proof.layers, proof.regions(self.network)
        if layer.rate >= 1 or (norm := layer.metric.norm) is None:
            return None
        runs = Interval(-ones, ones)
        for entry in range(MOST_ENTRY_STEPS):
            if runs.within(region.states).all():
                gap = norm.length(above(runs.high - runs.low, 1)) * norm.reach()
                excess = math.log(max(gap.max(), tol)) - math.log(tol)
                steps = excess / -math.log(max(layer.rate, 1e-300))
                # The extra step covers the rounding of this line.
                return entry + math.ceil(steps * (1 + 1e-9)) + 1 if steps < math.inf else None
            runs = enclose_step(region.program, runs, region.inputs)
        return None

    def __str__(self) -> str:
        return f"W times {self.scale!r} is proved {self.verdict}."


def largest_scale(
    net: Network,
    *,
    leak: Any = None,
    input_range: Any = None,
    rate: float | None = None,
    tol: float = 0.01,
    time_limit: float = 30,
) -> Scaled:
    """The largest s, to a share `tol`, for which `net` with the matrix `s * W` is proved stable.

    `leak` replaces the network's own. By default any rate below 1 will do, which is the echo state
    property on `input_range`. `time_limit` is for each search for a proof.
    """
    box = arguments.input_box(net, None, input_range)
    if not isinstance(net, Elman | RateRNN):
        raise InputError(f"A reservoir is an Elman or rate network, not {net!r}. Use stabilize.")
    reservoir = net if leak is None else net.replace(leak=leak)
    tol = arguments.between(tol, "tol", FINEST_TOL, 1, below=True)
    target = 1.0 if rate is None else arguments.rate(rate)
    goal = Goal(box.interval, target, arguments.time_limit(time_limit))
    refuse_hopeless(reservoir, goal)
    sizes = abs(reservoir.W)
    norm = math.sqrt(sizes.sum(axis=0).max() * sizes.sum(axis=1).max())
    if not norm:
        raise InputError("W is all zeros, so every scale gives the same stable network.")
    safe = 0.5 / (norm * float(np.max(reservoir.activation.slope_bound)))

    def at(scale: float, thorough: bool) -> Proved | None:
        # A proof on relaxed ranges would give no washout.
        scaled = reservoir.replace(W=reservoir.W * scale)
        return goal.search(scaled, thorough=thorough, relaxing=False, scalings=scalings)

    low, scalings = safe, Scalings()
    while (best := at(low, False)) is None:
        if (low := low / 4) < safe / SEARCH_RANGE:
            raise InputError(
                "No scale could be proved. Try a rate nearer 1 or a longer time limit."
            )

    def climb(
        low: float, best: Proved, growth: float, thorough: bool
    ) -> tuple[float, float, Proved]:
        high = math.inf
        while high > low * (1 + tol) and low < safe * SEARCH_RANGE:
            scale = min(low * growth, math.sqrt(low * high))
            found = at(scale, thorough)
            low, high, best = (scale, high, found) if found else (low, scale, best)
            growth = min(growth**1.5, 4.0)
        return low, high, best

    # The quick tests come within a few percent, so the slow search only has that far to go.
    low, high, best = climb(low, best, 2.0, False)
    if reservoir.state_size <= SMALL:
        low, high, best = climb(low, best, 1 + 3 * tol, True)
    # All that it adds for a large one is a scaling of the units, which serves quick tests as well.
    while reservoir.state_size > SMALL and high < math.inf:
        if found := at(scale := low * (1 + STRETCH), True):
            low, best = scale, found
        low, high, best = climb(low, best, 1 + 2 * tol, False)
        if not found:
            break
    assert isinstance(best.layer, Elman | RateRNN)
    return Scaled(low, high, best.layer, verdict_on(best.layer, box, [best]))
