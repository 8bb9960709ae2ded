"""Random step graphs written node by node, with what no exporter here writes."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

UNITS = 3
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# Some fit a program, some are only Lipschitz, and some can keep runs apart.
LINKS = ("Tanh", "Relu", "Elu", "Softsign", "Abs", "Neg", "HardSigmoid", "LeakyRelu", "Identity")
LINKS += ("Sin", "Erf", "Exp", "Softmax", "Selu", "Sign", "Round", "Floor")


class Writer:
    def __init__(self, seed):
        self.rng, self.nodes, self.stored = np.random.default_rng(seed), [], []
        self.scale, self.size = self.rng.choice([0.15, 0.3, 0.6, 1.2]), 0

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{k}" for k in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names if outputs > 1 else names[0]

    def constant(self, array):
        self.stored.append(numpy_helper.from_array(array, name := f"w{len(self.stored)}"))
        return name

    def weights(self, *shape):
        return self.constant(self.rng.normal(0, self.scale, shape).astype(np.float32))

    def dense(self, x, inputs=UNITS, outputs=UNITS):
        product = self.node("MatMul", x, self.weights(inputs, outputs))
        return self.node("Add", product, self.weights(outputs))

    def shaped(self, x, *shape):
        return self.node("Reshape", x, self.constant(np.array(shape)))

    def link(self, x):
        return self.node(str(self.rng.choice(LINKS)), x)

    def take_state(self):
        self.size += UNITS
        ends = (self.constant(np.array([end])) for end in (self.size - UNITS, self.size, 1))
        return self.node("Slice", "state", *ends)

    def layer(self, x):
        """Its output and its new states."""
        kind, rng = str(self.rng.choice([*GATES, "cache"])), self.rng
        if kind == "cache":
            return self.node("Add", x, self.dense(self.take_state())), [x]
        starts = [self.shaped(self.take_state(), 1, 1, UNITS) for _ in range(1 + (kind == "LSTM"))]
        rows, settings = GATES[kind] * UNITS, {"hidden_size": UNITS}
        weights = [self.weights(1, rows, UNITS) for _ in "WR"] + [self.weights(1, 2 * rows)]
        if kind == "GRU":
            settings["linear_before_reset"] = int(rng.integers(2))
        elif kind == "RNN":
            settings["activations"] = [str(rng.choice(["Tanh", "Relu", "Sigmoid"]))]
        peepholes = [self.weights(1, 3 * UNITS)] if kind == "LSTM" and rng.random() < 0.3 else []
        given = self.shaped(x, 1, 1, UNITS), *weights, "", *starts, *peepholes
        _, *ends = self.node(kind, *given, outputs=1 + len(starts), **settings)
        ends = [self.shaped(end, 1, UNITS) for end in ends]
        return ends[0], [self.link(end) if rng.random() < 0.1 else end for end in ends]


def write_random_step(path, seed):
    """Save a graph from `u` and `state` to `y` and `new_state`, and return the state's size."""
    writer, states = Writer(seed), []
    x = writer.dense("u", 2)
    for _ in range(writer.rng.integers(1, 4)):
        x = writer.link(x) if writer.rng.random() < 0.6 else x
        y, new = writer.layer(x)
        x, states = writer.node("Add", x, y) if writer.rng.random() < 0.3 else y, states + new
    writer.nodes.append(helper.make_node("Identity", [writer.dense(x, outputs=2)], ["y"]))
    writer.nodes.append(helper.make_node("Concat", states, ["new_state"], axis=1))
    sizes = {"u": 2, "state": writer.size, "y": 2, "new_state": writer.size}
    ports = [
        helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, [1, n]) for k, n in sizes.items()
    ]
    graph = helper.make_graph(writer.nodes, "model", ports[:2], ports[2:], writer.stored)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
    return writer.size
