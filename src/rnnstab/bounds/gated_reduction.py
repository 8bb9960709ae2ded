"""Few coordinates for the equilibria of a GRU or LSTM whose recurrent matrix has low rank.

A logistic gate never keeps a state's whole value. So at an equilibrium a GRU's state equals its
candidate, and an LSTM's cell is `i g / (1 - f)`: each unit's output y follows from its own drives
v, and `v = M y + c`. As in `reduction`, `M = L R + E` and `κ = R y`, with E enclosed.
"""

from abc import ABC, abstractmethod

import numpy as np

from rnnstab.arrays import dense
from rnnstab.bounds.reduction import max_norm, row_sums
from rnnstab.budget import Budget
from rnnstab.intervals import Array, Ball, Interval
from rnnstab.intervals.rounding import above, gamma, quiet
from rnnstab.networks import GRU, LSTM, Logistic, Network


class RestingCell(ABC):
    """`v = reads @ h + offset` and `v = drive @ y + offset`. No y is larger than `largest`."""

    reads: Array
    drive: Ball
    offset: Interval
    largest: float

    @abstractmethod
    def outputs(self, v: Interval) -> Interval: ...

    @abstractmethod
    def partials(self, v: Interval) -> Interval:
        """The slope of each unit's output in each of its drives, laid out as v is."""

    @abstractmethod
    def states(self, v: Interval) -> Array: ...


def _bias(values: Array) -> Interval:
    return Interval.of(values).widened(gamma(0))  # it may be the rounded sum of a file's two


def _blocks(v: Interval, count: int) -> list[Interval]:
    return list(map(Interval, np.split(v.low, count, axis=-1), np.split(v.high, count, axis=-1)))


class _RestingGRU(RestingCell):
    def __init__(self, net: GRU, u: Array) -> None:
        self.gate, self.candidate = net.gate_activation, net.activation
        reset, _, self.direct = _blocks(Interval.of(u).transformed(net.U) + _bias(net.b), 3)
        self.reads = np.vstack(np.split(net.W, 3)[::2])
        self.drive = Ball.of(self.reads)
        self.offset = Interval.concatenate([reset, _bias(net.candidate_bias)])
        self.largest = float(np.abs(net.activation.range).max())

    def outputs(self, v: Interval) -> Interval:
        v_r, v_n = _blocks(v, 2)
        y: Interval = self.candidate.enclose(self.direct + self.gate.enclose(v_r) * v_n)
        return y

    def partials(self, v: Interval) -> Interval:
        v_r, v_n = _blocks(v, 2)
        r = self.gate.enclose(v_r)
        outer = self.candidate.enclose_slope(self.direct + r * v_n)
        return Interval.concatenate([outer * self.gate.enclose_slope(v_r) * v_n, outer * r])

    def states(self, v: Interval) -> Array:
        return self.outputs(v).middle


class _RestingLSTM(RestingCell):
    def __init__(self, net: LSTM, u: Array) -> None:
        self.net, self.gate, self.squash = net, net.gate_activation, net.cell_activation
        self.reads, self.drive = net.W, Ball.of(net.W)
        if net.projection is not None:
            self.drive = self.drive @ dense(net.projection)
        self.offset = Interval.of(u).transformed(net.U) + _bias(net.b)
        self.largest = float(np.abs(self.squash.range).max())

    def _cells(self, v: Interval) -> Interval:
        v_i, v_f, v_g, _ = _blocks(v, 4)
        g: Interval = self.net.activation.enclose(v_g)
        return g if self.net.coupled else g * self.gate.enclose(v_i) / self.gate.enclose(-v_f)

    def outputs(self, v: Interval) -> Interval:
        y: Interval = self.gate.enclose(_blocks(v, 4)[3]) * self.squash.enclose(self._cells(v))
        return y

    def partials(self, v: Interval) -> Interval:
        (v_i, v_f, v_g, v_o), c, gate = _blocks(v, 4), self._cells(v), self.gate
        by_g = self.net.activation.enclose_slope(v_g)
        if self.net.coupled:
            by_i = by_f = Interval.of(np.zeros_like(c.low))
        else:  # the logistic's slope is s σ(v) σ(-v)
            by_i, by_f = c * gate.enclose(-v_i) * gate.slope, c * gate.enclose(v_f) * gate.slope
            by_g = by_g * gate.enclose(v_i) / gate.enclose(-v_f)
        outer = gate.enclose(v_o) * self.squash.enclose_slope(c)
        by_o = gate.enclose_slope(v_o) * self.squash.enclose(c)
        return Interval.concatenate([outer * by_i, outer * by_f, outer * by_g, by_o])

    def states(self, v: Interval) -> Array:
        y, projection = self.outputs(v).middle, self.net.projection
        return np.hstack([y if projection is None else y @ projection.T, self._cells(v).middle])


@quiet
def resting_cell(net: Network, u: Array) -> RestingCell | None:
    """None unless the gates are logistic, the output is bounded, and only W couples the units."""
    cell: RestingCell
    # The equations are written out above, so a subclass, which may have others, will not do.
    if type(net) is GRU and net.reset_after and _has_plain_gates(net):
        cell = _RestingGRU(net, u)
    elif type(net) is LSTM and net.peepholes is None and _has_plain_gates(net):
        cell = _RestingLSTM(net, u)
    else:
        return None
    return cell if cell.largest < np.inf and np.isfinite(cell.drive.magnitude).all() else None


def _has_plain_gates(net: GRU | LSTM) -> bool:
    return type(net.gate_activation) is Logistic and not net.clip


class GatedReduced:
    """The coordinates κ, for `completeness.cover`."""

    @quiet
    def __init__(self, cell: RestingCell, L: Array, R: Array) -> None:
        self.cell, self.L, self.R = cell, L, R
        self.units, self.weights = 4 * len(L), np.linalg.norm(L, axis=0) + 1e-300
        self.remainder = max_norm(cell.drive - Ball.of(L) @ R)
        extra = above(self.remainder * cell.largest, 1)
        self.offset = cell.offset + Interval(-extra, extra)
        self.blocks = len(L) // R.shape[1]
        self.products = (np.tile(R, self.blocks)[:, None, :] * L.T).reshape(-1, len(L))

    def _drives(self, points: Interval) -> Interval:
        return points.transformed(self.L) + self.offset

    def region(self, budget: Budget) -> Interval | None:
        largest = np.full(self.R.shape[1], self.cell.largest)
        box = Interval(-largest, largest).transformed(self.R)
        return box if box.is_bounded else None

    def image(self, points: Interval, boxes: Interval) -> Interval:
        return self.cell.outputs(self._drives(points)).transformed(self.R)

    def slopes(self, boxes: Interval) -> Ball:
        partials, rank = self.cell.partials(self._drives(boxes)), len(self.R)
        # With |Δy| <= ℓ |Δv| and ℓ |E| < 1/2, two equilibria have |Δv| <= 2 |L| |Δκ|.
        steepest = above(self.blocks * partials.magnitude.max(axis=1), 1) + 1.0
        share = above(steepest * self.remainder, 2)
        gain = above(2 * steepest * (max_norm(self.L) + 1.0), 3)
        coupling = np.where(share < 0.5, above(share * gain, 1), np.inf)[:, None, None]
        coupling = above(coupling * row_sums(self.R)[:, None], 1)
        flat, shape = partials.transformed(self.products), (-1, rank, rank)
        return Ball(flat.middle.reshape(shape), above(flat.radius.reshape(shape) + coupling, 1))

    def locate(self, states: Interval) -> Interval:
        cell = self.cell
        v = states[:, : cell.reads.shape[1]].transformed(cell.reads) + cell.offset
        return cell.outputs(v).transformed(self.R)

    def lift(self, points: Array) -> Array:
        return self.cell.states(self._drives(Interval.of(points)))
