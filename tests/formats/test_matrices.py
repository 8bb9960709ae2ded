import h5py
import numpy as np
import pandas as pd
import pyrenn
import pytest
import scipy.io
import scipy.sparse
import torch
import zoo
from reservoirpy import ESN, nodes
from torch import nn

import rnnstab as rs
from rnnstab.formats import write_back

W = np.array([[0.5, -0.25, 0.0], [0.125, 0.75, -1.5], [2.0, 0.0, 0.375]])
U = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]) / 8
B = np.array([0.25, -0.5, 0.125])


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_saved_networks_come_back(kind, tmp_path):
    network = zoo.network(kind).replace(notes=("a note",), sample_rate=8.0)
    network.save(tmp_path / "a.npz")
    loaded = rs.load(tmp_path / "a.npz")
    assert (loaded.fingerprint, loaded.notes) == (network.fingerprint, ("a note",))


def test_a_hand_made_npz_is_an_elman_network(tmp_path, nudged):
    expected, path = rs.Elman(W, U, B, "relu", 0.5), tmp_path / "a.npz"
    np.savez_compressed(path, W=W, U=U, b=B[:, None], leak=0.5, activation="ReLU")
    assert rs.load(path).fingerprint == expected.fingerprint
    with pytest.raises(rs.InputError, match="--leak does not fit"):
        rs.load(path, leak=0.3)
    write_back(path, nudged(expected), tmp_path / "b.npz")
    with np.load(tmp_path / "b.npz") as written:
        np.testing.assert_array_equal(written["b"], 0.7 * B[:, None])
        assert written["activation"] == "ReLU"
    np.savez(path, W=W, U=U, b=B)
    assert rs.load(path, activation="relu", leak=0.5).fingerprint == expected.fingerprint


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [
        ({"W": W}, "--activation"),
        ({"W": W, "tau": 3.0}, r"W \(3, 3\), tau \(\).*--weights NAME --form"),
        ({"W": U, "activation": "tanh"}, "square"),
        ({"W": W * np.nan, "activation": "tanh"}, "NaN"),
        ({"W": W * 1j, "activation": "tanh"}, "real numbers"),
        ({"W": W, "b": B[:2], "activation": "tanh"}, "3 entries"),
        ({"W": W, "U": U.T, "activation": "tanh"}, "--transposed"),
        ({"W": W, "U": np.eye(2), "activation": "tanh"}, "does not fit"),
        ({"W": W, "leak": np.array([0.5], object), "activation": "tanh"}, "pickled"),
    ],
)
def test_hand_made_mistakes(arrays, reason, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(rs.InputError, match=reason):
        rs.load(tmp_path / "a.npz")


def test_named_arrays_and_products(tmp_path, inputs):
    m, n, out = U, U[::-1].T, np.ones((3, 1))
    arrays = {"net/m": m, "net/n": n, "w_in": U.T, "gain": [2.0], "x0": B[None], "out": out}
    np.savez(path := tmp_path / "a.npz", **arrays, settings=np.array([{}]))
    options = {"input_weights": "w_in * gain", "reset_state": "x0", "readout": "out"}
    options |= {"activation": "tanh", "leak": 0.25, "weights": "net/m@net/n/3"}
    with pytest.raises(rs.InputError, match="--form"):
        rs.load(path, **options)
    network = rs.load(path, form="rate", transposed=True, **options)
    x = B
    for u in inputs:
        x = 0.75 * x + 0.25 * (np.tanh(x) @ m @ n / 3 + 2 * u @ U.T)
    np.testing.assert_allclose(network.run(inputs)[-1], x)
    np.testing.assert_allclose(network.output(x), np.tanh(x) @ out)
    for weights, reason in [("net/m@net/m", "do not fit"), ("J", r"no array 'J'.*net/m \(3, 2\)")]:
        with pytest.raises(rs.InputError, match=reason):
            rs.load(path, **options | {"weights": weights, "form": "rate"})


def test_a_ctrnn_of_linear_layers(tmp_path, inputs, agrees, nudged):
    h2h, i2h, fc = nn.Linear(3, 3), nn.Linear(2, 3), nn.Linear(3, 1)
    model = nn.ModuleDict({"h2h": h2h, "i2h": i2h, "fc": fc})
    model.register_buffer("tau", torch.tensor([40.0, 80.0, 160.0]))

    @torch.no_grad()
    def outputs():
        x, states = torch.zeros(3), []
        for u in torch.tensor(inputs):
            states.append(x := x + 20 / model.tau * (torch.tanh(h2h(x) + i2h(u)) - x))
        return fc(torch.stack(states))

    torch.save(model.state_dict(), path := tmp_path / "a.pt")
    options = {"weights": "h2h.weight", "input_weights": "i2h.weight", "form": "elman"}
    options |= {"bias": "h2h.bias + i2h.bias", "readout": "fc.weight+fc.bias", "activation": "tanh"}
    with pytest.raises(rs.InputError, match=r"add --leak.*tau\.$"):
        rs.load(path, **options)
    network = rs.load(path, leak="2e+1/tau", **options)
    agrees(network, inputs, outputs())
    write_back(path, nudged(network), tmp_path / "b.pt", leak="20/tau", **options)
    model.load_state_dict(torch.load(tmp_path / "b.pt"))
    agrees(nudged(network), inputs, outputs())


def test_sums_bind_less_than_products():
    source = {"J": W, "m": U, "column": B[:, None], "row": B[None]}
    options = {"form": "rate", "activation": "tanh"}
    network = rs.load(source, weights="-2*J + m@m.T/4", leak=1, **options)
    np.testing.assert_array_equal(network.W, -2 * W + U @ U.T / 4)
    with pytest.raises(rs.InputError, match="do not fit"):
        rs.load(source, weights="column + row", leak=1, **options)
    with pytest.raises(rs.InputError, match="add --leak"):
        rs.load(source, weights="J", **options)


@pytest.mark.parametrize("others", [{}, {"losses": B}])
def test_naming_the_matrix_keeps_the_stored_settings(others):
    source = {"W": W, "leak": 0.5, "activation": "relu"} | others
    network = rs.load(source, weights="W", form="elman")
    assert network.fingerprint == rs.Elman(W, activation="relu", leak=0.5).fingerprint


def matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("W", data=W.T).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")


FRAME = pd.DataFrame(W)
NAMED = pd.DataFrame(W, list("abc"), list("abc"))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", lambda path: np.save(path, np.asfortranarray(W, ">f4"))),
        ("a.npz", lambda path: scipy.sparse.save_npz(path, scipy.sparse.csc_array(W))),
        ("a.mat", lambda path: scipy.io.savemat(path, {"W": scipy.sparse.csc_array(W)})),
        ("a.mat", matlab_73),
        ("a.txt", lambda path: np.savetxt(path, W, header="weights")),
        ("a.csv", FRAME.to_csv),
        ("a.csv", lambda path: FRAME.to_csv(path, index=False)),
        ("a.csv", lambda path: FRAME.to_csv(path, sep=";", decimal=",", header=False)),
        ("a.tsv", lambda path: NAMED.to_csv(path, sep="\t")),
        ("a.csv", lambda path: NAMED[list("cab")].to_csv(path)),
        ("a.csv", lambda path: FRAME[[2, 0, 1]].to_csv(path)),
        ("a.csv", lambda path: NAMED.assign(remark="fine").to_csv(path, index=False)),
    ],
)
def test_one_matrix(name, save, tmp_path):
    save(tmp_path / name)
    loaded = rs.load(tmp_path / name, activation="tanh").W
    np.testing.assert_array_equal(scipy.sparse.csr_array(loaded).toarray(), W)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("0,1,2\n0.5,1,2\n0.5,3,4\n", "line 2 has 3 values, but there are 2 rows"),
        ("#DIV/0!,1\n2,3\n", "line 1: '#DIV/0!' is not a number"),
        ("w2,w1\n0.5,1\n2,3\n", "columns are out of order"),
        ("1,2\n3,(4)\n", "line 2: '.4.' is not a number"),
    ],
)
def test_tables_that_are_no_matrix(text, reason, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(rs.InputError, match=reason):
        rs.load(tmp_path / "a.csv", activation="tanh")


def test_matlab_structs(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"esn": {"W": W, "Win": U, "b": B}})
    names = {"weights": "esn.W", "input_weights": "esn.Win", "bias": "esn.b"}
    network = rs.load(tmp_path / "a.mat", form="elman", activation="tanh", **names)
    assert network.fingerprint == rs.Elman(W, U, B).fingerprint


@pytest.mark.parametrize(
    ("sizes", "delays"),
    [
        ([2, 3, 2, 2], ([0, 2], [1, 3], [1, 2])),
        ([2, 3, 1], ([1], [], [2])),
        ([2, 2], ([0], [], [1])),
    ],
)
def test_pyrenn(sizes, delays, tmp_path, inputs, agrees):
    theirs = pyrenn.CreateNN(sizes, *delays)
    rng = np.random.default_rng(0)
    theirs |= {"w": rng.uniform(-0.5, 0.5, theirs["N"]), "normP": rng.uniform(1, 9, 2)}
    theirs["normY"] = rng.uniform(1, 9, sizes[-1])
    pyrenn.saveNN(theirs, path := tmp_path / "a.csv")
    network = rs.load(path)
    assert network.input_range == rs.Box(low=-theirs["normP"], high=theirs["normP"])
    agrees(network, inputs, pyrenn.NNOut(inputs.T.astype(float), theirs).T, 1e-12)
    text = path.read_text()
    path.write_text("My model\n\n" + text.upper().replace(",", ";").replace(".", ","))
    assert rs.load(path).fingerprint == network.fingerprint
    path.write_text(text[: text.rindex("\n", 0, -1)])
    with pytest.raises(rs.InputError, match="cut off"):
        rs.load(path)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "relu", "identity", "softplus"])
def test_reservoirs(activation, inputs, agrees):
    options = {"lr": np.linspace(0.2, 1, 20), "bias": 0.3, "sr": 0.9, "input_connectivity": 0.5}
    reservoir = nodes.Reservoir(20, activation=activation, seed=0, **options)
    with pytest.raises(rs.InputError, match="no weights yet"):
        rs.load(reservoir)
    expected = reservoir.run(inputs)
    agrees(rs.load(reservoir), inputs, expected, 1e-12)


def test_reservoir_models(inputs, agrees):
    def reservoir(**options):
        return nodes.Reservoir(20, sr=0.9, input_connectivity=0.5, seed=0, **options)

    targets = inputs[:, :1] ** 2
    deep = (reservoir() >> reservoir(lr=0.5) >> nodes.Ridge(0.1)).fit(inputs, targets)
    deep.reset()
    agrees(rs.load(deep), inputs, deep.run(inputs), 1e-9)
    looped = ESN(reservoir(), nodes.Ridge(0.1), feedback=True).fit(inputs, targets)
    assert any("is fed back" in note for note in rs.load(looped).notes)

    custom, other = reservoir(activation=lambda v: np.tanh(v)), nodes.ES2N(20, seed=0)
    for node in (custom, other):
        node.run(inputs)
    assert rs.load(custom, activation="tanh").state_size == 20
    for node, reason in [(custom, "does not compute"), (other, "another update rule")]:
        with pytest.raises(rs.InputError, match=reason):
            rs.load(node, activation="relu")


def test_a_product_is_summed_in_one_order_on_any_machine(tmp_path):
    m, n = np.random.default_rng(0).standard_normal((2, 20, 9))
    np.savez(tmp_path / "a.npz", m=m, n=n)
    network = rs.load(tmp_path / "a.npz", weights="m@n.T/20", form="elman", activation="tanh")
    in_order = [[np.cumsum(row * column)[-1] / 20 for column in n] for row in m]
    np.testing.assert_array_equal(network.W, in_order)
    assert "named arrays" in network.assumptions[0]


def test_a_refusal_suggests_no_matrix(tmp_path):
    np.savez(tmp_path / "a.npz", res_proj=W, other=U)
    with pytest.raises(rs.InputError, match="--weights NAME") as refusal:
        rs.load(tmp_path / "a.npz")
    assert str(refusal.value).count("res_proj") == 1
