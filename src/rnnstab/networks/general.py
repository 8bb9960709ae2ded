"""The general form of eq. 7.40, and the Elman and rate networks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.networks.base import Network
from rnnstab.program.activations import as_activation
from rnnstab.program.operations import Builder, Value


@dataclass(frozen=True, eq=False, repr=False)
class Lure(Network):
    """The general form: `x' = A x + B φ(W x + U u + s)`."""

    A: Any
    B: Any
    W: Any
    s: Any = None
    U: Any = None
    activation: Any = "tanh"

    other_weights = ("A", "U", "s")

    def _check_weights(self) -> None:
        A = arrays.square(self.A, "A")
        W = arrays.matrix(self.W, "W", columns=A.shape[0])
        units = W.shape[0]
        arrays.settle(
            self,
            A=A,
            B=arrays.matrix(self.B, "B", A.shape[0], units),
            W=W,
            s=arrays.vector(self.s, "s", units),
            U=arrays.input_matrix(self.U, "U", units),
            activation=as_activation(self.activation, units),
        )

    @property
    def state_size(self) -> int:
        return int(self.A.shape[0])

    @property
    def input_size(self) -> int:
        return int(self.U.shape[1])

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        y = ops.activate(self.activation, ops.affine((self.W, x), (self.U, u), bias=self.s))
        diagonal = np.array(self.A.diagonal())
        if (self.A != 0).sum() == np.count_nonzero(diagonal):
            # Written as a leak, a diagonal A lets the proofs bound the state.
            return [ops.product(ops.constant(diagonal), x, ops.affine((self.B, y)))]
        return [ops.affine((self.A, x), (self.B, y))]


@dataclass(frozen=True, eq=False, repr=False)
class Leaky(Network):
    """What Elman and rate networks share. `leak` is in (0, 1], for all units or for each."""

    W: Any
    U: Any = None
    b: Any = None
    activation: Any = "tanh"
    leak: Any = 1.0

    other_weights = ("U", "b")

    def _check_weights(self) -> None:
        W = arrays.square(self.W, "W")
        units = W.shape[0]
        leak = arrays.vector(arrays.numbers(self.leak, "leak"), "leak", units)
        outside = leak[(leak <= 0) | (leak > 1)]
        if outside.size:
            raise InputError(f"leak must be above 0 and at most 1, not {outside[0]:g}.")
        arrays.settle(
            self,
            W=W,
            U=arrays.input_matrix(self.U, "U", units),
            b=arrays.vector(self.b, "b", units),
            activation=as_activation(self.activation, units),
            leak=float(leak[0]) if (leak == leak[0]).all() else leak,
        )

    @property
    def state_size(self) -> int:
        return int(self.W.shape[0])

    @property
    def input_size(self) -> int:
        return int(self.U.shape[1])

    def _towards(self, ops: Builder, target: Value, x: Value) -> list[Value]:
        leak = np.full(len(x), self.leak)
        return [target if (leak == 1).all() else ops.blend(ops.constant(leak), target, x)]


@dataclass(frozen=True, eq=False, repr=False)
class Elman(Leaky):
    """`x' = (1-leak) x + leak φ(W x + U u + b)`. W may be sparse."""

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        drive = ops.affine((self.W, x), (self.U, u), bias=self.b)
        return self._towards(ops, ops.activate(self.activation, drive), x)


@dataclass(frozen=True, eq=False, repr=False)
class RateRNN(Leaky):
    """`x' = (1-leak) x + leak (W φ(x) + U u + b)`. W may be sparse."""

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        rates = ops.activate(self.activation, x)
        return self._towards(ops, ops.affine((self.W, rates), (self.U, u), bias=self.b), x)
