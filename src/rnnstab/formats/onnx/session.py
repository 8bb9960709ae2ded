"""The one way to run an ONNX model on onnxruntime."""

import re
from collections.abc import Iterable
from typing import Any

from rnnstab.errors import InputError
from rnnstab.formats.onnx.graph import EXTERNAL, Graph, schema
from rnnstab.phrases import printable

# Below this many bytes of weights, waking other threads costs more than a step does.
ONE_THREAD_BYTES = 32 << 20
FATAL_ONLY = 4  # errors come back as exceptions, so the log would only repeat them


def session(graph: Graph, outputs: Iterable[str] = (), *, any_shape: bool = False) -> Any:
    """An `InferenceSession` with only the runtime's own operators.

    `outputs` names further values of the main graph to give out. With `any_shape`, the declared
    shapes are dropped, so that another batch or length can be tried.
    """
    import onnxruntime

    model = schema().ModelProto()
    model.CopyFrom(graph.model)
    _take_in_external_data(model, graph)
    if any_shape:
        del model.graph.value_info[:]
        stored = {tensor.name for tensor in model.graph.initializer}
        for entry in (*model.graph.input, *model.graph.output):
            if entry.name not in stored and entry.type.HasField("tensor_type"):
                entry.type.tensor_type.ClearField("shape")
    known = {entry.name for entry in model.graph.output}
    for name in dict.fromkeys(outputs):
        if name not in known:
            model.graph.output.add().name = name

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = FATAL_ONLY
    try:
        content = model.SerializeToString()
        if len(content) < ONE_THREAD_BYTES:
            settings.intra_op_num_threads = settings.inter_op_num_threads = 1
        return onnxruntime.InferenceSession(
            content, settings, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # onnxruntime's errors share no narrower class
        raise InputError(
            f"onnxruntime cannot load it ({said(error)}). Export it with standard operators only."
        ) from None


def said(error: Exception) -> str:
    """The runtime's complaint on one line, without its codes and source paths."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(cc|h):\d+ .*?\) ", "", str(error))
    return f"{printable(' '.join(text.split())):.200}".rstrip(". ")


def _take_in_external_data(message: Any, graph: Graph) -> None:
    """`Graph` keeps to the model's folder, so the runtime is left no file to open."""
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == EXTERNAL:
            message.raw_data = graph.external_bytes(message)
            message.ClearField("external_data")
            message.ClearField("data_location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None and field.message_type.name != "ValueInfoProto":
            for part in [value] if hasattr(value, "ListFields") else value:
                _take_in_external_data(part, graph)
