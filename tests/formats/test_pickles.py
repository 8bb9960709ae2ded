"""Plain pickles and joblib files, reservoirpy's among them, are read as data."""

import io
import os
import pickle
import zlib
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pytest
import scipy.sparse
from reservoirpy import ESN, Model, nodes

import rnnstab as rs
from rnnstab.formats.common import compression
from rnnstab.formats.common.pickled_arrays import array
from rnnstab.formats.common.pickles import Parser

pytestmark = pytest.mark.filterwarnings("ignore")
OLD = Path(__file__).with_name("reservoirpy_03")


def pickled(content, path, protocol=None):
    path.write_bytes(pickle.dumps(content, protocol))


SAVERS = {f"protocol_{k}": partial(pickled, protocol=k) for k in range(6)} | {
    f"joblib_{compress}": partial(joblib.dump, compress=compress)
    for compress in (0, 1, 3, 6, 9, "gzip", "bz2", "lzma", "xz")
}


def reservoir(**settings):
    usual = {"sr": 0.9, "input_connectivity": 0.6, "rc_connectivity": 0.5, "seed": 0}
    return nodes.Reservoir(8, bias=np.linspace(-0.5, 0.7, 8), **usual | settings)


def ridge():
    return nodes.Ridge(0.1)


def trained(model, inputs):
    model.fit(inputs, 1 + inputs[:, :1] ** 2)
    model.reset()
    return model


def delayed():
    first, second, readout = reservoir(), reservoir(lr=0.5, seed=1), ridge()
    edges = [(readout, 3, first), (first, 0, second), (second, 0, readout), (readout, 1, second)]
    return Model([first, second, readout], edges)


def branched():
    source, first, second, readout = nodes.Input(), reservoir(), reservoir(seed=1), ridge()
    pairs = [
        (source, first),
        (first, second),
        (source, second),
        (second, readout),
        (first, readout),
    ]
    return Model([source, first, second, readout], [(a, 0, b) for a, b in pairs])


MODELS = {
    "chain": lambda: reservoir(activation="relu") >> reservoir(activation=np.tanh) >> ridge(),
    "leaks": lambda: reservoir(lr=np.linspace(0.2, 1, 8)) >> nodes.Sigmoid() >> ridge(),
    "skip": lambda: ESN(reservoir(lr=np.float32(0.5)), ridge(), input_to_readout=True),
    "branched": branched,
    "squashed": lambda: nodes.Tanh() >> reservoir() >> ridge(),
    "feedback": lambda: ESN(reservoir(lr=0.4, activation="sigmoid"), ridge(), feedback=True),
    "feedback_and_skip": lambda: ESN(reservoir(), ridge(), feedback=True, input_to_readout=True),
    "delayed": delayed,
}


@pytest.mark.parametrize("name", MODELS)
def test_reservoir_models_run_as_in_reservoirpy(name, tmp_path, inputs, agrees):
    model = trained(MODELS[name](), inputs := inputs.astype(float))
    pickled(model, tmp_path / "a")
    agrees(network := rs.load(tmp_path / "a"), inputs, model.run(inputs), 1e-9)
    assert network.fingerprint == rs.load(model).fingerprint


@pytest.mark.parametrize("saver", SAVERS)
def test_every_way_to_save_a_reservoir(saver, tmp_path, inputs, agrees):
    model = trained(reservoir(lr=0.3) >> ridge(), inputs := inputs.astype(float))
    labels = np.array(["a", None], object)
    SAVERS[saver]({"labels": labels, "esn": model, "first": model.nodes[0]}, tmp_path / "a")
    agrees(rs.load(tmp_path / "a"), inputs, model.run(inputs), 1e-9)


@pytest.mark.parametrize("name", ["chain", "external", "branched", "feedback", "esn"])
def test_models_of_reservoirpy_03(name, agrees):
    content = zlib.decompress((OLD / f"{name}.joblib").read_bytes())
    record = Parser(io.BytesIO(content)).next()
    agrees(
        rs.load(OLD / f"{name}.joblib"), *map(array, (record["inputs"], record["outputs"])), 1e-9
    )


def test_noise_and_other_update_rules_of_reservoirpy_03():
    assert rs.load(OLD / "noisy.joblib").assumptions == ("its noise is switched off",)
    with pytest.raises(rs.InputError, match="IPReservoir has another update rule"):
        rs.load(OLD / "plastic.joblib")


@pytest.mark.parametrize(("gain", "status"), [(0.2, "stable"), (3.0, "unstable")])
def test_the_verdict_covers_the_feedback(gain, status, tmp_path):
    node = nodes.Reservoir(W=np.array([[0.3]]), Win=np.array([[0.1, 1.0]]), name="pool")
    readout = nodes.Ridge(Wout=np.array([[gain]]), bias=np.zeros(1))
    model = Model([node, readout], [(node, 0, readout), (readout, 1, node)])
    model.run(np.ones((1, 1)))
    pickled(model, tmp_path / "a")
    assert rs.certify(rs.load(tmp_path / "a"), time_limit=20).status == status
    alone = rs.load(tmp_path / "a", layer="pool")
    assert any("does not cover that loop" in note for note in alone.notes)


def squash(values):
    return np.tanh(values)


def test_what_a_pickled_reservoir_does_not_tell(tmp_path, inputs, agrees):
    path = tmp_path / "a"
    custom = trained(ESN(reservoir(activation=squash), ridge(), feedback=True), inputs)
    other = nodes.ES2N(8, seed=0, input_connectivity=1.0, rc_connectivity=1.0)
    softened, softmax = reservoir(), nodes.Softmax()
    looped = Model([softened, softmax], [(softened, 0, softmax), (softmax, 1, softened)])
    softmax.output_dim = 8
    other.run(inputs), looped.run(inputs)
    for content, reason in [
        (reservoir(), "no weights yet"),
        (other, "ES2N has another update rule"),
        (looped, "feedback changes the dynamics"),
        (custom, "squash.*--activation"),
    ]:
        pickled(content, path)
        with pytest.raises(rs.InputError, match=reason):
            rs.load(path)
    agrees(rs.load(path, activation="tanh"), inputs, custom.run(inputs))
    pickled(trained(reservoir(lr=0.5) >> ridge(), inputs), path)
    with pytest.raises(rs.InputError, match="--leak does not fit"):
        rs.load(path, leak=0.25)


@pytest.mark.parametrize("saver", ["protocol_0", "protocol_2", "protocol_5", "joblib_0"])
@pytest.mark.parametrize(
    "layout",
    [np.asfortranarray, lambda W: W.astype(">f4"), scipy.sparse.csc_matrix, scipy.sparse.coo_array],
)
def test_pickled_arrays_are_bare_arrays(layout, saver, tmp_path):
    W, b = np.arange(9.0).reshape(3, 3) / 8, np.array([0.5, -1, 2])
    SAVERS[saver]({"W": layout(W), "b": b, "leak": 0.5, "activation": "relu"}, tmp_path / "a")
    network, x = rs.load(tmp_path / "a"), np.array([1.0, 2, -3])
    expected = rs.Elman(W, None, b, "relu", 0.5)
    np.testing.assert_array_equal(network.step(x), expected.step(x))


class Payload:
    def __reduce__(self):
        return os.system, ("echo > ran",)


@pytest.mark.parametrize("saver", ["protocol_0", "protocol_4", "joblib_3"])
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"W": np.array([x], object)}])
def test_a_pickle_that_would_run_a_command(wrap, saver, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SAVERS[saver](wrap(Payload()), Path("a.pkl"))
    with pytest.raises(rs.InputError, match=r"system.*Nothing was run"):
        rs.load("a.pkl")
    assert os.listdir() == ["a.pkl"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"\x80\x02" + b"(" * 10**6, "nested"),
        (b"\x80\x02" + b"]" * 50_000 + b"a" * 49_999 + b".", "nested"),
        (b"\x80\x04\x8e" + (2**60).to_bytes(8, "little"), "cut off"),
        (zlib.compress(b"\x80" + bytes(2**21)), "past the limit"),
        (zlib.compress(pickle.dumps(np.eye(9)))[:-9], "cut off"),
    ],
    ids=["marks", "lists", "length", "bomb", "cut"],
)
def test_limits(content, reason, tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "MAX_BYTES", 2**20)
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(rs.InputError, match=reason):
        rs.load(tmp_path / "a")


def test_a_reservoir_that_is_not_the_whole_model_says_so(tmp_path, inputs):
    pickled(trained(nodes.NVAR(2, 1) >> reservoir() >> ridge(), inputs), tmp_path / "a")
    assert "the reservoir is run alone" in str(rs.load(tmp_path / "a").assumptions)
    own = type("Tanh", (nodes.Tanh,), {"__module__": __name__})()
    first, readout = reservoir(), ridge()
    model = Model([first, own, readout], [(first, 0, own), (own, 0, readout), (readout, 1, first)])
    assert "the loop around the block is left open" in rs.load(trained(model, inputs)).assumptions
