"""Where a refuter looks: finite boxes of inputs and of starts."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property

import numpy as np

from rnnstab.bounds.absorbing import absorbing_box
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program.operations import INPUT, Affine, Program, Value
from rnnstab.program.rewriting import in_single_precision
from rnnstab.proofs import Box
from rnnstab.search.refute.amplified import amplified
from rnnstab.search.refute.leashed import leashed


class SearchSpace:
    """A network, the part of its input box that is searched, and a source of randomness."""

    @quiet
    def __init__(self, net: Network, box: Box, seed: int) -> None:
        self.net, self.rng, self.rest = net, np.random.default_rng(seed), box.nearest_zero
        # Far enough out to saturate most units, where the box itself has no end.
        reach = 8.0 / _typical_input_weight(net.program)
        self.low = np.where(box.low < -1e100, self.rest - reach, box.low)
        self.high = np.where(box.high > 1e100, self.rest + reach, box.high)
        self.low, self.high = np.clip([self.low, self.high], box.low, box.high)
        self.is_point = bool((self.low == self.high).all())

    def seeded(self, *seeds: int) -> "SearchSpace":
        """The same space, with randomness of its own."""
        other = copy(self)
        other.rng = np.random.default_rng(seeds)
        return other

    @cached_property
    def rough_program(self) -> Program:
        """In single precision, unless the weights need more range than that has."""
        program = self.net.program
        sizes = [size for size, _ in _largest_weights(program)]
        moderate = all(size == 0 or 1e-10 < size < 1e10 for size in sizes)
        small_inputs = np.abs([self.low, self.high]).max(initial=0.0) < 1e10
        return in_single_precision(program) if moderate and small_inputs else program

    @cached_property
    def leashed_program(self) -> Program:
        return leashed(self.net.program)

    @cached_property
    def amplified_program(self) -> Program:
        """As rough and leashed, with a gain on the weights as its last input."""
        return self.roughly(amplified(self.leashed_program))

    def roughly(self, program: Program) -> Program:
        """Another program, in the precision of `rough_program`."""
        return program if self.rough_program is self.net.program else in_single_precision(program)

    def rough(self, values: Array) -> Array:
        """The values in the precision of `rough_program`."""
        return values if self.rough_program is self.net.program else values.astype(np.float32)

    @cached_property
    def _states(self) -> Interval:
        return absorbing_box(self.net, Interval(self.low, self.high), rounds=2)

    @property
    def is_bounded(self) -> bool:
        """Whether every run is known to end up in a bounded box."""
        return self._states.is_bounded

    @quiet
    def starts(self, count: int) -> Array:
        """The reset state, then random states of many sizes, in pairs of opposite sign."""
        box, size = self._states, self.net.state_size
        typical = np.where(box.magnitude < 30.0, box.magnitude, np.clip(box.mignitude, 3.0, None))
        half = self.rng.uniform(-1, 1, (count, size)) * 10 ** self.rng.uniform(-1, 0.7, (count, 1))
        half[::4] = np.abs(half[::4])
        states = np.stack([half, -half], axis=1).reshape(-1, size)[:count] * typical
        states = np.clip(states, np.fmax(box.low, -1e300), np.fmin(box.high, 1e300))
        states[0] = np.clip(self.net.reset_state, self.net.domain.low, self.net.domain.high)
        return states

    def inputs(self, shares: Array) -> Array:
        """From the rest input (0) towards the box's high (1) or low (-1) end."""
        room = np.where(shares > 0, self.high - self.rest, self.rest - self.low)
        return self.clipped(self.rest + shares * room)

    def clipped(self, inputs: Array) -> Array:
        inside: Array = np.clip(inputs.astype(np.float64), self.low, self.high)
        return inside


def _largest_weights(program: Program) -> Iterator[tuple[float, Value]]:
    """Of each matrix, with the value that it multiplies."""
    for affine in program.all(Affine):
        for absolute, value in zip(affine.absolute, affine.operands, strict=True):
            yield float(absolute.max()), value


def _typical_input_weight(program: Program) -> float:
    largest = [size for size, value in _largest_weights(program) if value.register == INPUT]
    return max(max(largest, default=0.0), 1e-100) if any(largest) else 1.0
