"""GuitarML and CoreAudioML JSON: a torch state dict with a description beside it."""

import dataclasses
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.audio.ranges import AUDIO, plugin_range
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import APPROXIMATE, Block, Model
from rnnstab.formats.common.cells import gate_count
from rnnstab.formats.common.json_document import Document, sample_rate, whole_number
from rnnstab.formats.common.options import Options
from rnnstab.formats.torch import state_dict
from rnnstab.networks import GRU, LSTM, Dense, Elman, Readout

UNITS: dict[str, type] = {"LSTM": LSTM, "GRU": GRU, "RNN": Elman}


def read(document: Document, options: Options) -> Model:
    root = document.root
    described, entries = root["model_data"], root["state_dict"]
    tensors = {key: document.array(entries, key, key) for key in entries}
    modules, _ = state_dict.modules_of(tensors)
    if not modules:
        raise InputError(
            f"this {described.get('model')!s:.40} model has no recurrent layer: its state_dict "
            "has no rec.weight_hh_l0. Only LSTM, GRU and RNN models can be checked."
        )
    stages, skip = {"": {"skip": 0} | described}, 0
    if isinstance(listed := root.get("blocks") or root.get("layers"), dict):
        # A RecNet's blocks add their input to their output unless told not to.
        stages = {
            f"layers.block_{k + 1}.": {"skip": 1} | listed[str(k)] for k in range(len(listed))
        }
        skip = whole_number(described, "skip", 0)
    own = tuple(f"{prefix}{part}." for prefix in stages for part in ("rec", "lin"))
    stock = modules.keys() == set(own[::2]) and all(key.startswith(own) for key in tensors)
    blocks = [_stage(tensors, *stage, options) for stage in stages.items()] if stock else []
    block = _chained(blocks, skip) if stock else None
    if block is None:
        if "RNN" in map(_unit, stages.values()):
            options = dataclasses.replace(options, activation="tanh", leak=None)
        found = state_dict.blocks(tensors, options)
        return Model("GuitarML JSON", found, document.dump, named_readout=True)
    block.notes, block.traits = [APPROXIMATE], AUDIO
    first = block.layers[0].read()
    readout = block.readout or block.layers[-1].link
    audio = readout.size if readout else 1  # a stereo model puts out as many channels as it takes
    if first.input_size > audio:
        sound = "input is" if audio == 1 else f"{audio} inputs are"
        block.notes.append(f"The first {sound} the audio; the others are knob settings.")
    block.input_range, block.range_origin = plugin_range(first.input_size, audio)
    block.sample_rate = sample_rate(described, root)
    return Model("GuitarML JSON", [block], document.dump)


def _unit(described: dict[str, Any]) -> str:
    names = (described.get(key) for key in ("unit_type", "block_type", "layer_name"))
    return str(next(filter(None, names), None)).strip().upper()


def _stage(
    tensors: dict[str, files.Tensor], prefix: str, described: dict[str, Any], options: Options
) -> Block:
    """A recurrent module, the Linear layer that follows it, and the skip around both."""
    unit, rec = _unit(described), f"{prefix}rec."
    W, U = (_required(tensors, f"{rec}weight_{part}_l0") for part in ("hh", "ih"))
    # The trainer builds nn.RNN with its default activation.
    own = (
        Options(activation="tanh") if unit == "RNN" else dataclasses.replace(options, readout=None)
    )
    block, *others = state_dict.blocks({k: v for k, v in tensors.items() if k.startswith(rec)}, own)
    if others:
        raise InputError(f"{rec}* runs both ways, which no GuitarML model does.")
    if unit not in UNITS:
        raise InputError(f"unit_type must be LSTM, GRU or RNN, not {unit:.40}.")
    found = {"hidden_size": W.shape[1], "input_size": U.shape[1], "num_layers": len(block.layers)}
    for key, size in found.items():
        if whole_number(described, key, size) != size:
            raise InputError(f"{key} is {described[key]}, but the weights' shapes say {size}.")
    if len(W) != gate_count(UNITS[unit]) * W.shape[1]:
        raise InputError(f"unit_type is {unit}, but {rec}weight_hh_l0 has shape {W.shape}.")
    if prefix or "lin.weight" in tensors:
        skip = whole_number(described, "skip", 0)
        block.readout = with_skip(state_dict.linear(tensors, f"{prefix}lin"), skip, U.shape[1])
    return block


def _chained(stages: list[Block], skip: int) -> Block | None:
    """The stages as one block with `skip` around it; None if a skip spans part of the stack."""
    block, last = stages[0], stages[-1].readout
    if len(stages) > 1:
        for stage in stages:
            if len(stage.layers) > 1 and stage.readout and stage.readout.skip is not None:
                return None
            stage.layers[-1].link = stage.readout
        block = Block(block.name, [layer for stage in stages for layer in stage.layers])
    if skip and last:
        readout = block.readout or Readout(Dense(np.eye(last.size)))
        block.readout = with_skip(readout, skip, block.layers[0].read().input_size)
    return block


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
    return dataclasses.replace(readout, skip=skip if readout.skip is None else readout.skip + skip)
