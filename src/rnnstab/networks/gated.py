"""Gated cells. Their blocks of rows are in torch's order."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.networks.base import Network
from rnnstab.program.activations import Activation, HardTanh, as_activation, with_fast_tanh
from rnnstab.program.operations import Builder, Value


@dataclass(frozen=True, eq=False, repr=False)
class Gated(Network):
    """What the GRU and LSTM share. `clip` bounds the argument of each gate and of the candidate."""

    W: Any
    U: Any = None
    b: Any = None
    activation: Any = "tanh"
    gate_activation: Any = "logistic"
    clip: float | None = None

    def _check_blocks(self, count: int) -> int:
        """Check the shared fields, and return the number of units."""
        W = arrays.dense(arrays.matrix(self.W, "W"))
        if len(W) % count:
            raise InputError(f"W must have {count} blocks of rows, but has shape {W.shape}.")
        units = len(W) // count
        arrays.settle(
            self,
            W=W,
            U=arrays.dense(arrays.input_matrix(self.U, "U", len(W))),
            b=arrays.vector(self.b, "b", len(W)),
            activation=as_activation(self.activation, units),
            gate_activation=as_activation(self.gate_activation, units),
            clip=None if self.clip is None else HardTanh(self.clip).limit,
        )
        return units

    @property
    def input_size(self) -> int:
        return int(self.U.shape[1])

    def _with_fast_tanh(self, **changes: Any) -> Network:
        held = self.own_fields.items()
        curves = {name: with_fast_tanh(v) for name, v in held if isinstance(v, Activation)}
        return self.replace(**curves, **changes)

    def _activate(self, ops: Builder, activation: Activation, v: Value) -> Value:
        clipped = v if self.clip is None else ops.activate(HardTanh(self.clip), v)
        return ops.activate(activation, clipped)


@dataclass(frozen=True, eq=False, repr=False)
class GRU(Gated):
    """`h' = z h + (1-z) n`, with rows r, z, n of W (3H, H), U (3H, inputs) and b (3H).

    With `reset_after` (torch), `n = φ(U_n u + b_n + r (W_n h + candidate_bias))`. Without it,
    `n = φ(U_n u + b_n + W_n (r h))`, and there is no `candidate_bias`.
    """

    candidate_bias: Any = None
    reset_after: bool = True

    def _check_weights(self) -> None:
        units = self._check_blocks(3)
        arrays.matrix(self.W, "W", columns=units)
        bias = arrays.vector(self.candidate_bias, "candidate_bias", units)
        if bias.any() and not self.reset_after:
            raise InputError("candidate_bias needs reset_after=True; otherwise add it to b.")
        arrays.settle(self, candidate_bias=bias, reset_after=bool(self.reset_after))

    @property
    def state_size(self) -> int:
        return int(self.W.shape[1])

    @property
    def other_weights(self) -> tuple[str, ...]:
        return ("U", "b", "candidate_bias") if self.reset_after else ("U", "b")

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        W, U, b, gates = self.W, self.U, self.b, 2 * len(x)
        drive = ops.affine((W[:gates], x), (U[:gates], u), bias=b[:gates])
        r, z = (self._activate(ops, self.gate_activation, v) for v in drive.split(2))
        if self.reset_after:
            direct = ops.affine((U[gates:], u), bias=b[gates:])
            v = ops.product(r, ops.affine((W[gates:], x), bias=self.candidate_bias), direct)
        else:
            v = ops.affine((W[gates:], ops.product(r, x)), (U[gates:], u), bias=b[gates:])
        return [ops.blend(z, x, self._activate(ops, self.activation, v))]


@dataclass(frozen=True, eq=False, repr=False)
class LSTM(Gated):
    """`c' = f c + i g`, `h' = o ψ(c')`, with rows i, f, g, o of W, U and b. The state is h, then c.

    `activation` gives g, and `cell_activation` ψ (the same by default). `projection` (P, H)
    multiplies h'. `peepholes` (3, H) show c to i and f, and c' to o. `coupled` sets `f = 1 - i`.
    """

    cell_activation: Any = None
    projection: Any = None
    peepholes: Any = None
    coupled: bool = False

    feedback_weights = ("W", "peepholes")
    other_weights = ("U", "b")

    def _check_weights(self) -> None:
        units = self._check_blocks(4)
        squash = self.activation if self.cell_activation is None else self.cell_activation
        arrays.settle(
            self, cell_activation=as_activation(squash, units), coupled=bool(self.coupled)
        )
        if self.projection is not None:
            arrays.settle(
                self, projection=arrays.matrix(self.projection, "projection", None, units)
            )
        if self.peepholes is not None:
            peepholes = arrays.dense(arrays.matrix(self.peepholes, "peepholes", 3, units))
            arrays.settle(self, peepholes=peepholes)
        hidden = units if self.projection is None else self.projection.shape[0]
        arrays.matrix(self.W, "W", columns=hidden)

    @property
    def hidden_size(self) -> int:
        return int(self.W.shape[1])

    @property
    def state_size(self) -> int:
        return self.hidden_size + len(self.W) // 4

    @property
    def state_parts(self) -> dict[str, slice]:
        return {"h": slice(0, self.hidden_size), "c": slice(self.hidden_size, self.state_size)}

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        h, c = x[: self.hidden_size], x[self.hidden_size :]
        v_i, v_f, v_g, v_o = ops.affine((self.W, h), (self.U, u), bias=self.b).split(4)

        def gate(v: Value, peephole: int, cell: Value) -> Value:
            if self.peepholes is not None:
                v = ops.affine((np.ones(len(v)), v), (self.peepholes[peephole], cell))
            return self._activate(ops, self.gate_activation, v)

        i, g = gate(v_i, 0, c), self._activate(ops, self.activation, v_g)
        c = (
            ops.blend(i, g, c)
            if self.coupled
            else ops.product(gate(v_f, 1, c), c, ops.product(i, g))
        )
        h = ops.product(gate(v_o, 2, c), ops.activate(self.cell_activation, c))
        return [h if self.projection is None else ops.affine((self.projection, h)), c]
