"""The quadratic certificate (the circle criterion), for any cell.

Each slope or gate that varies over the region is its midpoint plus δ times its radius, with
|δ| <= 1. That makes the Jacobian a fixed linear system, `e' = A e + B w` and `y = C e + D w`,
closed by channels `w = δ y`. If, for P ≻ 0 and a diagonal Λ ≻ 0,

    [A B]ᵀ P [A B] + [C D]ᵀ Λ [C D] ≺ diag(rate² P, Λ),

then `e'ᵀ P e' <= rate² eᵀ P e`, since `wᵀ Λ w <= yᵀ Λ y`. The region is convex, so what holds
for each Jacobian holds for the difference of any two runs.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array, Ball, Interval, Matrix
from rnnstab.intervals.definite import dominates, is_definite
from rnnstab.intervals.rounding import TINY, above, quiet
from rnnstab.program.differentials import Algebra, Block, Blocks, Gain, Gaps, differentiate
from rnnstab.program.operations import Program, Value
from rnnstab.proofs.fields import finite, require, symmetric
from rnnstab.proofs.stable.metric import Norm
from rnnstab.proofs.stable.regions import Region

# A gain this nearly constant gets no channel; its width goes into the system's own enclosure.
_CONSTANT = 2.0**-40


class Loop(NamedTuple):
    """Enclosures of `[A B]` and `[C D]`."""

    states: Ball
    channels: Ball


@dataclass(frozen=True, eq=False)
class Quadratic(Norm):
    """The distance `sqrt(eᵀ P e)`, and the diagonal of Λ."""

    P: Array
    multipliers: Array

    @property
    def method(self) -> str:
        return "quadratic certificate"

    def check(self, region: Region, rate: float) -> None:
        require(self.fits(open_loop(region), rate), "its matrix inequality does not hold")

    @quiet
    def fits(self, loop: Loop, rate: float) -> bool:
        size, count = loop.states.shape[0], loop.channels.shape[0]
        P = symmetric(self.P, "metric", size, size)
        diagonal = np.concatenate([np.diagonal(P), finite(self.multipliers, "multipliers", count)])
        if not (2.0**-100 < rate < 1 and (diagonal > 0).all()):
            return False
        # Powers of two bring the diagonal near 1 without rounding.
        powers = _half_exponents(diagonal)
        P, multipliers = _equilibrated(P), np.ldexp(diagonal, -2 * powers)[size:]
        outer = np.zeros((size + count, size + count))
        outer[:size, :size] = rate * (rate * P)
        np.fill_diagonal(outer[size:, size:], multipliers)
        sandwiches = [(_rescaled(loop.states, powers[:size, None] - powers), P)]
        if count:
            sandwiches.append((_rescaled(loop.channels, powers[size:, None] - powers), multipliers))
        return is_definite(P) and dominates(outer, *sandwiches)

    @quiet
    def length(self, magnitudes: Array) -> Array:
        scaled = np.ldexp(magnitudes, _half_exponents(np.diagonal(self.P))) + TINY
        # Row sums bound the form by a diagonal one.
        sums = above(np.abs(_equilibrated(self.P)).sum(axis=1), len(self.P))
        return above(np.sqrt(above(scaled**2 @ sums, len(self.P) + 1)), 1)

    @quiet
    def reach(self) -> Array:
        P = _equilibrated(self.P)
        least = 0.9 * float(np.linalg.eigvalsh(P)[0])
        if not (least > 0 and is_definite(P, least)):
            return np.full(len(P), np.inf)
        return above(np.ldexp(1.0 / np.sqrt(least), -_half_exponents(np.diagonal(self.P))), 2)


def _half_exponents(diagonal: Array) -> NDArray[Any]:
    return np.frexp(diagonal)[1] // 2


def _equilibrated(P: Array) -> Array:
    """An entry that underflows here is far below the margin of any test of definiteness."""
    powers = _half_exponents(np.diagonal(P))
    scaled: Array = np.ldexp(P, -powers[:, None] - powers)
    return scaled


def _rescaled(ball: Ball, powers: NDArray[Any]) -> Ball:
    return Ball(np.ldexp(ball.middle, powers), np.ldexp(ball.radius, powers) + TINY)


def open_loop(region: Region) -> Loop:
    """The linear system that holds every Jacobian of a step from the region."""
    return linear_system(region.program, region.registers)


@quiet
def linear_system(program: Program, registers: list[Interval], gaps: Gaps = None) -> Loop:
    """The same for any program, whose registers stay within these enclosures."""
    algebra = _Channels(program.state_size)
    start = _Signal([Block(program.state_size, 0)])
    results = differentiate(program, registers, algebra, start, None, gaps)
    states = [None if signal is None else algebra.settled(signal) for signal in results]
    heights = [blocks[0].rows for blocks in algebra.channels]
    return Loop(
        algebra.linear.assemble(states, [len(v) for v in program.outputs], algebra.width),
        algebra.linear.assemble(algebra.channels, heights, algebra.width),
    )


@dataclass(eq=False)
class _Signal:
    """`gain` times a sum of blocks. The gain waits here, so that gains in a row share a channel."""

    blocks: list[Block]
    gain: Interval | None = None


class _Channels(Algebra[_Signal]):
    """Differentials as linear functions of the state's and the channels' variables."""

    def __init__(self, state_size: int) -> None:
        self.linear = Blocks(rigorous=True)
        self.width = state_size
        self.channels: list[list[Block]] = []

    def settled(self, signal: _Signal) -> list[Block]:
        """Apply the waiting gain, in place, so that a signal used twice opens one channel."""
        gain, blocks = signal.gain, signal.blocks
        if gain is not None and _is_constant(gain):
            signal.blocks = self.linear.scale(gain, blocks)
        elif gain is not None:
            spread = Block(blocks[0].rows, self.width, Interval.of(gain.radius))
            signal.blocks = [*self.linear.scale(gain.middle, blocks), spread]
            self.channels.append(blocks)
            self.width += spread.rows
        signal.gain = None
        return signal.blocks

    def part(self, d: _Signal, value: Value) -> _Signal:
        whole = len(value) == d.blocks[0].rows
        return d if whole else _Signal(self.linear.part(self.settled(d), value))

    def map(self, matrix: Matrix, d: _Signal) -> _Signal:
        return _Signal(self.linear.map(matrix, self.settled(d)))

    def scale(self, gain: Gain, d: _Signal) -> _Signal:
        require(gain.is_bounded, "a gain of the network has no bound on its region")
        product = gain if d.gain is None else gain * d.gain
        require(product.is_bounded, "a gain of the network overflows on its region")
        return _Signal(d.blocks, product)

    def add(self, parts: list[_Signal]) -> _Signal:
        return _Signal(self.linear.add([self.settled(part) for part in parts]))

    def mix(self, gate: Gain, a: _Signal, b: _Signal) -> _Signal:
        if _is_constant(gate):
            return super().mix(gate, a, b)
        # As b + z (a - b), the gate is one unknown and not two.
        gap = self.add([a, self.map(np.full(len(gate.low), -1.0), b)])
        return self.add([b, self.scale(gate, gap)])


def _is_constant(gain: Interval) -> bool:
    return bool((gain.radius <= _CONSTANT * gain.mignitude + 4 * TINY).all())
