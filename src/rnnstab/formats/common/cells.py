"""One recurrent layer as a file lays it out, and the way to and from a network."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeGuard
from weakref import WeakKeyDictionary

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.formats.common.files import Tensor
from rnnstab.networks import GRU, LSTM, Dense, Network
from rnnstab.program.arithmetics import stored_in

OUR_GATES: dict[type, str] = {GRU: "rzn", LSTM: "ifgo"}
WRITTEN = ("W", "U", "b", "candidate_bias", "projection", "peepholes")  # by `Cell.write`
ROUNDED_BIAS = "The two biases were added in float64; the verdict is for their rounded sum."
_VIEWS: WeakKeyDictionary[Dense, tuple[Tensor, Tensor | None]] = WeakKeyDictionary()


def gate_count(kind: type) -> int:
    return len(OUR_GATES.get(kind, "h"))


def exact(stored: Any, name: str) -> Any:
    """Stored floats of any width as float64. Sparse matrices pass."""
    if hasattr(stored, "tocsr"):
        return stored
    narrow = stored.dtype.name.startswith(("bfloat", "float8"))
    return arrays.numbers(stored.astype(np.float64) if narrow else stored, name)


@dataclass
class Cell:
    """Views of a file's arrays, with a row for each unit of each gate.

    `gates` is the file's order of the blocks of rows. `biases` are none, one, or the input's and
    then the recurrent one. `settings` go to the constructor of `kind`. `start` is the stored
    initial state. `write` changes the viewed arrays in place and calls `commit`, for a format that
    must carry the change further.
    """

    kind: type[Network]
    W: Any
    U: Any = None
    biases: tuple[Tensor, ...] = ()
    gates: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    projection: Tensor | None = None
    peepholes: Tensor | None = None
    start: Tensor | None = None
    commit: Callable[[], None] = lambda: None

    def _rows(self, gates: str, width: int) -> Any:
        """Where the rows of `gates`, which are in our order, lie in the file."""
        if self.gates is None:
            return slice(None)
        stored = [gate for gate in self.gates if gate in gates]
        return np.concatenate([np.arange(width) + width * stored.index(gate) for gate in gates])

    def _layout(self) -> tuple[Any, slice]:
        """The order of the rows, and those of ours whose two biases must stay apart."""
        count = gate_count(self.kind)
        if self.W.ndim != 2 or self.W.shape[0] % count or not self.W.shape[0]:
            raise InputError(
                f"The recurrent weights of a {self.kind.__name__} cannot have shape {self.W.shape}."
            )
        rows = self.W.shape[0]
        wanted = [("input weights", self.U, 2), *(("biases", bias, 1) for bias in self.biases)]
        for name, array, axes in wanted:
            if array is not None and (array.ndim != axes or array.shape[0] != rows):
                raise InputError(
                    f"The {name} have shape {array.shape}, which does not fit recurrent weights "
                    f"of shape {self.W.shape}."
                )
        apart = self.kind is GRU and self.settings.get("reset_after", True)
        order = self._rows(OUR_GATES.get(self.kind, ""), rows // count)
        return order, slice(2 * rows // 3 if apart else rows, rows)

    def read(self) -> Network:
        order, apart = self._layout()
        fields = dict(self.settings)
        fields["arithmetics"] = (*stored_in(self.W, self.U), *fields.get("arithmetics", ()))
        for key, name in (("W", "The recurrent matrix"), ("U", "The input matrix")):
            if getattr(self, key) is not None:
                matrix = exact(getattr(self, key), name)
                fields[key] = matrix if self.gates is None else matrix[order]
        if self.biases:
            first, *second = (np.array(exact(bias, "A bias")[order]) for bias in self.biases)
            if second and first[apart].size:
                fields["candidate_bias"] = second[0][apart].copy()
                second[0][apart] = 0.0
            fields["b"] = total = sum(second, first)
            if second and ((total - first != second[0]) | (total - second[0] != first)).any():
                fields["notes"] = (*fields.get("notes", ()), ROUNDED_BIAS)
        if self.projection is not None:
            fields["projection"] = exact(self.projection, "The projection")
        if self.peepholes is not None:
            fields["peepholes"] = exact(self.peepholes, "A peephole")[self._rows("ifo", 1)]
        if self.start is not None:
            fields["reset_state"] = np.array(exact(self.start, "The reset state"))
        return self.kind(**fields)

    def write(self, network: Any, start: Tensor | None = None) -> None:
        """Store the weights of a network of the same kind and size. Equal ones stay as they are."""
        order, apart = self._layout()
        before: Any = self.read()
        _store(self.W, order, before.W, network.W)
        _store(self.U, order, before.U, network.U)
        if self.kind is LSTM:
            _store(self.projection, slice(None), before.projection, network.projection)
            _store(self.peepholes, self._rows("ifo", 1), before.peepholes, network.peepholes)
        first, second = (*self.biases, None, None)[:2]
        rest = np.zeros(len(before.b)) if second is None else exact(second, "A bias")[order].copy()
        rest[apart] = 0.0
        _store(first, order, before.b, network.b, less=rest)
        if self.kind is GRU:
            rows = np.arange(len(rest))[order][apart]
            _store(second, rows, before.candidate_bias, network.candidate_bias)
        if start is not None and _takes_values(self.start) and np.size(self.start) == start.size:
            np.copyto(self.start, start.reshape(np.shape(self.start)), casting="unsafe")
        self.commit()


def stored_dense(W: Tensor, b: Tensor | None, name: str) -> Dense:
    """A layer from views of a file's arrays, which `write_dense` can change."""
    layer = Dense(exact(W, f"{name}'s weights"), None if b is None else exact(b, f"{name}'s bias"))
    _VIEWS[layer] = W, b
    return layer


def write_dense(held: Dense, new: Dense) -> None:
    """Store the weights of `new` where those of `held` were read."""
    if held not in _VIEWS:
        raise InputError("this readout cannot take new values. Save the network as .npz instead.")
    for view, before, after in zip(_VIEWS[held], (held.W, held.b), (new.W, new.b), strict=True):
        _store(view, slice(None), before, after)


def _takes_values(target: Any) -> TypeGuard[Tensor]:
    return (
        isinstance(target, np.ndarray) and target.flags.writeable and target.dtype.kind not in "biu"
    )


def _store(target: Any, rows: Any, before: Any, after: Any, less: Any = 0.0) -> None:
    if before is None or after is None:
        return
    after = arrays.dense(after)
    changed = arrays.dense(before) != after
    if not changed.any():
        return
    if target is None:
        raise InputError(
            "the new network has a bias or input weights where the file has none. "
            "Save it as .npz instead."
        )
    if not _takes_values(target):
        raise InputError(
            "the file holds these weights as factors, masks, integers or a sparse matrix, which "
            "cannot take new values. Save the network as .npz instead."
        )
    target[rows] = np.where(changed, after - less, exact(target, "A weight")[rows])
