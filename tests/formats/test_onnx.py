import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from torch import nn

import rnnstab as rs
from rnnstab.formats import write_back

pytestmark = pytest.mark.filterwarnings("ignore")
node = helper.make_node
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def tensors(names, kind=onnx.TensorProto.FLOAT):
    return [helper.make_tensor_value_info(name, kind, None) for name in names]


def save(path, nodes, arrays, outputs=("Y",), shape=None):
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
    x = helper.make_tensor_value_info("X", onnx.TensorProto.FLOAT, shape)
    graph = helper.make_graph(nodes, "model", [x], tensors(outputs), stored)
    opset = helper.make_opsetid("", 17)
    onnx.save(helper.make_model(graph, opset_imports=[opset], ir_version=9), path)
    return path


def block(path):
    (only,) = rs.load_all(path).values()
    return only


def run(path, x):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def cell(op, name="", x="X", inputs=2, peepholes=False, start=False, **attributes):
    """A node of three units that puts out Y<name>, and its arrays."""
    count, rows = 1 + (attributes.get("direction") == "bidirectional"), 3 * GATES[op]
    shapes = {"W": (rows, inputs), "R": (rows, 3), "B": (2 * rows,), "lengths": None}
    shapes["h"] = (1, 3) if start else None
    if op == "LSTM":
        shapes |= {"c": shapes["h"], "P": (9,) if peepholes else None}
    rng = np.random.default_rng(len(name))
    arrays = {
        key + name: rng.uniform(-1, 1, (count, *shape)).astype(np.float32)
        for key, shape in shapes.items()
        if shape
    }
    names = [x, *(key + name if shape else "" for key, shape in shapes.items())]
    return node(op, names, [f"Y{name}"], f"cell{name}", hidden_size=3, **attributes), arrays


BOTH = {"direction": "bidirectional"}
CASES = [
    ("RNN", {"start": True}),
    ("RNN", {"clip": 0.7, "start": True}),
    ("RNN", {"activations": ["LeakyRelu"], "activation_alpha": [0.3], "activation_beta": [0.0]}),
    (
        "RNN",
        BOTH
        | {
            "activations": ["Tanh", "Elu"],
            "activation_alpha": [0.6, 0.1],
            "activation_beta": [0.0, 0.0],
        },
    ),
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1, "start": True}),
    ("GRU", {"clip": 0.6}),
    ("GRU", {"clip": 0.6, "linear_before_reset": 1, "direction": "reverse"}),
    ("GRU", {"activations": ["HardSigmoid", "Softsign"]}),
    ("GRU", {"activations": ["Sigmoid", "Elu"]}),
    ("GRU", {"activations": ["Sigmoid", "LeakyRelu"]}),
    ("GRU", BOTH | {"activations": ["Sigmoid", "Relu", "Sigmoid", "Softplus"], "start": True}),
    ("LSTM", BOTH | {"start": True, "peepholes": True}),
    ("LSTM", {"clip": 0.5, "peepholes": True}),
    ("LSTM", {"input_forget": 1, "peepholes": True}),
    (
        "LSTM",
        {
            "activations": ["HardSigmoid", "Affine", "ScaledTanh"],
            "activation_alpha": [0.3, 0.8, 1.7],
            "activation_beta": [0.4, 0.1, 0.6],
        },
    ),
    ("LSTM", {"activations": ["Sigmoid", "Elu", "LeakyRelu"], "activation_alpha": [0.5, 0.2]}),
]


@pytest.mark.parametrize(("op", "options"), CASES, ids=str)
def test_nodes_agree_with_onnxruntime(op, options, tmp_path, inputs, agrees, nudged):
    recurrent, arrays = cell(op, **options)
    source = save(tmp_path / "a.onnx", [recurrent], arrays)
    for direction, (name, network) in enumerate(rs.load_all(source).items()):
        order = slice(None, None, -1 if direction or options.get("direction") == "reverse" else 1)
        agrees(network, inputs[order], run(source, inputs[:, None])[order, direction])
        if (op, "clip" in options) != ("RNN", True):
            write_back(source, nudged(network), tmp_path / "b.onnx", layer=name)
            written = run(tmp_path / "b.onnx", inputs[:, None])
            agrees(nudged(network), inputs[order], written[order, direction])


class Model(nn.Module):
    def __init__(self, forward, **modules):
        super().__init__()
        self.parts, self.function = nn.ModuleDict(modules), forward

    def forward(self, x):
        return self.function(self.parts, x)


def export(path, model, x, **options):
    torch.onnx.export(model, (torch.tensor(x),), path, dynamo=False, **options)
    return path


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("last_only", [True, False])
def test_a_torch_export_is_one_stack(fold, last_only, tmp_path, inputs, agrees, nudged):
    def forward(m, x):
        y = m.second(torch.tanh(m.link(m.first(x)[0])))[0]
        return m.out(torch.relu(y[:, -1] if last_only else y))

    torch.manual_seed(0)
    first, second = nn.LSTM(2, 3, 2, batch_first=True), nn.GRU(4, 5, batch_first=True)
    model = Model(forward, first=first, link=nn.Linear(3, 4), second=second, out=nn.Linear(5, 2))
    source = export(tmp_path / "a.onnx", model, inputs[None], do_constant_folding=fold)
    network = rs.load(source)
    assert len(network.layers) == 3
    agrees(network, inputs, run(source, inputs[None]))
    write_back(source, nudged(network), tmp_path / "b.onnx")
    onnx.checker.check_model(tmp_path / "b.onnx")
    agrees(nudged(network), inputs, run(tmp_path / "b.onnx", inputs[None]))


@pytest.mark.parametrize(
    ("between", "chained"),
    [
        (lambda y: y.reshape(7, 1, 3), True),
        (lambda y: 2 * y + 0.5, True),
        (lambda y: y.reshape(1, 7, 3), False),
        (lambda y: y.transpose(0, 1), False),
        (lambda y: y.flip(0), False),
        (lambda y: y.flip(2), False),
        (lambda y: y[::2], False),
        (lambda y: y * y, False),
    ],
)
def test_layers_are_stacked_only_if_step_feeds_step(between, chained, tmp_path, inputs, agrees):
    model = Model(lambda m, x: m.b(between(m.a(x)[0]))[0], a=nn.GRU(2, 3), b=nn.GRU(3, 3))
    path = export(tmp_path / "a.onnx", model, inputs[:, None])
    assert len(rs.load_all(path)) == 2 - chained
    if chained:
        agrees(rs.load(path), inputs, run(path, inputs[:, None]))


@pytest.mark.parametrize(
    ("pick", "read_out"),
    [(lambda h: h[-1], True), (lambda h: h[0], False), (lambda h: h, False)],
)
def test_a_readout_of_the_final_state(pick, read_out, tmp_path, inputs, agrees):
    model = Model(lambda m, x: m.out(pick(m.rnn(x)[1])), rnn=nn.GRU(2, 3, 2), out=nn.Linear(3, 2))
    path = export(tmp_path / "a.onnx", model, inputs[:, None])
    assert block(path).has_readout == read_out
    agrees(rs.load(path), inputs, run(path, inputs[:, None]))


def test_a_loop_of_plain_operations_beside_a_node_is_noted(tmp_path):
    recurrent, arrays = cell("GRU")
    nodes = [node("Tanh", ["h"], ["next"]), node("Identity", ["go"], ["on"])]
    body = helper.make_graph(nodes, "body", tensors(["i", "go", "h"]), tensors(["on", "next"]))
    loop = node("Loop", ["count", "", "Y"], ["last"], body=body)
    path = save(tmp_path / "a.onnx", [recurrent, loop], arrays | {"count": 5}, ["last"])
    assert any("no verdict covers it" in note for note in block(path).notes)


def test_batch_first_layout(tmp_path, inputs, agrees):
    """onnxruntime lacks this layout, so ONNX's own evaluator is the reference."""
    (first, arrays), (second, others) = (
        cell("GRU", "a", layout=1),
        cell("GRU", "bb", "between", 3, layout=1),
    )
    nodes = [first, node("Squeeze", ["Ya", "two"], ["between"]), second]
    path = save(tmp_path / "a.onnx", nodes, arrays | others | {"two": [2]}, ["Ybb"])
    (expected,) = ReferenceEvaluator(str(path)).run(None, {"X": inputs[None]})
    agrees(rs.load(path), inputs, expected)


def test_an_unrolled_decoder_is_one_block_with_a_warning(tmp_path):
    def forward(m, x):
        state = None
        for _ in range(3):
            y, state = m.rnn(x, state)
            x = m.out(y)
        return x

    model = Model(forward, rnn=nn.GRU(2, 3), out=nn.Linear(3, 2))
    path = export(tmp_path / "a.onnx", model, np.ones((1, 1, 2), np.float32))
    (network,) = rs.load_all(path).values()
    assert isinstance(network, rs.GRU)
    assert any("is fed back" in note for note in network.notes)


def test_feedback_through_a_loop_is_noted(tmp_path):
    recurrent, arrays = cell("GRU", x="carried", inputs=3)
    nodes = [recurrent, node("Squeeze", ["Y", "one"], ["next"]), node("Identity", ["go"], ["on"])]
    body = helper.make_graph(
        nodes, "body", tensors(["i", "go", "carried"]), tensors(["on", "next"])
    )
    loop = node("Loop", ["count", "", "X"], ["last"], body=body)
    path = save(tmp_path / "a.onnx", [loop], arrays | {"one": [1], "count": 5}, ["last"])
    assert any("is fed back" in note for note in block(path).notes)


@pytest.mark.parametrize("same", [True, False])
def test_if_branches(same, tmp_path, inputs, agrees, nudged):
    (first, arrays), (second, others) = cell("LSTM", "a"), cell("LSTM", "bb")
    if same:
        second.input[1:4] = first.input[1:4]
    then, other = (helper.make_graph([n], n.name, [], tensors(n.output)) for n in (first, second))
    branch = node("If", ["flag"], ["Y"], then_branch=then, else_branch=other)
    source = save(tmp_path / "a.onnx", [branch], arrays | others | {"flag": True})
    blocks = rs.load_all(source)
    assert len(blocks) == 2 - same
    name = next(iter(blocks)) if same else "cella"
    agrees(blocks[name], inputs, run(source, inputs[:, None]))
    write_back(source, nudged(blocks[name]), tmp_path / "b.onnx", layer=name)
    assert len(rs.load_all(tmp_path / "b.onnx")) == 2 - same
    agrees(nudged(blocks[name]), inputs, run(tmp_path / "b.onnx", inputs[:, None]))


def test_weights_computed_from_constants(tmp_path, inputs, agrees):
    recurrent, arrays = cell("GRU")
    nodes = [
        node("DequantizeLinear", ["q", "scale", "zero"], ["wide"]),
        node("Split", ["wide"], ["left", "right"], axis=2),
        node("Cast", ["half"], ["full"], to=onnx.TensorProto.FLOAT),
        node("MatMul", ["left", "full"], ["product"]),
        node("Sub", ["product", "right"], ["R"]),
    ]
    arrays |= {"q": np.arange(54, dtype=np.uint8).reshape(1, 9, 6), "zero": np.uint8(20)}
    arrays |= {"scale": np.float32(0.02), "half": arrays.pop("R")[0, :3].astype(np.float16)}
    path = save(tmp_path / "a.onnx", [*nodes, recurrent], arrays)
    agrees(rs.load(path), inputs, run(path, inputs[:, None]))


def test_external_data_is_read_only_from_the_models_folder(tmp_path, inputs, agrees, nudged):
    recurrent, arrays = cell("GRU")
    (folder := tmp_path / "model").mkdir()
    path = save(folder / "a.onnx", [recurrent], arrays)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="data", size_threshold=0)
    network = rs.load(path)
    agrees(network, inputs, run(path, inputs[:, None]))
    write_back(path, nudged(network), tmp_path / "b.onnx")
    agrees(nudged(network), inputs, run(tmp_path / "b.onnx", inputs[:, None]))

    (folder / "data").rename(tmp_path / "data")
    with pytest.raises(rs.InputError, match="beside the model"):
        rs.load(path)
    (folder / "data").symlink_to(tmp_path / "data")
    for location in ("data", "../data", str(tmp_path / "data")):
        model = onnx.load(path, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(rs.InputError, match="outside the model's folder"):
            rs.load(path)


def test_refusals(tmp_path):
    def refused(reason, nodes, arrays):
        with pytest.raises(rs.InputError, match=reason):
            rs.load(save(tmp_path / "a.onnx", nodes, arrays))

    plain, arrays = cell("RNN")
    refused("ThresholdedRelu", [cell("RNN", activations=["ThresholdedRelu"])[0]], arrays)
    refused("attribute zoneout", [cell("RNN", zoneout=0.1)[0]], arrays)
    refused(
        "no recurrent layer",
        [node("MatMul", ["X", "W"], ["v"]), node("Tanh", ["v"], ["Y"])],
        arrays,
    )
    refused("no recurrent layer", [node("Relu", ["X"], ["Y"])], {})
    refused("not modelled", [node("DynamicQuantizeLSTM", ["X"], ["Y"], domain="com.microsoft")], {})
    del arrays["R"]
    refused("not constants", [node("Identity", ["X"], ["R"]), plain], arrays)
    huge = arrays | {"shape": [1, 10**6, 10**6]}
    refused("limit", [node("ConstantOfShape", ["shape"], ["R"]), plain], huge)


def test_a_node_inside_a_function(tmp_path, inputs, agrees):
    recurrent, arrays = cell("GRU")
    names = ["X", *arrays]
    model = onnx.load(
        save(path := tmp_path / "a.onnx", [node("Core", names, ["Y"], domain="mine")], arrays)
    )
    model.functions.append(
        helper.make_function("mine", "Core", names, ["Y"], [recurrent], model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("mine", 1))
    onnx.save(model, path)
    agrees(rs.load(path), inputs, run(path, inputs[:, None]))


def test_onnx_can_be_imported_whole_afterwards():
    code = (
        "from rnnstab.formats.onnx.graph import schema; ours = schema().ModelProto(); "
        "import onnx.onnx_ml_pb2; assert isinstance(ours, onnx.onnx_ml_pb2.ModelProto)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
