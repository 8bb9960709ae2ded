"""GuitarML and CoreAudioML JSON: a torch state dict with a description beside it."""

import dataclasses

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import APPROXIMATE, Model
from rnnstab.formats.common.cells import gate_count
from rnnstab.formats.common.json_document import Document, sample_rate, whole_number
from rnnstab.formats.common.options import Options
from rnnstab.formats.torch import state_dict
from rnnstab.networks import GRU, LSTM, Elman, Readout

UNITS: dict[str, type] = {"LSTM": LSTM, "GRU": GRU, "RNN": Elman}


def read(document: Document, options: Options) -> Model:
    described, entries = document.root["model_data"], document.root["state_dict"]
    tensors = {key: document.array(entries, key, key) for key in entries}
    unit = str(described.get("unit_type")).strip().upper()
    # The trainer builds nn.RNN with its default activation.
    own = dataclasses.replace(options, activation="tanh", leak=None, readout=None)
    blocks = state_dict.blocks(tensors, own if unit == "RNN" else options)
    if not blocks:
        raise InputError(
            f"this {described.get('model')!s:.40} model has no recurrent layer: its state_dict "
            "has no rec.weight_hh_l0. Only LSTM, GRU and RNN models can be checked."
        )
    stock = all(key.startswith(("rec.", "lin.")) for key in tensors) and len(blocks) == 1
    if stock:
        (block,) = blocks
        W, U = (_required(tensors, f"rec.weight_{part}_l0") for part in ("hh", "ih"))
        if unit not in UNITS:
            raise InputError(f"unit_type must be LSTM, GRU or RNN, not {unit:.40}.")
        found = {
            "hidden_size": W.shape[1],
            "input_size": U.shape[1],
            "num_layers": len(block.layers),
        }
        for key, size in found.items():
            if whole_number(described, key, size) != size:
                raise InputError(f"{key} is {described[key]}, but the weights' shapes say {size}.")
        if len(W) != gate_count(UNITS[unit]) * W.shape[1]:
            raise InputError(f"unit_type is {unit}, but rec.weight_hh_l0 has shape {W.shape}.")
        block.notes = [APPROXIMATE]
        if "lin.weight" in tensors:
            skip = whole_number(described, "skip", 0)
            block.readout = with_skip(state_dict.linear(tensors, "lin"), skip, U.shape[1])
        if U.shape[1] > 1:
            block.notes.append("The first input is the audio; the others are knob settings.")
        block.sample_rate = sample_rate(described, document.root)
    return Model("GuitarML JSON", blocks, document.dump)


def _required(tensors: dict[str, files.Tensor], key: str) -> files.Tensor:
    if key not in tensors or tensors[key].ndim != 2:
        raise InputError(f"{key} is missing from state_dict, or is not a matrix.")
    return tensors[key]


def with_skip(readout: Readout, channels: int, inputs: int) -> Readout:
    """Add the first `channels` inputs to the output, broadcast as torch does."""
    if not channels:
        return readout
    channels = min(channels, inputs)
    if channels not in (1, readout.size):
        raise InputError(
            f"skip adds {channels} inputs to {readout.size} outputs, which do not fit."
        )
    skip = np.broadcast_to(np.eye(channels, inputs), (readout.size, inputs))
    return dataclasses.replace(readout, skip=skip)
