"""Live Keras models and layers."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files, wiring
from rnnstab.formats.common.blocks import UNKNOWN_WIRING, Block, Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.whole import Whole
from rnnstab.formats.keras import calling, graph, whole
from rnnstab.formats.keras.layers import PACKAGES, Entry, Reader, is_function
from rnnstab.graphs.flow import Unmodelled


def read(source: Any, options: Options) -> Model:
    roots = (cls.__module__.partition(".")[0] for cls in type(source).__mro__)
    package = sys.modules[next(root for root in roots if root in PACKAGES)]
    reader = Reader(getattr(package, "__version__", "2"), options)
    if not source.weights:
        raise InputError("The Keras model has no weights yet. Build it or call it first.")
    read_whole = None
    if _is_stock(source) and hasattr(source, "layers"):
        model = _entry(source)
        found_graph = graph.Graph(
            model, partial(_weights, source), reader, partial(_compare, source)
        )
        blocks, reading = found_graph.blocks, whole.reader_of(model, found_graph)
        read_whole = partial(_confirmed, source, reading) if reading else None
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
    return Model("a live Keras model", blocks, whole=read_whole)


def _confirmed(model: Any, read: Callable[[], whole.Reading]) -> Whole:
    for layer in model._flatten_layers():
        if not _is_stock(layer) and (hidden := next(_recurrent(layer), None)):
            raise Unmodelled(f"{hidden.name} is inside a custom layer, whose wiring is not read")
    reading = read()
    if reading.exact and not reading.whole.backwards:
        with suppress(Unmodelled):  # then its layers have been confirmed one by one
            calling.confirm_model(model, reading.whole.network(), reading.inputs, reading.outputs)
    return reading.whole


def _is_stock(layer: Any) -> bool:
    return type(layer).__module__.partition(".")[0] in PACKAGES


def _entry(layer: Any) -> Entry:
    if not _is_stock(layer):
        config = {"name": layer.name} | ({"go_backwards": False} if _is_recurrent(layer) else {})
    elif hasattr(layer, "layers") and type(layer).__name__ == "Sequential":
        config = {"name": layer.name, "layers": [_entry(inner) for inner in layer.layers]}
        with suppress(AttributeError, ValueError):  # it has not been given an input of its own
            config["build_input_shape"] = tuple(layer.inputs[0].shape)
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
    if is_function(path[-1].entry):
        return
    layer = _at(model, path)
    if part.blocks:
        _confirm_when_read(layer, part.blocks)
    elif part.steps is not None and (difference := calling.difference(layer, part)):
        part.steps, part.unknown = None, difference
    elif part.steps is None:
        part.unknown = calling.own_code(layer) or part.unknown


def _confirm_when_read(layer: Any, blocks: list[Block]) -> None:
    while type(layer).__name__ == "TimeDistributed":
        layer = layer.layer
    sides = [layer] if len(blocks) == 1 else [layer.forward_layer, layer.backward_layer]
    for side, block in zip(sides, blocks, strict=True):
        confirm = cache(partial(calling.confirm, side, tuple(block.layers)))
        for read in block.layers:
            read.confirm = confirm
