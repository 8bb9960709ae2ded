"""Neural Amp Modeler's `.nam`: JSON with one flat list of weights."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from rnnstab.box import Box
from rnnstab.errors import InputError
from rnnstab.formats.audio.ranges import AUDIO, plugin_range
from rnnstab.formats.common import files, stepwise, wiring
from rnnstab.formats.common.blocks import Block, Layer, Model
from rnnstab.formats.common.cells import Cell, stored_dense
from rnnstab.formats.common.json_document import Document, sample_rate, whole_number
from rnnstab.formats.common.whole import Whole
from rnnstab.graphs.flow import Unmodelled
from rnnstab.networks import LSTM, Dense
from rnnstab.program.arithmetics import FAST_TANH

SETTINGS = {"input_size", "hidden_size", "num_layers", "in_channels", "out_channels", "parametric"}
FEEDFORWARD = re.compile(r"\w*(WAVENET|CONVNET)|LINEAR")
# Old Sequential files do not name their models' architectures, but a setting gives each away.
TELLING_SETTINGS = {
    "hidden_size": "LSTM",
    "layers": "WaveNet",
    "dilations": "ConvNet",
    "receptive_field": "Linear",
}

Entry = dict[str, Any]  # {"architecture": ..., "config": ..., "weights": ...}


def read(document: Document) -> Model:
    parts: list[wiring.Part] = []
    blocks = list(_blocks(document, document.root, "", parts))
    if not blocks:
        raise InputError(
            f"this NAM model is a {document.root['architecture']!s:.40}, which has no recurrent "
            "layer: it forgets its past after a fixed number of samples. Only LSTMs need checking."
        )
    # A container's models are alternatives, so each of its blocks stands alone.
    in_series = any(part.blocks for part in parts) and not wiring.is_one_block(parts, blocks)
    whole = partial(_whole, parts, blocks) if in_series else None
    return Model("a NAM model", blocks, document.dump, whole=whole)


def _whole(parts: list[wiring.Part], blocks: list[Block]) -> Whole:
    if sum(len(part.blocks) for part in parts) < len(blocks):
        raise Unmodelled("it has LSTMs both in its series and inside a model of that series")
    first = parts[0].blocks[0] if parts[0].blocks else None
    box, origin = (first.input_range, first.range_origin) if first else plugin_range(1)
    assert box is not None
    whole = stepwise.whole(lambda model, x: [wiring.run_in_order(parts, model, x)], len(box.low))
    whole.notes += wiring.notes_of(parts)
    whole.traits = AUDIO
    whole.settings = {
        "input_range": box,
        "range_origin": origin,
        "sample_rate": blocks[0].sample_rate,
    }
    return whole


def _kind(model: Entry) -> str:
    return str(model["architecture"]).strip().upper().replace("CATLSTM", "LSTM")


def _blocks(
    document: Document, whole: Entry, prefix: str, parts: list[wiring.Part]
) -> Iterator[Block]:
    """`parts` is filled with the models that run in series."""
    for name, model in _series(document, whole, prefix):
        config, kind = model["config"], _kind(model)
        part = wiring.Part(name + kind.lower(), [before.name for before in parts[-1:]])
        parts.append(part)
        if kind == "LSTM":
            block, head = _lstm(config, _weights(document, model), part.name)
            block.sample_rate, block.traits = sample_rate(model, document.root), AUDIO
            if len(parts) == 1 and "condition_dsp" not in prefix:
                block.input_range, block.range_origin = _input_range(config)
            part.blocks = [block]
            parts.append(wiring.Part(f"{part.name}.head", [part.name], [head]))
        elif kind == "LINEAR" and config["receptive_field"] == 1 == config.get("in_channels", 1):
            gain, *bias = _weights(document, model)
            part.steps = [Dense([[gain]], bias or None)] if len(bias) < 2 else None
        elif not FEEDFORWARD.fullmatch(kind) and "submodels" not in config:
            raise InputError(
                f"the NAM architecture {model['architecture']!s:.40} is not modelled, and may be "
                "recurrent. Those that are: LSTM, and Sequential or containers of models."
            )
        for index, entry in enumerate(config.get("submodels", ())):
            yield from _blocks(document, entry["model"], f"{name}submodel_{index}.", [])
        if isinstance(config.get("condition_dsp"), dict):
            yield from _blocks(document, config["condition_dsp"], f"{name}condition_dsp.", [])
    yield from wiring.blocks_of(parts, [part.name for part in parts[-1:]])


def _series(document: Document, model: Entry, prefix: str) -> Iterator[tuple[str, Entry]]:
    """The models that the signal passes through one after another, each with its prefix."""
    if _kind(model) != "SEQUENTIAL":
        yield prefix, model
        return
    config = model["config"]
    children = [entry.get("model", entry) for entry in config.get("models") or config["layers"]]
    if not all("architecture" in child for child in children):
        children = _share_out(_weights(document, model), children)
    for index, child in enumerate(children):
        yield from _series(document, child, f"{prefix}model_{index}.")


def _share_out(flat: files.Tensor, configs: list[Entry]) -> list[Entry]:
    """The models of an old Sequential, which has one list of weights for them all."""
    models: list[Entry] = []
    for config in configs:
        kinds = (kind for key, kind in TELLING_SETTINGS.items() if key in config)
        models.append({"architecture": next(kinds, "inside this Sequential"), "config": config})
    counts = [_weight_count(model) for model in models]
    uncounted = [index for index, count in enumerate(counts) if count is None]
    spare = flat.size - sum(count or 0 for count in counts)
    between = models[uncounted[0] : uncounted[-1]] if uncounted else []
    if spare < 0 or (spare and not uncounted) or "LSTM" in map(_kind, between):
        raise InputError(
            f"it is not clear which of its {flat.size:,} weights belong to which of its models. "
            "Export it again with a current trainer, or export each model alone."
        )
    if uncounted:
        counts[uncounted[0]] = spare
    take = files.Cutter(flat).take
    return [m | {"weights": take(count or 0)} for m, count in zip(models, counts, strict=True)]


def _weights(document: Document, model: Entry) -> files.Tensor:
    flat = model["weights"]
    return flat if isinstance(flat, np.ndarray) else document.array(model, "weights", "weights")


def _weight_count(model: Entry) -> int | None:
    config = model["config"]
    if _kind(model) == "LINEAR":
        return whole_number(config, "receptive_field") + bool(config.get("bias"))
    return _lstm_sizes(config)[-1] if _kind(model) == "LSTM" else None


def _lstm_sizes(config: Entry) -> tuple[int, int, int, int, int]:
    """The numbers of inputs, units, layers, outputs and weights."""
    inputs, units, depth = (
        whole_number(config, key) for key in ("input_size", "hidden_size", "num_layers")
    )
    outputs = whole_number(config, "out_channels", 1)
    count = 4 * units * (inputs - units) + depth * units * (8 * units + 6) + outputs * (units + 1)
    return inputs, units, depth, outputs, count


def _input_range(config: Entry) -> tuple[Box, str]:
    """A parametric model may state its knobs' ends. They are all taken to share the widest."""
    listed = config.get("parametric")
    knobs = [k for k in listed.values() if isinstance(k, dict)] if isinstance(listed, dict) else []
    low = min((float(knob.get("minval", 0)) for knob in knobs), default=0.0)
    high = max((float(knob.get("maxval", 1)) for knob in knobs), default=1.0)
    inputs, audio = whole_number(config, "input_size"), whole_number(config, "in_channels", 1)
    return plugin_range(inputs, audio, knobs=(low, high))


def _lstm(config: Entry, flat: files.Tensor, name: str) -> tuple[Block, Dense]:
    inputs, units, depth, outputs, needed = _lstm_sizes(config)
    if unknown := [key for key in config if key not in SETTINGS and config[key]]:
        raise InputError(f"the LSTM setting {files.listing(unknown)} is not modelled.")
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
        cell = Cell(LSTM, matrix[:, width:], matrix[:, :width], (bias,), start=start)
        cell.settings["arithmetics"] = (FAST_TANH,)
        layers.append(Layer.of(f"{name}.l{index}" if depth > 1 else name, cell))
    block = Block(name, layers, ["Runs start from the file's initial state."])
    return block, stored_dense(take(outputs, units), take(outputs), "The head")
