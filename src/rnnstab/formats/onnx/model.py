"""ONNX models: their blocks, which are RNN, GRU and LSTM nodes in any branch or loop."""

import contextlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from rnnstab.box import Box
from rnnstab.encoding import digest
from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import (
    BACKWARDS,
    OUTER_LOOP,
    UNKNOWN_WIRING,
    Block,
    Layer,
    Model,
)
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.whole import SOFTMAX, Unanswered, Whole
from rnnstab.formats.onnx.cells import INITIAL_H, OPERATORS, Recurrent
from rnnstab.formats.onnx.graph import EXTERNAL, Graph, Node, Value, ancestors, schema
from rnnstab.formats.onnx.links import LAYOUT, Links
from rnnstab.formats.onnx.session import session
from rnnstab.formats.onnx.signature import MOVING, moved_from
from rnnstab.formats.onnx.values import Evaluator, activation_of
from rnnstab.formats.onnx.whole import read_whole

MAX_RECURRENT_NODES = 2000
COPIES_TRACED = 8  # an unrolled loop shows in its first rounds, and each trace walks the graph
BOOKKEEPING = LAYOUT | {
    *("Constant", "ConstantOfShape", "Shape", "Size", "Expand", "Equal", "Not", "If", "Where"),
}
UNREAD_HEAD = "Left out: what follows the block, which is not a plain readout."


def read(path: Path, options: Options) -> Model:
    return read_bytes(path.read_bytes(), path.parent, options)


def read_bytes(content: bytes, folder: Path, options: Options) -> Model:
    """`folder` is where its external data lies."""
    model = schema().ModelProto.FromString(content)
    if not model.graph.node or not model.opset_import:
        raise ValueError("it has no ONNX graph or no opset")
    if model.functions:
        from onnx.inliner import inline_local_functions

        model = inline_local_functions(model)
    graph = Graph(model, folder)
    constants = Evaluator(graph)
    found = [node for node in graph.nodes if node.op in OPERATORS]
    if len(found) > MAX_RECURRENT_NODES:
        raise InputError(f"it is past the limit of {MAX_RECURRENT_NODES:,} recurrent nodes.")
    nodes = [
        Recurrent(node, node.proto.name or f"{node.op}_{index}", constants)
        for index, node in enumerate(found)
    ]
    blocks = _Assembly(graph, constants, nodes).blocks()
    unread = _unread_recurrences(graph, found)
    for block in blocks:
        block.notes += unread
    return Model(
        "an ONNX model", blocks, partial(_dump, graph), whole=partial(_whole, graph, nodes, options)
    )


def _whole(graph: Graph, nodes: list[Recurrent], options: Options) -> Whole:
    if foreign := sorted({node.op for node in graph.nodes if "." in node.op}):
        cure = "Export it in floats with standard operators, or check one block with --layer"
        if _foreign(graph) or not _loads(graph):
            raise Unanswered(f"its operation {files.listing(foreign)} is not modelled. {cure}")
    return read_whole(graph, nodes, options)


def _loads(graph: Graph) -> bool:
    with contextlib.suppress(InputError):
        return session(graph) is not None
    return False


class _Assembly:
    def __init__(self, graph: Graph, constants: Evaluator, nodes: list[Recurrent]) -> None:
        self.graph, self.constants, self.nodes = graph, constants, nodes
        self.links = Links(graph, constants, nodes)
        self.fingerprints: dict[tuple[Recurrent, int], str] = {}

    def _fingerprint(self, found: Recurrent, direction: int) -> str:
        if (found, direction) not in self.fingerprints:
            try:
                text = Layer("", partial(found.cell, direction)).read().fingerprint
            except InputError:
                text = str(id(found))  # reading its block reports the error
            self.fingerprints[found, direction] = text
        return self.fingerprints[found, direction]

    def _identity(self, members: list[Recurrent], direction: int, block: Block) -> object:
        """What two blocks share if they are the same network."""
        prints = [self._fingerprint(found, direction) for found in members]
        links = [layer.link for layer in block.layers]
        return digest([prints, members[0].backwards[direction], links])

    def _is_next_step(self, source: Recurrent, found: Recurrent) -> bool:
        """Whether `found` is the same cell again, in a model that was unrolled over time."""
        carried_on = _feeds(source, [found.node.input(INITIAL_H)])
        return carried_on and self._fingerprint(source, 0) == self._fingerprint(found, 0)

    def _chains(self) -> list[tuple[list[Recurrent], int, Block]]:
        chains = []
        ends: dict[Recurrent, tuple[list[Recurrent], int, Block]] = {}
        for found in self.nodes:
            link = self.links.into(found)
            if link and link.source in ends and not self._is_next_step(link.source, found):
                members, _, block = ends[found] = ends.pop(link.source)
                block.layers[-1].link = link.readout
                block.layers.append(Layer(found.name, partial(found.cell, 0)))
                members.append(found)
                continue
            for direction, backwards in enumerate(found.backwards):
                name = found.layer_name(direction)
                layer = Layer(name, partial(found.cell, direction))
                chains.append(([found], direction, Block(name, [layer], [BACKWARDS] * backwards)))
                ends[found] = chains[-1]
        return chains

    def blocks(self) -> list[Block]:
        heads = self.links.heads()
        first_of: dict[object, tuple[list[Recurrent], Block]] = {}
        chains = self._chains()
        for members, direction, block in chains:
            block.readout, softmax = heads.get(members[-1], (None, False))
            key = self._identity(members, direction, block) if len(chains) > 1 else None
            if key not in first_of:
                first_of[key] = members, block
                before = ancestors([members[0].node.input(0)])
                ops = {value.node.op for value in before if value.node} - BOOKKEEPING
                block.follows(f"{op} nodes" for op in sorted(ops))
                block.notes += self._notes(members)
                _bound_inputs(block, members[0])
                headless = members[-1] not in heads
                block.traits = replace(block.traits, softmax=softmax, headless=headless)
                block.notes += [SOFTMAX] * softmax + [UNREAD_HEAD] * headless
                continue
            earlier, first = first_of[key]
            if len(first.copies) < COPIES_TRACED and _feeds(
                earlier[-1], [members[0].node.input(0)]
            ):
                first.notes.append(OUTER_LOOP)
            if digest(first.readout) != digest(block.readout):
                first.readout, first.traits = None, replace(first.traits, headless=True)
                first.notes.append(UNREAD_HEAD)
            first.copies.append(block)
        blocks = [block for _, block in first_of.values()]
        for block in blocks:
            if block.copies:
                names = files.listing((copy.name for copy in block.copies), 4)
                block.notes.append(f"The same weights are used again in {names}.")
        return blocks

    def _notes(self, members: list[Recurrent]) -> list[str]:
        first, notes = members[0].node, []
        carried = {key: value for loop in first.loops for key, value in loop.carried.items()}
        if any(_feeds(found, [first.input(0)], carried) for found in members if carried):
            notes.append(OUTER_LOOP)
        elif any(_is_input(value) for value in ancestors([first.input(INITIAL_H)])):
            notes.append(UNKNOWN_WIRING)  # the caller passes the state in, so it runs the loop
        return notes


def _bound_inputs(block: Block, first: Recurrent) -> None:
    """If an activation is all that feeds the block, its range is the block's."""
    feeding = [
        v.node for v in moved_from(first.node.input(0)) if not v.node or v.node.op not in MOVING
    ]
    if len(feeding) == 1 and feeding[0] and (activation := activation_of(feeding[0])):
        block.input_range = Box(*activation.range)
        block.range_origin = f"the range of the {feeding[0].op} in front of the block"


def _is_input(value: Value) -> bool:
    return value.node is None and value.tensor is None


def _feeds(
    source: Recurrent, values: list[Value | None], carried: dict[Value, Value] | None = None
) -> bool:
    return not ancestors(values, carried).isdisjoint(source.node.outputs)


def _foreign(graph: Graph) -> list[str]:
    others = {node.op for node in graph.nodes} - OPERATORS.keys()
    return sorted(op for op in others if any(kind in op.upper() for kind in OPERATORS))


def _unread_recurrences(graph: Graph, found: list[Node]) -> list[str]:
    """Exporters turn some of a model's layers into standard nodes, and others into loops."""
    notes = []
    if foreign := _foreign(graph):
        notes.append(f"Left out: {files.listing(foreign)}, whose equations are not ONNX's.")
    loops = {loop for node in graph.nodes for loop in node.loops}
    if loops.difference(*(node.loops for node in found)):
        notes.append(
            "Left out: a Loop or Scan of plain operations. If that is another recurrent layer, "
            "no verdict covers it; give the Keras or PyTorch file."
        )
    return notes


def _dump(graph: Graph, stream: IO[bytes]) -> None:
    """External data is brought in, so that the copy does not depend on the source's folder."""
    for tensor in graph.tensors():
        if tensor.data_location == EXTERNAL:
            tensor.raw_data = graph.external_bytes(tensor)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    stream.write(graph.model.SerializeToString())
