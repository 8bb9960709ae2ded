"""Random recurrent models in Keras."""

import keras
import numpy as np
from keras import layers, ops

ALL = {"return_sequences": True}


def randomised(model, seed=0, size=0.8):
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        low = 0.1 if "variance" in weight.name else -size
        weight.assign(rng.uniform(low, size, weight.shape).astype(weight.dtype))
    return model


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


def random_model(seed):
    """Consecutive seeds begin with each of the layers in turn."""
    rng = np.random.default_rng(seed)
    x = keras.Input((None, 2))
    y = RECURRENT[seed % len(RECURRENT)](STATELESS[seed % len(STATELESS)]()(x))
    for _ in range(rng.integers(3)):
        y = rng.choice(RECURRENT)(rng.choice(STATELESS)()(y))
    model = keras.Model(x, layers.Dense(2)(rng.choice(STATELESS)()(y)))
    randomised(model, seed, rng.choice([0.4, 0.8, 1.6]))
    for layer in model.layers:
        getattr(layer, "finalize_state", lambda: None)()
    return model
