"""The GRU and LSTM weights that pass a weighted max-norm gain test, as the image of free ones.

Two maps lead into the set, and both leave its members alone. The first holds the keep gate (z or f)
below the rate at zero state. The second bounds every gate over all states and inputs, and scales
each unit's recurrent rows until its gain fits in what its keep gate leaves. Scaling rows down only
tightens those bounds, so one pass is enough.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rnnstab.intervals import Array
from rnnstab.mending.tape import NUMPY, Backend, Node, Tensor
from rnnstab.networks import GRU, LSTM, Activation, Logistic, Network, Tanh

LOG_SCALE_LIMIT = 6.0  # each unit's scale lies within exp(±this)
TINY = 1e-12
KEEP_ROOM = 0.05  # of the gap between the rate and 1: gain that the keep gate leaves for the rest
INPUT_SHARE = 0.8  # of the keep gate's ceiling that inputs may use; the rest is for the state
POWER_STEPS = 60
# For descent, a weight is `v³ + LEAST_SLOPE v`, and the scales move this much faster than the rest.
LEAST_SLOPE, SCALES_PACE = 0.01, 4.0


class Drive(NamedTuple):
    """The range of `U u + b` over the inputs."""

    centre: Tensor
    radius: Tensor


def drive(U: Tensor, b: Tensor, input_centre: Tensor, input_radius: Tensor) -> Drive:
    return Drive(U @ input_centre + b, U.abs() @ input_radius)


class _Loop(NamedTuple):
    """What the test needs of the recurrent weights, once their rows are multiplied by `rows`."""

    sizes: Tensor  # |W| before that
    d: Tensor  # each unit's scale
    bias: Tensor  # a GRU's candidate bias, or None
    rows: Tensor
    spread: Tensor  # of the recurrent term, over all states
    pull: Tensor  # on the recurrent term, when each state moves by at most its scale

    def scaled(self, by: Tensor) -> "_Loop":
        return self._replace(rows=self.rows * by, spread=self.spread * by, pull=self.pull * by)


class _Bounds(NamedTuple):
    """For each gate and unit, over all states and inputs."""

    magnitude: Tensor  # of the argument
    top: Tensor  # of the gate
    swing: Tensor  # of the gate where it matters most, under the pull
    pull: Tensor


def _height(activation: Activation) -> float:
    return max(map(abs, activation.range))


def _steepest(activation: Activation) -> float:
    return float(np.max(activation.slope_bound))


def is_covered(cell: Network) -> bool:
    """Whether the test applies to this network."""
    if not isinstance(cell, GRU | LSTM):
        return False
    squashes = [cell.activation]
    if isinstance(cell, LSTM):
        if cell.coupled or cell.peepholes is not None:
            return False
        squashes.append(cell.cell_activation)
    gate = cell.gate_activation
    is_gate = gate.range == (0.0, 1.0) and np.ndim(gate.shape.slope) == 0
    return is_gate and all(np.isfinite(_height(squash)) for squash in squashes)


@dataclass(frozen=True, eq=False)
class GateSet:
    """The weights for cells of the kind, size and activations of `cell`."""

    cell: GRU | LSTM
    rate: float

    @cached_property
    def blocks(self) -> int:
        return 3 if isinstance(self.cell, GRU) else 4

    @cached_property
    def units(self) -> int:
        return len(self.cell.W) // self.blocks

    @cached_property
    def keep_rows(self) -> Array:
        """One in the rows of the keep gate, and zero in the others."""
        return np.repeat(np.eye(self.blocks)[1], self.units)

    @cached_property
    def ceiling(self) -> float:
        """The largest argument allowed to the keep gate."""
        cap = self.rate - KEEP_ROOM * min(self.rate, 1 - self.rate)
        low, high = -1e6, 1e6
        for _ in range(64):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if self.cell.gate_activation(middle) <= cap else (low, middle)
            )
        return low

    def bias_shift(self, ops: Backend, given: Drive) -> Tensor:
        """What to add to the biases. Reflecting, unlike clipping, leaves no flat to stick on."""
        excess = (given.centre + given.radius - self.ceiling).clamp(min=0.0)
        return excess * ops.constant(-2 * self.keep_rows)

    def input_scales(self, ops: Backend, given: Drive) -> Tensor:
        """Factors for U's rows that do the same in a cell without biases, if `ceiling > 0`."""
        allowed = INPUT_SHARE * self.ceiling
        load = (given.centre + given.radius) * ops.constant(self.keep_rows / allowed)
        return ops.constant(1.0) / load.clamp(min=1.0)

    def recurrent(
        self,
        ops: Backend,
        W: Tensor,
        log_scales: Tensor,
        given: Drive,
        candidate_bias: Tensor = None,
        projection: Tensor = None,
    ) -> Tensor:
        """W with its rows scaled into the set. The keep gate's drive must be below the ceiling."""
        d = log_scales.clamp(min=-LOG_SCALE_LIMIT, max=LOG_SCALE_LIMIT).exp()
        loop, ones = self._loop(ops, W, d, candidate_bias, projection), np.ones((self.blocks, 1))

        def fitting(tried: _Loop) -> Tensor:
            excess = (self._needed(ops, tried, given) / d).clamp(min=1.0)
            return (ops.constant(ones) / excess).reshape(-1)

        # Bounds from rows that are far too large would crush them, and training would stall. So
        # first shrink them as far as even the most hopeful bounds ask.
        loop = loop.scaled(fitting(loop._replace(spread=loop.spread * 0.0)))
        loop = self._below_ceiling(ops, loop, given)
        return W * (loop.rows * fitting(loop)).reshape(-1, 1)

    def from_roots(self, roots: Tensor, paced: Tensor) -> tuple[Tensor, Tensor]:
        """W and `log_scales`, from numbers on which a descent does better.

        The test bounds sums of sizes, which an optimiser's jitter in unused weights would use up.
        So small weights move slowly, and so do those that the scales make dear.
        """
        log_scales = paced * SCALES_PACE
        return self._tilted(roots * (roots * roots + LEAST_SLOPE), log_scales), log_scales

    def to_roots(self, W: Array, log_scales: Array) -> tuple[Array, Array]:
        """The inverse of `from_roots`."""
        level, unit = self._tilted(Node(W), Node(-log_scales)).value, (LEAST_SLOPE / 3) ** 0.5
        return 2 * unit * np.sinh(np.arcsinh(level / (2 * unit**3)) / 3), log_scales / SCALES_PACE

    def _tilted(self, W: Tensor, log_scales: Tensor) -> Tensor:
        if getattr(self.cell, "projection", None) is not None:
            return W
        half = (log_scales.clamp(min=-LOG_SCALE_LIMIT, max=LOG_SCALE_LIMIT) * 0.5).exp()
        by_gate = W.reshape(self.blocks, self.units, self.units)
        return (by_gate * (half.reshape(-1, 1) / half)).reshape(-1, self.units)

    def natural_scales(self, cell: GRU | LSTM, given: Drive) -> Array:
        """The `log_scales` at which `cell` comes nearest to passing: the gains' Perron vector."""
        W, extras, d = NUMPY.constant(cell.W), self.extras(cell), np.ones(self.units)
        for _ in range(POWER_STEPS):
            loop = self._loop(NUMPY, W, NUMPY.constant(d), **extras)
            needed = self._needed(NUMPY, self._below_ceiling(NUMPY, loop, given), given).value
            d = d + needed / max(1.0, float(np.median(needed / d)))
            d = np.maximum(d / d.max(), np.exp(-LOG_SCALE_LIMIT))
        logs: Array = np.log(d) - np.log(d).mean()
        return logs

    @staticmethod
    def extras(cell: GRU | LSTM) -> dict[str, Tensor]:
        """The optional arguments of `recurrent` that apply to `cell`."""
        name = "candidate_bias" if isinstance(cell, GRU) else "projection"
        value = getattr(cell, name)
        return {} if value is None else {name: NUMPY.constant(value)}

    def _loop(
        self,
        ops: Backend,
        W: Tensor,
        d: Tensor,
        candidate_bias: Tensor = None,
        projection: Tensor = None,
    ) -> _Loop:
        cell, sizes = self.cell, W.abs()
        squash = cell.activation if isinstance(cell, GRU) else cell.cell_activation
        state, moved = ops.constant(np.full(self.units, _height(squash))), d
        if projection is not None:
            state, moved = projection.abs() @ state, projection.abs() @ d
        rows = ops.constant(np.ones(len(cell.W)))
        return _Loop(sizes, d, candidate_bias, rows, sizes @ state, sizes @ moved)

    def _below_ceiling(self, ops: Backend, loop: _Loop, given: Drive) -> _Loop:
        room = (self.ceiling - (given.centre + given.radius)).clamp(min=TINY)
        load = loop.spread * ops.constant(self.keep_rows) / room
        return loop.scaled(ops.constant(1.0) / load.clamp(min=1.0))

    def _needed(self, ops: Backend, loop: _Loop, given: Drive) -> Tensor:
        """The least scale that each unit needs, if the others have theirs."""
        cell, reach, offset = self.cell, given.radius + loop.spread, given.centre.abs()
        gates = ops.activate(cell.gate_activation, given.centre + reach)
        if cell.gate_activation == Logistic():
            steepest = ops.activate(Logistic(), (reach - offset).clamp(max=0.0))
            # The keep gate's slope z (1-z), as a share of the gain `rate - z` that it leaves, is
            # largest where z is.
            steepest = steepest + (gates - steepest) * ops.constant(self.keep_rows)
            slope = steepest - steepest * steepest
        else:
            slope = _steepest(cell.gate_activation)
        parts = offset + reach, gates, loop.pull * slope, loop.pull
        bounds = _Bounds(*(part.reshape(self.blocks, self.units) for part in parts))
        if isinstance(cell, GRU):
            return self._gru(cell, bounds, loop)
        return self._lstm(ops, cell, bounds)

    def _gru(self, cell: GRU, bounds: _Bounds, loop: _Loop) -> Tensor:
        r, z, height = bounds.top[0], bounds.top[1], _height(cell.activation)
        swings, last = bounds.swing, slice(2 * self.units, None)
        if cell.reset_after:
            operand = loop.spread[last] + (0.0 if loop.bias is None else loop.bias.abs())
            candidate = r * bounds.pull[2] + operand * swings[0]
        else:
            candidate = (loop.sizes[last] @ (r * loop.d + swings[0] * height)) * loop.rows[last]
        gain = (1 - z) * candidate * _steepest(cell.activation) + swings[1] * (2 * height)
        return gain / (self.rate - z)

    def _lstm(self, ops: Backend, cell: LSTM, bounds: _Bounds) -> Tensor:
        def height(activation: Activation, v: Tensor) -> Tensor:
            return ops.activate(activation, v) if activation == Tanh() else _height(activation)

        i, f, o = bounds.top[0], bounds.top[1], bounds.top[3]
        g, swings = height(cell.activation, bounds.magnitude[2]), bounds.swing
        c = i * g / (1 - f)
        inflow = swings[0] * g + swings[1] * c + i * bounds.pull[2] * _steepest(cell.activation)
        through_cell = o * inflow / (self.rate - f) * _steepest(cell.cell_activation)
        return through_cell + swings[3] * height(cell.cell_activation, c) / self.rate
