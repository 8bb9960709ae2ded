"""An ONNX RNN, GRU or LSTM node as cells, one for each direction."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.cells import Cell, exact, gate_count
from rnnstab.formats.onnx.graph import TYPES, Node, Unknown, schema
from rnnstab.formats.onnx.values import ACTIVATIONS, Evaluator
from rnnstab.networks import GRU, LSTM, Activation, Elman, HardSigmoid, Network

# The kind, its order of gates, and the constructor's name and the default of each activation.
OPERATORS: dict[str, tuple[type[Network], str | None, dict[str, bytes]]] = {
    "RNN": (Elman, None, {"activation": b"Tanh"}),
    "GRU": (GRU, "zrn", {"gate_activation": b"Sigmoid", "activation": b"Tanh"}),
    "LSTM": (
        LSTM,
        "iofg",
        {"gate_activation": b"Sigmoid", "activation": b"Tanh", "cell_activation": b"Tanh"},
    ),
}
ATTRIBUTES = {
    *("activations", "activation_alpha", "activation_beta", "clip", "direction", "hidden_size"),
    *("layout", "linear_before_reset", "input_forget", "output_sequence"),
}
DIRECTIONS = {b"forward": (False,), b"reverse": (True,), b"bidirectional": (False, True)}
WEIGHTS = {"W": 1, "R": 2, "B": 3, "P": 7}
SEQUENCE_LENGTHS, INITIAL_H, INITIAL_C = 4, 5, 6


class Recurrent:
    """`backwards` has an entry for each direction."""

    def __init__(self, node: Node, name: str, constants: Evaluator) -> None:
        self.node, self.name, self.constants = node, name, constants
        self.backwards = DIRECTIONS[node.attribute("direction", b"forward").lower()]
        self.batch_first = bool(node.attribute("layout", 0))

    def layer_name(self, direction: int) -> str:
        ending = ".reverse" if self.backwards[direction] else ".forward"
        return self.name + ending * (len(self.backwards) > 1)

    @cached_property
    def stored(self) -> dict[str, files.Tensor]:
        found = {}
        for letter, position in WEIGHTS.items():
            if (value := self.node.input(position)) is not None:
                try:
                    found[letter] = self.constants.value(value)
                except Unknown as error:
                    raise InputError(
                        f"its weights {letter} are not constants that can be worked out: "
                        f"{error!s:.120}. Export with constant folding, or fold with onnxsim."
                    ) from None
        return found

    def cell(self, direction: int) -> Cell | Network:
        node, count = self.node, len(self.backwards)
        kind, gates, roles = OPERATORS[node.op]
        if unknown := [a.name for a in node.proto.attribute if a.name not in ATTRIBUTES]:
            raise InputError(f"its attribute {files.listing(unknown)} is not modelled.")
        if not self.stored.keys() >= {"W", "R"}:
            raise InputError("it has no weights W and R. Export it again.")
        units = node.attribute("hidden_size", self.stored["R"].shape[-1])
        rows = gate_count(kind) * units
        shapes = {"W": (rows, *self.stored["W"].shape[2:3]), "R": (rows, units)}
        shapes |= {"B": (2 * rows,), "P": (3 * units,)}
        for letter, array in self.stored.items():
            if array.shape != (count, *shapes[letter]):
                raise InputError(
                    f"{letter} has shape {array.shape}, not {(count, *shapes[letter])}."
                )
        own = {letter: np.array(array) for letter, array in self.stored.items()}
        chosen = self._activations()[direction * len(roles) :]
        settings: dict[str, Any] = dict(zip(roles, chosen, strict=False))
        clip = node.attribute("clip", math.inf)
        if clip < np.finfo(np.float32).max:
            settings["clip"] = clip
        if kind is GRU:
            settings["reset_after"] = bool(node.attribute("linear_before_reset", 0))
        if kind is LSTM:
            settings["coupled"] = bool(node.attribute("input_forget", 0))
        biases = tuple(own["B"][direction].reshape(2, rows)) if "B" in own else ()
        peepholes = own["P"][direction].reshape(3, units) if "P" in own else None
        W, U, start = own["R"][direction], own["W"][direction], self._start(direction, units)
        cell = Cell(kind, W, U, biases, gates, settings, peepholes=peepholes, start=start)
        cell.commit = partial(self._commit, own, direction, start)
        return _clipped_rnn(cell) if kind is Elman and "clip" in settings else cell

    def _activations(self) -> list[Activation]:
        node = self.node
        defaults = list(OPERATORS[node.op][2].values()) * len(self.backwards)
        names = [name.decode() for name in node.attribute("activations") or defaults]
        if len(names) < len(defaults):
            raise InputError(f"it lists {len(names)} activations, but needs {len(defaults)}.")
        # Alphas and betas are used up in order, only by the activations that take them.
        queues = [iter(node.attribute(f"activation_{name}", [])) for name in ("alpha", "beta")]
        found = []
        for name in names[: len(defaults)]:
            if name.lower() not in ACTIVATIONS:
                raise InputError(
                    f"the activation {name:.40} is not modelled: the proofs need a continuous, "
                    f"nondecreasing one ({', '.join(ACTIVATIONS)})."
                )
            build, usual = ACTIVATIONS[name.lower()]
            values = list(map(next, queues, usual))
            if None in values:
                raise InputError(f"{name} needs activation_alpha and activation_beta.")
            found.append(build(*values))
        return found

    def _stored_start(self, position: int, units: int) -> tuple[Node | None, files.Tensor] | None:
        """A part of the initial state, if it is stored and the same for the whole batch.

        It is a copy of shape (directions, batch, units), after the node that repeats it, if any.
        """
        value, repeater = self.node.input(position), None
        start = self.constants.get(value)
        if start is None and value and value.node and value.node.op in ("Expand", "Tile"):
            repeater, start = value.node, self.constants.get(value.node.input(0))
        if start is None or start.ndim != 3 or start.shape[2] != units or not start.size:
            return None
        start = np.array(start.swapaxes(0, 1) if self.batch_first else start)
        return (repeater, start) if (start == start[:, :1]).all() else None

    def _start(self, direction: int, units: int) -> files.Tensor:
        parts = np.zeros((1 + (self.node.op == "LSTM"), units))
        for part, position in zip(parts, (INITIAL_H, INITIAL_C), strict=False):
            if stored := self._stored_start(position, units):
                part[:] = exact(stored[1][min(direction, len(stored[1]) - 1), 0], "The state")
        return parts.ravel()

    def _commit(self, arrays: dict[str, files.Tensor], direction: int, start: files.Tensor) -> None:
        for letter, array in arrays.items():
            if not np.array_equal(array, self.stored[letter]):
                self._store(WEIGHTS[letter], array)
        units = arrays["R"].shape[-1]
        if np.array_equal(start, self._start(direction, units)):
            return
        for part, position in zip(start.reshape(-1, units), (INITIAL_H, INITIAL_C), strict=False):
            if not (stored := self._stored_start(position, units)):
                continue
            repeater, array = stored
            if repeater and repeater.op == "Expand":
                array = np.array(np.broadcast_to(array, (len(self.backwards), *array.shape[1:])))
            if len(array) == len(self.backwards):
                array[direction] = part
                self._store(position, array.swapaxes(0, 1) if self.batch_first else array, repeater)

    def _store(self, position: int, array: files.Tensor, repeater: Node | None = None) -> None:
        """Store an input in its own tensor, or in a new one if that is shared or computed."""
        value, nodes = self.node.input(position), self.node.graph.node
        assert value is not None
        tensor = value.tensor
        if value.node is not None and value.node.op == "Constant":
            tensor = value.node.attribute("value")
        if tensor is None or len(value.readers) > 1 or value.returned:
            taken = [known.name for known in self.constants.graph.values]
            name = f"{value.name}_{self.name}_{position}"
            while any(known.startswith(name) for known in taken):
                name += "_"
            nodes.insert(0, schema().NodeProto(op_type="Constant", output=[name]))
            tensor = nodes[0].attribute.add(name="value", type="TENSOR").t
            if repeater:  # other layers may read the old one
                inputs, name = [name, repeater.proto.input[1]], f"{name}_repeated"
                again = schema().NodeProto(op_type=repeater.op, input=inputs, output=[name])
                nodes.insert(list(nodes).index(self.node.proto), again)
            self.node.proto.input[position] = name
        code = next(code for code, (kind, _) in TYPES.items() if kind == array.dtype.name)
        for stale in (TYPES[code][1], "external_data", "data_location", "dims"):
            tensor.ClearField(stale)
        tensor.dims.extend(array.shape)
        tensor.data_type, tensor.raw_data = code, array.tobytes()


def _clipped_rnn(cell: Cell) -> Network:
    """An Elman network has no clip, but a GRU with r = 1 and z = 0 is the same network."""
    clip = cell.settings.pop("clip")
    plain: Any = cell.read()
    ones = np.ones(plain.state_size)
    W, U = (np.vstack([0 * matrix, 0 * matrix, matrix]) for matrix in (plain.W, plain.U))
    note = "An RNN with clip is held as a GRU whose gates are fixed, which has the same equations."
    b, gate = np.concatenate([clip * ones, -clip * ones, plain.b]), HardSigmoid(1 / (clip or 1))
    return GRU(W, U, b, plain.activation, gate, clip, reset_state=plain.reset_state, notes=(note,))
