"""Flax's msgpack files, as bare arrays."""

import handmade
import ml_dtypes
import numpy as np
import pytest

import rnnstab as rs
from rnnstab.formats import write_back

OPTIONS = {"weights": "params.h.kernel", "input_weights": "params.i.kernel", "transposed": True}
OPTIONS |= {"bias": "params.h.bias", "form": "elman", "activation": "tanh", "leak": "dt/tau"}


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_kernels_multiply_from_the_right(dtype, tmp_path, inputs, agrees, nudged):
    rng, path = np.random.default_rng(0), tmp_path / "checkpoint_7"
    W, U, b = (rng.standard_normal(shape).astype(dtype) for shape in ((3, 3), (2, 3), 3))
    params = {"h": {"kernel": W, "bias": b}, "i": {"kernel": U}}
    handmade.flax(path, {"params": params, "dt": 1, "tau": np.float32(4), "name": "a", "no": None})
    x, states = np.zeros(3), []
    for u in inputs.astype(float):
        states.append(x := 0.75 * x + np.tanh(x @ W.astype(float) + u @ U.astype(float) + b) / 4)
    agrees(network := rs.load(path, **OPTIONS), inputs, states)
    written = write_back(path, nudged(network), tmp_path / "b", **OPTIONS)
    np.testing.assert_allclose(written.W, 0.7 * network.W, 0.01)


@pytest.mark.parametrize(("depth", "reason"), [(40, "nested past"), (10**5, "nested|malformed")])
def test_deep_nesting(depth, reason, tmp_path):
    (tmp_path / "a").write_bytes(b"\x81\xa1a" * depth + b"\x01")
    with pytest.raises(rs.InputError, match=reason):
        rs.load(tmp_path / "a")
