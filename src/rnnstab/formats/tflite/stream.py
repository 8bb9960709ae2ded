"""A TensorFlow Lite model as a `Stream` on LiteRT. Quantised values are given in real units."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.calls import call_stream, nominal_seconds
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.ports import Pair, Port, sort_ports
from rnnstab.formats.tflite.variables import Variable, operator_code, with_variables_exposed
from rnnstab.phrases import printable
from rnnstab.running.streams import Stream

TYPES = {0: "float32", 1: "float16", 2: "int32", 3: "uint8", 4: "int64", 6: "bool", 7: "int16"}
TYPES |= {9: "int8", 10: "float64"}  # by TensorType


class _Slot(NamedTuple):
    """A tensor of the interpreter. It is quantised if it has a `scale`."""

    place: int
    port: Port
    stored: np.dtype[Any]
    scale: float
    zero: int

    def quantised(self, values: np.ndarray) -> np.ndarray:
        if not self.scale:
            return values
        limits = np.iinfo(self.stored)
        levels = np.rint(np.nan_to_num(values / self.scale)) + self.zero
        stored: np.ndarray = np.clip(levels, limits.min, limits.max).astype(self.stored)
        return stored

    def real(self, stored: np.ndarray) -> np.ndarray:
        return (stored.astype(np.float32) - self.zero) * self.scale if self.scale else stored


def read_stream(
    path: Path, options: Options, width: int | None, sample_rate: float | None
) -> Stream:
    try:
        from ai_edge_litert import schema_py_generated as schema
    except ImportError:
        raise InputError(
            "TensorFlow Lite models need LiteRT. Run `pip install 'rnnstab[tflite]'`."
        ) from None

    content = path.read_bytes()
    model = schema.Model.GetRootAs(content)
    runtime = _interpreter(content)  # first, since it checks the file's offsets
    _refuse_custom_operators(schema, model)
    _check_sizes(model)
    graph, names = model.Subgraphs(0), _signature_names(model)
    inputs = [_slot(graph, graph.Inputs(k), names[0]) for k in range(graph.InputsLength())]
    outputs = [_slot(graph, graph.Outputs(k), names[1]) for k in range(graph.OutputsLength())]
    signature = sort_ports(
        [slot.port for slot in inputs], [slot.port for slot in outputs], options, sample_rate
    )

    # States that the interpreter would keep to itself are set and read like any other.
    exposed, variables = with_variables_exposed(schema, model, content)
    runtime = runtime if exposed is content else _interpreter(exposed)
    tensors = range(graph.TensorsLength())
    variables += [Variable(k, k, None) for k in tensors if graph.Tensors(k).IsVariable()]
    pairs, start, held = [], {}, dict(signature.constants)
    for number, variable in enumerate(variables):
        name = {variable.read: f"variable_{number}"}
        inputs.append(source := _slot(graph, variable.read, name))
        value = np.zeros(source.port.least_shape, source.port.dtype)
        if variable.start is not None:
            place, stored = variable.start
            first = _slot(*place, {})
            value[...] = first.real(np.frombuffer(stored, first.stored)).reshape(value.shape)
        if variable.written is None:
            held[source.port.name] = value
            continue
        outputs.append(target := _slot(graph, variable.written, {variable.written: "itself"}))
        pairs.append(Pair(source.port, target.port))
        start[source.port.name] = value
    signature = replace(signature, states=(*signature.states, *pairs), constants=held)

    by_port = {id(slot.port): slot for slot in (*inputs, *outputs)}
    given = [by_port[id(p)] for p in (*signature.outputs, *(s.output for s in signature.states))]
    carried = [by_port[id(pair.input)] for pair in signature.states]
    coarse = [2.0 ** (-8 * slot.stored.itemsize) for slot in carried if slot.scale]
    quantised = any(slot.scale for slot in (*inputs, *outputs))
    operations = sum(model.Subgraphs(k).OperatorsLength() for k in range(model.SubgraphsLength()))
    return call_stream(
        _Call(runtime, inputs, given),
        signature,
        width,
        step_seconds=nominal_seconds(operations + 8 * quantised * len(inputs), len(content) // 4),
        said=_said,
        origin=f"a {'quantised ' * quantised}TensorFlow Lite model on LiteRT",
        start=start,
        precision=max(coarse, default=None),
    )


class _Call:
    def __init__(self, runtime: Any, inputs: list[_Slot], outputs: list[_Slot]) -> None:
        self.runtime, self.inputs, self.outputs = runtime, inputs, outputs
        self.free = [slot for slot in inputs if None in slot.port.shape]
        self.shapes: list[tuple[int, ...]] | None = None

    def __call__(self, feeds: dict[str, Any]) -> list[np.ndarray]:
        runtime, shapes = self.runtime, [feeds[slot.port.name].shape for slot in self.free]
        if shapes != self.shapes:
            self.shapes = None
            for slot, shape in zip(self.free, shapes, strict=True):
                runtime.resize_tensor_input(slot.place, shape)
            with _stderr_muted():
                runtime.allocate_tensors()
            self.shapes = shapes
        for slot in self.inputs:
            runtime.set_tensor(slot.place, slot.quantised(feeds[slot.port.name]))
        runtime.invoke()
        return [slot.real(runtime.get_tensor(slot.place)) for slot in self.outputs]


def _interpreter(content: bytes) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    try:
        return Interpreter(model_content=content, num_threads=1)
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"LiteRT cannot load it ({_said(error)}). Copy or convert it again, with built-in "
            "operators only."
        ) from None


@contextmanager
def _stderr_muted() -> Iterator[None]:
    """LiteRT announces its delegate there, and the interpreter has no setting against that."""
    with ExitStack() as stack:
        with suppress(OSError), open(os.devnull, "wb") as nowhere:  # stderr may be closed
            stack.callback(os.close, kept := os.dup(2))
            stack.callback(os.dup2, kept, 2)
            os.dup2(nowhere.fileno(), 2)
        yield


def _refuse_custom_operators(schema: Any, model: Any) -> None:
    codes = (model.OperatorCodes(k) for k in range(model.OperatorCodesLength()))
    custom = [
        (code.CustomCode() or b"?").decode(errors="replace")
        for code in codes
        if operator_code(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        == schema.BuiltinOperator.CUSTOM
    ]
    if custom:
        raise InputError(
            f"it uses the custom operators {files.listing(custom)}. Convert it with built-in "
            "operators only, or wrap your own interpreter in rnnstab.Stream."
        )


def _check_sizes(model: Any) -> None:
    """The interpreter would take memory for whatever shapes the file declares."""
    graphs = map(model.Subgraphs, range(model.SubgraphsLength()))
    tensors = (graph.Tensors(k) for graph in graphs for k in range(graph.TensorsLength()))
    files.check_shape([sum(math.prod(_shape(tensor)) for tensor in tensors)])


def _shape(tensor: Any) -> tuple[int, ...]:
    return files.check_shape(map(tensor.Shape, range(tensor.ShapeLength())))


def _signature_names(model: Any) -> tuple[dict[int, str], dict[int, str]]:
    """The names that the model's author gave its inputs and its outputs, by tensor."""
    for found in map(model.SignatureDefs, range(model.SignatureDefsLength())):
        if found.SubgraphIndex() == 0:
            inputs = map(found.Inputs, range(found.InputsLength()))
            outputs = map(found.Outputs, range(found.OutputsLength()))
            return _by_tensor(inputs), _by_tensor(outputs)
    return {}, {}


def _by_tensor(entries: Any) -> dict[int, str]:
    return {entry.TensorIndex(): entry.Name().decode(errors="replace") for entry in entries}


def _slot(graph: Any, place: int, names: dict[int, str]) -> _Slot:
    tensor = graph.Tensors(place)
    name = names.get(place) or (tensor.Name() or b"").decode(errors="replace") or f"tensor_{place}"
    if tensor.Type() not in TYPES:
        raise InputError(f"{name:.60} is not a tensor of real numbers. Convert it as one.")
    stored, free = np.dtype(TYPES[tensor.Type()]), tensor.ShapeSignatureLength()
    shape = tuple(
        None if axis < free and tensor.ShapeSignature(axis) < 0 else length
        for axis, length in enumerate(_shape(tensor))
    )
    grid, scale, zero = tensor.Quantization(), 0.0, 0
    if grid is not None and grid.ScaleLength() and stored.kind in "iu":
        scale, zero = grid.Scale(0), grid.ZeroPoint(0) if grid.ZeroPointLength() else 0
        if grid.ScaleLength() > 1 or not 0 <= scale < math.inf:
            raise InputError(f"{name:.60} must be quantised with one scale. Convert it again.")
    port = Port(name, shape, np.dtype(np.float32) if scale else stored)
    return _Slot(place, port, stored, scale, zero)


def _said(error: Exception) -> str:
    return f"{printable(' '.join(str(error).split())):.200}".rstrip(". ")
