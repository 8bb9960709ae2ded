"""Work out ONNX values from constants, for weights that an exporter computes in the graph."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.files import Tensor, check_shape
from rnnstab.formats.common.products import product
from rnnstab.formats.onnx.graph import TYPES, Graph, Node, Unknown, Value
from rnnstab.networks import ELU, Activation, HardSigmoid, LeakyReLU, Linear, Tanh
from rnnstab.program.activations import NAMES

# Each activation's constructor, and the defaults of the alpha and beta that it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Activation], tuple[float | None, ...]]] = {
    "tanh": (Tanh, ()),
    "sigmoid": (lambda: NAMES["sigmoid"], ()),
    "relu": (lambda: NAMES["relu"], ()),
    "softsign": (lambda: NAMES["softsign"], ()),
    "softplus": (lambda: NAMES["softplus"], ()),
    "leakyrelu": (LeakyReLU, (float(np.float32(0.01)),)),
    "elu": (ELU, (1.0,)),
    "hardsigmoid": (HardSigmoid, (float(np.float32(0.2)), 0.5)),
    "affine": (Linear, (None, None)),
    "scaledtanh": (lambda alpha, beta: Tanh(beta, alpha), (None, None)),
}
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda a, b: (a / b).astype(a.dtype),
    "Pow": lambda a, b: (a**b).astype(a.dtype),
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Log": np.log,
    "Reciprocal": np.reciprocal,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Mod": np.mod,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Where": np.where,
}
MAX_CHAIN = 200
MAX_TOTAL_ELEMENTS = 2 * files.MAX_ELEMENTS


def activation_of(node: Node) -> Activation | None:
    if node.op.lower() not in ACTIVATIONS:
        return None
    build, defaults = ACTIVATIONS[node.op.lower()]
    return build(*map(node.attribute, ("alpha", "beta"), defaults))


def setting(node: Node, rest: Sequence[Any], name: str, position: int, default: Any = None) -> Any:
    """An attribute, or the input at `position` to which a later opset moved it."""
    given = rest[position - 1] if position <= len(rest) else None
    return node.attribute(name, default) if given is None else np.ravel(given).tolist()


class Evaluator:
    """`given` stand for values that are known only when the model runs."""

    def __init__(self, graph: Graph, given: Mapping[Value, Tensor] | None = None) -> None:
        self.graph = graph
        self.known = dict(given or {})
        self.unknown: dict[Value, str] = {}
        self.elements = 0

    def get(self, value: Value | None) -> Tensor | None:
        try:
            return None if value is None else self.value(value)
        except Unknown:
            return None

    def value(self, value: Value, depth: int = 0) -> Tensor:
        if value in self.unknown:
            raise Unknown(self.unknown[value])
        if value not in self.known:
            try:
                self._work_out(value, depth)
            except Unknown as error:
                self.unknown[value] = str(error)
                raise
        return self.known[value]

    def _work_out(self, value: Value, depth: int) -> None:
        node = value.node
        if node is None:
            if value.tensor is None:
                raise Unknown(f"{value.name} is an input of the model")
            self.known[value] = self.graph.array(value.tensor)
            return
        if depth > MAX_CHAIN:
            raise Unknown(f"it takes more than {MAX_CHAIN} operations")
        inputs = [source and self.value(source, depth + 1) for source in node.inputs]
        try:
            results = self._run(node, *inputs)
        except InputError:
            raise
        except (ValueError, IndexError, TypeError) as error:
            raise Unknown(f"{node.op} fails: {error}") from None
        self.known.update(zip(node.outputs, self.count(results), strict=False))
        if value not in self.known:
            raise Unknown(f"{value.name} is not computed")

    def count(self, results: Any) -> list[Tensor]:
        """A node's results as a list of arrays, counted against the limit on all constants."""
        arrays = list(map(np.asarray, results if isinstance(results, list) else [results]))
        self.elements += sum(array.size * array.flags.owndata for array in arrays)
        if self.elements > MAX_TOTAL_ELEMENTS:
            raise InputError(f"it computes constants past the limit of {MAX_TOTAL_ELEMENTS:,}.")
        return arrays

    def _run(self, node: Node, x: Any = None, *rest: Any) -> Any:
        given = partial(setting, node, rest)
        axis = node.attribute("axis", 0)
        if node.op in ELEMENTWISE:
            check_shape(np.broadcast_shapes(*(array.shape for array in (x, *rest))))
            return ELEMENTWISE[node.op](x, *rest)
        if activation := activation_of(node):
            return activation(x)
        match node.op:
            case "Constant":
                if (tensor := node.attribute("value")) is not None:
                    return self.graph.array(tensor)
                name = node.proto.attribute[0].name
                return np.array(node.attribute(name), np.float32 if "float" in name else np.int64)
            case "Identity" | "Dropout":
                return x
            case "Cast":
                return x.astype(files.dtype_named(TYPES.get(node.attribute("to"), "?")[0]))
            case "CastLike":
                return x.astype(rest[0].dtype)
            case "Shape":
                return np.array(x.shape[node.attribute("start") : node.attribute("end")], np.int64)
            case "Size":
                return np.array(x.size, np.int64)
            case "Range":
                check_shape([max(math.ceil((rest[0] - x) / rest[1]), 0)])
                return np.arange(x, rest[0], rest[1], dtype=x.dtype)
            case "ReduceProd" | "ReduceMax" | "ReduceMin" | "ReduceSum":
                axes, keep = given("axes", 1), bool(node.attribute("keepdims", 1))
                reduction = getattr(x, node.op.removeprefix("Reduce").lower())
                return reduction(tuple(axes) if axes else None, keepdims=keep)
            case "Transpose":
                return x.transpose(node.attribute("perm"))
            case "Squeeze":
                return x.squeeze(tuple(axes) if (axes := given("axes", 1)) else None)
            case "Unsqueeze":
                return np.expand_dims(x, tuple(given("axes", 1)))
            case "Reshape":
                return x.reshape([size or x.shape[k] for k, size in enumerate(given("shape", 1))])
            case "Flatten":
                return x.reshape(math.prod(x.shape[: node.attribute("axis", 1)]), -1)
            case "Slice":
                starts, ends = given("starts", 1), given("ends", 2)
                axes, steps = given("axes", 3, range(len(starts))), given("steps", 4)
                index = [slice(None)] * x.ndim
                for k, along in enumerate(axes):
                    index[along] = slice(starts[k], ends[k], steps[k] if steps else 1)
                return x[tuple(index)]
            case "Split":
                sizes = given("split", 1) or [-(-x.shape[axis] // len(node.outputs))] * len(
                    node.outputs
                )
                return np.split(x, np.cumsum(sizes[:-1], dtype=np.int64), axis)
            case "Concat":
                check_shape([sum(array.size for array in (x, *rest))])
                return np.concatenate([x, *rest], axis)
            case "Gather":
                check_shape([x.size // max(x.shape[axis], 1), rest[0].size])
                return x.take(rest[0], axis)
            case "ConstantOfShape":
                fill = node.attribute("value")
                number = np.float32(0) if fill is None else self.graph.array(fill).reshape(())
                return np.broadcast_to(number, check_shape(x))
            case "Expand":
                return np.broadcast_to(x, check_shape(np.broadcast_shapes(x.shape, tuple(rest[0]))))
            case "Tile":
                check_shape([*x.shape, *rest[0]])
                return np.tile(x, rest[0])
            case "MatMul":
                return product(x, rest[0])
            case "Gemm":
                a = x.T if node.attribute("transA") else x
                b = rest[0].T if node.attribute("transB") else rest[0]
                c = rest[1] if len(rest) > 1 and rest[1] is not None else 0
                return node.attribute("alpha", 1) * product(a, b) + node.attribute("beta", 1) * c
            case "ReduceL2":
                axes, keep = given("axes", 1), bool(node.attribute("keepdims", 1))
                return np.sqrt((x * x).sum(tuple(axes) if axes else None, keepdims=keep))
            case "DequantizeLinear" if not node.attribute("block_size"):
                along = [1] * x.ndim
                if rest[0].size > 1:
                    along[node.attribute("axis", 1)] = -1
                zero = rest[1].reshape(along) if len(rest) > 1 and rest[1] is not None else 0
                return (x.astype(np.int64) - zero).astype(rest[0].dtype) * rest[0].reshape(along)
        raise Unknown(f"it comes from a {node.op} node")
