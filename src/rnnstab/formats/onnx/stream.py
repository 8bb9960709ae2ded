"""An ONNX model as a `Stream` on onnxruntime."""

import math
from functools import partial
from pathlib import Path

from rnnstab.formats.common.calls import call_stream, nominal_seconds
from rnnstab.formats.common.options import Options
from rnnstab.formats.onnx.graph import Graph, schema
from rnnstab.formats.onnx.session import said, session
from rnnstab.formats.onnx.signature import signature
from rnnstab.running.streams import Stream


def read_stream(
    path: Path, options: Options, width: int | None, sample_rate: float | None
) -> Stream:
    model = schema().ModelProto.FromString(path.read_bytes())
    if not model.graph.node or not model.opset_import:
        raise ValueError("it has no ONNX graph or no opset")
    return stream(Graph(model, path.parent), options, width, sample_rate)


def stream(
    graph: Graph, options: Options, width: int | None = None, sample_rate: float | None = None
) -> Stream:
    """`width` is the numbers in one step of the data, and `sample_rate` is the sound's."""
    ports = signature(graph, options, sample_rate)
    names = [port.name for port in (*ports.outputs, *(pair.output for pair in ports.states))]
    weights = sum(math.prod(tensor.dims) for tensor in graph.tensors())
    return call_stream(
        partial(session(graph).run, names),
        ports,
        width,
        step_seconds=nominal_seconds(sum(node.op != "Constant" for node in graph.nodes), weights),
        said=said,
        origin="an ONNX model on onnxruntime",
    )
