"""Search for the least bound on a certified network's incremental gain that `verify` accepts."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rnnstab.bounds.gains import GainBound, Passage, readout_hash
from rnnstab.budget import Budget
from rnnstab.errors import InvalidProof
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.proofs import Certificate, Claim, verify
from rnnstab.proofs.stable.constants import Layer
from rnnstab.proofs.stable.gain import MaxNorm
from rnnstab.proofs.stable.quadratic import Loop, Quadratic
from rnnstab.search.prove.circle import CircleSearch
from rnnstab.search.prove.sizes import affords_quadratic
from rnnstab.solvers.multipliers import Responses, least_gain
from rnnstab.solvers.riccati import BoundedReal, System
from rnnstab.solvers.scaling import frequency_points

_GRIDS = (7, 25, 97)  # frequencies; a finer grid is tried if the last missed a peak
_MISSED = 1.02  # the proved gain over the grid's, past which it has
_PRECISION = 1.003
_RESPONSE_ENTRIES = 2**24  # on a grid, of which the search holds several copies
_FLOPS = 2e10  # a low estimate, used only to skip steps that cannot end in time
_SLACK = 1e-5  # of the Riccati equation, shared among states that are scaled to a size of 1
_ROOM = 1.0 + 1e-6  # for another machine's rounding
# For the peak gain: shares of the room between 1 and the slowest pole, and scales of multipliers.
_SHARES, _FACTORS = (0.02, 0.07, 0.17, 0.3, 0.5, 0.7), (1.0, 1.5, 2.2, 3.3, 5.0, 10.0)
_LARGEST_DENSE, _POLICIES, _MOST_PUSHES = 2_000, 12, 2_000


class Candidate(NamedTuple):
    upper: float
    metric: Quadratic | MaxNorm | None = None
    rate: float | None = None


@quiet
def bound_gain(
    net: Network, certificate: Certificate, norm: str, budget: Budget
) -> tuple[GainBound, Claim] | None:
    """The best bound found, and its claim. The certificate must have been verified."""
    regions = zip(certificate.regions(net), certificate.layers, strict=True)
    layers = [Layer(region, proof.metric, proof.rate) for region, proof in regions]
    passage, readout = Passage(net, certificate.box, layers), readout_hash(net)
    candidates = [Candidate(_ROOM * passage.bound(norm, None, None, 0.0))]
    if norm == "peak" and net.state_size <= _LARGEST_DENSE:
        candidates += _solved_gaps(passage, certificate.rate)
    if affords_quadratic(passage.program, budget):
        with suppress(InvalidProof, np.linalg.LinAlgError):  # a gain with no bound, or overflow
            search = _QuadraticSearch(passage, certificate.rate, budget)
            candidates += search.l2() if norm == "l2" else search.peak()
    if len(candidates) == 1:
        candidates += _iterated_gaps(passage, norm, certificate.rate, budget)
    for found in sorted((c for c in candidates if c.upper < math.inf), key=lambda c: c.upper):
        with suppress(InvalidProof):
            proof = GainBound(net.fingerprint, readout, certificate, norm, *found)
            return proof, verify(net, proof)
    return None


def _iterated_gaps(passage: Passage, norm: str, rate: float, budget: Budget) -> Iterator[Candidate]:
    """Push gaps through the network until they hold, which needs no dense matrix."""
    size = passage.net.state_size
    gaps, keep = np.zeros(size), 1.0 - (0.02 if norm == "peak" else 0.5) * (1.0 - rate)
    for _ in range(_MOST_PUSHES):
        after = passage.gains(np.append(gaps, passage.varying)[None])[0, :size]
        after += 1e-6 * after.max()
        if (after <= (0.5 + 0.5 * keep) * gaps).all() or budget.expired or not after.max() < 1e100:
            break
        gaps = after / keep
    with suppress(InvalidProof):
        yield Candidate(_ROOM * passage.bound(norm, MaxNorm(gaps), None, 0.0), MaxNorm(gaps))


def _solved_gaps(passage: Passage, rate: float) -> Iterator[Candidate]:
    """Solve for the gaps under the linear map that is worst for the last ones, until they hold."""
    gains, size = passage.gains, passage.net.state_size
    gaps, keep = np.ones(size), 1.0 - 1e-4 * (1.0 - rate)
    probes = np.eye(size + 1, size + len(passage.varying))
    probes[size, size:] = passage.varying
    for _ in range(_POLICIES):
        worst = gains(np.vstack([np.append(gaps, passage.varying), probes]))[1:, :size].T
        driven = worst[:, size] + 1e-9 * worst[:, size].max()
        with suppress(InvalidProof, np.linalg.LinAlgError):
            gaps = np.abs(np.linalg.solve(keep * np.eye(size) - worst[:, :size], driven))
            yield Candidate(_ROOM * passage.bound("peak", MaxNorm(gaps), None, 0.0), MaxNorm(gaps))
            return


class _QuadraticSearch:
    """Multipliers from a grid of frequencies, and then P from a Riccati equation."""

    def __init__(self, passage: Passage, rate: float, budget: Budget) -> None:
        self.passage, self.budget, (states, rows) = passage, budget, passage.system
        size, self.count = states.shape[0], rows.shape[0] - passage.net.output_size
        x, rest = slice(size), slice(size, None)
        self.system = System(*(M.middle[:, part] for M in (states, rows) for part in (x, rest)))
        self.poles = np.linalg.eigvals(self.system.A)
        # The inequality needs a rate below 1, and this is too near 1 to cost anything.
        self.rate = 1.0 - max(1e-5 * (1.0 - rate), 1e-14)
        inner = slice(size + self.count)
        self.circle = CircleSearch(Loop(states[:, inner], rows[: self.count, inner]), budget)

    def _on_grid(self, frequencies: int, rate: float) -> tuple[Array, float, Array] | None:
        """The best multipliers, their gain, and the states' sizes for each channel and input."""
        A, B, C, D = self.system
        points = frequency_points(A, rate, self.poles, frequencies)
        if len(points) * (D.size + A.size) > _RESPONSE_ENTRIES:
            return None
        stable = self.circle.first(rate) or self.circle.optimised(rate)
        if stable is None:
            return None
        states: Responses = np.linalg.solve(points[:, None, None] * np.eye(len(A)) - A, B[None])
        affordable = 60.0 * len(points) * len(D.T) ** 3 < _FLOPS * self.budget.remaining
        budget = self.budget.part(0.7 if affordable else -1.0)
        found = least_gain(C @ states + D, stable[1].multipliers, budget)
        return found and (*found, (states.real**2 + states.imag**2).max(axis=0))

    def _scaled(self, multipliers: Array, gain: float, sizes: Array) -> tuple[System, Array]:
        """The system in which a gain below 1 is wanted, and the scales of its states."""
        A, B, C, D = self.system
        own = np.sqrt(multipliers) / gain
        rows = np.append(own, np.full(len(D) - self.count, 1.0 / gain))[:, None]
        columns = np.append(own, np.ones(len(D.T) - self.count))
        reach = np.sqrt(sizes @ columns**-2.0)
        reach = np.maximum(reach, 1e-6 * reach.max() or 1.0)
        down = reach[:, None]
        return System(
            A * reach / down, B / columns / down, rows * C * reach, rows * D / columns
        ), reach

    def l2(self) -> Iterator[Candidate]:
        for frequencies in _GRIDS:
            if (found := self._on_grid(frequencies, self.rate)) is None:
                return
            multipliers, on_grid, sizes = found
            if proved := self._least(multipliers, on_grid, sizes):
                yield proved
            if (proved and proved.upper < _MISSED * on_grid) or self.budget.expired:
                return

    def _least(self, multipliers: Array, failed: float, sizes: Array) -> Candidate | None:
        """Step up from the grid's gain in growing strides until the equation holds, then bisect."""
        found, stride = None, _PRECISION - 1.0
        while stride < 1e3 and not self.budget.expired:
            gain = math.sqrt(failed * found.upper) if found else failed * (1.0 + stride)
            system, reach = self._scaled(multipliers, gain, sizes)
            P = BoundedReal(system).solve(self.rate, _SLACK / len(reach), self.budget)
            if P is None:
                failed, stride = gain, stride if found else 5 * stride
            else:
                metric = Quadratic(P / np.outer(reach, reach), multipliers / gain**2)
                found = Candidate(gain, metric, self.rate)
            if found and found.upper <= failed * (_PRECISION + 1e-9):
                break
        return found

    def peak(self) -> Iterator[Candidate]:
        """The smallest ellipsoids, which come from the transposed system, for several rates."""
        slowest, best = float(np.abs(self.poles).max()), math.inf
        for share in _SHARES:
            rate, before = math.sqrt(1.0 - share * (1.0 - slowest**2)), best
            if (found := self._on_grid(_GRIDS[0], rate)) is None:
                return
            multipliers, gain, sizes = found
            for factor in _FACTORS if self.count else _FACTORS[:1]:
                scaled = multipliers * factor**2
                system, reach = self._scaled(scaled, gain, sizes)
                if (P := self._largest(system, rate)) is None:
                    break
                metric = Quadratic(P / np.outer(reach, reach), scaled / gain**2)
                upper = _ROOM * self.passage.peak_within(metric, rate)
                best = min(best, upper)
                yield Candidate(upper, metric, rate)
            if best == before < math.inf or self.budget.expired:
                return

    def _largest(self, system: System, rate: float) -> Array | None:
        A, B, C, D = system
        transposed = System(A.T, C[: self.count].T, B.T, D[: self.count].T)
        inverse = BoundedReal(transposed).solve(rate, _SLACK / len(A), self.budget)
        if inverse is None:
            return None
        P: Array = np.linalg.inv(inverse) / rate**2
        return 0.5 * (P + P.T)
