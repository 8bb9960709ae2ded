"""`gain`: how much a change in the input can change the output, from above and from below."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rnnstab import arguments
from rnnstab.bounds.gains import NORMS, GainBound, gain_assumptions
from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.proofs import Claim
from rnnstab.running.long_runs import Feed, affordable_steps, chunks, follow, mix, playing
from rnnstab.search.prove.gains import bound_gain
from rnnstab.search.prove.prover import Prover
from rnnstab.search.refute.search_space import SearchSpace

_LEVELS = 17  # constant inputs around which the response is measured
_NUDGE = 1e-4  # of a channel's range: small enough to be linear, and far above rounding
_FIRST_STEPS, _MOST_STEPS, _MOST_NUMBERS = 64, 2**16, 2**23
_DIED_OUT = 1e-4  # the share of an impulse response that may lie in its last quarter
_TONE_LENGTH = 48  # times the response's mean delay, which loses a few parts in a thousand
_SEARCH_SHARE = 0.7  # of the time limit, for the upper bound


class Attained(NamedTuple):
    ratio: float
    start: Array
    inputs: Array


@dataclass(frozen=True, eq=False, repr=False)
class Gain:
    """The incremental gain in `norm`, for inputs in `box`, is between `lower` and `upper`.

    `upper` is proved by `proof`, from any start in `proof.region`; with no proof it is inf, and
    `reason` says why. `lower` is measured when first asked for: it is the ratio of the two runs
    from `start` under the two `inputs`, of shape (2, steps, input_size).
    """

    network: Network
    norm: str
    box: Box
    reason: str
    proof: GainBound | None = None
    claim: Claim | None = None
    _seconds: float = field(default=30.0, kw_only=True)
    _seed: int = field(default=0, kw_only=True)

    @property
    def upper(self) -> float:
        return math.inf if self.proof is None else self.proof.upper

    @property
    def lower(self) -> float:
        return self._attained.ratio

    @property
    def start(self) -> Array:
        return self._attained.start

    @property
    def inputs(self) -> Array:
        return self._attained.inputs

    @property
    def assumptions(self) -> tuple[str, ...]:
        return (*self.network.assumptions, *gain_assumptions(self.network))

    @cached_property
    def _attained(self) -> Attained:
        region = None if self.proof is None else self.proof.region
        space = SearchSpace(self.network, self.box, self._seed)
        return _Prober(space, region, Budget.lasting(self._seconds)).attain(self.norm)

    def __str__(self) -> str:
        from rnnstab.report.text.gains import gain_text

        return gain_text(self)

    def __repr__(self) -> str:
        return f"Gain({self.norm}, upper={self.upper:.6g})"


def gain(
    net: Network,
    norm: str = "l2",
    *,
    input_range: Any = None,
    time_limit: float = 30,
    seed: int = 0,
) -> Gain:
    """Bound how far two runs' outputs differ, over how far their inputs do, from one start.

    `norm` is "l2", the root of the sum of squares over all steps and channels, or "peak", the
    largest entry. `input_range` is as for `certify`; channels that it holds constant are left out.
    """
    box, seed = arguments.input_box(net, None, input_range), arguments.seed(seed)
    norm = arguments.choice(norm, "norm", dict(zip(NORMS, NORMS, strict=True)))
    seconds = arguments.time_limit(time_limit)
    if box.is_point:
        cure = "Give a range of inputs" if net.input_size else "This network has none"
        raise InputError(f"A gain needs an input that can vary. {cure}.")
    budget, prover = Budget.lasting(_SEARCH_SHARE * seconds), Prover(net, box, 1.0, tighten=False)
    certificate = prover.attempt(budget, thorough=False).certificate
    certificate = certificate or prover.attempt(budget.part(0.6), thorough=True).certificate
    found = certificate and bound_gain(net, certificate, norm, budget)
    if found:
        reason = found[0].method
    elif certificate is None:
        reason = "the network is not proved stable on this range"
    else:
        reason = "the network is proved stable, but in a way that bounds no gain"
    later = (1.0 - _SEARCH_SHARE) * seconds
    return Gain(net, norm, box, reason, *found or (), _seconds=later, _seed=seed)


class _Prober:
    """Measures impulse responses around several constant inputs, and plays to the strongest."""

    def __init__(self, space: SearchSpace, region: Box | None, budget: Budget) -> None:
        self.net, self.region, self.budget = space.net, region, budget
        self.varying = np.flatnonzero(space.low < space.high)
        self.nudge = _NUDGE * float((space.high - space.low)[self.varying].min())
        inset = 2 * self.nudge * (space.low < space.high)
        low, high = space.low + inset, space.high - inset
        numbers = _FIRST_STEPS * (len(self.varying) + 1) * self.net.output_size
        count = min(max(_MOST_NUMBERS // (16 * numbers), 1), _LEVELS)
        strata = np.tile(np.linspace(0, 1, count - 1)[:, None], len(low))
        spread = mix(low, high, space.rng.permuted(strata, axis=0))
        self.levels = np.vstack([np.clip(space.rest, low, high), spread])

    @quiet
    def attain(self, norm: str) -> Attained:
        starts, responses = self._responses()
        if norm == "l2":
            # The trace picks the level and the frequency; it is exact for one input or output.
            spectra = np.fft.rfft(responses, 4 * responses.shape[1], axis=1)
            powers = (np.abs(spectra) ** 2).sum(axis=(2, 3))
            level = int(powers.max(axis=1).argmax())
            change = _tone(responses[level], spectra[level])
        else:
            sums = np.abs(responses).sum(axis=(1, 3))
            level, output = (int(k) for k in np.unravel_index(sums.argmax(), sums.shape))
            change = np.where(responses[level, ::-1, output] < 0, -1.0, 1.0)
        inputs = np.tile(self.levels[level], (len(change), 2, 1))
        inputs[:, 1, self.varying] += self.nudge * change
        outputs = self._outputs(np.tile(starts[level], (2, 1)), playing(inputs), len(inputs))
        inputs = inputs[: len(outputs)]
        dy, du = (np.diff(signal, axis=1).ravel() for signal in (outputs, inputs))
        order = 2 if norm == "l2" else np.inf
        ratio = np.linalg.norm(dy, order) / np.linalg.norm(du, order) if du.any() else 0.0
        return Attained(float(ratio), starts[level], inputs.swapaxes(0, 1))

    def _responses(self) -> tuple[Array, Array]:
        """Each level's settled state, and its response as (levels, steps, outputs, inputs)."""
        net, levels, count = self.net, self.levels, len(self.varying)
        x, steps = np.tile(self._inside(net.reset_state), (len(levels), 1)), _FIRST_STEPS
        held = np.repeat(levels[:, None], count + 1, axis=1)
        kicked = held.copy()
        kicked[:, np.arange(count) + 1, self.varying] += self.nudge

        def impulse(start: int, stop: int) -> Array:
            return np.where((np.arange(start, stop) == 0)[:, None, None, None], kicked, held)

        def constant(start: int, stop: int) -> Array:
            return np.broadcast_to(levels, (stop - start, *levels.shape))

        streams = len(levels) * (count + 1)
        most = min(_MOST_STEPS, _MOST_NUMBERS // (streams * net.output_size))
        most = min(most, affordable_steps(net, self.budget.part(1, work=0.1), streams))
        while True:
            settled = follow(net, x, constant, 0, steps, self.budget).last
            x = self._inside(np.where(np.abs(settled).max(1, keepdims=True) < 1e9, settled, x))
            outputs = self._outputs(np.repeat(x[:, None], count + 1, axis=1), impulse, steps)
            responses = (outputs[:, :, 1:] - outputs[:, :, :1]) / self.nudge
            sizes = np.abs(responses).sum(axis=(1, 2, 3))
            died_out = not sizes[-steps // 4 :].sum() > _DIED_OUT * sizes.sum()
            if died_out or len(outputs) < steps or 4 * steps > most or self.budget.expired:
                return x, responses.transpose(1, 0, 3, 2)
            steps *= 4

    def _inside(self, x: Array) -> Array:
        return x if self.region is None else np.clip(x, self.region.low, self.region.high)

    def _outputs(self, x: Array, feed: Feed, steps: int) -> Array:
        """The outputs of the runs, until one of them grows huge or the time is up."""
        net, parts = self.net, []
        for inputs, states in chunks(net, x, feed, 0, steps, net.output_size, budget=self.budget):
            sane = np.abs(states).reshape(len(states), -1).max(axis=1) < 1e100
            kept = int(np.logical_and.accumulate(sane).sum())
            parts.append(net.output(states[:kept], inputs[:kept]))
            if kept < len(states) or self.budget.expired:
                break
        return np.concatenate(parts)


def _tone(response: Array, spectrum: Any) -> Array:
    """A faded tone at the frequency and in the direction that is amplified most, then silence."""
    strongest = int(np.linalg.matrix_norm(spectrum, ord=2).argmax())
    direction = np.linalg.svd(spectrum[strongest], full_matrices=False)[2][0].conj()
    direction *= np.exp(-1j * np.angle(direction[np.abs(direction).argmax()]))
    sizes = np.abs(response).sum(axis=(1, 2))
    delay = sizes @ np.arange(len(sizes)) / sizes.sum() if sizes.any() else 0.0
    most = min(_MOST_STEPS, _MOST_NUMBERS // sum(response.shape[1:]))
    steps = np.arange(min(int(_TONE_LENGTH * (delay + 1)), most))
    fade = np.sin(np.pi * (steps + 1) / (len(steps) + 1))
    tone = fade * np.exp(1j * np.pi * strongest / (len(spectrum) - 1) * steps)
    return np.vstack([(tone[:, None] * direction).real, np.zeros((len(response), len(direction)))])
