"""One step of a whole model, and the layers that its state falls into."""

from __future__ import annotations

import graphlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rnnstab.graphs.flow import Flow, Ids, Kind, Node, ancestors
from rnnstab.intervals import Array
from rnnstab.networks import Network

_ELEMENTWISE = (Kind.SUM, Kind.PRODUCT, Kind.ACTIVATE)


@dataclass(eq=False)
class Layer:
    """State entries that depend on each other through `nodes`; or, with no loop, a delay line."""

    states: Ids
    nodes: list[Node]
    is_loop: bool
    inputs: Ids = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def name(self) -> str:
        named = [node for node in self.nodes if node.kind == Kind.CELL] or self.nodes[-1:]
        return named[0].name if named else "a carried state" if self.is_loop else "a delay line"

    @property
    def obstacles(self) -> list[str]:
        """The operations in it that fit no program."""
        return list(dict.fromkeys(n.detail.name for n in self.nodes if n.kind == Kind.OPAQUE))


@dataclass(eq=False)
class Wiring:
    """In a step, the `states` take the values of the entries `following`.

    `states` are consecutive ids. `outputs` is None if they are no function of one step. A wiring
    that was rolled from a longer flow has, in `origins`, an entry of that flow for each of its own.
    """

    flow: Flow
    inputs: Ids
    states: Ids
    following: Ids
    reset_state: Array
    outputs: Ids | None
    origins: Ids | None = None

    def following_of(self, states: Ids) -> Ids:
        following: Ids = self.following[states - self.states[0]]
        return following

    def is_state(self, ids: Ids) -> np.ndarray[tuple[int, ...], np.dtype[np.bool_]]:
        return np.asarray((ids >= self.states[0]) & (ids <= self.states[-1]), bool)

    @cached_property
    def layers(self) -> list[Layer]:
        """Each after all that it reads. No path from a state back to itself leaves its layer."""
        if not len(self.states):
            return []
        layers = self._with_delays(self._loops())
        readers = defaultdict[Node, list[Node]](list)
        for node in self.live:
            for source in node.sources:
                readers[source].append(node)
        for layer in layers:
            self._complete(layer, readers)
        return self._in_order(layers)

    @cached_property
    def live(self) -> list[Node]:
        return ancestors(self._results)

    @cached_property
    def _results(self) -> set[Node]:
        outputs = [] if self.outputs is None else [self.outputs]
        return set(self.flow.owners(self.following, *outputs))

    @property
    def fresh(self) -> list[Node]:
        """The steps of cells whose state is not carried from one step of the model to the next."""
        carried = {node for layer in self.layers for node in layer.nodes}
        return [node for node in self.live if node.kind == Kind.CELL and node not in carried]

    @property
    def outline(self) -> Counter[object]:
        """The operations of the state's update with their constants, in no order."""
        nodes = (node for node in ancestors(self.flow.owners(self.following)) if node.operands)
        return Counter(
            (self.flow.key(node), *(self.flow.numbers(ids).tobytes() for ids in node.operands))
            for node in nodes
        )

    @cached_property
    def can_run(self) -> bool:
        """Whether every operation is one that `run` can work out."""
        return all(node.kind != Kind.OPAQUE or node.detail.value for node in self.live)

    def run(self, values: Array, ids: Ids) -> Array:
        """These entries, from an array with `values` at the ids of the inputs and the states."""
        sources = np.append(self.inputs, self.states)
        with np.errstate(all="ignore"):
            found: Array = self.flow.evaluate(sources, values[None, sources])[0, ids]
        return found

    def states_behind(self, wanted: Sequence[Ids]) -> list[Ids]:
        """For each set of entries, the places in the state of all that it ever depends on."""
        from scipy.sparse.csgraph import breadth_first_order

        backwards, nodes, found = self._graph.T.tocsr(), len(self.flow.nodes), []
        for ids in wanted:
            reached = np.zeros(backwards.shape[0], bool)
            for vertex in np.unique(self._vertices(ids))[::-1].tolist():
                if not reached[vertex]:
                    reached[breadth_first_order(backwards, vertex, return_predecessors=False)] = (
                        True
                    )
            found.append(np.flatnonzero(reached[nodes:]))
        return found

    def around(self, cells: Sequence[Network]) -> list[str]:
        """What else lies on the loops of these cells."""
        prints, names = {cell.fingerprint for cell in cells}, []
        for layer in self.layers:
            own = [n for n in layer.nodes if n.kind == Kind.CELL and n.detail.fingerprint in prints]
            if own and len(layer.nodes) > 1:
                names += layer.obstacles or [
                    node.name for node in layer.nodes if node is not own[0]
                ]
        return list(dict.fromkeys(names))

    def _vertices(self, ids: Ids) -> Ids:
        """Each state entry is a vertex of its own, after those of the nodes."""
        own = len(self.flow.nodes) + ids - self.states[0]
        return np.where(self.is_state(ids), own, self.flow.owner(ids))

    @cached_property
    def _graph(self) -> Any:
        """An edge from each vertex to each that reads it."""
        from scipy.sparse import coo_array

        state_node = self.flow.owners(self.states)[0]
        edges = [np.stack([self._vertices(self.following), self._vertices(self.states)])]
        for node in self.live:
            read = np.array([source.index for source in node.sources])
            if state_node in node.sources:
                read = np.unique(self._vertices(np.concatenate(node.operands)))
            edges.append(np.stack([read, np.full(len(read), node.index)]).astype(np.int64))
        pairs, count = np.hstack(edges), len(self.flow.nodes) + len(self.states)
        return coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))

    def _loops(self) -> list[Layer]:
        from scipy.sparse.csgraph import connected_components

        own, sources = self._vertices(self.states), self._vertices(self.following)
        labels = connected_components(self._graph, connection="strong")[1]
        members = defaultdict[int, list[Node]](list)
        for node in self.live:
            members[labels[node.index]].append(node)
        looped = labels[own] == labels[sources]
        # Entries that are only passed round, with nothing done to them, make one layer.
        groups = np.where(np.isin(labels[own], list(members)), labels[own], -1)
        return [
            Layer(self.states[looped & (groups == label)], members.get(label, []), is_loop=True)
            for label in np.unique(groups[looped]).tolist()
        ]

    def _with_delays(self, loops: list[Layer]) -> list[Layer]:
        """An entry that copies another joins its layer. The rest go by the node that fills them."""
        first, homes = self.states[0], np.full(len(self.states), -1)
        for number, loop in enumerate(loops):
            homes[loop.states - first] = number
        copies = self.is_state(self.following)
        heads = (homes < 0) & ~copies
        homes[heads] = len(loops) + self.flow.owner(self.following[heads])
        while (waiting := homes < 0).any():
            homes[waiting] = homes[self.following[waiting] - first]
        layers = []
        for home in np.unique(homes).tolist():
            nodes, is_loop = (loops[home].nodes, True) if home < len(loops) else ([], False)
            layers.append(Layer(self._aligned(self.states[homes == home]), nodes, is_loop))
        return layers

    def _aligned(self, states: Ids) -> Ids:
        """In the order of their next values, so that a program moves them in long runs."""
        following = self.following_of(states)
        computed = ~self.is_state(following)
        order = [states[computed][np.argsort(following[computed], kind="stable")]]
        left = states[~computed]
        while len(left) and len(order[-1]):
            places = dict(zip(order[-1].tolist(), range(len(order[-1])), strict=True))
            rank = np.array([places.get(source, -1) for source in self.following_of(left).tolist()])
            order.append(left[rank >= 0][np.argsort(rank[rank >= 0], kind="stable")])
            left = left[rank < 0]
        return np.concatenate([*order, left])

    def _complete(self, layer: Layer, readers: dict[Node, list[Node]]) -> None:
        """Take in the gates and input weights that only this layer reads, and list its inputs."""
        inside = set(layer.nodes)
        pending = [node for node in layer.nodes if node.kind in _ELEMENTWISE]
        while pending:
            for source in pending.pop().sources:
                free = source.kind in (*_ELEMENTWISE, Kind.MATMUL) and source not in self._results
                if free and source not in inside and inside.issuperset(readers[source]):
                    inside.add(source)
                    pending += [source] * (source.kind in _ELEMENTWISE)
        layer.nodes = sorted(inside, key=lambda node: node.index)
        operands = [ids for node in layer.nodes for ids in node.operands]
        read = np.unique(np.concatenate([self.following_of(layer.states), *operands]))
        own = np.isin(self.flow.owner(read), [node.index for node in inside])
        layer.inputs = read[~own & ~np.isin(read, layer.states) & ~self.flow.are_constant(read)]

    def _in_order(self, layers: list[Layer]) -> list[Layer]:
        holder = {node: layer for layer in layers for node in layer.nodes}
        homes = np.zeros(len(self.states), np.int64)
        for number, layer in enumerate(layers):
            homes[layer.states - self.states[0]] = number
        needs: dict[Layer, list[Layer]] = {}
        for layer in layers:
            upstream, read = self.upstream(layer.inputs, holder)
            numbers = np.unique(homes[read[self.is_state(read)] - self.states[0]])
            needs[layer] = [holder[n] for n in upstream if n in holder] + [
                layers[k] for k in numbers
            ]
        return list(graphlib.TopologicalSorter(needs).static_order())

    def upstream(self, ids: Ids, holder: dict[Node, Layer]) -> tuple[list[Node], Ids]:
        """The nodes that lead to these entries, back to the layers; and the entries read."""
        nodes = ancestors(self.flow.owners(ids), stop=holder.__contains__)
        operands = [part for node in nodes if node not in holder for part in node.operands]
        return nodes, np.flatnonzero(np.bincount(np.concatenate([ids, *operands])))  # no sorting
