"""Loops that an exporter has unrolled: the same weights, applied to what they gave."""

from collections import Counter
from collections.abc import Iterator

from rnnstab.graphs.flow import Flow, Kind, Node

_WEIGHTED = (Kind.MATMUL, Kind.CELL)
_NESTED_PRODUCTS = 4  # one more than a cubic, or the tanh form of a GELU, has


def repeated(flow: Flow, nodes: list[Node], suspects: set[Node]) -> Iterator[Node]:
    """The suspects whose input came through the same matrix or cell. `nodes` are in order."""
    keys = {flow.key(node) for node in suspects if node.kind in _WEIGHTED}
    earlier: dict[Node, frozenset[object]] = {}
    for node in nodes if keys else ():
        earlier[node] = frozenset().union(*(earlier[source] for source in node.sources))
        if node.kind in _WEIGHTED and (key := flow.key(node)) in keys:
            feeding = flow.owners(node.operands[-1])
            if node in suspects and any(key in earlier[source] for source in feeding):
                yield node
            earlier[node] |= {key}


def repeated_products(flow: Flow, suspects: set[Node]) -> Iterator[Node]:
    """A loop with no matrix in it, as in a minGRU, shows as like products within each other."""
    depths: dict[Node, Counter[bytes]] = {}
    for node in sorted(suspects, key=lambda node: node.index):
        depths[node] = own = Counter[bytes]()
        for source in node.sources if node.kind not in _WEIGHTED else ():
            own |= depths.get(source, Counter())
        if node.kind == Kind.PRODUCT:
            own[key := b"".join(flow.numbers(ids).tobytes() for ids in node.operands)] += 1
            if own[key] >= _NESTED_PRODUCTS:
                yield node
