"""Keras's `.h5`, `.keras` and `.weights.h5`, read without Keras."""

import io
import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.arrays import named_arrays
from rnnstab.formats.common import files, isolated
from rnnstab.formats.common.blocks import (
    BACKWARDS,
    SIGMOID_GATES,
    STOCK_KERAS,
    UNKNOWN_WIRING,
    Block,
    Layer,
    Model,
    left_out,
)
from rnnstab.formats.common.cells import Cell
from rnnstab.formats.common.options import Options
from rnnstab.formats.keras import graph, layers, legacy_order, whole
from rnnstab.formats.keras.graph import Place
from rnnstab.formats.keras.layers import Entry, Reader, class_of
from rnnstab.graphs.flow import Unmodelled

WEIGHTS_MEMBER = "model.weights.h5"
CLASS_BY_GATES = {1.0: "SimpleRNN", 3.0: "GRU", 4.0: "LSTM"}


def read(path: Path, options: Options) -> Model:
    content, config, version = path.read_bytes(), None, None
    if zipped := content.startswith(b"PK"):
        with files.open_zip(path) as archive:
            config, content = archive.read("config.json"), archive.read(WEIGHTS_MEMBER)
            version = json.loads(archive.read("metadata.json")).get("keras_version")
    store = Store(isolated.parse("hdf5", content))
    root = store.attributes[""]
    config = config or root.get("model_config")
    reader = Reader(str(version or root.get("keras_version", "")), options)
    model = config and json.loads(config)

    def dump(stream: IO[bytes]) -> None:
        changed = store.rewritten(content)
        files.copy_zip(path, {WEIGHTS_MEMBER: changed}, stream) if zipped else stream.write(changed)

    blocks, reading = [], None
    if model and graph.has_graph(model):
        described = graph.Graph(model, store.weights, reader)
        blocks, reading = described.blocks, whole.reader_of(model, described)
    # Weights alone, or layers inside custom code that the config does not describe.
    if hidden := _undescribed(store, reader, described=bool(blocks)):
        reading = partial(_refuse_hidden, hidden[0].name) if blocks else None
    if blocks or hidden:
        read_whole = (lambda: reading().whole) if reading else None
        return Model("a Keras file", blocks + hidden, dump, whole=read_whole)
    if model and options.weights is None:
        raise InputError(
            "this Keras model has no SimpleRNN, GRU or LSTM layer. For a custom cell of Elman or "
            "rate form, name its arrays with --weights."
        )
    return named_arrays.read("an HDF5 file", store.arrays, options, dump)


def _refuse_hidden(name: str) -> NoReturn:
    raise Unmodelled(f"{name} is inside a custom layer, whose wiring the file does not hold")


class Store:
    """Finds each layer's arrays, in the layout of `.h5` or in that of `.keras`."""

    def __init__(self, contents: isolated.Contents) -> None:
        self.attributes = contents.attributes
        # Keras on Windows has written paths with backslashes.
        self.stored_as = {name.replace("\\", "/"): name for name in contents.arrays}
        self.arrays = {name: contents.arrays[key] for name, key in self.stored_as.items()}
        self.root = "model_weights/" if "model_weights" in self.attributes else ""
        self.layer_names = self._names(self.root.rstrip("/"), "layer_names")
        self.claimed: set[str] = set()

    def _names(self, group: str, key: str) -> list[str]:
        """A list attribute, which Keras splits into key0, key1, ... when it is long."""
        found = self.attributes.get(group, {})
        chunks = [key] if key in found else [f"{key}{k}" for k in range(len(found))]
        return [name for chunk in chunks for name in found.get(chunk) or ()]

    def _legacy(self, layer: str) -> list[str]:
        group = self.root + layer
        return [f"{group}/{name}" for name in self._names(group, "weight_names")]

    def weights(self, path: list[Place]) -> list[files.Tensor]:
        if self.layer_names:
            names = self._legacy(path[0].name)
            if len(path) > 1:  # a nested model's arrays are in one list, named after their layers
                skip = len(self.root + path[0].name)
                inner = re.compile(rf"/{re.escape(path[-1].name)}(_\d+)?/")
                exact = [name for name in names if f"/{path[-1].name}/" in name[skip:]]
                names = exact or [name for name in names if inner.search(name[skip:])]
            names = legacy_order.ordered(names, path[-1].entry)
        else:
            old = any(name.startswith("_layer_checkpoint_dependencies/") for name in self.arrays)
            container = "_layer_checkpoint_dependencies" if old else "layers"
            group = "/".join(f"{container}/{_slot(place)}" for place in path)
            names = [
                name for sub in _groups(path[-1].entry) for name in self._variables(group + sub)
            ]
        self.claimed.update(names)
        return [self.arrays[name] for name in names]

    def _variables(self, group: str) -> Iterator[str]:
        index = 0
        while (name := f"{group}/vars/{index}") in self.arrays:
            yield name
            index += 1

    def cells(self) -> Iterator[tuple[str, list[str]]]:
        """Each group of arrays that is laid out as a recurrent cell's, and a name for it."""
        for name in self.arrays:
            if found := re.fullmatch(r"(.*)/recurrent_kernel((?:_\d+)?(?::0)?)", name):
                own = (
                    f"{found[1]}/{part}{found[2]}"
                    for part in ("kernel", "recurrent_kernel", "bias")
                )
                label = found[1].removeprefix(self.root).split("/")
                kept = dict.fromkeys(part for part in label if not re.search(r"cell(_\d+)?$", part))
                yield ".".join(kept) or found[1], [key for key in own if key in self.arrays]
            elif found := re.fullmatch(r"((.*?)/?(?:cell|\w+_cell(?:_\d+)?))/vars/1", name):
                label = found[2 if found[1].endswith("/cell") else 1].split("/")
                kept = dict.fromkeys(part for part in label if not re.match("_?layer(s|_c)", part))
                yield ".".join(kept), list(self._variables(found[1]))

    def strangers(self, names: list[str]) -> list[str]:
        """Other arrays in a cell's group, such as peepholes or a normalisation's."""
        group = names[0].rpartition("/")[0].removesuffix("/vars") + "/"
        stock = re.compile(r"((recurrent_)?kernel|bias)(_\d+)?(:0)?")
        inside = (name for name in self.arrays if name.startswith(group) and name not in names)
        return [name for name in inside if not stock.fullmatch(name.removeprefix(group))]

    def rewritten(self, content: bytes) -> bytes:
        import h5py

        buffer = io.BytesIO(content)
        with h5py.File(buffer, "r+") as file:
            for name, array in self.arrays.items():
                dataset = file[self.stored_as[name]]
                if np.asarray(dataset[()]).tobytes() != array.tobytes():
                    dataset[...] = array.view(dataset.dtype)
        return buffer.getvalue()


def _slot(place: Place) -> str:
    """Keras 3 names a layer's group after its class and count, not after the layer."""
    name = re.sub(r"\W+", "", place.entry["class_name"].rpartition(">")[2])
    name = re.sub("([a-z])([A-Z])", r"\1_\2", re.sub("(.)([A-Z][a-z]+)", r"\1_\2", name)).lower()
    return f"{name}_{place.number}" if place.number else name


def _groups(entry: Entry) -> list[str]:
    """Where a layer's arrays lie below its own group, in the order of its weights."""
    if class_of(entry) == "Bidirectional":
        sides = layers.sides_of(entry).items()
        return [f"/{side}_layer{group}" for side, inner in sides for group in _groups(inner)]
    if class_of(entry) == "TimeDistributed":
        return [f"/layer{group}" for group in _groups(entry["config"]["layer"])]
    if class_of(entry) == "RNN" and class_of(entry["config"]["cell"]) == "StackedRNNCells":
        cells = graph.places(layers.cells_of(entry))
        return [f"/cell/cells/{_slot(place)}" for place in cells]
    return ["/cell" if layers.is_recurrent(entry) else ""]


def _undescribed(store: Store, reader: Reader, *, described: bool) -> list[Block]:
    if reader.options.weights is not None:
        return []
    cells = [(label, names) for label, names in store.cells() if store.claimed.isdisjoint(names)]
    own = {name for _, names in cells for name in names}
    others = (
        name.removeprefix("layers/").split("/")[0] for name in store.arrays if name not in own
    )
    notes = [*([] if described else left_out(others)), STOCK_KERAS, UNKNOWN_WIRING]
    blocks = []
    for label, names in cells:
        arrays = [store.arrays[name] for name in names]
        layer = Layer(label, partial(_bare_cell, label, arrays, store.strangers(names), reader))
        blocks.append(Block(label, [layer], [BACKWARDS] * ("backward" in label) + notes))
    return blocks


def _bare_cell(label: str, arrays: list[files.Tensor], others: list[str], reader: Reader) -> Cell:
    W, options = arrays[1], reader.options
    name = CLASS_BY_GATES.get(W.shape[1] / W.shape[0]) if W.ndim == 2 and W.size else None
    if name is None or len(arrays) > 3 or others:
        raise InputError(f"its arrays are not those of a stock cell. {layers.BUILD_IT}")
    if name == "GRU" and len(arrays) == 2:
        raise InputError("without a bias, weights do not show when a GRU resets. Use model.save().")
    reason = "the file holds this layer's weights but not its activations"
    config: dict[str, Any] = {"activation": options.required_activation(reason)}
    config["use_bias"] = len(arrays) == 3
    config["recurrent_activation"] = options.gate_activation or "sigmoid"
    gated = name != "SimpleRNN"
    cudnn = len(arrays) == 3 and arrays[2].shape == (2 * W.shape[1],)
    old = re.match(r"1\.|2\.[012]\.", reader.version) or (name == "GRU" and arrays[2].ndim == 1)
    if gated and old and not cudnn and options.gate_activation is None:
        raise InputError(
            "the file does not record the gates' activation, whose default has changed. Add "
            "--gate-activation hard_sigmoid_keras2 (the default before Keras 2.3) or sigmoid."
        )
    (block,) = reader.blocks(label, {"class_name": name, "config": config}, arrays)
    cell = block.layers[0].open()
    assert isinstance(cell, Cell)
    cell.settings["notes"].append(f"Taken as a stock {name}, from the shapes of its arrays.")
    if gated and options.gate_activation is None:
        cell.settings["notes"].append(SIGMOID_GATES)
    return cell
