"""What is known of the ONNX operations that fit no program: their shapes, ranges and steepness."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rnnstab.formats.onnx.graph import Graph, Node
from rnnstab.formats.onnx.values import ELEMENTWISE
from rnnstab.graphs.flow import Kind, Opaque, Unmodelled
from rnnstab.graphs.tensors import Recorder, Symbols, Tensor

_INF, _EXP_LIMIT = math.inf, 700.0


def _always(low: float, high: float) -> bool:
    return True


def _bounded(low: float, high: float) -> bool:
    return math.isfinite(high - low)


def _between(low: float, high: float, *names: str, lipschitz: bool) -> list[Opaque]:
    return [Opaque(name, lambda *_: (low, high), lambda *_: lipschitz) for name in names]


def _rounded(low: float, high: float) -> tuple[float, float]:
    return (0.0 if low >= 0 else low - 1), high + 1


_ELEMENTWISE = {
    known.name: known
    for known in (
        Opaque("Sqrt", lambda _, high: (0.0, math.sqrt(max(high, 0.0))), lambda low, _: low > 0),
        Opaque(
            "Exp",
            lambda low, high: (0.0, math.exp(high) if high < _EXP_LIMIT else _INF),
            lambda _, high: high < _EXP_LIMIT,
        ),
        Opaque("Log", is_lipschitz=lambda low, _: low > 0),
        Opaque("Gelu", lambda _, high: (-0.17005, max(high, 0.0)), _always),
        Opaque("Mish", lambda _, high: (-0.31, max(high, 0.0)), _always),
        Opaque("Selu", is_lipschitz=_always),
        Opaque("Celu", is_lipschitz=_always),
        *(Opaque(name, lambda *ends: ends, _always) for name in ("Max", "Min")),
        Opaque("Where", lambda *ends: ends),
        *(Opaque(name, _rounded) for name in ("Round", "Floor", "Ceil")),
        *_between(-1.0, 1.0, "Sin", "Cos", "Erf", lipschitz=True),
        *_between(-2.0, 2.0, "Atan", lipschitz=True),
        *_between(-1.0, 1.0, "Sign", lipschitz=False),
        *_between(0.0, 1.0, "Less", "LessOrEqual", "Greater", "GreaterOrEqual", lipschitz=False),
        *_between(0.0, 1.0, "Equal", "Not", "And", "Or", "Xor", lipschitz=False),
        *map(Opaque, ("Cast", "Div", "Pow", "Reciprocal", "Mod", "ThresholdedRelu")),
    )
}
_OTHERS = {
    known.name: known
    for known in (
        *_between(-_INF, 0.0, "LogSoftmax", lipschitz=True),
        *(Opaque(name, lambda *ends: ends, _always) for name in ("ReduceMax", "ReduceMin")),
        *(Opaque(name, lambda *ends: ends, _always) for name in ("MaxPool", "GlobalMaxPool")),
        Opaque("AveragePool", lambda low, high: (min(low, 0.0), max(high, 0.0)), _always),
        Opaque("GlobalAveragePool", lambda *ends: ends, _always),
        *(Opaque(name, is_lipschitz=_bounded) for name in ("MatMul", "Einsum")),
    )
}
# A Dropout comes here only if it is in training mode.
_RANDOM = ("Dropout", "RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial")
_LINEAR = ("ConvTranspose", "STFT", "DFT", "CumSum")  # in their first input, if the rest is fixed


_VALUES: dict[str, Callable[..., Any]] = {
    name: ELEMENTWISE[name]
    for name in ("Sqrt", "Exp", "Log", "Reciprocal", "Div", "Pow", "Max", "Min")
} | {"Sin": np.sin, "Cos": np.cos, "Atan": np.arctan, "Erf": np.vectorize(math.erf)}
_ELEMENTWISE |= {name: _ELEMENTWISE[name]._replace(value=value) for name, value in _VALUES.items()}


def record(recorder: Recorder, graph: Graph, node: Node, inputs: list[Any]) -> list[Tensor]:
    if node.op in _RANDOM:
        raise Unmodelled(f"its {node.op} gives other values on every run")
    if node.op == "CumSum" and not isinstance(inputs[1], Symbols):
        times = recorder.flow.times(recorder.ids(inputs[0]))
        if np.diff(times, axis=inputs[1].item()).any():
            raise Unmodelled("its CumSum along the sequence is a loop that is not modelled")
    present = [x for x in inputs if x is not None]
    if node.op in _ELEMENTWISE:
        return [recorder.elementwise(Kind.OPAQUE, _ELEMENTWISE[node.op], *present)]
    if node.bodies or "." in node.op:
        raise Unmodelled(f"it has the operation {node.op:.60}, which is not one of ONNX's own")
    # What is known of an operation holds for its first result, and from its first input alone.
    only_first = isinstance(inputs[0], Symbols) and not any(
        isinstance(x, Symbols) for x in inputs[1:]
    )
    unknown = Opaque(node.op)
    known = (
        _OTHERS.get(node.op, unknown) if only_first or node.op in ("MatMul", "Einsum") else unknown
    )
    if only_first and node.op in _LINEAR:
        known = Opaque(node.op, is_lipschitz=_always)
    shapes = enumerate(_shapes(graph, node, inputs))
    return [recorder.opaque(unknown if k else known, present, shape) for k, shape in shapes]


def _shapes(graph: Graph, node: Node, inputs: list[Any]) -> list[list[int]]:
    from onnx import TensorProto, defs, helper, numpy_helper, shape_inference

    types, constants = {}, {}
    for name, x in zip(node.proto.input, inputs, strict=True):
        if isinstance(x, Symbols):
            # Only shapes matter, but an index must still look like one.
            indexes = node.op.startswith("Gather") and name == node.proto.input[1]
            kind = TensorProto.INT64 if indexes else TensorProto.FLOAT
            types[name] = helper.make_tensor_type_proto(kind, x.shape)
        elif x is not None:
            constants[name] = numpy_helper.from_array(
                x.astype(np.float32) if "float" in x.dtype.name else x
            )
            types[name] = helper.make_tensor_type_proto(constants[name].data_type, x.shape)
    try:
        found = shape_inference.infer_node_outputs(
            defs.get_schema(node.op, graph.opset), node.proto, types, constants
        )
        tensors = [found[name].tensor_type for name in node.proto.output if name]
    except Exception as error:  # ONNX's C++ raises classes of its own
        raise Unmodelled(f"its {node.op:.60} cannot be followed ({error!s:.100})") from None
    if not all(t.HasField("shape") and all(d.dim_value > 0 for d in t.shape.dim) for t in tensors):
        raise Unmodelled(f"the size of what its {node.op:.60} gives depends on its input")
    return [[size.dim_value for size in tensor.shape.dim] for tensor in tensors]
