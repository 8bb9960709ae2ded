"""A cell that is given by its programs, and has no class of its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.networks.base import SHARED_FIELDS, Network, Weights
from rnnstab.program.activations import Activation, Linear, with_fast_tanh
from rnnstab.program.checked import checked
from rnnstab.program.operations import (
    FIRST_RESULT,
    STATE,
    Activate,
    Affine,
    Blend,
    Builder,
    Program,
    Value,
)
from rnnstab.program.rewriting import inline, with_activations, with_arrays


@dataclass(frozen=True, eq=False, repr=False)
class Traced(Network):
    """`update` gives the next state, whose first `width` entries are passed on: by default, all.

    `parts` names consecutive runs of the state by their sizes. A cell that was traced from an
    object keeps, as its `origin`, the name of that object's class and its own fields.
    """

    update: Any
    width: int | None = None
    parts: Any = None
    origin: Any = None

    @staticmethod
    def of(cell: Network) -> Traced:
        parts = {name: int(span.stop - span.start) for name, span in cell.state_parts.items()}
        shared = {name: getattr(cell, name) for name in SHARED_FIELDS}
        origin = type(cell).__name__, cell.own_fields
        return Traced(cell.program, int(cell.hidden_size), parts, origin, **shared)

    def _check_weights(self) -> None:
        update = checked(self.update)
        size = update.state_size
        if update.result_size != size:
            raise InputError(f"The update must give the {size} entries of the next state.")
        width, parts = size if self.width is None else self.width, self.parts or {"h": size}
        sizes: list[Any] = [width, *parts.values()] if isinstance(parts, dict) else [None]
        if not all(type(n) is int and 0 < n <= size for n in sizes) or sum(sizes[1:]) != size:
            raise InputError(f"The width and the parts must fit the {size} entries of the state.")
        match self.origin:
            case None | (str(), dict()):
                pass
            case _:
                raise InputError("The origin must be the name of a class, and its fields.")
        arrays.settle(self, update=update, width=width, parts=dict(parts))

    @property
    def state_size(self) -> int:
        return int(self.update.state_size)

    @property
    def input_size(self) -> int:
        return int(self.update.input_size)

    @property
    def hidden_size(self) -> int:
        return self.width or self.state_size

    @property
    def state_parts(self) -> dict[str, slice]:
        ends = np.cumsum([0, *self.parts.values()]).tolist()
        return {name: slice(*ends[k : k + 2]) for k, name in enumerate(self.parts)}

    @property
    def activations(self) -> list[Activation]:
        return [operation.activation for operation in self.update.all(Activate)]

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        return inline(ops, self.update, [x], u)

    def _dynamics(self) -> object:
        if self.origin is None:
            return ["Traced", self.update, self.width]
        name, fields = self.origin  # so that the proofs made for that object still apply
        return [name, *fields.values()]

    @property
    def named_weights(self) -> dict[str, Weights]:
        return {str(k): found for k, found in enumerate(_weights(self.update)) if found}

    def with_weights(self, changed: Mapping[str, Any]) -> Self:
        numbers = map(str, range(len(list(_weights(self.update)))))
        update = with_arrays(self.update, lambda old: changed.get(next(numbers), old))
        return self.replace(update=update, origin=None)

    def with_slope(self, slope: float) -> Self:
        gates = [self.update.activation(blend.gate) for blend in self.update.gated]
        update = with_activations(
            self.update, lambda old: old if old in (*gates, Linear()) else old.with_slope(slope)
        )
        return self.replace(update=update, origin=None)

    def _with_fast_tanh(self, **changes: Any) -> Network:
        update = with_activations(self.update, with_fast_tanh)
        return self.replace(update=update, origin=None, **changes)


def _weights(program: Program) -> Iterator[Weights | None]:
    """Each array in the order of `with_arrays`; None for those that only join or add values."""
    for register, operation in enumerate(program.operations, FIRST_RESULT):
        if not isinstance(operation, Affine):
            continue
        for matrix, value in operation.terms:
            recurrent = any(read.register == STATE for read in program.reads([value]))
            yield None if _is_wiring(matrix) else Weights(matrix, recurrent)
        if operation.bias is not None:
            # A constant that multiplies the state is a weight, but one that blends it is a leak.
            users = [op for op in program.all(Blend) if op.gate.register == register]
            is_factor = not operation.terms and bool(users)
            is_leak = is_factor and any(op.b is not None for op in users)
            yield None if is_leak else Weights(operation.bias, is_factor)


def _is_wiring(matrix: Any) -> bool:
    """Whether each row picks out at most one entry, with its sign kept or turned."""
    sizes = abs(matrix)
    rows = sizes if matrix.ndim == 1 else sizes.sum(axis=1)
    return bool(rows.max() == 1 and sizes.sum() == (sizes != 0).sum() == (sizes == 1).sum())
