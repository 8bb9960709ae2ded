"""Neural Amp Modeler's `.nam`: JSON with one flat list of weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import APPROXIMATE, Block, Layer, Model
from rnnstab.formats.common.cells import Cell
from rnnstab.formats.common.json_document import Document, sample_rate, whole_number
from rnnstab.networks import LSTM, Dense, Readout

SETTINGS = {"input_size", "hidden_size", "num_layers", "in_channels", "out_channels", "parametric"}


def read(document: Document) -> Model:
    blocks = list(_blocks(document, document.root, ""))
    if not blocks:
        raise InputError(
            f"this NAM model is a {document.root['architecture']!s:.40}, which has no recurrent "
            "layer: it forgets its past after a fixed number of samples. Only LSTMs need checking."
        )
    return Model("a NAM model", blocks, document.dump)


def _blocks(document: Document, model: dict[str, Any], prefix: str) -> Iterator[Block]:
    config = model["config"]
    if model["architecture"].strip().upper() in ("LSTM", "CATLSTM"):
        yield _lstm(document, model, f"{prefix}lstm")
    for index, entry in enumerate(config.get("submodels", ())):
        yield from _blocks(document, entry["model"], f"{prefix}submodel_{index}.")
    if isinstance(config.get("condition_dsp"), dict):
        yield from _blocks(document, config["condition_dsp"], f"{prefix}condition_dsp.")


def _lstm(document: Document, model: dict[str, Any], name: str) -> Block:
    config = model["config"]
    inputs, units, depth = (
        whole_number(config, key) for key in ("input_size", "hidden_size", "num_layers")
    )
    outputs = whole_number(config, "out_channels", 1)
    if unknown := [key for key in config if key not in SETTINGS and config[key]]:
        raise InputError(f"the LSTM setting {files.listing(unknown)} is not modelled.")
    flat = document.array(model, "weights", "weights")
    needed = 4 * units * (inputs - units) + depth * units * (8 * units + 6) + outputs * (units + 1)
    if flat.shape != (needed,) or not depth or not units:
        raise InputError(
            f"it has {flat.size:,} weights, but {depth} LSTM layers of {units} units on {inputs} "
            f"inputs need {needed:,}. Export it again."
        )
    take = files.Cutter(flat).take
    layers = []
    for index in range(depth):
        width = units if index else inputs
        matrix, bias, start = take(4 * units, width + units), take(4 * units), take(2 * units)
        settings = {"reset_state": np.array(start)}
        cell = Cell(LSTM, matrix[:, width:], matrix[:, :width], (bias,), settings=settings)
        layers.append(Layer.of(f"{name}.l{index}" if depth > 1 else name, cell))
    readout = Readout(Dense(take(outputs, units), take(outputs)))
    notes = ["Runs start from the file's initial state.", APPROXIMATE]
    return Block(name, layers, notes, readout, sample_rate(model, document.root))
