"""RNNoise's `.rnnn` text models, as rnnoise-nu and FFmpeg's arnndn filter run them."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import Block, Layer, Model
from rnnstab.formats.common.cells import Cell
from rnnstab.formats.common.options import Options
from rnnstab.networks import GRU, Dense, Network, Readout, Wired
from rnnstab.program.operations import Builder, Value, trace

FEATURES = 42
MAX_UNITS = 128  # the runtime's own limit, also on a layer's inputs
MAX_FILE_BYTES = 2**24  # several times what layers of that size take
SCALE = 1 / 256
ACTIVATIONS = {1: "sigmoid", 2: "relu"}  # the runtime takes any other number for tanh
FRAMES_PER_SECOND = 100.0
GRUS = ("vad_gru", "noise_gru", "denoise_gru")
NOTES = [
    "The inputs are the 42 features of a 10 ms frame, not the sound; they pass [-1, 1] by far, so "
    "give their range. The outputs are the bands' gains, and then the probability of speech.",
    "The verdict is for exact tanh and sigmoid. RNNoise's runtime approximates both from a table.",
]


def read(path: Path, options: Options) -> Model:
    files.check_bytes(path.stat().st_size, MAX_FILE_BYTES)
    header, _, text = files.read_text(path).lstrip().partition("\n")
    if not re.fullmatch(r"rnnoise-nu model file version\s+1\s*", header):
        raise InputError(f"only version 1 of RNNoise's format is read, not {header!r:.60}.")
    numbers = _Numbers(text)
    front = numbers.dense("input_dense", FEATURES)
    vad = numbers.gru(GRUS[0], len(front.b))
    noise = numbers.gru(GRUS[1], len(front.b) + vad.state_size + FEATURES)
    denoise = numbers.gru(GRUS[2], vad.state_size + noise.state_size + FEATURES)
    gains = numbers.dense("denoise_output", denoise.state_size)
    speech = numbers.dense("vad_output", vad.state_size)
    if numbers.cutter.rest.size:
        raise InputError(f"{numbers.cutter.rest.size:,} numbers follow the last layer.")

    layers = [vad, noise, denoise]
    if options.layer in (None, "model"):
        whole = Layer.of("", _wired(front, layers, gains, speech))
        blocks = [Block("model", [whole], NOTES, sample_rate=FRAMES_PER_SECOND)]
    else:
        blocks = [
            Block(name, [Layer.of(name, layer)], [NOTES[1]], sample_rate=FRAMES_PER_SECOND)
            for name, layer in zip(GRUS, layers, strict=True)
        ]
        for block in blocks:
            block.follows(["the layers that feed it"])
    return Model("an RNNoise model", blocks)


class _Numbers:
    """Each layer is its inputs, units and activation, and then its arrays with inputs first."""

    def __init__(self, text: str) -> None:
        if not (line := text.replace("\n", " ").strip()):
            raise InputError("the file is cut off after its first line. Copy it again.")
        self.cutter = files.Cutter(np.loadtxt([line], np.int64, comments=None, ndmin=1))

    def _sizes(self, name: str, inputs: int) -> tuple[int, str]:
        stated, units, code = self._take(name, 3).tolist()
        if stated != inputs or not 0 < units <= MAX_UNITS:
            raise InputError(
                f"{name} has {stated} inputs and {units} units, but RNNoise gives it {inputs} "
                f"inputs and runs at most {MAX_UNITS} units."
            )
        return units, ACTIVATIONS.get(code, "tanh")

    def _take(self, name: str, *shape: int) -> files.Tensor:
        if self.cutter.rest.size < np.prod(shape):
            raise InputError(f"the file is cut off in {name}. Copy it again.")
        return self.cutter.take(*shape)

    def _weights(self, name: str, *shape: int) -> Any:
        stored = self._take(name, *shape)
        if stored.min() < -128 or stored.max() > 127:
            raise InputError(
                f"{name} has weights outside -128 to 127, which RNNoise wraps around and FFmpeg "
                "does not. Clip them to that range."
            )
        return stored.T * SCALE

    def dense(self, name: str, inputs: int) -> Dense:
        units, activation = self._sizes(name, inputs)
        return Dense(self._weights(name, inputs, units), self._weights(name, units), activation)

    def gru(self, name: str, inputs: int) -> Network:
        units, activation = self._sizes(name, inputs)
        U, W, b = (self._weights(name, *rows, 3 * units) for rows in ([inputs], [units], []))
        settings = {"activation": activation, "reset_after": False}
        return Cell(GRU, W, U, (b,), "zrn", settings).read()


def _wired(front: Dense, layers: list[Network], gains: Dense, speech: Dense) -> Network:
    ends = np.cumsum([layer.state_size for layer in layers]).tolist()

    def dense(ops: Builder, layer: Dense, given: Value) -> Value:
        return Readout(layer).equations(ops, given, given)

    feeds = [
        trace(lambda ops, x, u: [dense(ops, front, u)], 0, FEATURES),
        trace(lambda ops, x, u: [dense(ops, front, u), x, u], ends[0], FEATURES),
        trace(lambda ops, x, u: [x, u], ends[1], FEATURES),
    ]

    def head(ops: Builder, x: Value, u: Value) -> list[Value]:
        return [dense(ops, gains, x[ends[1] :]), dense(ops, speech, x[: ends[0]])]

    return Wired(layers, feeds, trace(head, ends[2], FEATURES))
