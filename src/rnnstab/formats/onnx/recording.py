"""Run an ONNX graph on symbols. What has no rule here is recorded as opaque."""

import math
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import Layer
from rnnstab.formats.onnx import opaque
from rnnstab.formats.onnx.cells import INITIAL_C, INITIAL_H, SEQUENCE_LENGTHS, Recurrent
from rnnstab.formats.onnx.graph import TYPES, Body, Graph, Node, Unknown, Value
from rnnstab.formats.onnx.values import Evaluator, activation_of, setting
from rnnstab.graphs.flow import Unmodelled
from rnnstab.graphs.tensors import Recorder, Symbols, Tensor, symbols
from rnnstab.networks import HardSigmoid, Network

MAX_ROUNDS = 100_000  # of all the loops of one call
# These only move the entries of their first input, so they apply to ids as they do to numbers.
_MOVES = {
    *("Identity", "Transpose", "Squeeze", "Unsqueeze", "Reshape", "Flatten", "Slice", "Split"),
    *("Gather", "Expand", "Tile"),
}
_FLOATS = {code for code, (name, _) in TYPES.items() if "float" in name}


class Recording(Evaluator):
    """`cells` has the networks of the recurrent nodes, which recordings of one graph share."""

    def __init__(
        self,
        graph: Graph,
        recorder: Recorder,
        given: Mapping[Value, Tensor],
        recurrent: Mapping[Node, Recurrent],
        cells: dict[str, Network],
    ) -> None:
        super().__init__(graph, given)
        self.recorder, self.recurrent, self.cells = recorder, recurrent, cells
        self.rounds = 0

    def result(self, value: Value) -> Tensor:
        """Without recursion, since an unrolled model is a chain of thousands of nodes."""
        pending, entered = [value], set[Value]()
        while pending:
            if (last := pending[-1]) in self.known:
                pending.pop()
                continue
            inputs = filter(None, last.node.inputs if last.node else ())
            if not (missing := [source for source in inputs if source not in self.known]):
                self._compute(last)
            elif last in entered:
                raise ValueError("its nodes form a cycle")
            entered.add(last)
            pending += missing
        return self.known[value]

    def _compute(self, value: Value) -> None:
        if (node := value.node) is None:
            self.known[value] = self.value(value)
            return
        self.recorder.flow.name = node.proto.name or node.op
        results = self._apply(node, [source and self.known[source] for source in node.inputs])
        results = results if isinstance(results, list) else [results]
        for output, result in zip(node.outputs, results, strict=False):
            kept: Any = result if isinstance(result, tuple) else np.asanyarray(result)
            self.known[output] = kept
        if value not in self.known:
            raise Unknown(f"{value.name} is not computed")

    def _apply(self, node: Node, inputs: list[Any]) -> Any:
        varying = [isinstance(x, Symbols) for x in inputs]
        if node.op in ("If", "Loop", "Scan"):
            return getattr(self, f"_{node.op.lower()}")(node, *inputs)
        if node in self.recurrent:
            return self._recur(self.recurrent[node], inputs)
        if "Sequence" in node.op:
            return self._listed(node, *inputs)
        if not any(varying) or node.op in ("Shape", "Size"):
            return self.count(self._run(node, *inputs))
        if node.op in _MOVES and not any(varying[1:]):
            moved = self._run(node, np.asarray(inputs[0]), *inputs[1:])
            return list(map(symbols, moved)) if isinstance(moved, list) else symbols(moved)
        found = self._arithmetic(node, *inputs) if varying[0] or len(inputs) < 4 else None
        return opaque.record(self.recorder, self.graph, node, inputs) if found is None else found

    def _arithmetic(self, node: Node, x: Tensor, *rest: Tensor) -> Tensor:
        """None if the operation, or this use of it, fits no program."""
        r, fixed = self.recorder, not any(isinstance(operand, Symbols) for operand in rest)
        if node.op == "Concat":
            return r.concatenate([x, *rest], node.attribute("axis"))
        if node.op in ("Add", "Sum", "Sub", "Mul"):
            return reduce({"Sub": r.subtract, "Mul": r.multiply}.get(node.op, r.add), rest, x)
        if node.op in ("MatMul", "Gemm"):
            return self._product(node, x, *rest)
        if node.op in ("Max", "Min") and len(rest) == 1:
            x, limit = (x, rest[0]) if fixed else (rest[0], x)
            if isinstance(limit, Symbols) or limit.size != 1 or limit.ndim > x.ndim:
                return None
            limit = float(limit.item())
            return r.clip(x, *((limit, math.inf) if node.op == "Max" else (-math.inf, limit)))
        if node.op == "Where" and not isinstance(x, Symbols):
            return symbols(np.where(x, r.ids(rest[0]), r.ids(rest[1])))
        if node.op == "ScatterND" and not isinstance(rest[0], Symbols):
            if node.attribute("reduction", b"none") != b"none":
                return None
            ids = r.ids(x).copy()
            ids[*np.moveaxis(rest[0], -1, 0)] = r.ids(rest[1])
            return symbols(ids)
        if node.op == "CastLike":
            floats = isinstance(rest[0], Symbols) or "float" in rest[0].dtype.name
            return x if floats else None
        return self._with_settings(node, x, *rest) if fixed else None

    def _with_settings(self, node: Node, x: Symbols, *rest: Any) -> Tensor:
        r, given = self.recorder, partial(setting, node, rest)
        if activation := activation_of(node):
            return r.activate(activation, x)
        match node.op:
            case "Cast" if node.attribute("to") in _FLOATS:
                return x
            case "Dropout" if not any(given("training_mode", 2, ())):
                return x
            case "Neg":
                return r.subtract(0.0, x)
            case "Div" if np.all(rest[0] != 0):
                return r.multiply(x, 1.0 / rest[0].astype(np.float64))
            case "Pow" if rest[0].size == 1 and rest[0].ndim <= x.ndim and rest[0].item() in (1, 2):
                return x if rest[0].item() == 1 else r.multiply(x, x)
            case "Abs":
                return r.leaky(x, -1.0)
            case "PRelu":
                return r.leaky(x, rest[0])
            case "HardSwish":
                return r.multiply(x, r.activate(HardSigmoid(), x))
            case "Clip":
                low, high = (
                    np.ravel(given("min", 1, -math.inf)),
                    np.ravel(given("max", 2, math.inf)),
                )
                widest = float(np.finfo(np.float32).max)
                ends = [
                    math.copysign(math.inf, e) if abs(e) >= widest else e for e in (*low, *high)
                ]
                return r.clip(x, *map(float, ends)) if ends[0] < ends[1] else None
            case "Pad":
                return self._pad(node, x, *rest)
            case "Conv":
                return self._convolve(node, x, *rest)
            case "BatchNormalization" if (
                not node.attribute("training_mode") and len(node.outputs) == 1
            ):
                scale, shift, mean, variance = (v.reshape(-1, *[1] * (x.ndim - 2)) for v in rest)
                variance = variance.astype(np.float64) + node.attribute("epsilon", 1e-5)
                return r.batch_norm(x, scale, shift, mean, variance)
            case "LayerNormalization":
                rows = x.reshape(*x.shape[: node.attribute("axis", -1)], -1)
                y = r.multiply(
                    r.layer_norm(rows, node.attribute("epsilon", 1e-5)).reshape(x.shape), rest[0]
                )
                return r.add(y, rest[1]) if len(rest) > 1 and rest[1] is not None else y
            case "Softmax" if self.graph.opset < 13:
                return r.softmax(x.reshape(*x.shape[: node.attribute("axis", 1)], -1)).reshape(
                    x.shape
                )
            case "Softmax":
                axis = node.attribute("axis", -1)
                return r.softmax(x.swapaxes(axis, -1)).swapaxes(axis, -1)
            case "ReduceSum" | "ReduceMean" if axes := given("axes", 1):
                rows = np.moveaxis(x, axes, range(-len(axes), 0))
                rows = rows.reshape(*rows.shape[: -len(axes)], -1)
                weight = 1.0 if node.op == "ReduceSum" else 1.0 / rows.shape[-1]
                y = symbols(r.dense(rows, np.full((1, rows.shape[-1]), weight))[..., 0])
                return symbols(
                    np.expand_dims(y, tuple(axes)) if node.attribute("keepdims", 1) else y
                )
        return None

    def _product(self, node: Node, a: Tensor, b: Tensor, c: Tensor = None) -> Tensor:
        r, scale = self.recorder, node.attribute("alpha", 1.0)
        a, b = (m.T if node.attribute(name) else m for m, name in ((a, "transA"), (b, "transB")))
        if isinstance(a, Symbols) and not isinstance(b, Symbols) and b.ndim == 2:
            y = r.dense(a, b.T)
        elif isinstance(b, Symbols) and not isinstance(a, Symbols) and a.ndim == 2:
            y = r.dense(b, a) if b.ndim == 1 else r.dense(b.swapaxes(-1, -2), a).swapaxes(-1, -2)
        elif not isinstance(a, Symbols) and not isinstance(b, Symbols):
            y = self._run(
                node, *(m.T if node.attribute(n) else m for m, n in ((a, "transA"), (b, "transB")))
            )
            scale = 1.0
        else:
            return None
        y = y if scale == 1 else r.multiply(scale, y)
        beta = node.attribute("beta", 1.0)
        return y if c is None else r.add(y, c if beta == 1 else r.multiply(beta, c))

    def _pad(self, node: Node, x: Symbols, *rest: Any) -> Tensor:
        given, mode = partial(setting, node, rest), node.attribute("mode", b"constant").decode()
        widths = np.zeros((x.ndim, 2), np.int64)
        widths[given("axes", 3, slice(None))] = np.reshape(given("pads", 1), (2, -1)).T
        cut = np.maximum(-widths, 0).tolist()
        x = symbols(x[*(slice(a, size - b) for (a, b), size in zip(cut, x.shape, strict=True))])
        widths = np.maximum(widths, 0)
        if mode == "constant":
            return self.recorder.pad(x, widths.tolist(), float(np.ravel(given("value", 2, 0.0))[0]))
        files.check_shape(x.shape + widths.sum(axis=1))
        return symbols(np.pad(x, widths, mode)) if mode in ("reflect", "edge", "wrap") else None

    def _convolve(self, node: Node, x: Symbols, kernel: Any, bias: Any = None) -> Tensor:
        ones, padding = [1] * (x.ndim - 2), node.attribute("auto_pad", b"NOTSET")
        strides, gaps = node.attribute("strides", ones), node.attribute("dilations", ones)
        widths = np.reshape(node.attribute("pads", [0] * 2 * len(ones)), (2, -1)).T
        if padding.startswith(b"SAME"):
            sizes = np.array(x.shape[2:])
            reach = (np.array(kernel.shape[2:]) - 1) * gaps + 1
            total = np.maximum((-(-sizes // strides) - 1) * strides + reach - sizes, 0)
            widths = np.stack([total // 2, total - total // 2], axis=1)
            widths = widths[:, ::-1] if padding == b"SAME_LOWER" else widths
        padded = self.recorder.pad(x, [(0, 0), (0, 0), *widths.tolist()])
        y = self.recorder.convolve(padded, kernel, strides, gaps)
        return y if bias is None else self.recorder.add(y, bias.reshape(-1, *ones))

    def _recur(self, found: Recurrent, inputs: list[Any]) -> list[Symbols]:
        inputs = inputs + [None] * INITIAL_C
        x, lengths, starts = inputs[0], inputs[SEQUENCE_LENGTHS], inputs[INITIAL_H : INITIAL_C + 1]
        if found.batch_first:
            x, *starts = (None if t is None else t.swapaxes(0, 1) for t in (x, *starts))
        if lengths is not None and (isinstance(lengths, Symbols) or (lengths != len(x)).any()):
            raise Unmodelled(f"{found.name} stops at a length that it is given")
        every, last = [], []
        for direction, backwards in enumerate(found.backwards):
            name = self.recorder.flow.name = found.layer_name(direction)
            if name not in self.cells:
                self.cells[name] = Layer(name, partial(found.cell, direction)).read()
            cell, units = self.cells[name], self.cells[name].hidden_size
            zeros = np.zeros((x.shape[1], units))
            parts = [zeros if start is None else start[direction] for start in starts]
            # A stored start may be repeated for a batch of which only one run is recorded.
            parts = [
                p if isinstance(p, Symbols) or (p != p[0]).any() else zeros + p[0] for p in parts
            ]
            start = self.recorder.concatenate(parts[: cell.state_size // units], 1)
            states, end = self.recorder.recur(cell, x, start, backwards=backwards)
            every.append(states[..., :units])
            last.append(end)
        Y, ends = np.stack(every, 1), np.split(np.stack(last), cell.state_size // units, axis=2)
        if found.batch_first:
            Y, ends = Y.transpose(2, 0, 1, 3), [end.swapaxes(0, 1) for end in ends]
        return list(map(symbols, (Y, *ends)))

    def _listed(self, node: Node, *inputs: Any) -> Any:
        """ONNX's sequences of tensors, which loops append to, are tuples here."""
        match node.op, inputs:
            case "SequenceEmpty" | "SequenceConstruct", _:
                return tuple(inputs)
            case "SequenceInsert", (tuple(items), item):
                return (*items, item)
            case "SequenceAt", (tuple(items), place) if not isinstance(place, Symbols):
                return items[int(place)]
            case "ConcatFromSequence", (tuple(items),):
                axis = node.attribute("axis")
                return self._joined(items, axis, new=bool(node.attribute("new_axis")))
        raise Unmodelled(f"it has a {node.op}, which is not modelled")

    def _joined(self, items: Any, axis: int, *, new: bool = True) -> Tensor:
        varying = any(isinstance(item, Symbols) for item in items)
        files.check_shape([sum(item.size for item in items)])
        parts = [self.recorder.ids(item) if varying else item for item in items]
        whole = (np.stack if new else np.concatenate)(parts, axis)
        return symbols(whole) if varying else whole

    def _unfolded(self, start: Tensor) -> Tensor:
        """A loop's first state as symbols, so that its first round looks like the others."""
        is_real = isinstance(start, np.ndarray) and "float" in start.dtype.name and start.size
        return symbols(self.recorder.ids(start)) if is_real else start

    def _call(self, body: Body, *arguments: Tensor) -> list[Tensor]:
        self.rounds += 1
        if self.rounds > MAX_ROUNDS:
            raise Unmodelled(f"its loops are past the limit of {MAX_ROUNDS:,} rounds")
        for value in body.values:
            if value.node is not None and value.node.op != "Constant":
                self.known.pop(value, None)
        self.known.update(zip(body.inputs, arguments, strict=True))
        return [self.result(output) for output in body.outputs]

    def _if(self, node: Node, condition: Tensor) -> list[Tensor]:
        return self._call(node.bodies["then_branch" if _decided(condition) else "else_branch"])

    def _loop(self, node: Node, count: Tensor, going: Tensor = None, *carried: Tensor) -> Any:
        if isinstance(count, Symbols):
            raise Unmodelled("how long it loops depends on its input")
        asks, going = going is not None, np.array(True) if going is None else going
        rounds: list[list[Tensor]] = []
        carried = tuple(map(self._unfolded, carried))
        while (count is None or len(rounds) < count) and (not asks or _decided(going)):
            going, *results = self._call(
                node.bodies["body"], np.array(len(rounds)), going, *carried
            )
            carried, shown = tuple(results[: len(carried)]), results[len(carried) :]
            rounds.append(shown)
        return [*carried, *(self._joined(items, 0) for items in zip(*rounds, strict=True))]

    def _scan(self, node: Node, *inputs: Tensor) -> list[Tensor]:
        if self.graph.opset < 9:
            raise Unmodelled("it has a Scan of opset 8")
        count = node.attribute("num_scan_inputs")
        carried, scanned = tuple(map(self._unfolded, inputs[:-count])), inputs[-count:]

        def ways(side: str, total: int) -> list[tuple[int, int]]:
            axes, backwards = (
                node.attribute(f"scan_{side}_{k}", [0] * total) for k in ("axes", "directions")
            )
            return [(axis, -1 if back else 1) for axis, back in zip(axes, backwards, strict=True)]

        along = zip(scanned, ways("input", count), strict=True)
        sequences, rounds = [np.moveaxis(x, axis, 0)[::way] for x, (axis, way) in along], []
        for k in range(len(sequences[0])):
            results = self._call(node.bodies["body"], *carried, *(x[k, ...] for x in sequences))
            carried = tuple(results[: len(carried)])
            rounds.append(results[len(carried) :])
        shown = zip(zip(*rounds, strict=True), ways("output", len(rounds[0])), strict=True)
        return [*carried, *(self._joined(items[::way], axis) for items, (axis, way) in shown)]


def _decided(condition: Tensor) -> bool:
    if isinstance(condition, Symbols):
        raise Unmodelled("which way it goes depends on its input")
    return bool(condition.item())
