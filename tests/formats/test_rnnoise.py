"""RNNoise models, beside the Keras model that they are trained as."""

import handmade
import keras
import numpy as np
import pytest

import rnnstab as rs

LAYERS = handmade.rnnoise_layers((3, 4, 5, 6))
NAMES = {0: "tanh", 1: "sigmoid", 2: "relu"}


def through(number, *given):
    code, weights = LAYERS[number]
    if len(weights) == 2:
        layer = keras.layers.Dense(len(weights[1]), NAMES[code])
    else:
        units = len(weights[1])
        layer = keras.layers.GRU(units, NAMES[code], return_sequences=True, reset_after=False)
    layer.build((x := keras.ops.concatenate(given, -1)).shape)
    layer.set_weights([array / 256 for array in weights])
    return layer(x)


@pytest.fixture
def path(tmp_path):
    handmade.rnnoise(tmp_path / "a.rnnn", LAYERS)
    return tmp_path / "a.rnnn"


def test_the_three_grus_are_one_model(path, agrees):
    u = np.random.default_rng(0).standard_normal((1, 7, 42)).astype(np.float32)
    front = through(0, u)
    vad = through(1, front)
    denoise = through(3, vad, through(2, front, vad, u), u)
    expected = keras.ops.concatenate([through(4, denoise), through(5, vad)], -1)
    agrees(network := rs.load(path), u[0], keras.ops.convert_to_numpy(expected))
    assert network.sample_rate == 100
    assert any("approximates" in note for note in network.notes)
    assert rs.load(path, layer="noise_gru").fingerprint == network.layers[1].fingerprint


def test_line_ends_and_a_byte_order_mark_change_nothing(path):
    expected = rs.load(path).fingerprint
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n") + b"\r\n")
    assert rs.load(path).fingerprint == expected


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda text: text.replace("version 1", "version 2"), "only version 1"),
        (lambda text: text[:32], "cut off"),
        (lambda text: text[: text.rindex("\n", 0, -1)], "cut off in vad_output"),
        (lambda text: text + "5\n", "follow the last layer"),
        (lambda text: text.replace("42 3 0", "42 300000 0"), "at most 128"),
        (lambda text: text.replace("42 3 0\n", "42 3 0\n200 "), "wraps around"),
    ],
)
def test_refusals(edit, reason, path):
    path.write_text(edit(path.read_text()))
    with pytest.raises(rs.InputError, match=reason):
        rs.load(path)
