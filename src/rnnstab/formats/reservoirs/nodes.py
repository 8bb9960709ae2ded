"""From the nodes of a reservoirpy model to its network, feedback included."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import takewhile
from typing import Any

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.formats.common import files, wiring
from rnnstab.formats.common.blocks import OUTER_LOOP, PART_ONLY, Block, Layer
from rnnstab.formats.common.options import Options
from rnnstab.networks import Dense, Network, Traced, Wired
from rnnstab.networks.chains import Step
from rnnstab.program.activations import as_activation
from rnnstab.program.operations import Builder, Value, trace
from rnnstab.program.rewriting import joined

WHOLE = "model"
FUNCTIONS = {"tanh", "sigmoid", "relu", "identity", "softplus"}
LINEAR_READOUTS = ("Ridge", "RLS", "LMS", "FORCE")
BUILD_IT = "Build it from its matrices with rnnstab.Lure, RateRNN or Elman."
NO_WEIGHTS = "the reservoir has no weights yet. Run it once, or call initialize(x)."
CLOSED = (
    "What is fed back or delayed inside the model is part of this network and of its state. "
    "--layer opens a reservoir without it."
)


@dataclass(eq=False)
class Node:
    """A reservoir, which `open` gives and whose state is its output; or else `steps`, if known.

    It takes the model's input if it is an `entry`, and then its `sources`, each with its delay.
    """

    name: str
    size: Any
    open: Callable[[], Network] | None = None
    steps: list[Step] | None = None
    sources: list[tuple["Node", int]] = field(default_factory=list)
    entry: bool = False
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.open = self.open and cache(self.open)


@dataclass
class Graph:
    """`nodes` come in the order that they run in. `input_size` is that of the first entry."""

    nodes: list[Node]
    outputs: list[Node]
    input_size: Any

    @property
    def reservoirs(self) -> list[Node]:
        return [node for node in self.nodes if node.open]

    @property
    def delays(self) -> list[tuple[Node, int]]:
        return [(source, delay) for node in self.nodes for source, delay in node.sources if delay]


def plain_steps(kind: str, Wout: Any, bias: Any) -> list[Step] | None:
    """What a stock node of that class does, if it has no state and we model it."""
    if kind in ("Input", "Output", "Identity", "Concat"):
        return []
    if kind.lower() in FUNCTIONS:
        return [as_activation(kind)]
    if kind in LINEAR_READOUTS and isinstance(Wout, np.ndarray) and bias is not None:
        return [wiring.dense_layer(Wout, np.broadcast_to(np.ravel(bias), Wout.shape[1:]))]
    return None


def new_name(wanted: str, taken: Sequence[Node]) -> str:
    clash = wanted == WHOLE or any(node.name == wanted for node in taken)
    return f"{wanted}_{len(taken)}" if clash else wanted


def linked(nodes: list[Node], edges: Sequence[tuple[Node, int, Node]], first_width: Any) -> Graph:
    """The graph as reservoirpy 0.4 runs it. `first_width` counts all that the first node takes."""
    if any(delay < 0 for _, delay, _ in edges):
        raise ValueError("an edge has a negative delay")
    for source, delay, node in sorted(edges, key=lambda edge: edge[1] > 0):
        node.sources.append((source, delay))
    for node in nodes:
        node.entry = all(delay for _, delay in node.sources)
    senders = {source for source, delay, _ in edges if not delay}
    fed_back = sum(source.size or 0 for source, _ in nodes[0].sources)
    outputs = [node for node in nodes if node not in senders]
    return Graph(nodes, outputs, (first_width or fed_back) - fed_back)


def blocks_of(graph: Graph, options: Options, *, open_loops: bool) -> list[Block]:
    """One block for the whole model if it is more than a chain; else its chains of reservoirs.

    A loop that we cannot read is refused, unless `open_loops` lets a note stand for it.
    """
    branched = any(len(node.sources) + node.entry > 1 for node in graph.nodes)
    in_front = any(node.steps for node in takewhile(lambda node: not node.open, graph.nodes))
    is_chain = not (branched or in_front or graph.delays)
    if options.layer in (None, WHOLE) and graph.reservoirs and not is_chain:
        if (obstacle := _obstacle(graph)) is None:
            layer = Layer("", partial(_closed if graph.delays else _wired, graph))
            notes = [note for node in graph.nodes for note in node.notes]
            return [Block(WHOLE, [layer], notes + [CLOSED] * bool(graph.delays))]
        if not open_loops and (looped := [n.name for n in graph.reservoirs if _in_loop(n)]):
            raise InputError(
                f"its feedback changes the dynamics, and cannot be read, since {obstacle}. "
                f"--layer opens a reservoir without its loop: {files.listing(looped)}."
            )
    unread = any(node.open is None and node.steps is None for node in graph.nodes)
    parts = []
    for node in graph.nodes:
        # A delayed source is under a name of its own, so that it is never taken for a chain.
        sources = [source.name + "'" * bool(delay) for source, delay in node.sources]
        sources += ["'"] * (node.entry and bool(sources))
        part = wiring.Part(node.name, sources, node.steps)
        if node.open:
            notes = node.notes + [OUTER_LOOP] * _in_loop(node)
            notes += [PART_ONLY] * (unread or not is_chain)
            part.blocks = [Block(node.name, [Layer(node.name, node.open)], notes)]
        parts.append(part)
    return wiring.blocks_of(parts, (node.name for node in graph.outputs))


def _obstacle(graph: Graph) -> str | None:
    """Why the model cannot be one network."""
    if sum(node.entry for node in graph.nodes) != 1:
        return "the model has several inputs"
    for node in (*graph.nodes, *(source for source, _ in graph.delays)):
        if node not in graph.nodes:
            return f"{node.name:.60} is not a node of the model"
        if (node.open is None and node.steps is None) or not isinstance(node.size, int):
            return f"{node.name:.60} is untrained, or not a stock reservoir or linear readout"
    return None


def _in_loop(node: Node) -> bool:
    reached: set[Node] = set()
    front = {node}
    while front := {source for later in front for source, _ in later.sources} - reached:
        reached |= front
    return node in reached


@dataclass
class _Step:
    """Records one step of the model. `known` has nodes' outputs, by how many steps old they are."""

    ops: Builder
    u: Value
    known: dict[tuple[Node, int], Value]

    def given(self, node: Node) -> Value:
        taken = [self.u] * node.entry + [self.output(*source) for source in node.sources]
        return joined(self.ops, taken)

    def output(self, node: Node, age: int = 0) -> Value:
        if (node, age) not in self.known:
            y = self.given(node)
            if node.open:
                if len(y) != (reservoir := node.open()).input_size:
                    raise ValueError(f"the inputs of {node.name} do not fit its weights")
                (y,) = reservoir.equations(self.ops, self.known[node, 1], y)
            for step in node.steps or ():
                if isinstance(step, Dense):
                    y = self.ops.affine((step.W, y), bias=step.b)
                elif step != as_activation("linear"):
                    y = self.ops.activate(step, y)
            self.known[node, age] = y
        return self.known[node, age]


def _laid_out(x: Value, places: Sequence[tuple[Node, int]]) -> dict[tuple[Node, int], Value]:
    ends = np.cumsum([0, *(node.size for node, _ in places)]).tolist()
    return {place: x[ends[k] : ends[k + 1]] for k, place in enumerate(places)}


def _wired(graph: Graph) -> Network:
    def program(count: int, result: Callable[[_Step], list[Value]]) -> Any:
        places = [(node, 0) for node in graph.reservoirs[:count]]
        size = sum(node.size for node, _ in places)
        return trace(
            lambda ops, x, u: result(_Step(ops, u, _laid_out(x, places))), size, graph.input_size
        )

    def feed(node: Node, step: _Step) -> list[Value]:
        return [step.given(node)]

    feeds = [program(k, partial(feed, node)) for k, node in enumerate(graph.reservoirs)]
    head = program(len(feeds), lambda step: [step.output(node) for node in graph.outputs])
    return Wired([node.open() for node in graph.reservoirs if node.open], feeds, head)


def _closed(graph: Graph) -> Network:
    """The state is the last outputs, the reservoirs, and what else the delays hold."""
    if sum(node.size * delay for node, delay in graph.delays) > arrays.MAX_STATES:
        raise InputError(f"its delays hold more than the limit of {arrays.MAX_STATES:,} states.")
    held = [(node, age + 1) for node, delay in graph.delays for age in range(delay)]
    places = list(dict.fromkeys([(n, 1) for n in (*graph.outputs, *graph.reservoirs)] + held))

    def equations(ops: Builder, x: Value, u: Value) -> list[Value]:
        step = _Step(ops, u, _laid_out(x, places))
        return [step.output(node, age - 1) for node, age in places]

    parts = {node.name + f"[-{age - 1}]" * (age > 1): node.size for node, age in places}
    update = trace(equations, sum(parts.values()), graph.input_size)
    return Traced(update, sum(node.size for node in graph.outputs), parts)
