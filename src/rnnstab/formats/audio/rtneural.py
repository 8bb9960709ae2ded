"""RTNeural and AIDA-X JSON: a list of layers with weights in Keras's layout."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.audio.guitarml import with_skip
from rnnstab.formats.common import files, wiring
from rnnstab.formats.common.blocks import APPROXIMATE, Block, Layer, Model
from rnnstab.formats.common.cells import Cell
from rnnstab.formats.common.json_document import Document, sample_rate, whole_number
from rnnstab.formats.common.options import Options
from rnnstab.networks import GRU, LSTM, Dense, Readout
from rnnstab.program.activations import NAMES

ACTIVATIONS = {"": "linear"} | {name: name for name in ("linear", "tanh", "relu", "sigmoid", "elu")}


def read(document: Document, options: Options) -> Model:
    root = document.root
    parts: list[wiring.Part] = []
    for index, entry in enumerate(root["layers"]):
        kind = entry["type"].strip().lower()
        part = wiring.Part(f"{kind}_{index}", [before.name for before in parts[-1:]])
        stored = entry.get("weights", [])
        arrays = partial(_arrays, document, stored, part.name)
        activation = (entry.get("activation") or "").strip().lower()
        if kind in ("gru", "lstm"):
            layer = Layer(part.name, partial(_cell, kind, entry, activation, arrays(), options))
            part.blocks = [Block(part.name, [layer], [APPROXIMATE])]
        elif kind == "batchnorm":
            *affine, mean, variance = arrays()
            scale, shift = affine or (None, None)
            part.steps = wiring.batch_norm(scale, shift, mean, variance, entry["epsilon"])
            part.notes = [wiring.FOLDED]
        elif kind in ("dense", "time-distributed-dense", "activation"):
            part.softmax = activation == "softmax"
            if part.softmax or activation in ACTIVATIONS:
                part.steps = [] if kind == "activation" else [wiring.dense_layer(*arrays())]
                part.steps.append(NAMES[ACTIVATIONS.get(activation, "linear")])
        parts.append(part)
    blocks = wiring.blocks_of(parts, [part.name for part in parts[-1:]])
    if not blocks:
        raise InputError(
            f"there is no gru or lstm among its layers ({files.listing(p.name for p in parts)}). "
            "A SimpleRNN is exported as 'unknown': give the Keras file instead."
        )
    for block in blocks:
        block.sample_rate = sample_rate(root.get("metadata"), root)
        if block.readout is not None:
            _add_aida_settings(block, root, parts[0])
    return Model("RTNeural JSON", blocks, document.dump)


def _arrays(document: Document, stored: list[Any], name: str) -> list[files.Tensor]:
    return [document.array(stored, k, f"The weights of {name}") for k in range(len(stored))]


def _cell(
    kind: str, entry: dict[str, Any], activation: str, arrays: list[files.Tensor], options: Options
) -> Cell:
    if activation not in ("", "tanh") and options.activation != NAMES["tanh"]:
        raise InputError(
            f"it was trained with {activation:.30}, but RTNeural always runs tanh. Add "
            "--activation tanh to check what it runs, or give the Keras file to check the other."
        )
    if len(arrays) != 3 or arrays[1].ndim != 2:
        raise InputError("its weights must be a kernel, a recurrent kernel and a bias.")
    U, W, bias = arrays
    units = whole_number({"shape": entry.get("shape", [None])[-1]}, "shape", len(W))
    if units != len(W):
        raise InputError(f"its shape says {units} units, but its weights {len(W)}.")
    if kind == "lstm":
        return Cell(LSTM, W.T, U.T, (bias,))
    if bias.shape != (2, W.shape[1]):
        raise InputError(
            f"its bias has shape {bias.shape}, but RTNeural's GRU resets after the product and "
            f"needs (2, {W.shape[1]}). Give the Keras file instead."
        )
    return Cell(GRU, W.T, U.T, tuple(bias), "zrn")


def _add_aida_settings(block: Block, root: dict[str, Any], first: wiring.Part) -> None:
    """AIDA-X scales the input, may add it to the output, and scales the sum. Gains are in dB."""
    assert block.readout is not None
    skip = whole_number(root, "in_skip", 0)
    gain = 10 ** (float(root.get("out_gain") or 0.0) / 20)
    if in_gain := float(root.get("in_gain") or 0.0):
        block.notes.append(f"The input box applies after in_gain, {in_gain:.4g} dB.")
    if skip and not (first.blocks and first.blocks[0] is block):
        block.readout = None
        block.notes.append("Left out: the readout, whose in_skip starts in front of the block.")
        return
    readout: Readout = block.readout
    if skip:
        readout = with_skip(readout, skip, block.layers[0].read().input_size)
    if gain != 1:
        layers = (*readout.layers, Dense(gain * np.eye(readout.size)))
        scaled = None if readout.skip is None else gain * readout.skip
        readout = dataclasses.replace(readout, layers=layers, skip=scaled)
    block.readout = readout
