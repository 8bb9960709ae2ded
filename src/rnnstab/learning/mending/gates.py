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
from rnnstab.learning.mending.tape import NUMPY, Backend, Tensor
from rnnstab.networks import GRU, LSTM, Activation, Logistic, Network, Tanh

LOG_SCALE_LIMIT = 6.0
TINY = 1e-12


class Drive(NamedTuple):
    """The range of `U u + b` over the inputs."""

    centre: Tensor
    radius: Tensor


def drive(U: Tensor, b: Tensor, input_centre: Tensor, input_radius: Tensor) -> Drive:
    return Drive(U @ input_centre + b, U.abs() @ input_radius)


class _Bounds(NamedTuple):
    """For each gate and unit, over all states and inputs."""

    spread: Tensor  # of the recurrent term
    magnitude: Tensor  # of the argument
    top: Tensor  # of the gate
    slope: Tensor  # of the gate, where it matters most
    pull: Tensor  # of the recurrent term, when each state moves by at most its scale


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
        """The largest argument allowed to the keep gate. It leaves a little gain for the rest."""
        cap = self.rate - 0.05 * min(self.rate, 1 - self.rate)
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
        load = (given.centre + given.radius) * ops.constant(self.keep_rows / (0.8 * self.ceiling))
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
        rows, needed = self._needs(ops, W, d, given, candidate_bias, projection)
        return W * (rows / (needed / d).clamp(min=1.0)).reshape(-1, 1)

    def natural_scales(self, cell: GRU | LSTM, given: Drive) -> Array:
        """The `log_scales` at which `cell` comes nearest to passing: the gains' Perron vector."""
        W, extras, d = NUMPY.constant(cell.W), self.extras(cell), np.ones(self.units)
        for _ in range(60):
            needed = self._needs(NUMPY, W, NUMPY.constant(d), given, **extras)[1].value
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

    def _needs(
        self,
        ops: Backend,
        W: Tensor,
        d: Tensor,
        given: Drive,
        candidate_bias: Tensor = None,
        projection: Tensor = None,
    ) -> tuple[Tensor, Tensor]:
        """Factors that hold the keep gate down, and the least scale that each unit then needs."""
        cell, shape, sizes = self.cell, (self.blocks, self.units), W.abs()
        squash = cell.activation if isinstance(cell, GRU) else cell.cell_activation
        state, moved = ops.constant(np.full(self.units, _height(squash))), d
        if projection is not None:
            state, moved = projection.abs() @ state, projection.abs() @ d
        spread, keep = sizes @ state, ops.constant(self.keep_rows)
        top = given.centre + given.radius
        rows = ops.constant(1.0) / (spread * keep / (self.ceiling - top).clamp(min=TINY)).clamp(
            min=1.0
        )
        spread = spread * rows
        reach, offset = given.radius + spread, given.centre.abs()
        gates = ops.activate(cell.gate_activation, top + spread)
        if cell.gate_activation == Logistic():
            steepest = ops.activate(Logistic(), (reach - offset).clamp(max=0.0))
            # The keep gate's slope z (1-z), as a share of the gain `rate - z` that it leaves, is
            # largest where z is.
            steepest = steepest + (gates - steepest) * keep
            slope = steepest - steepest * steepest
        else:
            slope = ops.constant(np.full(len(cell.W), _steepest(cell.gate_activation)))
        parts = spread, offset + reach, gates, slope, (sizes @ moved) * rows
        bounds = _Bounds(*(part.reshape(*shape) for part in parts))
        if isinstance(cell, GRU):
            return rows.reshape(*shape), self._gru(cell, bounds, sizes, d, candidate_bias)
        return rows.reshape(*shape), self._lstm(ops, cell, bounds)

    def _gru(self, cell: GRU, bounds: _Bounds, sizes: Tensor, d: Tensor, bias: Tensor) -> Tensor:
        r, z, height = bounds.top[0], bounds.top[1], _height(cell.activation)
        swings = bounds.slope * bounds.pull
        if cell.reset_after:
            operand = bounds.spread[2] if bias is None else bounds.spread[2] + bias.abs()
            candidate = r * bounds.pull[2] + operand * swings[0]
        else:
            candidate = sizes[2 * self.units :] @ (r * d + swings[0] * height)
        gain = (1 - z) * candidate * _steepest(cell.activation) + swings[1] * (2 * height)
        return gain / (self.rate - z)

    def _lstm(self, ops: Backend, cell: LSTM, bounds: _Bounds) -> Tensor:
        def height(activation: Activation, v: Tensor) -> Tensor:
            return ops.activate(activation, v) if activation == Tanh() else _height(activation)

        i, f, o = bounds.top[0], bounds.top[1], bounds.top[3]
        g, swings = height(cell.activation, bounds.magnitude[2]), bounds.slope * bounds.pull
        c = i * g / (1 - f)
        inflow = swings[0] * g + swings[1] * c + i * bounds.pull[2] * _steepest(cell.activation)
        through_cell = o * inflow / (self.rate - f) * _steepest(cell.cell_activation)
        return through_cell + swings[3] * height(cell.cell_activation, c) / self.rate
