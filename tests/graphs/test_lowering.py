"""Graphs become the networks that onnxruntime runs."""

import graph_models as models
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

import rnnstab as rs
from rnnstab.data import read_data
from rnnstab.program.operations import Blend

INPUTS = np.random.default_rng(0).uniform(-1, 1, (9, 2))


def outputs(net, inputs=INPUTS):
    return net.output(net.run(inputs), inputs)


def run(path, x):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: np.float32(x)})[0]


def assert_close(ours, theirs):
    theirs = np.reshape(theirs, (-1, ours.shape[1]))
    np.testing.assert_allclose(ours[-len(theirs) :], theirs, 1e-4, 1e-4 * np.abs(theirs).max())


@pytest.mark.parametrize("kind", list(models.LAYERS)[:-3])
@pytest.mark.parametrize("form", ["step", "sequence", "last"])
def test_a_contracting_layer_behind_a_dense_one_is_proved_stable(kind, form, tmp_path):
    torch.manual_seed(0)
    step, path = models.Step(["front", kind], scale=0.6), tmp_path / "m.onnx"
    if form == "step":
        expected = models.play(models.export_step(path, step), INPUTS, np.zeros((1, step.size)))[0]
    else:
        models.export(path, models.Sequence(step, form == "last"), torch.zeros(len(INPUTS), 1, 2))
        expected = run(path, INPUTS[:, None])
    net = rs.load(path)
    assert_close(outputs(net), expected)
    assert net.window == (None if form == "step" else len(INPUTS))
    assert rs.certify(net).status == "stable"
    assert net.state_size <= step.size


@pytest.mark.parametrize("kind", ["gru_cell", "min_gru", "cfc", "euler"])
def test_blends_are_recognised(kind, tmp_path):
    torch.manual_seed(0)
    net = rs.load(models.export_step(tmp_path / "m.onnx", models.Step([kind], scale=0.6)))
    assert sum(blend.b is not None for blend in net.program.all(Blend)) == 1
    assert np.isfinite(rs.certify(net).proof.region.high).all()


class Convolved(nn.Module):
    def __init__(self, left, right, stride=1):
        super().__init__()
        self.conv, self.rnn = nn.Conv1d(2, 4, 3, stride, groups=2), nn.GRU(4, 3, batch_first=True)
        self.padding = left, right

    def forward(self, x):
        return self.rnn(self.conv(nn.functional.pad(x, self.padding)).relu().transpose(1, 2))[0]


def test_a_convolution_along_time_is_a_delay_line(tmp_path):
    def exported(*settings):
        axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 2: "time"}}}
        return models.export(
            tmp_path / "m.onnx", Convolved(*settings), torch.zeros(1, 2, 8), **axes
        )

    causal = rs.load(path := exported(2, 0))
    assert_close(outputs(causal), run(path, INPUTS.T[None]))
    assert causal.window is None
    assert causal.traits.afresh
    for padding in ((0, 0), (1, 1)):
        late = rs.load(exported(*padding))
        assert late.input_size == 2
        assert "first steps differ" in " ".join(late.notes)
    strided = rs.load(exported(2, 0, 2))
    assert isinstance(strided, rs.GRU)
    assert "run alone" in str(rs.certify(strided, time_limit=1))


def test_a_block_of_steps_with_a_carried_state_is_rolled_up(tmp_path):
    rnn, path = nn.LSTM(2, 3), tmp_path / "m.onnx"
    state = torch.zeros(1, 1, 3), torch.zeros(1, 1, 3)
    models.export(path, rnn, torch.zeros(9, 1, 2), state, input_names=["x", "h", "c"])
    net = rs.load(path)
    assert isinstance(net, rs.LSTM)
    assert net.window is None
    assert_close(outputs(net), rnn(torch.tensor(INPUTS[:, None]).float())[0].detach())


def test_a_fixed_batch_and_a_long_window_are_one_run(tmp_path):
    rnn = nn.GRU(2, 3, batch_first=True)
    net = rs.load(models.export(tmp_path / "m.onnx", rnn, torch.zeros(5, 20_000, 2)))
    assert (net.input_size, net.window) == (2, 20_000)
    assert_close(outputs(net), rnn(torch.tensor(INPUTS[None]).float())[0].detach())


def looped(path, operator):
    """A Keras GRU with its reset before the product, as tf2onnx writes it."""
    rng, node = np.random.default_rng(1), helper.make_node
    arrays = {name: rng.normal(0, 0.4, shape).astype(np.float32) for name, shape in
              {"U": (2, 9), "W": (3, 6), "V": (3, 3), "b": (9,), "h0": (1, 3)}.items()}  # fmt: skip
    arrays |= {"one": np.float32(1), "sizes": np.array([6, 3]), "zero": np.array(0), "go": True}

    def values(*names, kind=onnx.TensorProto.FLOAT):
        return [helper.make_tensor_value_info(name, kind, None) for name in names]

    cell = [
        node("Gemm", ["u", "U", "b"], ["drive"]),
        node("Split", ["drive", "sizes"], ["for_gates", "for_n"], axis=1),
        node("MatMul", ["h", "W"], ["Wh"]),
        node("Add", ["for_gates", "Wh"], ["v"]),
        node("Sigmoid", ["v"], ["gates"]),
        node("Split", ["gates"], ["z", "r"], axis=1),
        node("Mul", ["r", "h"], ["rh"]),
        node("MatMul", ["rh", "V"], ["Vrh"]),
        node("Add", ["for_n", "Vrh"], ["w"]),
        node("Tanh", ["w"], ["n"]),
        node("Mul", ["z", "h"], ["kept"]),
        node("Sub", ["one", "z"], ["rest"]),
        node("Mul", ["rest", "n"], ["new"]),
        node("Add", ["kept", "new"], ["next"]),
        node("Identity", ["next"], ["shown"]),
    ]
    if operator == "Scan":
        body = helper.make_graph(cell, "body", values("h", "u"), values("next", "shown"))
        nodes = [node("Scan", ["h0", "X"], ["last", "Y"], body=body, num_scan_inputs=1)]
    else:
        counter = [helper.make_tensor_value_info("i", onnx.TensorProto.INT64, [])]
        going, on = ([helper.make_tensor_value_info(n, onnx.TensorProto.BOOL, [])] for n in "ac")
        cell = [node("Gather", ["X", "i"], ["u"]), node("Less", ["i", "steps"], ["c"]), *cell]
        body = helper.make_graph(
            cell, "body", counter + going + values("h"), on + values("next", "shown")
        )
        nodes = [
            node("Shape", ["X"], ["shape"]),
            node("Gather", ["shape", "zero"], ["steps"]),
            node("Loop", ["steps", "go", "h0"], ["last", "Y"], body=body),
        ]
    x = helper.make_tensor_value_info("X", onnx.TensorProto.FLOAT, ["time", 1, 2])
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
    graph = helper.make_graph(nodes, "model", [x], values("Y"), stored)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
    return path


@pytest.mark.parametrize("operator", ["Loop", "Scan"])
def test_loops_of_plain_operations(operator, tmp_path):
    net = rs.load(path := looped(tmp_path / "m.onnx", operator))
    assert net.state_size == 3
    assert net.reset_state.any()
    assert_close(outputs(net), run(path, INPUTS[:, None]))
    assert rs.certify(net).status == "stable"
    net.save(tmp_path / "saved.npz")
    assert rs.load(tmp_path / "saved.npz").fingerprint == net.fingerprint


def test_data_is_matched_to_a_networks_inputs_by_name(tmp_path):
    def ports(**sizes):
        return [helper.make_tensor_value_info(name, 1, [1, size]) for name, size in sizes.items()]

    weights = numpy_helper.from_array(np.float32([[1], [2], [3], [0.5]]), "W")
    nodes = [
        helper.make_node("Concat", ["far", "near", "h_in"], ["all"], axis=1),
        helper.make_node("MatMul", ["all", "W"], ["h_out"]),
        helper.make_node("Tanh", ["h_out"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes, "g", ports(near=1, far=2, h_in=1), ports(y=1, h_out=1), [weights]
    )
    opsets = [helper.make_opsetid("", 15)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), tmp_path / "m.onnx")
    rs.load(tmp_path / "m.onnx").save(tmp_path / "m.npz")
    net = rs.load(tmp_path / "m.npz")
    samples = read_data({"far": INPUTS, "near": INPUTS[:, 0] / 2}, net, net.input_range).samples
    assert net.run(samples)[0] == pytest.approx(INPUTS[0] @ [2.5, 2])
    with pytest.raises(rs.InputError, match=r"takes near \(1\), far \(2\)"):
        read_data({"far": INPUTS, "mic": INPUTS[:, 0]}, net, net.input_range)
