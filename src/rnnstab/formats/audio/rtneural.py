"""RTNeural and AIDA-X JSON: a list of layers with weights in Keras's layout."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.audio.guitarml import with_skip
from rnnstab.formats.audio.ranges import AUDIO, plugin_range
from rnnstab.formats.common import files, stepwise, wiring
from rnnstab.formats.common.blocks import APPROXIMATE, Block, Layer, Model
from rnnstab.formats.common.cells import Cell, exact
from rnnstab.formats.common.json_document import Document, sample_rate, whole_number
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.stepwise import Channels, Stepwise
from rnnstab.formats.common.whole import Whole
from rnnstab.formats.common.wiring import Part
from rnnstab.graphs.flow import Unmodelled
from rnnstab.networks import GRU, LSTM, Dense, Network, Readout, Stateless
from rnnstab.networks.chains import readout_of
from rnnstab.program.activations import NAMES

Entry = dict[str, Any]

NO_STATE = (
    "The file does not show its host's loop. If the host adds the output to the value that it "
    "feeds back, as for a state-transition network, give --increments with --feedback."
)
ACTIVATIONS = {"": "linear"} | {name: name for name in ("linear", "tanh", "relu", "sigmoid", "elu")}


def read(document: Document, options: Options) -> Model:
    blocks, whole = _blocks(document, document.root, options)
    return Model("RTNeural JSON", blocks, document.dump, whole=whole)


def is_model(root: Any) -> bool:
    match root:
        case {"layers": list(), "in_shape": _} | {"layers": [{"type": _, "weights": _}, *_]}:
            return True
    return False


def read_collection(document: Document, options: Options) -> Model:
    """Models by name, of which a plug-in runs one at a time. Each is a block."""
    found = []
    for name, root in document.root.items():
        blocks, whole = _blocks(document, root, options)
        if whole is not None:
            layers = [Layer("", partial(_network, whole))]
            blocks = [Block(name, layers, blocks[0].notes[:1], traits=AUDIO)]
        found.append(dataclasses.replace(blocks[0], name=name))
    stateless = len(found) > 1 and all(NO_STATE in block.notes for block in found)
    ask = partial(_ask_for_one, [block.name for block in found]) if stateless else None
    return Model("a collection of RTNeural models", found, document.dump, whole=ask)


def _ask_for_one(names: list[str]) -> NoReturn:
    raise InputError(
        f"it holds {len(names)} models with no state. Choose one with --layer "
        f"({files.listing(names, 4)}), and close its host's loop with --feedback and --channels, "
        "the input that gets the output; add --increments if the host adds the output to it."
    )


def _network(whole: Callable[[], Whole]) -> Network:
    return whole().network()


def _blocks(
    document: Document, root: Entry, options: Options
) -> tuple[list[Block], Callable[[], Whole] | None]:
    """The model's blocks, and a reader of it unless one block is all of it."""
    parts: list[Part] = []
    for index, entry in enumerate(root["layers"]):
        kind = entry["type"].strip().lower()
        parts.append(Part(f"{kind}_{index}", [before.name for before in parts[-1:]]))
        arrays = partial(_arrays, document, entry.get("weights", []), parts[-1].name)
        _fill(parts[-1], kind, entry, arrays, options)
    host = _Host.of(root)
    blocks = wiring.blocks_of(parts, [part.name for part in parts[-1:]]) or [_stateless(parts)]
    for block in blocks:
        block.sample_rate = host.sample_rate
        block.traits = dataclasses.replace(block.traits, audio=True)
        host.surround(block, takes_input=block.name == parts[0].name)
    has_loop = any(part.blocks for part in parts)
    if not has_loop or (wiring.is_one_block(parts, blocks) and host.in_gain == 1):
        return blocks, None
    return blocks, partial(_whole, parts, root, host)


def _fill(
    part: Part, kind: str, entry: Entry, arrays: Callable[[], list[files.Tensor]], options: Options
) -> None:
    activation = (entry.get("activation") or "").strip().lower()
    known = activation in ACTIVATIONS or activation == "softmax"
    last = NAMES[ACTIVATIONS.get(activation, "linear")]
    if kind in ("gru", "lstm"):
        layer = Layer(part.name, partial(_cell, kind, entry, activation, arrays(), options))
        part.blocks = [Block(part.name, [layer], [APPROXIMATE])]
    elif kind == "batchnorm":
        *affine, mean, variance = arrays()
        scale, shift = affine or (None, None)
        part.steps = wiring.batch_norm(scale, shift, mean, variance, entry["epsilon"])
        part.notes = [wiring.FOLDED]
    elif kind in ("dense", "time-distributed-dense", "activation") and known:
        part.softmax = activation == "softmax"
        part.steps = [last] if kind == "activation" else [wiring.dense_layer(*arrays()), last]
    elif kind == "conv1d" and activation in ACTIVATIONS and np.max(entry.get("strides", 1)) == 1:
        kernel, *rest = (exact(array, part.name) for array in arrays())
        bias = rest[0] if rest else None
        dilation = whole_number({"dilation": np.ravel(entry.get("dilation", 1))[-1]}, "dilation")
        part.record = lambda model, x: model.through(
            [last], model.filtered(x, kernel, bias, dilation)
        )
    elif kind == "prelu":
        slopes = exact(arrays()[0], part.name)
        part.record = lambda model, x: model.with_constant(model.recorder.leaky, x, slopes)
    elif kind == "unknown":
        part.record = partial(_skipped, bool(entry.get("weights") or activation))


def _skipped(does_something: bool, model: Stepwise, x: Channels) -> Channels:
    """RTNeural passes over a layer that its exporter did not know, such as dropout."""
    if does_something:
        raise Unmodelled(f"{model.recorder.flow.name} may be recurrent. Give the Keras file")
    return x


def _stateless(parts: list[Part]) -> Block:
    steps = [step for part in parts for step in part.steps or ()]
    modelled = all(part.steps is not None and not part.softmax for part in parts)
    if not (modelled and steps and isinstance(steps[0], Dense) and (head := readout_of(steps))):
        raise InputError(
            f"there is no gru or lstm among its layers ({files.listing(p.name for p in parts)}). "
            "A SimpleRNN is exported as 'unknown': give the Keras file instead."
        )
    return Block(parts[0].name, [Layer.of("", Stateless(head.layers))], [APPROXIMATE, NO_STATE])


def _whole(parts: list[Part], root: Entry, host: "_Host") -> Whole:
    width = whole_number({"in_shape": root.get("in_shape", [None])[-1]}, "in_shape", 0)
    if not width:
        raise Unmodelled("it has no in_shape")

    def run(model: Stepwise, x: Channels) -> list[Channels]:
        recorder = model.recorder
        if host.in_gain != 1:
            x = Channels(recorder.dense(x.rows, np.diag([host.in_gain, *[1.0] * (width - 1)])))
        y = wiring.run_in_order(parts, model, x)
        if host.skip and y.width:
            skip = with_skip(Readout(Dense(np.eye(y.width))), host.skip, width).skip
            y = Channels(recorder.add(y.rows, recorder.dense(x.rows, skip)))
        return [
            y if host.out_gain == 1 else model.with_constant(recorder.multiply, y, host.out_gain)
        ]

    whole = stepwise.whole(run, width)
    whole.notes += wiring.notes_of(parts)
    whole.settings["sample_rate"], whole.traits = host.sample_rate, AUDIO
    if host.is_plugin:
        whole.settings["input_range"], whole.settings["range_origin"] = plugin_range(width)
    return whole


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


class _Host(NamedTuple):
    """AIDA-X scales the audio, may add it to the output, and scales the sum.

    RTNeural itself does not say what a model's inputs are.
    """

    is_plugin: bool
    in_gain: float
    skip: int
    out_gain: float
    sample_rate: float | None

    @staticmethod
    def of(root: Entry) -> "_Host":
        before, after = (
            10 ** (float(root.get(key) or 0.0) / 20) for key in ("in_gain", "out_gain")
        )
        is_plugin = bool(root.keys() & {"in_gain", "in_skip", "out_gain"})
        rate = sample_rate(root.get("metadata"), root)
        return _Host(is_plugin, before, whole_number(root, "in_skip", 0), after, rate)

    def surround(self, block: Block, *, takes_input: bool) -> None:
        if self.is_plugin and takes_input:
            inputs = block.layers[0].read().input_size
            block.input_range, block.range_origin = plugin_range(inputs, gain=self.in_gain)
        if (readout := block.readout) is None:
            return
        if self.skip and not takes_input:
            block.readout = None
            block.notes.append("Left out: the readout, whose in_skip starts in front of the block.")
            return
        if self.skip:
            readout = with_skip(readout, self.skip, block.layers[0].read().input_size)
        if self.out_gain != 1:
            layers = (*readout.layers, Dense(self.out_gain * np.eye(readout.size)))
            scaled = None if readout.skip is None else self.out_gain * readout.skip
            readout = dataclasses.replace(readout, layers=layers, skip=scaled)
        block.readout = readout
