"""What lies between an ONNX recurrent node and the next one, or the model's output.

The operations on the way suggest a readout. Exporters shuffle axes in many ways, so it is accepted
only if running those operations on scattered states gives the same numbers in the same places.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rnnstab.formats.common import files, wiring
from rnnstab.formats.common.cells import exact
from rnnstab.formats.onnx.cells import Recurrent
from rnnstab.formats.onnx.graph import Graph, Node, Value
from rnnstab.formats.onnx.values import MAX_CHAIN, Evaluator, activation_of
from rnnstab.networks import Dense, Elman, Linear, Readout
from rnnstab.networks.chains import Step, readout_of

LAYOUT = {
    *("Identity", "Dropout", "Cast", "Squeeze", "Unsqueeze", "Transpose", "Reshape", "Flatten"),
    *("Slice", "Gather"),
}
ARITHMETIC = {"MatMul", "Gemm", "Add", "Mul"}
SOFTMAX = {"Softmax", "LogSoftmax"}
ANY_STEPS, ANY_BATCH = 3, 2
MAX_PROBE = 2**23


class Link(NamedTuple):
    source: Recurrent
    readout: Readout | None


class Links:
    def __init__(self, graph: Graph, constants: Evaluator, nodes: list[Recurrent]) -> None:
        self.graph, self.constants = graph, constants
        self.recurrent = {found.node: found for found in nodes}
        self.final_states = {value for node in self.recurrent for value in node.outputs[1:2]}
        self._inferred: Graph | None = None

    def _back(self, value: Value | None) -> tuple[Recurrent, Value, list[Node]] | None:
        """The recurrent output that alone leads to `value`, and the nodes on the way."""
        path: list[Node] = []
        while value is not None and value.node is not None and len(path) < MAX_CHAIN:
            node = value.node
            if node in self.recurrent:
                found = self.recurrent[node]
                usable = len(found.backwards) == 1 and value in node.outputs[:2]
                return (found, value, path[::-1]) if usable else None
            if self._joins_final_states(node):
                path.append(node)
                value = node.inputs[-1]
                continue
            if node.op not in LAYOUT | ARITHMETIC and activation_of(node) is None:
                break
            path.append(node)
            turned = node.op in ("Add", "Mul") and self.constants.get(node.input(0)) is not None
            value = node.input(int(turned))
        return None

    def _joins_final_states(self, node: Node) -> bool:
        """Whether `node` makes torch's `h_n`, of which a model then takes the last layer's."""
        return node.op == "Concat" and self.final_states.issuperset(node.inputs)

    def into(self, target: Recurrent) -> Link | None:
        """The node that feeds `target` step by step."""
        x = target.node.input(0)
        if x is None or (found := self._back(x)) is None:
            return None
        source, start, path = found
        last_only = start is not source.node.outputs[0]
        if source.backwards != target.backwards or (last_only and not self._one_step(source)):
            return None
        for readout, got, expected in self._probes(source, path, x, steps=1 if last_only else None):
            expected = expected.swapaxes(0, 1) if target.batch_first else expected
            if got.shape == expected.shape and _close(got, expected).all():
                return Link(source, readout)
        return None

    def heads(self) -> dict[Recurrent, tuple[Readout | None, bool]]:
        """For each node that one output alone reads out: the readout, and if a softmax follows."""
        found: dict[Recurrent, list[tuple[Readout | None, bool]]] = {}
        for output in self.graph.outputs:
            inner = output.node.input(0) if output.node and output.node.op == "Identity" else output
            last = inner.node if inner else None
            softmax = last is not None and last.op in SOFTMAX
            end: Any = last.input(0) if last and softmax else output
            if (way := self._back(end)) is None:
                continue
            for readout, got, expected in self._probes(way[0], way[2], end):
                rows = expected.reshape(-1, expected.shape[-1])
                if got.size and got.size % rows.shape[1] == 0:
                    samples = got.reshape(-1, 1, rows.shape[1])[-8:]
                    if _close(samples, rows).all(axis=2).any(axis=1).all():
                        found.setdefault(way[0], []).append((readout, softmax))
                        break
        heads = {}
        for source, options in found.items():
            real = [option for option in options if option[0] is not None] or options[:1]
            if len(real) == 1:
                heads[source] = real[0]
        return heads

    def _probes(
        self, source: Recurrent, path: list[Node], end: Value, steps: int | None = None
    ) -> Iterator[tuple[Readout | None, files.Tensor, files.Tensor]]:
        """The readout, what the graph makes of scattered states, and what the readout does."""
        try:
            _, rows, units = source.stored["R"].shape
            if rows < units:
                return
            readout = readout_of(self._steps(path, units), units)
            # Only the readout of this network is used.
            reader = Elman(np.zeros((units, units)), readout=readout)
        except (ValueError, KeyError, IndexError):
            return
        for length, batch in self._sizes(source, path):
            shape = (steps or length, batch, units)
            if math.prod(shape) > MAX_PROBE:
                continue
            states = np.sin(np.arange(1.0, math.prod(shape) + 1) ** 2).reshape(shape)
            outputs = [states[:, None], states[-1:]]
            if source.batch_first:
                outputs = [outputs[0].transpose(2, 0, 1, 3), outputs[1].swapaxes(0, 1)]
            # Whatever draws on another layer's final state comes out as NaN.
            given = dict.fromkeys(self.final_states, np.full_like(outputs[1], np.nan))
            given |= zip(source.node.outputs, outputs, strict=False)
            got = Evaluator(self.graph, self.constants.known | given).get(end)
            if got is not None and not np.isnan(got).any():
                yield readout, got.astype(np.float64), reader.output(states)

    def _steps(self, path: list[Node], size: int) -> list[Step]:
        steps: list[Step] = []
        for node in (node for node in path if node.op not in LAYOUT | {"Concat"}):
            if activation := activation_of(node):
                steps.append(activation)
                continue
            known = (self.constants.get(value) for value in node.inputs)
            first, *rest = (exact(array, "A weight") for array in known if array is not None)
            last = steps[-1] if steps else None
            bare = isinstance(last, Dense) and last.activation == Linear() and not last.b.any()
            if node.op in ("MatMul", "Gemm"):
                matrix = first if node.attribute("transB") else first.T
                bias = rest[0].ravel() * node.attribute("beta", 1) if rest else None
                steps.append(Dense(matrix * node.attribute("alpha", 1), bias))
                size = len(matrix)
                continue
            vector = np.broadcast_to(first.ravel(), size)
            if node.op == "Add" and bare and isinstance(last, Dense):
                steps[-1] = dataclasses.replace(last, b=vector)
            elif size > wiring.WIDEST_DIAGONAL:
                raise ValueError("too wide for a readout")
            else:
                steps.append(
                    Dense(np.diag(vector)) if node.op == "Mul" else Dense(np.eye(size), vector)
                )
        return steps

    def _one_step(self, source: Recurrent) -> bool:
        x = source.node.input(0)
        if x is not None and x.node is not None and x.node.op == "Unsqueeze":
            axes = x.node.attribute("axes", self.constants.get(x.node.input(1)))
            if axes is not None and int(source.batch_first) in np.ravel(axes):
                return True
        return self._declared(source)[0] == 1

    def _sizes(self, source: Recurrent, path: list[Node]) -> Iterator[tuple[int, int]]:
        """The steps and batch to try: any, and then the model's own if the way depends on them."""
        yield ANY_STEPS, ANY_BATCH
        if any(node.op in ("Reshape", "Squeeze", "Gather", "Slice", "Flatten") for node in path):
            steps, batch = self._declared(source)
            if steps or batch:
                yield steps or ANY_STEPS, batch or ANY_BATCH

    def _declared(self, source: Recurrent) -> tuple[int, int]:
        """The steps and batch of the node's input; 0 for one that is not fixed."""
        x: Any = source.node.input(0)
        sizes = _dimensions(x)
        if len(sizes) != 3:
            inferred = self._infer_shapes().nodes[self.graph.nodes.index(source.node)]
            sizes = _dimensions(inferred.input(0))
        steps, batch = sizes[:2] if len(sizes) == 3 else (0, 0)
        return (batch, steps) if source.batch_first else (steps, batch)

    def _infer_shapes(self) -> Graph:
        if self._inferred is None:
            from onnx import shape_inference

            try:
                model = shape_inference.infer_shapes(self.graph.model, data_prop=True)
            except (shape_inference.InferenceError, ValueError, RuntimeError):
                model = self.graph.model
            self._inferred = Graph(model, self.graph.folder)
        return self._inferred


def _dimensions(value: Value | None) -> list[int]:
    if value is None or value.declared is None:
        return []
    return [max(size.dim_value, 0) for size in value.declared.tensor_type.shape.dim]


def _close(got: files.Tensor, expected: files.Tensor) -> Any:
    """Loose enough for a cast to half precision on the way."""
    return np.abs(got - expected) <= 4e-3 * np.abs(expected).max()
