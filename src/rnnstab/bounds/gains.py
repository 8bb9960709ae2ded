"""Proved bounds on the incremental gain from a network's input to its output.

Two runs start from one state in a certificate's region, under different inputs in its box. Their
gaps e, du and dy obey a linear system whose matrices are average Jacobians over the region, which
is convex and is never left. The l2 gain bounds `|dy| / |du|` over all steps and channels, and the
peak gain `max |dy| / max |du|`. There are five arguments, by the `metric`:

- `Quadratic`, l2: `V(e') + |dy|² / upper² <= V(e) + |du|²`, which is summed over the steps. It is
  the quadratic certificate's inequality, with one more block of channels from dy to du.
- `Quadratic`, peak: `V(e') <= rate² V(e) + |du|²`, so V stays below `inputs / (1 - rate²)`.
- `MaxNorm`, peak: gaps within its weights stay within them, while inputs differ by at most 1.
- `MaxNorm`, l2: in that norm the whole network is one filter `1 / (1 - rate)`.
- None, either norm: in the certificate's own norms each layer is a filter `1 / (1 - rate)`.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rnnstab.box import Box
from rnnstab.encoding import digest
from rnnstab.intervals import Array, Ball, Interval
from rnnstab.intervals.rounding import above, down, quiet
from rnnstab.networks import Network
from rnnstab.networks.ends import end_assumptions
from rnnstab.phrases import at_most
from rnnstab.program.differentials import enclose_jacobian
from rnnstab.program.evaluation import enclose, enclosed_result
from rnnstab.program.operations import Builder, Value, trace
from rnnstab.program.rewriting import inline
from rnnstab.proofs.fields import finite, number, require
from rnnstab.proofs.proof import EXACT_CURVES, Claim, Proof, Status
from rnnstab.proofs.stable.certificate import Certificate
from rnnstab.proofs.stable.constants import Layer, received
from rnnstab.proofs.stable.gain import Gains, MaxNorm
from rnnstab.proofs.stable.quadratic import Loop, Quadratic, linear_system
from rnnstab.proofs.stable.regions import side_by_side

NORMS = ("l2", "peak")


@dataclass(frozen=True, eq=False, repr=False)
class GainBound(Proof):
    """From one start in the `certificate`'s region, the gain in this `norm` is at most `upper`.

    `readout` is a hash of what the network's fingerprint leaves out: its output and reset state.
    """

    readout: str
    certificate: Certificate
    norm: str
    upper: float
    metric: Quadratic | MaxNorm | None = None
    rate: float | None = None

    @property
    def box(self) -> Box:
        return self.certificate.box

    @property
    def region(self) -> Box:
        return self.certificate.region

    @property
    def method(self) -> str:
        return "the certificate's rate" if self.metric is None else self.metric.method

    def check(self, net: Network) -> Claim:
        same = isinstance(self.readout, str) and self.readout == readout_hash(net)
        require(same, "it is about another readout, or another reset state")
        require(type(self.certificate) is Certificate, "it holds no certificate")
        require(isinstance(self.norm, str) and self.norm in NORMS, "its norm is unknown")
        upper = number(self.upper, "bound", 0.0, sys.float_info.max)
        stable, layers = self.certificate.checked(net)
        self.certificate.check_region(layers)
        shown = Passage(net, self.box, layers).bound(self.norm, self.metric, self.rate, upper)
        require(shown <= upper, f"the gain is bounded by {shown:.9g}, where {upper:.9g} is claimed")
        text = (
            f"stable for {self.box}, with an incremental {self.norm} gain of at most "
            f"{at_most(upper)} from any start in its region"
        )
        return Claim(Status.STABLE, "gain", stable.rate, text, self.box, gain_assumptions(net))

    def __repr__(self) -> str:
        return f"GainBound({self.box}, {self.norm} gain at most {at_most(self.upper)})"


def gain_assumptions(net: Network) -> tuple[str, ...]:
    """What a gain takes for granted, beyond the network's own `assumptions`."""
    clauses = (*end_assumptions(net), *[EXACT_CURVES] * (net.as_run is not net))
    return tuple(clause for clause in clauses if clause not in net.assumptions)


def readout_hash(net: Network) -> str:
    return digest([net.output_program, net.reset_state])


class Passage:
    """A step and its output over a region, as one program from (x, u) to (x', y)."""

    def __init__(self, net: Network, box: Box, layers: Sequence[Layer]) -> None:
        def equations(ops: Builder, both: Value, _: Value) -> list[Value]:
            u = both[net.state_size :]
            state = inline(ops, net.program, [both[: net.state_size]], u)
            return [*state, *inline(ops, net.output_program, state, u)]

        self.net, self.inputs, self.layers = net, box.interval, layers
        self.varying = box.low < box.high  # inputs that are held cannot differ
        self.states = side_by_side([layer.region.states for layer in layers])
        self.program = trace(equations, net.state_size + net.input_size, 0)
        both = side_by_side([self.states, self.inputs])
        self.registers = enclose(self.program, both, Interval.everything(0))

    @cached_property
    def gains(self) -> Gains:
        return Gains(self.program, self.registers)

    @cached_property
    def system(self) -> Loop:
        """Rows for x', and for the channels and then y. Columns for x, the channels and then u."""
        size, (results, channels) = self.net.state_size, linear_system(self.program, self.registers)
        inputs = size + np.flatnonzero(self.varying)
        columns = np.r_[:size, self.program.state_size : results.shape[1], inputs]
        return Loop(results[:size][:, columns], _stacked(channels, results[size:])[:, columns])

    @quiet
    def bound(self, norm: str, metric: object, rate: object, claimed: float) -> float:
        """The bound that this evidence shows. Only the l2 inequality depends on `claimed`."""
        if type(metric) is Quadratic:
            own = number(rate, "rate", 0.0, 1.0)
            shown = (
                self._dissipated(metric, own, claimed) if norm == "l2" else self._peak(metric, own)
            )
        else:
            require(rate is None, "it holds parts of another kind")
            if type(metric) is MaxNorm:
                shown = self._kept(metric) if norm == "peak" else self._smoothed(metric)
            else:
                require(metric is None, "its metric is of no known kind")
                shown = self._filtered(norm)
        return float(np.fmin(shown, np.inf))

    def _fits(self, metric: Quadratic, rate: float, outputs: Ball) -> None:
        """The inequality, with `outputs` and the inputs padded to one more block of channels."""
        (states, rows), inputs = self.system, int(self.varying.sum())
        count, extra = rows.shape[0] - self.net.output_size, max(inputs, outputs.shape[0])
        multipliers = np.append(finite(metric.multipliers, "multipliers", count), np.ones(extra))
        size, width = states.shape
        whole = Ball.zeros((size + count + extra,) * 2)
        whole[: size + count + outputs.shape[0], :width] = _stacked(states, rows[:count], outputs)
        fits = Quadratic(metric.P, multipliers).fits(Loop(whole[:size], whole[size:]), rate)
        require(fits, "its matrix inequality does not hold")

    def _dissipated(self, metric: Quadratic, rate: float, gain: float) -> float:
        require(gain > 0, "its matrix inequality does not hold")
        outputs = self.system.channels[-self.net.output_size :]
        self._fits(metric, rate, outputs * Ball.of(Interval.of(np.ones(1)) / gain))
        return gain

    def _peak(self, metric: Quadratic, rate: float) -> float:
        self._fits(metric, rate, self.system.channels[:0])
        return self.peak_within(metric, rate)

    @quiet
    def peak_within(self, metric: Quadratic, rate: float) -> float:
        """The peak gain, given the inequality."""
        net, reach, varying = self.net, metric.reach(), self.varying[None] * 1.0
        if not np.isfinite(reach).all():
            return math.inf
        level = Interval.of(self.varying.sum()) / (1.0 - Interval.of(rate) * rate)
        # For any Z, J e is Zᵀ P e, which Cauchy and Schwarz bound, plus (J - Zᵀ P) e.
        after = enclosed_result(self.program, self.registers)[: net.state_size].meet(self.states)
        J = enclose_jacobian(net.output_program, after, self.inputs)
        Z = np.linalg.solve(metric.P, J.middle.T).T.astype(np.float64)
        seen = Ball.of(Z) @ metric.P
        lengths = np.sqrt(((seen * Z) @ np.ones((net.state_size, 1))).magnitude[:, 0])
        rest = above((J - seen).magnitude @ reach, net.state_size)
        direct = Gains(net.output_program, enclose(net.output_program, after, self.inputs))
        through = direct(np.zeros((1, net.state_size)), varying)[0]
        return float(above((lengths + rest) * np.sqrt(level.high) + through, 5).max())

    def _kept(self, metric: MaxNorm) -> float:
        gaps = finite(metric.weights, "weights", self.net.state_size)
        require((gaps >= 0).all(), "its weights are negative")
        after = self.gains(np.append(gaps, self.varying)[None])[0]
        require((after[: len(gaps)] <= gaps).all(), "gaps may grow past its weights")
        return float(after[len(gaps) :].max())

    def _smoothed(self, metric: MaxNorm) -> float:
        gaps, size = finite(metric.weights, "weights", self.net.state_size), self.net.state_size
        require((gaps > 0).all(), "its weights are not all positive")
        own = self.gains(np.append(gaps, 0.0 * self.varying)[None])[0]
        driven = self.gains(np.append(0.0 * gaps, self.varying)[None])[0]
        rate, push = metric.length(own[:size]), metric.length(driven[:size])
        require(rate < 1, "gaps do not shrink in its norm")
        return _length(above(own[size:] * (push / down(1.0 - rate)) + driven[size:], 3))

    def _filtered(self, norm: str) -> float:
        """Each source is a signal of size 1 times a vector of gaps; a sum's size is at most the
        sum of the sizes. The first source is the input, and each layer adds its own state.
        """
        net, size = self.net, self.net.state_size
        sources = [(np.zeros((1, size)), self.varying[None] * 1.0)]
        for index, (layer, span) in enumerate(zip(self.layers, net.spans, strict=True)):
            metric = layer.metric.norm
            if metric is None or layer.rate >= 1:
                return math.inf
            earlier = [other.region.states for other in self.layers[:index]]
            gains, still = Gains.on(layer.region), np.zeros((1, span.stop - span.start))
            links = (received(net, earlier, self.inputs, x[:, : span.start], u) for x, u in sources)
            push = sum(metric.length(gains(still, link)) for link in links)
            gaps = np.zeros((1, size))
            length = above(push / down(np.array(1.0 - layer.rate)), len(sources) + 1)
            gaps[:, span] = above(length * metric.reach(), 1)
            sources.append((gaps, np.zeros((1, net.input_size))))
        output = Gains(net.output_program, enclose(net.output_program, self.states, self.inputs))
        gaps = above(np.sum([output(x, u)[0] for x, u in sources], axis=0), len(sources))
        return float(gaps.max()) if norm == "peak" else _length(gaps)


def _length(gaps: Array) -> float:
    return float(above(np.sqrt(above(gaps @ gaps, len(gaps))), 1))


def _stacked(*balls: Ball) -> Ball:
    return Ball(np.vstack([b.middle for b in balls]), np.vstack([b.radius for b in balls]))
