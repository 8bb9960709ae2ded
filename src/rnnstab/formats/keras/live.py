"""Live Keras models and layers."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files, wiring
from rnnstab.formats.common.blocks import UNKNOWN_WIRING, Block, Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.keras import calling, graph
from rnnstab.formats.keras.layers import PACKAGES, Entry, Reader


def read(source: Any, options: Options) -> Model:
    roots = (cls.__module__.partition(".")[0] for cls in type(source).__mro__)
    package = sys.modules[next(root for root in roots if root in PACKAGES)]
    reader = Reader(getattr(package, "__version__", "2"), options)
    if not source.weights:
        raise InputError("The Keras model has no weights yet. Build it or call it first.")
    if _is_stock(source) and hasattr(source, "layers"):
        blocks = graph.blocks(
            _entry(source), partial(_weights, source), reader, partial(_compare, source)
        )
    else:
        blocks = []
        for layer in dict.fromkeys(_recurrent(source)):
            found = reader.blocks(layer.name, _entry(layer), _weights(layer, []))
            _confirm_when_read(layer, found)
            blocks += found
        for block in blocks:
            block.notes.append(UNKNOWN_WIRING)
    if not blocks:
        raise InputError(
            "The Keras model has no SimpleRNN, GRU or LSTM layer. If one is inside a custom layer, "
            "pass that layer."
        )
    return Model("a live Keras model", blocks)


def _is_stock(layer: Any) -> bool:
    return type(layer).__module__.partition(".")[0] in PACKAGES


def _entry(layer: Any) -> Entry:
    if not _is_stock(layer):
        config = {"name": layer.name} | ({"go_backwards": False} if _is_recurrent(layer) else {})
    elif hasattr(layer, "layers") and type(layer).__name__ == "Sequential":
        config = {"name": layer.name, "layers": [_entry(inner) for inner in layer.layers]}
    else:
        try:
            config = layer.get_config()
        except NotImplementedError:
            raise InputError(
                f"{layer.name} holds a custom layer with no get_config. Pass its recurrent layer."
            ) from None
    return {"class_name": type(layer).__name__, "module": type(layer).__module__, "config": config}


def _is_recurrent(layer: Any) -> bool:
    return hasattr(layer, "go_backwards") or hasattr(layer, "recurrent_kernel")


def _recurrent(layer: Any) -> Iterator[Any]:
    if _is_recurrent(layer):
        yield layer
    else:
        for inner in layer._flatten_layers(include_self=False, recursive=False):
            yield from _recurrent(inner)


def _at(layer: Any, path: list[graph.Place]) -> Any:
    for place in path:
        layer = layer.get_layer(place.name)
    return layer


def _weights(model: Any, path: list[graph.Place]) -> list[files.Tensor]:
    return [np.asarray(array) for array in _at(model, path).get_weights()]


def _compare(model: Any, path: list[graph.Place], part: wiring.Part) -> None:
    layer = _at(model, path)
    if part.blocks:
        _confirm_when_read(layer, part.blocks)
    elif part.steps is not None and (difference := calling.difference(layer, part)):
        part.steps, part.unknown = None, difference


def _confirm_when_read(layer: Any, blocks: list[Block]) -> None:
    while type(layer).__name__ == "TimeDistributed":
        layer = layer.layer
    sides = [layer] if len(blocks) == 1 else [layer.forward_layer, layer.backward_layer]
    for side, block in zip(sides, blocks, strict=True):
        confirm = partial(calling.confirm, side, tuple(block.layers))
        for read in block.layers:
            read.confirm = confirm
