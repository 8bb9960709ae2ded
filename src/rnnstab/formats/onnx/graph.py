"""An ONNX model's graphs as one table of values, and the tensors stored in it."""

import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files

# By TensorProto.DataType: the NumPy type, and the field that holds it when raw_data does not.
TYPES = {
    1: ("float32", "float_data"),
    2: ("uint8", "int32_data"),
    3: ("int8", "int32_data"),
    4: ("uint16", "int32_data"),
    5: ("int16", "int32_data"),
    6: ("int32", "int32_data"),
    7: ("int64", "int64_data"),
    9: ("bool", "int32_data"),
    10: ("float16", "int32_data"),
    11: ("float64", "double_data"),
    16: ("bfloat16", "int32_data"),
}
# By AttributeProto.AttributeType.
ATTRIBUTE_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 6: "floats", 7: "ints", 8: "strings"}
GRAPH, EXTERNAL = 5, 1


class Unknown(Exception):
    """A value cannot be worked out from the file's constants."""


@cache
def schema() -> Any:
    """ONNX's protobuf classes. Importing the whole package takes longer than a check does.

    The module stays out of `sys.modules`, where it would keep `import onnx` from binding it.
    """
    package: Any = importlib.util.find_spec("onnx")
    path = Path(package.origin).with_name("onnx_ml_pb2.py")
    spec: Any = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", path)
    if spec.name in sys.modules:
        return sys.modules[spec.name]
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@dataclass(eq=False, repr=False)
class Value:
    """It comes from a `node`, is a stored `tensor`, or else is an input of a graph."""

    name: str
    node: "Node | None" = None
    tensor: Any = None
    declared: Any = None
    readers: list["Node"] = field(default_factory=list)
    returned: bool = False


@dataclass(eq=False, repr=False)
class Node:
    """`captured` are the values that its subgraphs return. `loops` are the loops around it."""

    proto: Any
    graph: Any
    op: str
    inputs: list[Value | None]
    loops: tuple["Loop", ...]
    outputs: list[Value] = field(default_factory=list)
    captured: list[Value] = field(default_factory=list)
    bodies: dict[str, "Body"] = field(default_factory=dict)

    def attribute(self, name: str, default: Any = None) -> Any:
        for entry in self.proto.attribute:
            if entry.name == name:
                value = getattr(entry, ATTRIBUTE_FIELDS[entry.type])
                return list(value) if entry.type > GRAPH else value
        return default

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None


@dataclass(eq=False, repr=False)
class Loop:
    """The value that each of a loop body's carried inputs takes on the next round."""

    carried: dict[Value, Value] = field(default_factory=dict)


class Body(NamedTuple):
    """A subgraph, and every value that it or a graph within it defines."""

    inputs: list[Value]
    outputs: list[Value]
    values: list[Value]


class Graph:
    def __init__(self, model: Any, folder: Path) -> None:
        self.model, self.folder = model, folder
        self.opset = next((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), 1)
        self.nodes: list[Node] = []
        self.values: list[Value] = []
        self.outputs = self._add(model.graph, [], ())[1]
        inner = {v for node in self.nodes for body in node.bodies.values() for v in body.values}
        self.top = [value for value in self.values if value not in inner]

    def _add(
        self, graph: Any, outer: list[dict[str, Value]], loops: tuple[Loop, ...]
    ) -> tuple[list[Value], list[Value]]:
        if len(outer) > files.MAX_DEPTH:
            raise InputError(f"its graphs are nested past the limit of {files.MAX_DEPTH} levels.")
        scope = {entry.name: Value(entry.name) for entry in graph.input}
        scope |= {tensor.name: Value(tensor.name, tensor=tensor) for tensor in graph.initializer}
        # Some exporters do not sort their nodes, so every output is named before any is used.
        scope |= {name: Value(name) for proto in graph.node for name in proto.output if name}
        self.values += scope.values()
        scopes = [scope, *outer]

        def find(name: str) -> Value:
            return next((known[name] for known in scopes if name in known), None) or Value(name)

        for entry in (*graph.input, *graph.value_info, *graph.output):
            find(entry.name).declared = entry.type
        for proto in graph.node:
            op = (
                proto.op_type
                if proto.domain in ("", "ai.onnx")
                else f"{proto.domain}.{proto.op_type}"
            )
            node = Node(proto, graph, op, [find(n) if n else None for n in proto.input], loops)
            node.outputs = [scope.get(name) or Value("") for name in proto.output]
            for value in node.outputs:
                value.node = node
            for value in filter(None, node.inputs):
                value.readers.append(node)
            self.nodes.append(node)
            for entry in proto.attribute:
                if entry.type == GRAPH:
                    node.bodies[entry.name] = self._add_body(node, entry.g, scopes)
        outputs = [find(entry.name) for entry in graph.output]
        for value in outputs:
            value.returned = True
        return [scope[entry.name] for entry in graph.input], outputs

    def _add_body(self, node: Node, body: Any, scopes: list[dict[str, Value]]) -> Body:
        loop, first = Loop(), len(self.values)
        inputs, outputs = self._add(body, scopes, node.loops + (loop,) * (node.op != "If"))
        node.captured += outputs
        if node.op == "Loop":
            loop.carried = dict(zip(inputs[2:], outputs[1:], strict=False))
        elif node.op == "Scan":
            states = inputs[: len(inputs) - node.attribute("num_scan_inputs")]
            loop.carried = dict(zip(states, outputs, strict=False))
        return Body(inputs, outputs, self.values[first:])

    def array(self, tensor: Any) -> files.Tensor:
        if tensor.data_type not in TYPES:
            raise Unknown(f"{tensor.name} has the data type {tensor.data_type}")
        name, typed_field = TYPES[tensor.data_type]
        dtype, shape = files.dtype_named(name), files.check_shape(tensor.dims)
        if tensor.data_location == EXTERNAL:
            return np.frombuffer(self.external_bytes(tensor), dtype).reshape(shape)
        if tensor.HasField("raw_data"):
            return np.frombuffer(tensor.raw_data, dtype).reshape(shape)
        numbers = np.array(getattr(tensor, typed_field))
        halves = name.endswith("float16")  # these are stored as their bits
        return (numbers.astype("<u2").view(dtype) if halves else numbers.astype(dtype)).reshape(
            shape
        )

    def external_bytes(self, tensor: Any) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        folder = self.folder.resolve()
        path = Path(os.path.realpath(folder / entries["location"]))
        if not path.is_relative_to(folder):
            raise InputError(
                f"{tensor.name:.60} is stored outside the model's folder, at "
                f"{entries['location']:.80}. Export the model with its data beside it."
            )
        if not path.is_file():
            raise InputError(f"its weights are in {path.name:.80}. Put that file beside the model.")
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", path.stat().st_size - offset))
        if not 0 <= offset <= offset + length <= path.stat().st_size:
            raise InputError(
                f"{path.name:.80}, which holds its weights, is cut off. Copy it again."
            )
        files.check_bytes(length)
        with path.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)

    def tensors(self) -> Iterator[Any]:
        yield from (value.tensor for value in self.values if value.tensor is not None)
        for node in self.nodes:
            yield from (entry.t for entry in node.proto.attribute if entry.HasField("t"))


def ancestors(
    starts: Iterable[Value | None], carried: dict[Value, Value] | None = None
) -> set[Value]:
    """The values whose contents, not only shapes, reach `starts`; these included."""
    seen: set[Value] = set()
    waiting = list(starts)
    while waiting:
        value = waiting.pop()
        if value is not None and value not in seen:
            seen.add(value)
            if carried:
                waiting.append(carried.get(value))
            if value.node is not None and value.node.op not in ("Shape", "Size"):
                waiting += value.node.inputs
                waiting += value.node.captured
    return seen
