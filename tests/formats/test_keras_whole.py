"""Keras models, from their real inputs to their outputs."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import rnnstab as rs

pytestmark = pytest.mark.filterwarnings("ignore")
ALL = {"return_sequences": True}


def randomised(model, seed=0):
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        low = 0.1 if "variance" in weight.name else -0.8
        weight.assign(rng.uniform(low, 0.8, weight.shape).astype(weight.dtype))
    return model


def predict(model, *inputs):
    given = [x[None] for x in inputs]
    return model(given if given[1:] else given[0]).detach().numpy()[0]


def saved(model, folder, suffix="keras"):
    model.save(path := folder / f"model.{suffix}")
    return path


def shared_by_two_branches(x):
    cell = layers.GRU(3, **ALL)
    return layers.Subtract()([cell(x), cell(layers.Dense(x.shape[-1])(x))])


RECURRENT = [
    lambda x: layers.GRU(3, **ALL)(x),
    lambda x: layers.LSTM(2, **ALL)(x),
    lambda x: layers.Add()([x, layers.SimpleRNN(x.shape[-1], **ALL)(x)]),
    lambda x: layers.Concatenate()([layers.GRU(2, reset_after=False, **ALL)(x), x]),
    lambda x: keras.Sequential([layers.Dense(2), layers.GRU(2, **ALL)])(x),
    shared_by_two_branches,
]
STATELESS = [
    layers.BatchNormalization,
    lambda: layers.Dense(3, "relu"),
    lambda: layers.TimeDistributed(layers.Dense(2, "tanh")),
    lambda: layers.Conv1D(3, 3, padding="causal", dilation_rate=2, activation="elu"),
    lambda: layers.Normalization(),
    lambda: layers.Rescaling(2.5, -0.3),
    lambda: layers.PReLU(shared_axes=[1]),
    lambda: layers.ReLU(max_value=0.5),
    lambda: lambda x: layers.Multiply()([x, layers.Dense(x.shape[-1], "sigmoid")(x)]),
    lambda: lambda x: layers.Average()([x, layers.Conv1D(x.shape[-1], 2, padding="causal")(x)]),
    lambda: lambda x: ops.concatenate([ops.tanh(1.5 - 2 * x) / 3, x[..., :1]], axis=-1),
]


@pytest.mark.parametrize("seed", range(len(STATELESS)))
def test_random_models_agree_with_keras(seed, tmp_path, inputs, agrees):
    rng = np.random.default_rng(seed)
    x = keras.Input((None, 2))
    y = RECURRENT[seed % len(RECURRENT)](STATELESS[seed]()(x))
    for _ in range(rng.integers(3)):
        y = rng.choice(RECURRENT)(rng.choice(STATELESS)()(y))
    model = randomised(keras.Model(x, layers.Dense(2)(rng.choice(STATELESS)()(y))), seed)
    for layer in model.layers:
        getattr(layer, "finalize_state", lambda: None)()
    source = saved(model, tmp_path) if seed % 3 else model
    network = rs.load(source)
    assert not network.assumptions
    agrees(network, inputs, predict(model, inputs))
