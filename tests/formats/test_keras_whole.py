"""Keras models, from their real inputs to their outputs."""

import json

import h5py
import keras
import numpy as np
import pytest
from keras import layers, ops
from keras_models import ALL, randomised

import rnnstab as rs
from rnnstab.budget import Budget
from rnnstab.checking.sources import open_subject
from rnnstab.formats import write_back
from rnnstab.mending.subjects import subjects

pytestmark = pytest.mark.filterwarnings("ignore")


def predict(model, *inputs):
    given = [x[None] for x in inputs]
    return model(given if given[1:] else given[0]).detach().numpy()[0]


def saved(model, folder, suffix="keras"):
    model.save(path := folder / f"model.{suffix}")
    return path


def test_several_inputs_and_a_state_that_is_passed_in(tmp_path, inputs, agrees, nudged):
    x, h, knob = keras.Input((1, 1)), keras.Input((3,)), keras.Input((1,), name="knob")
    joined = layers.Concatenate()([x, layers.Reshape((1, 1))(knob)])
    y, state = layers.GRU(3, return_state=True)(layers.Dense(2)(joined), initial_state=h)
    model = randomised(keras.Model([x, h, knob], [layers.Dense(1)(y), state]))

    def streamed():
        state, outputs = np.zeros((1, 3)), []
        for u in inputs:
            y, state = (r.detach().numpy() for r in model([u[None, None, :1], state, u[None, 1:]]))
            outputs.append(y)
        return outputs

    path = saved(model, tmp_path)
    for source in (path, saved(model, tmp_path, "h5"), model):
        agrees(network := rs.load(source), inputs, streamed())
        assert (network.window, network.assumptions) == (None, ())
    written = write_back(path, network.with_scale(0.5), tmp_path / "new.keras")
    model.load_weights(tmp_path / "new.keras")
    agrees(written, inputs, streamed())


def test_the_config_of_keras_2_is_followed(tmp_path, inputs, agrees):
    x = keras.Input((None, 2), name="x")
    y = layers.Add(name="add")([x, layers.GRU(2, name="gru", **ALL)(x)])
    model = randomised(keras.Model(x, layers.LSTM(2, name="lstm", **ALL)(y)))
    with h5py.File(path := saved(model, tmp_path, "h5"), "r+") as file:
        config = json.loads(file.attrs["model_config"])
        entries = {entry["name"]: entry for entry in config["config"]["layers"]}
        entries["gru"]["inbound_nodes"] = [[["x", 0, 0, {}]]]
        entries["lstm"]["inbound_nodes"] = [[["add", 0, 0, {}]]]
        entries["add"] |= {"class_name": "TFOpLambda"}
        entries["add"]["config"]["function"] = "__operators__.add"
        entries["add"]["inbound_nodes"] = [["x", 0, 0, {"y": ["gru", 0, 0], "name": None}]]
        file.attrs["model_config"] = json.dumps(config)
    agrees(rs.load(path), inputs, predict(model, inputs))


@pytest.mark.parametrize(("padding", "late"), [("same", 2), ("valid", 0)])
def test_a_convolution_that_looks_ahead_gives_its_outputs_late(padding, late, tmp_path):
    x = keras.Input((None, 2))
    y = layers.Conv1D(2, 4, padding=padding)(x)
    y = layers.Add()([y, x if padding == "same" else layers.Cropping1D((1, 2))(x)])
    model = randomised(keras.Model(x, layers.SimpleRNN(2, **ALL)(y)))
    u = np.random.default_rng(0).standard_normal((60, 2)).astype(np.float32)
    network = rs.load(saved(model, tmp_path))
    expected = predict(model, u)[: -late or None]
    np.testing.assert_allclose(network.output(network.run(u), u)[-5:], expected[-5:], atol=1e-4)
    assert "first steps differ" in " ".join(network.notes)


@pytest.mark.parametrize("front", [[], [lambda: layers.Dense(2)]])
@pytest.mark.parametrize(
    ("length", "stateful", "window"), [(30, False, 30), (30, True, None), (None, False, None)]
)
def test_the_window_is_the_fixed_length(front, length, stateful, window):
    x = keras.Input(batch_shape=(1, length, 2))
    model = keras.Sequential([x, *(f() for f in front), layers.GRU(2, stateful=stateful)])
    network = rs.load(model)
    assert network.window == window
    assert network.traits.afresh != stateful


@pytest.mark.parametrize(
    ("front", "bounded"),
    [
        (lambda: [layers.Dense(4), layers.LayerNormalization()], True),
        (lambda: [layers.Conv1D(3, 3, strides=2), layers.MaxPooling1D(), layers.Dense(2)], True),
        (lambda: [layers.Bidirectional(layers.SimpleRNN(2, **ALL)), layers.Dense(2, "gelu")], True),
        (lambda: [layers.GRU(2, go_backwards=True), layers.RepeatVector(3)], True),
        (lambda: [layers.Lambda(ops.square), layers.Rescaling(3)], False),
        (lambda: [layers.Dense(2, "exponential"), layers.Rescaling(3)], False),
    ],
)
def test_what_reaches_a_layer_is_in_its_derived_range(front, bounded, tmp_path):
    before = randomised(keras.Sequential([keras.Input((24, 2)), *front()]))
    model = keras.Sequential([keras.Input((24, 2)), before, layers.GRU(2, name="last")])
    box = subjects(saved(model, tmp_path), {}).ranges(None)["last"]
    reached = before(np.random.default_rng(0).choice([-1.0, 1.0], (64, 24, 2))).detach().numpy()
    assert box.holds(reached.astype(float))
    assert box.interval.is_bounded == bounded


def latch(name="latch", **settings):
    """Contracts on [-1, 1], where its bias saturates it, but has two rest states under -4."""
    layer = layers.SimpleRNN(1, name=name, **settings)
    layer.build((1, None, 1))
    layer.set_weights([np.ones((1, 1)), np.full((1, 1), 2.0), np.full(1, 4.0)])
    return layer


def quiet(**settings):
    layer = layers.SimpleRNN(1, **settings)
    layer.build((1, None, 1))
    layer.set_weights([np.ones((1, 1)), np.full((1, 1), 0.3), np.zeros(1)])
    return layer


def status(model, folder):
    """The verdict of `check`, without its measurements."""
    found = open_subject(saved(model, folder), None)
    if isinstance(found, rs.Network):
        return rs.certify(found).status
    return found.report(None, None, Budget.lasting(10), 0, print).verdict.status


def test_no_layer_is_left_out_of_the_verdict(tmp_path):
    x = keras.Input((5, 1))
    assert status(keras.Model(x, latch()(x)), tmp_path) == "stable"
    loud = layers.Rescaling(5.0)
    assert status(keras.Model(x, latch()(loud(x))), tmp_path) == "unstable"
    repeated = layers.RepeatVector(5)(quiet()(x))
    assert status(keras.Model(x, quiet()(repeated)), tmp_path) == "stable"
    assert status(keras.Model(x, latch()(loud(repeated))), tmp_path) != "stable"
    decoded = quiet()(x, initial_state=latch()(loud(x)))
    assert status(keras.Model(x, decoded), tmp_path) == "unstable"


def test_a_loop_through_the_layers_withholds_the_verdict(tmp_path):
    x, cell, head = (
        keras.Input((1, 1)),
        quiet(name="cell", return_state=True, **ALL),
        layers.Dense(1),
    )
    y, state = x, None
    for _ in range(3):
        y, state = cell(y, initial_state=state)
        y = head(y)
    assert status(keras.Model(x, y), tmp_path) == "undecided"
    assert rs.load(tmp_path / "model.keras", layer="cell").has_readout
    with pytest.raises(rs.InputError, match="passes through its own input"):
        rs.load(tmp_path / "model.keras")
    h = keras.Input((1,))
    y, state = quiet(return_state=True)(x, initial_state=h)
    assert status(keras.Model([x, h], [y, layers.Rescaling(9.0)(state)]), tmp_path) == "undecided"


class GlobalGain(layers.Layer):
    def call(self, x):
        return 9 * x


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_custom_layer_may_give_anything(suffix, tmp_path):
    model = keras.Sequential([keras.Input((5, 1)), GlobalGain(), quiet(name="last")])
    found = subjects(saved(model, tmp_path, suffix), {})
    assert not found.ranges(None)["last"].interval.is_bounded
    assert "taken to keep no state" in " ".join(found.inside.notes)


def test_what_starts_afresh_in_every_call_is_not_taken_to_carry_on(tmp_path):
    x = keras.Input(batch_shape=(1, 1, 1))
    mixed = latch()(layers.Rescaling(9.0)(quiet(stateful=True, **ALL)(x)))
    assert status(keras.Model(x, mixed), tmp_path) == "undecided"
    assert status(keras.Model(x, quiet()(quiet(stateful=True, **ALL)(x))), tmp_path) == "undecided"
    summed = layers.Conv1D(1, 5, padding="causal", kernel_initializer="ones")(x)
    assert status(keras.Model(x, latch(stateful=True)(summed)), tmp_path) == "undecided"


def test_a_last_state_that_is_reshaped_is_no_sequence(tmp_path):
    x = keras.Input((5, 1))
    last = layers.Reshape((1, 1))(layers.Rescaling(9.0)(quiet()(x)))
    assert status(keras.Model(x, latch()(last)), tmp_path) == "undecided"


def test_masks_and_running_sums_are_not_passed_over(tmp_path):
    x = keras.Input((5, 1))
    for y in (quiet()(layers.Masking()(x)), quiet()(x, mask=ops.any(x > 0, axis=-1))):
        assert rs.load(saved(keras.Model(x, y), tmp_path)).assumptions == ("no step is masked",)
    assert status(keras.Model(x, ops.cumsum(quiet(**ALL)(x), axis=1)), tmp_path) == "undecided"


def test_a_live_model_that_runs_otherwise_is_refused():
    model = keras.Sequential([keras.Input((None, 2)), layers.Rescaling(2.0), layers.GRU(2)])
    model.layers[0].call = lambda x: 3 * x
    with pytest.raises(rs.InputError, match="differ by"):
        rs.load(model)


@pytest.mark.parametrize("host", [{}, {"in_skip": 1, "in_gain": 6.0, "out_gain": -20.0}])
def test_rtneural_layers_in_front_agree_with_keras(host, tmp_path, inputs, agrees):
    parts = {
        "conv1d": layers.Conv1D(
            4, 3, padding="causal", dilation_rate=2, groups=2, activation="tanh"
        ),
        "batchnorm": layers.BatchNormalization(),
        "prelu": layers.PReLU(shared_axes=[1]),
        "unknown": layers.Dropout(0.1),
        "gru": layers.GRU(3, **ALL),
        "dense": layers.Dense(1),
    }
    model = randomised(keras.Sequential([keras.Input((None, 2)), *parts.values()]))
    entries = [
        {"type": kind, "weights": [array.tolist() for array in layer.get_weights()]}
        for kind, layer in parts.items()
    ]
    entries[0] |= {"activation": "tanh", "kernel_size": [3], "dilation": [2], "groups": 2}
    entries[1] |= {"epsilon": 1e-3}
    content = {"in_shape": [None, None, 2], "layers": entries} | host
    (path := tmp_path / "a.json").write_text(json.dumps(content))
    u = inputs * np.float32([10**0.3, 1]) if host else inputs
    expected = 0.1 * (predict(model, u) + u[:, :1]) if host else predict(model, u)
    agrees(network := rs.load(path), inputs, expected)
    assert network.input_range == rs.Box(low=[-1, 0 if host else -1], high=[1, 1])


def test_a_softmax_is_not_dropped_from_a_loop(tmp_path):
    steps = [layers.SimpleRNN(2), layers.Dense(3, activation="softmax")]
    keras.Sequential([keras.Input((5, 3)), *steps]).save(tmp_path / "a.keras")
    rs.load(tmp_path / "a.keras").save(tmp_path / "a.npz")
    with pytest.raises(rs.InputError, match="ends in a softmax"):
        rs.feed_back(rs.load(tmp_path / "a.npz"), window=5)
