"""Runs in other arithmetics, against torch and against rounding written out by hand."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import zoo

import rnnstab as rs
from rnnstab.budget import Budget
from rnnstab.dynamics.measure.arithmetic import chosen_arithmetics, measure_arithmetics
from rnnstab.program.activations import NAMES
from rnnstab.running import run_compiled, run_in_numpy
from rnnstab.running.arithmetics import ARITHMETICS, Grid, int8_state

HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
RUNS = run_compiled, run_in_numpy


def noise(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape)


def measured(model, asked=None, steps=400):
    names, rest = chosen_arithmetics(model, asked), np.zeros(model.input_size)
    return measure_arithmetics(model, names, noise(steps, model.input_size), rest, Budget(0.5))


def level(errors, outputs):
    half = len(outputs) // 2
    return 10 * np.log10(np.mean(errors[half:] ** 2) / outputs[half:].var(axis=0).mean())


@pytest.mark.parametrize("kind", zoo.KINDS)
@pytest.mark.parametrize(("units", "inputs"), [(3, 2), (8, 0), (24, 9), (41, 1)])
def test_every_kind_runs_alike_in_the_kernel_and_in_numpy(kind, units, inputs):
    net = zoo.network(kind, units=units, inputs=inputs, scale=0.5)
    x, u = noise(2, net.state_size), noise(6, net.input_size)
    grid = int8_state(Grid.over(net.run(u, x).reshape(-1, net.state_size), net))
    for arithmetic in (*ARITHMETICS.values(), grid):
        compiled, plain = (run(net.program, x, u, arithmetic) for run in RUNS)
        assert compiled.dtype == plain.dtype == arithmetic.dtype
        slack = 1e-12 if arithmetic.dtype is np.float64 else 1e-5
        # Sums are taken in another order, which now and then tips a rounding.
        close = np.isclose(compiled, plain, rtol=slack, atol=slack)
        assert close.all() if arithmetic.half is None else close.mean() > 0.8


@pytest.mark.parametrize("rows", [*range(8, 230, 16), 1, 7])
@pytest.mark.parametrize("name", ["float64", "float32"])
def test_dense_products_of_every_height(rows, name):
    net = rs.Elman(noise(rows, rows) / rows, noise(rows, 3), noise(rows), activation="linear")
    x, u = noise(rows), noise(3, 3)
    got = run_compiled(net.program, x, u, ARITHMETICS[name])
    np.testing.assert_allclose(got, net.run(u, x), atol=1e-13 if name == "float64" else 2e-6)


@pytest.mark.parametrize("activation", NAMES.values())
def test_curves_in_float32_are_within_a_few_last_places(activation):
    values = np.outer([-1, 1], [*np.geomspace(1e-20, 1e20, 201), *np.arange(0, 12, 0.01)])
    values = values.astype(np.float32).astype(float).reshape(-1, 1)
    net = rs.Elman(np.zeros((1, 1)), np.ones(1), activation=activation)
    got = run_compiled(net.program, np.zeros(1), values, ARITHMETICS["float32"])
    slack = 2e-7 if isinstance(activation, rs.HardSigmoid | rs.FastSigmoid) else 1e-15
    np.testing.assert_allclose(got, activation(values), rtol=5e-7, atol=slack)


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("name", HALVES)
def test_every_half_rounds_as_its_type_does(name, run):
    """All values times 1.5, which makes ties, subnormals and overflows."""
    with np.errstate(all="ignore"):
        values = np.arange(2**16, dtype=np.uint16).view(HALVES[name]).astype(np.float32)
        values = values[np.isfinite(values)]
        expected = (1.5 * values).astype(HALVES[name]).astype(np.float32)
    net = rs.Elman(scipy.sparse.eye_array(len(values)) * 1.5, activation="linear")
    (got,) = run(net.program, values.astype(float), np.zeros((1, 0)), ARITHMETICS[name])
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("name", ["float32", *HALVES])
@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_errors_are_those_that_torch_makes(kind, name):
    import torch

    torch.manual_seed(0)
    module = getattr(torch.nn, kind)(1, 16)
    net, inputs, dtype = rs.load(module), noise(400, 1), getattr(torch, name)
    exact = net.output(net.run(inputs))
    with torch.no_grad():
        theirs = module.to(dtype)(torch.from_numpy(inputs).to(dtype))[0].double().numpy()
    effect = measured(net, name)[name]
    assert effect.error_db == pytest.approx(level(theirs - exact, exact), abs=3)
    ours = net.run(inputs, arithmetic=dtype)[:, :16]
    assert level(ours - exact, exact) == pytest.approx(level(theirs - exact, exact), abs=3)


def test_an_int8_state_has_a_grid_for_each_tensor():
    net, inputs = zoo.network("lstm", units=5, scale=0.6), 3 * noise(300, 2)
    exact, x, expected = np.vstack([net.reset_state, net.run(inputs)]), net.reset_state, []
    spacing = np.repeat([np.ptp(np.append(part, 0)) / 255 for part in np.hsplit(exact, 2)], 5)
    for u in inputs:
        expected.append(x := np.rint(net.step(x, u) / spacing) * spacing)
    got = net.run(inputs, arithmetic="int8-state")
    assert np.isclose(got, expected).mean() > 0.95  # the rest is clipped at the grid's ends
    assert all(100 < len(np.unique(part)) <= 256 for part in np.hsplit(got, 2))


def test_a_half_precision_stops_short_of_rest():
    """Past 1/2, a step of (1 - x) / 1024 is less than half of float16's spacing of 2^-11."""
    net = rs.Elman([[1 - 2.0**-10]], [[1.0]], [2.0**-10], activation="linear")
    effects = measured(net, "float16")
    assert effects["float32"].rest_output == pytest.approx([1], abs=1e-3)
    assert effects["float16"].rest_output == pytest.approx([0.75], abs=1e-3)
    assert effects["float16"].rest_shift == pytest.approx(0.25, abs=1e-3)
    assert effects["float16"].rest_swing == 0


def test_an_overflow_is_infinitely_loud():
    effect = measured(rs.Elman([[0.5]], [[1.0]], [4e4], activation="relu"), "float16")["float16"]
    assert effect.error_db == effect.rest_db == effect.rest_swing == np.inf


def test_an_oscillation_that_both_have_is_no_fault_of_the_arithmetic():
    turn = 1.5 * np.array([[np.cos(0.5), -np.sin(0.5)], [np.sin(0.5), np.cos(0.5)]])
    effect = measured(rs.Elman(turn, np.ones(2), reset_state=[0.5, 0]))["float32"]
    assert effect.rest_swing == pytest.approx(effect.exact_swing, rel=1e-3)
    assert effect.rest_swing > 1
    assert effect.rest_db < -60


def test_proteus_makes_noise_in_float16_only(corpus):
    net = rs.load(corpus / "models" / "proteus_6505plus_lstm40.json")
    effects = measured(net, "float16")
    assert effects["float16"].rest_swing == pytest.approx(0.61, abs=0.1)
    assert effects["float32"].rest_swing < 1e-3


def test_a_stream_has_only_its_state_rounded():
    def step(u, state):
        x = np.float32(0.9) * state["x"] + u
        return x + np.float32(0.1) * (state["count"] % 2), {"x": x, "count": state["count"] + 1}

    start = {"x": np.zeros(1, np.float32), "count": np.array([4001], np.int64)}
    stream = rs.Stream(step, start, np.zeros(1, np.float32))
    effects, inputs = measured(stream.as_run, "all"), noise(400, 1)
    assert list(effects) == ["float32", "float16", "bfloat16", "int8-state"]
    assert effects["float32"].error_db == -np.inf
    state, rounded = start, []
    for u in inputs.astype(np.float32):
        y, state = step(u, state | {"x": state["x"].astype(np.float16).astype(np.float32)})
        rounded.append(y)
    exact = stream.run(inputs)
    assert effects["float16"].error_db == pytest.approx(level(rounded - exact, exact), abs=1e-3)
    assert -45 < effects["int8-state"].error_db < -25
    with pytest.raises(rs.InputError, match="only its state"):
        chosen_arithmetics(stream, "fast-tanh")


def test_names():
    net = zoo.network("gru")
    assert chosen_arithmetics(net) == ("float32",)
    assert chosen_arithmetics(net, "Int8_State, float16") == ("float32", "float16", "int8-state")
    assert chosen_arithmetics(net, [np.float16]) == ("float32", "float16")
    for wrong in ("float8", 16, ["float16", None, 3]):
        with pytest.raises(rs.InputError, match=r"Unknown arithmetic.*bfloat16"):
            chosen_arithmetics(net, wrong)
    with pytest.raises(rs.InputError, match="Unknown arithmetic"):
        net.run(noise(3, 2), arithmetic="int4")


def stored_by_torch(folder, name):
    import torch
    from safetensors.torch import save_file

    module = torch.nn.LSTM(1, 3, num_layers=2).to(getattr(torch, name))
    torch.save(module.state_dict(), folder / "m.pt")
    save_file(module.state_dict(), folder / "m.safetensors")
    return [module, module.state_dict(), folder / "m.pt", folder / "m.safetensors"]


def stored_by_numpy(folder, name):
    np.savez(folder / "m.npz", W=noise(3, 3).astype(name))
    form = {"form": "elman", "activation": "tanh"}
    return [rs.load(folder / "m.npz", weights=weights, **form) for weights in ("W", "W/2")]


def stored_by_onnx(folder, name):
    import onnx

    make, kind = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name))
    shapes = {"W": (1, 9, 1), "R": (1, 9, 3)}
    weights = [onnx.numpy_helper.from_array(noise(*s).astype(name), k) for k, s in shapes.items()]
    x, y = (
        make.make_tensor_value_info(port, kind, shape)
        for port, shape in (("X", ["T", 1, 1]), ("Y", ["T", 1, 1, 3]))
    )
    node = make.make_node("GRU", ["X", "W", "R"], ["Y"], hidden_size=3)
    graph = make.make_graph([node], "cell", [x], [y], weights)
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "m.onnx")
    x, h, new = (make.make_tensor_value_info(port, kind, [1, 3]) for port in ("x", "h", "h_out"))
    steps = [("MatMul", ["h", "W"], "a"), ("Add", ["a", "x"], "v"), ("Tanh", ["v"], "h_out")]
    nodes = [make.make_node(op, operands, [result]) for op, operands, result in steps]
    weights = [onnx.numpy_helper.from_array(noise(3, 3).astype(name), "W")]
    model.graph.CopyFrom(make.make_graph(nodes, "unrolled", [x, h], [new], weights))
    onnx.save(model, folder / "unrolled.onnx")
    return [folder / "m.onnx", folder / "unrolled.onnx"]


def stored_by_keras(folder, name):
    import keras

    layer = keras.layers.GRU(3, dtype=name, recurrent_initializer="glorot_uniform")
    model = keras.Sequential([keras.Input((None, 1)), layer])
    model.save(folder / "m.keras")
    mixed = keras.Sequential([keras.Input((None, 1)), keras.layers.GRU(3, dtype=f"mixed_{name}")])
    return [mixed, model, folder / "m.keras"]


@pytest.mark.parametrize(
    ("store", "name"),
    [
        *((store, "float16") for store in (stored_by_numpy, stored_by_onnx, stored_by_keras)),
        *((stored_by_torch, name) for name in ("float32", *HALVES)),
    ],
)
def test_a_file_in_half_precision_is_measured_in_it(store, name, tmp_path):
    for source in store(tmp_path, name):
        net = rs.load(source)
        assert set(chosen_arithmetics(net)) == {"float32", name}
    net.save(tmp_path / "saved.npz")
    assert rs.load(tmp_path / "saved.npz").arithmetics == net.arithmetics
    assert net.replace(arithmetics=()).fingerprint == net.fingerprint
