"""How an ONNX model is called: its data, states, outputs and constants."""

from collections.abc import Iterator

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.ports import Port, Signature, sort_ports
from rnnstab.formats.onnx.cells import INITIAL_H, OPERATORS
from rnnstab.formats.onnx.graph import TYPES, Graph, Node, Value, ancestors
from rnnstab.formats.onnx.links import LAYOUT

MOVING = LAYOUT | {"Concat", "Split", "Expand", "If"}


def signature(graph: Graph, options: Options, sample_rate: float | None = None) -> Signature:
    """The model's ports, sorted. `sample_rate`, the sound's, fills an input that asks for it."""
    names = {entry.name for entry in graph.model.graph.input}
    given = [v for v in graph.values if v.name in names and v.node is None and v.tensor is None]
    inputs = list({value.name: value for value in reversed(given)}.values())[::-1]
    started: dict[Value, set[object]] = {value: set() for value in inputs}
    ended: dict[Value, object] = {}
    cells = [node for node in graph.nodes if node.op in OPERATORS]
    for node in cells:
        for part in (0, 1):  # h, and an LSTM's c
            for value in moved_from(node.input(INITIAL_H + part)):
                started.get(value, set()).add((node, part))
            ended |= dict.fromkeys(node.outputs[1 + part : 2 + part], (node, part))
        if not any(value.readers or value.returned for value in node.outputs[1:2]):
            ended |= dict.fromkeys(node.outputs[:1], (node, 0))  # after one step, Y is h
    for value in filter(_starts_unrolled_steps, inputs):
        started[value].add(value)

    def output(value: Value) -> Port:
        slots = frozenset(ended[source] for source in moved_from(value) if source in ended)
        sources = frozenset(source.name for source in ancestors([value]) if source in started)
        return _port(value, slots, sources)

    def sorted_ports() -> Signature:
        ports = [_port(value, frozenset(started[value])) for value in inputs]
        return sort_ports(ports, [output(value) for value in graph.outputs], options, sample_rate)

    found = sorted_ports()
    # Data that is cached beside a cell's state seems to start it, and must not be held at zero.
    held = {port.name for port in found.starts}
    fed = [v for v in inputs if v.name in held and _is_cell_input(v, cells)]
    started |= {value: set() for value in fed}
    return sorted_ports() if fed else found


def _is_cell_input(value: Value, cells: list[Node]) -> bool:
    """Whether it reaches the input of the first cell that it seems to start."""
    own = (node for node in cells if value in moved_from(node.input(INITIAL_H)))
    first = next(own, None)
    return first is not None and value in ancestors([first.input(0)])


def _port(value: Value, slots: frozenset[object], sources: frozenset[str] | None = None) -> Port:
    tensor = None if value.declared is None else value.declared.tensor_type
    if tensor is None or tensor.elem_type not in TYPES:
        raise InputError(f"{value.name:.60} is not a tensor of numbers. Export it as one.")
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    files.check_shape([length or 1 for length in shape])
    dtype = np.dtype(files.dtype_named(TYPES[tensor.elem_type][0]))
    return Port(value.name, shape, dtype, slots, sources)


def moved_from(start: Value | None) -> Iterator[Value]:
    """The values whose entries reach `start` with no arithmetic on the way."""
    seen, waiting = set(), [start]
    while waiting:
        value = waiting.pop()
        if value is not None and value not in seen:
            seen.add(value)
            yield value
            if value.node is not None and value.node.op in MOVING:
                joined = value.node.op == "Concat"
                waiting += value.node.captured or value.node.inputs[: None if joined else 1]


def _starts_unrolled_steps(value: Value) -> bool:
    """Whether the weights that multiply it also multiply something that was computed from it."""
    for node in (node for node in value.readers if node.op in ("Gemm", "MatMul")):
        weights = node.input(1)
        if node.input(0) is value and weights is not None:
            later = [other.input(0) for other in weights.readers if other.input(0) is not value]
            if value in ancestors(later):
                return True
    return False
