import json

import h5py
import keras
import numpy as np
import pytest
from keras import layers

import rnnstab as rs
from rnnstab.formats import write_back

pytestmark = pytest.mark.filterwarnings("ignore")
ALL = {"return_sequences": True}


def randomised(model):
    rng = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(rng.uniform(0.1 if "variance" in weight.name else -0.8, 0.8, weight.shape))
    return model


def sequential(*parts):
    return randomised(keras.Sequential([keras.Input((None, 2)), *parts]))


def predict(model, inputs):
    return model(inputs[None]).detach().numpy()[0]


def every_option():
    inner = [layers.GRU(3, reset_after=False, recurrent_activation="hard_sigmoid", **ALL)]
    cells = [layers.GRUCell(3), layers.LSTMCell(4), layers.GRUCell(2, use_bias=False)]
    return sequential(
        layers.SimpleRNN(4, "leaky_relu", **ALL),
        layers.Dropout(0.5),
        layers.LSTM(3, "softsign", **ALL),
        layers.BatchNormalization(),
        keras.Sequential([*inner, layers.Dense(4), layers.LeakyReLU(0.1)]),
        layers.RNN(cells, **ALL),
        layers.TimeDistributed(layers.Dense(3, "elu")),
        layers.GRU(3, reset_after=False, use_bias=False, **ALL),
        layers.LSTM(2, **ALL),
        layers.Activation("tanh"),
        layers.Dense(2, "sigmoid"),
    )


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_files_agree_with_keras_and_take_new_weights(suffix, tmp_path, inputs, agrees, nudged):
    model, source, copy = every_option(), tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
    model.save(source)
    network = rs.load(source)
    assert len(network.layers) == 8
    agrees(network, inputs, predict(model, inputs), 2e-6)
    assert rs.load(model).fingerprint == network.fingerprint
    write_back(source, nudged(network), copy)
    model.load_weights(copy)
    agrees(nudged(network), inputs, predict(model, inputs), 2e-6)


@pytest.mark.parametrize("suffix", ["keras", "h5", None])
def test_a_functional_model_comes_apart(suffix, tmp_path, inputs, agrees):
    x = keras.Input((None, 2))
    backward = layers.LSTM(2, go_backwards=True, **ALL)
    both = layers.Bidirectional(layers.GRU(3, **ALL), backward_layer=backward, name="both")(x)
    front = layers.Dense(2, name="front")(both)
    encoded, *state = layers.LSTM(3, return_state=True, name="encoder", **ALL)(front)
    decoded = layers.LSTM(3, name="decoder", **ALL)(x, initial_state=state)
    last = layers.Dense(4, "softmax")(layers.GRU(3, name="top")(decoded))
    turned = layers.GRU(2, go_backwards=True, name="turned")(encoded)
    source = model = randomised(keras.Model(x, [last, turned]))
    if suffix:
        model.save(source := tmp_path / f"a.{suffix}")
    blocks = rs.load_all(source)
    assert set(blocks) == {"both.forward", "both.backward", "encoder", "decoder", "turned"}
    expected = predict(keras.Model(x, both), inputs)
    agrees(blocks["both.forward"], inputs, expected[:, :3])
    agrees(blocks["both.backward"], inputs[::-1], expected[::-1, 3:])
    assert (len(blocks["decoder"].layers), blocks["decoder"].output_size) == (2, 4)
    assert "before the final softmax" in " ".join(blocks["decoder"].notes)
    assert "in front of the block: both, front" in " ".join(blocks["encoder"].notes)


@pytest.mark.parametrize(
    ("version", "key"), [("2.1.4", "recurrent_activation"), ("1.2.2", "inner_activation")]
)
def test_old_keras_has_another_hard_sigmoid_and_no_reset_after(
    version, key, tmp_path, inputs, agrees
):
    def gru(gate):
        return sequential(layers.GRU(3, recurrent_activation=gate, reset_after=False, **ALL))

    gru("hard_sigmoid").save(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        entries = json.loads(file.attrs["model_config"])["config"]["layers"][1:]
        del entries[0]["config"]["reset_after"]
        entries[0]["config"][key] = entries[0]["config"].pop("recurrent_activation")
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": entries})
        file.attrs["keras_version"] = version
    old = gru(lambda v: keras.ops.clip(0.2 * v + 0.5, 0, 1))
    agrees(rs.load(tmp_path / "a.h5"), inputs, predict(old, inputs))


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_cudnn_layout(kind, tmp_path, inputs, agrees):
    model = sequential(getattr(layers, kind)(3, name="rnn", **ALL))
    U, W, b = model.get_weights()
    gates = W.shape[1] // 3
    # Keras 2's conversion to CuDNN.
    U = np.hstack([k.T.reshape(k.shape) for k in np.hsplit(U, gates)])
    W = np.hstack([k.T for k in np.hsplit(W, gates)])
    b = b.ravel() if kind == "GRU" else np.tile(b / 2, 2)
    entry = {"class_name": f"CuDNN{kind}", "config": {"name": "rnn", "go_backwards": False}}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": [entry]})
        file.create_group("model_weights").attrs["layer_names"] = ["rnn"]
        group = file.create_group("model_weights/rnn")
        group.attrs["weight_names"] = names = ["kernel:0", "recurrent_kernel:0", "bias:0"]
        group.update(zip(names, (U, W, b), strict=True))
    agrees(rs.load(tmp_path / "a.h5"), inputs, predict(model, inputs))


def test_weights_alone_need_the_activations(tmp_path, inputs, agrees, nudged):
    first = layers.GRU(3, "relu", "hard_sigmoid", **ALL)
    model = sequential(first, layers.LSTM(2), layers.Dense(1))
    model.save_weights(path := tmp_path / "a.weights.h5")
    with pytest.raises(rs.InputError, match="--activation"):
        rs.load_all(path)
    options = {"activation": "relu", "gate_activation": "hard_sigmoid"}
    blocks = rs.load_all(path, **options)
    assert list(blocks) == ["gru", "lstm"]
    agrees(blocks["gru"], inputs, predict(first, inputs))
    copy = tmp_path / "b.weights.h5"
    write_back(path, nudged(blocks["gru"]), copy, layer="gru", **options)
    model.load_weights(copy)
    agrees(nudged(blocks["gru"]), inputs, predict(first, inputs))


@pytest.mark.parametrize(
    "names",
    [
        [f"rnn/cell/{name}:0" for name in ("kernel", "recurrent_kernel", "bias", "peepholes")],
        [f"layers/rnn/cell/{name}" for name in ("vars/0", "vars/1", "vars/2", "norm/vars/0")],
    ],
)
def test_a_cell_with_more_arrays_is_not_taken_for_a_stock_one(names, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(zip(names, map(np.ones, [(2, 12), (3, 12), 12, 3]), strict=True))
    with pytest.raises(rs.InputError, match="not those of a stock cell"):
        rs.load(tmp_path / "a.h5", activation="tanh")


class Subclassed(keras.Model):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.core = layers.LSTM(3, **ALL)

    def call(self, x):
        return self.core(x)


def test_a_subclassed_model(tmp_path, inputs, agrees):
    model = Subclassed()
    expected = predict(model, inputs)
    model.save(tmp_path / "a.keras")
    agrees(rs.load(model), inputs, expected)
    agrees(rs.load(tmp_path / "a.keras", activation="tanh"), inputs, expected)


class Leaky(layers.SimpleRNNCell):
    pass


class GRUCell(layers.GRUCell):
    """Not Keras's own, despite its name."""


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (lambda: layers.GRU(2, "gelu"), "gelu is not modelled"),
        (lambda: layers.RNN(Leaky(2)), "Leaky are not modelled"),
        (lambda: layers.RNN(GRUCell(2)), "custom GRUCell are not modelled"),
        (lambda: layers.Dense(2), "no SimpleRNN, GRU or LSTM"),
    ],
)
def test_refusals(layer, reason, tmp_path):
    model = sequential(layer())
    model.save(tmp_path / "a.keras")
    for source in (model, tmp_path / "a.keras"):
        with pytest.raises(rs.InputError, match=reason):
            rs.load(source)


def test_hdf5_sizes_and_outside_data_are_refused(tmp_path):
    for reason, options in [
        ("size limit", {"shape": (10**6, 10**6), "chunks": (8, 8)}),
        ("another file", {"shape": (2, 2), "external": [(str(tmp_path / "other"), 0, 16)]}),
    ]:
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file.create_dataset("W", dtype="f4", **options)
        with pytest.raises(rs.InputError, match=reason):
            rs.load(tmp_path / "a.h5", activation="tanh")


def test_rtneural_json_agrees_with_keras(tmp_path, inputs, agrees, nudged):
    parts = [layers.GRU(3, **ALL), layers.Dense(4, "relu"), layers.LSTM(3, **ALL), layers.Dense(1)]
    model, source = sequential(*parts), tmp_path / "a.json"
    entries = [
        {
            "type": type(part).__name__.lower(),
            "activation": part.get_config()["activation"].replace("linear", ""),
            "shape": [None, None, part.units],
            "weights": [array.tolist() for array in part.get_weights()],
        }
        for part in parts
    ]
    aida = {"in_skip": 1, "out_gain": -20.0, "metadata": {"samplerate": "48000"}}
    source.write_text(json.dumps({"in_shape": [None, None, 2], "layers": entries} | aida))
    network = rs.load(source)
    assert network.sample_rate == 48000
    agrees(network, inputs, 0.1 * (predict(model, inputs) + inputs[:, :1]), 1e-6)
    write_back(source, nudged(network), tmp_path / "b.json")
    written = json.loads((tmp_path / "b.json").read_text())
    model.set_weights([np.array(a) for entry in written["layers"] for a in entry["weights"]])
    agrees(nudged(network), inputs, 0.1 * (predict(model, inputs) + inputs[:, :1]), 1e-6)


def frozen(layer):
    layer.trainable = False
    return layer


def with_a_frozen_kernel():
    model = sequential(layers.SimpleRNN(2, **ALL), layers.Dense(2), layers.BatchNormalization())
    for variable in (model.layers[0].cell.kernel, model.layers[1].kernel, model.layers[2].gamma):
        variable.trainable = False
    return model


def with_a_frozen_direction():
    model = sequential(layers.Bidirectional(layers.GRU(2, **ALL)))
    frozen(model.layers[0].forward_layer)
    return model


def with_a_frozen_cell():
    cells = [frozen(layers.GRUCell(2)), layers.GRUCell(2), frozen(layers.GRUCell(2))]
    return sequential(layers.RNN(cells, **ALL))


@pytest.mark.parametrize(
    "build", [with_a_frozen_kernel, with_a_frozen_direction, with_a_frozen_cell]
)
def test_h5_lists_frozen_weights_last(build, tmp_path, inputs, agrees):
    model = build()
    model.save(tmp_path / "a.h5")
    saved, live = rs.load_all(tmp_path / "a.h5"), rs.load_all(model)
    assert [net.fingerprint for net in saved.values()] == [net.fingerprint for net in live.values()]
    agrees(next(iter(saved.values())), inputs, predict(model, inputs)[:, :2])


def test_frozen_cells_without_names_go_by_the_config(tmp_path):
    model = with_a_frozen_cell()
    model.save(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        group = file["model_weights"][model.layers[0].name]
        old = group.attrs["weight_names"]
        new = [f"rnn/{name.rpartition('/')[2]}_{k // 3}:0" for k, name in enumerate(old)]
        group.update({name: group[before][()] for name, before in zip(new, old, strict=True)})
        group.attrs["weight_names"] = new
        del group[model.name]
    assert rs.load(tmp_path / "a.h5").fingerprint == rs.load(model).fingerprint


@pytest.mark.parametrize(
    ("layer", "random"),
    [
        (lambda: layers.GRU(2, recurrent_dropout=0.5, **ALL), True),
        (lambda: layers.Bidirectional(layers.GRU(2, dropout=0.5, **ALL)), True),
        (lambda: layers.GaussianNoise(0.1), True),
        (lambda: keras.Sequential([layers.Dropout(0.5), layers.Dense(2)]), True),
        (lambda: layers.GRU(2, **ALL), False),
    ],
)
def test_a_layer_that_always_trains(layer, random, tmp_path):
    x = keras.Input((None, 2))
    model = keras.Model(x, layers.GRU(2)(layer()(x, training=True)))
    for suffix in ("keras", "h5"):
        model.save(tmp_path / f"a.{suffix}")
    for source in (model, tmp_path / "a.keras", tmp_path / "a.h5"):
        if not random:
            assert rs.load(source).state_size == 4
            continue
        with pytest.raises(rs.InputError, match="called with training=True"):
            rs.load_all(source)


def squared(v):
    return v * v


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_custom_head_is_named_as_unknown(suffix, tmp_path):
    model = sequential(layers.GRU(3), layers.Dense(1, squared, name="head"))
    model.save(tmp_path / f"a.{suffix}")
    network = rs.load(tmp_path / f"a.{suffix}")
    assert (network.state_size, network.readout, network.assumptions) == (3, None, ())
    assert "head (unknown activation squared)" in " ".join(network.notes)


def test_weights_alone_say_what_is_assumed(tmp_path):
    sequential(layers.GRU(3)).save_weights(path := tmp_path / "a.weights.h5")
    assumed = " ".join(rs.load(path, activation="tanh").assumptions)
    assert "Keras's stock equations" in assumed
    assert "sigmoids" in assumed
