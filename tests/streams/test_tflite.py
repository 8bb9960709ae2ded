"""TensorFlow Lite files, built here and run beside LiteRT's own interpreter."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import rnnstab as rs

TYPES = {"float32": 0, "int32": 2, "int8": 9, "resource": 13}
RNG = np.random.default_rng(0)
W, B = RNG.uniform(-0.4, 0.4, (4, 6)), RNG.uniform(-0.3, 0.3, 4)
INPUTS = RNG.uniform(-1, 1, (40, 2))


class File:
    def __init__(self):
        self.model = schema.ModelT()
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.begin()

    def begin(self):
        self.graph = graph = schema.SubGraphT()
        graph.tensors, graph.operators, graph.inputs, graph.outputs = [], [], [], []
        self.model.subgraphs.append(graph)

    def tensor(self, name, shape, grid=None, kind=None, variable=False):
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.isVariable = name, list(shape), variable
        tensor.type = TYPES[kind or ("int8" if grid else "float32")]
        if grid:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = [grid[0]], [grid[1]]
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, values, scale=None, kind="float32"):
        stored = (np.rint(values / scale) if scale else values).astype(kind)
        place = self.tensor("constant", stored.shape, scale and (scale, 0), kind)
        self.graph.tensors[place].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT())
        self.model.buffers[-1].data = np.frombuffer(stored.tobytes(), np.uint8)
        return place

    def op(self, name, inputs, outputs, options=None, **settings):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode, code.version = min(code.builtinCode, 127), 1
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = inputs, outputs
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**settings)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs[0] if outputs else None

    def handle(self):
        place = self.tensor("handle", [], kind="resource")
        return self.op("VAR_HANDLE", [], [place], "VarHandle", sharedName="h")

    def elman(self, u, h, grid=None):
        """The new state and an output."""
        both = self.op(
            "CONCATENATION", [u, h], [self.tensor("both", [1, 6], grid)], "Concatenation", axis=1
        )
        weights = self.constant(W, 0.004, "int8") if grid else self.constant(W)
        bias = self.constant(B, 0.004 * grid[0], "int32") if grid else self.constant(B)
        total = self.tensor("sum", [1, 4], grid and (0.02, 0))
        self.op("FULLY_CONNECTED", [both, weights, bias], [total], "FullyConnected")
        new = self.op("TANH", [total], [self.tensor("Identity_1", [1, 4], grid and (1 / 128, 0))])
        y = self.tensor("Identity", [1, 8], grid and (1 / 128, 0))
        return new, self.op("CONCATENATION", [new, new], [y], "Concatenation", axis=1)

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def with_ports(path, grid=None):
    file = File()
    u, h = file.tensor("input_1", [1, 2], grid), file.tensor("input_2", [1, 4], grid)
    file.graph.inputs, file.graph.outputs = [u, h], list(file.elman(u, h, grid))
    return file.save(path)


def with_a_resource(path):
    file = File()
    file.op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    u, handle = file.tensor("u", [1, 2]), file.handle()
    new, y = file.elman(u, file.op("READ_VARIABLE", [handle], [file.tensor("h", [1, 4])]))
    file.op("ASSIGN_VARIABLE", [handle, new], [])
    file.graph.inputs, file.graph.outputs = [u], [y]
    file.begin()
    file.op("ASSIGN_VARIABLE", [file.handle(), file.constant(np.full((1, 4), 0.5))], [])
    return file.save(path)


def with_a_fused_cell(path):
    file = File()
    u, h = file.tensor("u", [1, 2]), file.tensor("h", [1, 4], variable=True)
    weights, y = [file.constant(w) for w in (W[:, :2], W[:, 2:], B)], file.tensor("y", [1, 4])
    tanh = schema.ActivationFunctionType.TANH
    file.op("RNN", [u, *weights, h], [y], "RNN", fusedActivationFunction=tanh)
    file.graph.inputs, file.graph.outputs = [u], [y]
    return file.save(path)


def interpreter(path):
    runtime = Interpreter(str(path))
    runtime.allocate_tensors()
    places = runtime.get_input_details(), runtime.get_output_details()
    return runtime, *([entry["index"] for entry in side] for side in places)


@pytest.mark.parametrize("grid", [None, (1 / 100, 5)])
def test_states_are_fed_back_in_real_units(tmp_path, grid):
    path = with_ports(tmp_path / "m.tflite", grid)
    runtime, inputs, (new, y) = interpreter(path)
    h, expected, unit = np.zeros((1, 4)), [], 1 / 128 if grid else 1
    for u in INPUTS.astype(np.float32):
        for place, value in zip(inputs, (u[None], h), strict=True):
            stored = (
                (np.rint(value / grid[0]) + grid[1]).astype("i1") if grid else value.astype("f")
            )
            runtime.set_tensor(place, stored)
        runtime.invoke()
        h = runtime.get_tensor(new) * unit
        expected.append(runtime.get_tensor(y)[0] * unit)
    stream = rs.load_stream(path)
    np.testing.assert_allclose(stream.run(INPUTS), expected, atol=0.021 if grid else 0)

    report, exact = rs.check(stream, time_limit=10), rs.Elman(W[:, 2:], W[:, :2], B)
    rest = exact.run(np.zeros((200, 2)))[-1]
    assert report.verdict.status == "undecided"
    np.testing.assert_allclose(report.rest_output[:4], rest, atol=0.03 if grid else 1e-6)
    assert report.lyapunov_exponent < 0


@pytest.mark.parametrize("build", [with_a_resource, with_a_fused_cell])
def test_states_inside_the_interpreter_are_found(tmp_path, build):
    runtime, (u,), (y,) = interpreter(path := build(tmp_path / "m.tflite"))
    expected = []
    for row in INPUTS.astype(np.float32):
        runtime.set_tensor(u, row[None])
        runtime.invoke()
        expected.append(runtime.get_tensor(y)[0])
    stream = rs.load_stream(path)
    assert stream.as_run.state_size == 4
    for _ in range(2):
        np.testing.assert_allclose(stream.run(INPUTS), expected, atol=1e-6)


def test_custom_operators_and_load_are_refused(tmp_path):
    file = File()
    u, y = file.tensor("u", [1]), file.tensor("y", [1])
    file.op("CUSTOM", [u], [y])
    file.model.operatorCodes[0].customCode = "FlexWriteFile"
    file.graph.inputs, file.graph.outputs = [u], [y]
    with pytest.raises(rs.InputError, match="custom operators FlexWriteFile"):
        rs.load_stream(file.save(tmp_path / "m.tflite"))
    with pytest.raises(rs.InputError, match="load_stream"):
        rs.load(with_ports(tmp_path / "m.tflite"))


@pytest.mark.parametrize("build", [with_ports, with_a_resource, with_a_fused_cell])
def test_damaged_files_open_or_get_one_line(tmp_path, build):
    path, rng = build(tmp_path / "m.tflite"), np.random.default_rng(1)
    whole, refused = np.frombuffer(path.read_bytes(), np.uint8), []
    for trial in range(60):
        damaged = whole[: rng.integers(8, len(whole)) if trial % 6 == 0 else None].copy()
        damaged[rng.integers(8, len(whole), 2) % len(damaged)] = rng.integers(0, 256, 2)
        path.write_bytes(damaged.tobytes())
        try:
            rs.load_stream(path)
        except rs.InputError as error:
            refused.append(str(error))
    assert len(refused) > 10
    assert not any("\n" in message for message in refused)


def test_the_echo_canceller_takes_its_inputs_by_name(corpus):
    stream = rs.load_stream(corpus / "models" / "dtln_aec_128_stage1.tflite")
    assert list(stream.reset_state) == ["input_5"]
    assert stream.input_sizes == {"input_3": 257, "input_4": 257}
