"""Write a part of a flow as a `Program`, with its blends recognised.

`z*h + (1-z)*n` and `n + z*(h - n)` are one blend. Left as products and sums, a gated state would
get no bound. Every rewriting here is exact.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rnnstab.graphs.flow import Flow, Ids, Kind, Node, Unmodelled, ancestors
from rnnstab.program.operations import INPUT, STATE, Builder, Program, Value

_DEEPEST = 4  # sums within sums that are opened up; a shared one is worked out again each time


def write_program(flow: Flow, states: Ids, inputs: Ids, results: Ids) -> Program:
    """The `results` from these states and inputs. An id of -1 holds a place that is not read."""
    writer = _Writer(flow, states, inputs, results)
    # In order, so that a long chain of operations needs no deep recursion.
    for node in ancestors(flow.owners(results), stop=writer.is_given):
        if node.kind in (Kind.ACTIVATE, Kind.CELL) and not writer.is_given(node):
            writer.write(node)
    outputs = tuple(writer.runs(results))
    return Program(len(states), len(inputs), tuple(writer.ops.operations), outputs)


class _Term(NamedTuple):
    """`sign * gate * atom`."""

    sign: int
    gate: Ids | None
    atom: Ids

    def matches(self, sign: int, gate: Ids | None, atom: Ids | None = None) -> bool:
        same_gate = (
            gate is self.gate if gate is None or self.gate is None else _same(gate, self.gate)
        )
        return sign == self.sign and same_gate and (atom is None or _same(atom, self.atom))


def _same(a: Ids, b: Ids) -> bool:
    return np.array_equal(a, b)


class _Writer:
    def __init__(self, flow: Flow, states: Ids, inputs: Ids, results: Ids) -> None:
        self.flow, self.ops = flow, Builder()
        self.registers, self.places = np.full((2, flow.size), -1)
        for register, ids in ((STATE, states), (INPUT, inputs)):
            known = ids >= 0
            self.registers[ids[known]], self.places[ids[known]] = register, np.flatnonzero(known)
        self.given = self.registers >= 0
        self.before = np.full(flow.size, -1)  # the state entry of which a result is the next value
        if len(results) == len(states):
            self.before[results] = states

    def is_given(self, node: Node) -> bool:
        return bool(self.given[node.first : node.first + node.size].any())

    def runs(self, ids: Ids) -> Iterator[Value]:
        """The entries as runs of registers."""
        for node in self.flow.owners(ids[self.registers[ids] < 0]):
            self.write(node)
        registers, places = self.registers[ids], self.places[ids]
        starts = np.flatnonzero(
            (np.diff(registers, prepend=-1) != 0) | (np.diff(places, prepend=-2) != 1)
        )
        for start, size in zip(starts, np.diff(starts, append=len(ids)), strict=True):
            yield Value(int(registers[start]), int(places[start]), int(places[start] + size))

    def value(self, ids: Ids) -> Value:
        if self.flow.are_constant(ids).all():
            return self.ops.constant(self.flow.numbers(ids))
        runs = list(self.runs(ids))
        return runs[0] if len(runs) == 1 else self.ops.affine(*self._terms(np.eye(len(ids)), ids))

    def write(self, node: Node) -> None:
        if (self.registers[node.ids] >= 0).all():
            return
        if node.kind == Kind.ACTIVATE:
            parts = [self.ops.activate(node.detail, self.value(node.operands[0]))]
        elif node.kind == Kind.CELL:
            x, u = (self.value(ids) if len(ids) else Value(INPUT, 0, 0) for ids in node.operands)
            parts = node.detail.equations(self.ops, x, u)
        elif node.kind == Kind.CONSTANT:
            parts = [self.ops.constant(node.detail)]
        elif node.kind in (Kind.SUM, Kind.PRODUCT, Kind.MATMUL):
            own = self.before[node.ids]
            parts = [self._sum(self._opened(node, slice(None), own, 0), own)]
        else:
            raise Unmodelled(f"{node.name or 'a value that it reads'} fits no program")
        missing = self.registers[node.ids] < 0
        registers = np.repeat([part.register for part in parts], [len(part) for part in parts])
        places = np.concatenate([np.arange(part.start, part.stop) for part in parts])
        self.registers[node.ids[missing]] = registers[missing]
        self.places[node.ids[missing]] = places[missing]

    def _node(self, ids: Ids) -> Node | None:
        """The one node that gives all these entries, unless they are given."""
        owners = self.flow.owners(ids)
        return owners[0] if len(owners) == 1 and not self.given[ids].any() else None

    def _expanded(self, ids: Ids, own: Ids, depth: int) -> list[_Term]:
        node = self._node(ids)
        if node is None or depth > _DEEPEST or self.registers[ids[0]] >= 0:
            return [_Term(1, None, ids)]
        return self._opened(node, ids - node.first, own, depth)

    def _opened(self, node: Node, rows: Any, own: Ids, depth: int) -> list[_Term]:
        """These rows of a node as a sum of terms."""
        if node.kind not in (Kind.SUM, Kind.PRODUCT):
            return [_Term(1, None, node.ids[rows])]
        operands = [ids[rows] for ids in node.operands]
        if node.kind == Kind.SUM:
            return [
                term._replace(sign=sign * term.sign)
                for sign, ids in zip(node.detail, operands, strict=True)
                for term in self._expanded(ids, own, depth + 1)
            ]
        gate, other = sorted(operands, key=lambda ids: (_same(ids, own), not self._is_gate(ids)))
        if (kept := self._complement(gate)) is not None:
            return [_Term(1, None, other), _Term(-1, kept, other)]
        if self._is_gate(gate):
            # Only a difference is opened, as in n + z*(h - n).
            inner = self._expanded(other, own, depth + 1)
            subtracted = [term for term in inner if term.sign < 0]
            if len(subtracted) == 1 and len(inner) > 1 and all(term.gate is None for term in inner):
                return [term._replace(gate=gate) for term in inner]
        return [_Term(1, gate, other)]

    def _is_gate(self, ids: Ids) -> bool:
        node = self._node(ids)
        if node is not None and node.kind == Kind.ACTIVATE:
            return bool(node.detail.range[0] >= 0 and node.detail.range[1] <= 1)
        return bool(self.flow.are_constant(ids).all()) or self._complement(ids) is not None

    def _complement(self, ids: Ids) -> Ids | None:
        """The z, if these entries are `1 - z`."""
        node = self._node(ids)
        if node is None or node.kind != Kind.SUM or node.detail != (1, -1):
            return None
        one, z = (operand[ids - node.first] for operand in node.operands)
        return z if (self.flow.numbers(one) == 1).all() else None

    def _sum(self, terms: list[_Term], own: Ids) -> Value:
        gated = [term for term in terms if term.gate is not None]
        for term in sorted(gated, key=lambda term: (term.sign > 0, not _same(term.atom, own))):
            assert term.gate is not None
            if term.sign > 0:
                rest = self._rest(_without(terms, [term]), own)
                return self.ops.product(self.value(term.gate), self.value(term.atom), rest)
            if whole := [other for other in terms if other.matches(1, None, term.atom)][:1]:
                mixed = [other for other in terms if other.matches(1, term.gate)]
                a = self._rest([other._replace(gate=None) for other in mixed], own)
                rest = self._rest(_without(terms, [term, *whole, *mixed]), own)
                a = a or self.ops.constant(np.zeros(len(own)))
                return self.ops.blend(self.value(term.gate), a, self.value(term.atom), rest)
        return self._affine(terms)

    def _rest(self, terms: list[_Term], own: Ids) -> Value | None:
        if len(terms) == 1 and terms[0].matches(1, None):
            return self.value(terms[0].atom)
        return self._sum(terms, own) if terms else None

    def _affine(self, terms: list[_Term]) -> Value:
        size, parts, biases = len(terms[0].atom), [], list[Any]()
        for sign, gate, atom in terms:
            node = self._node(atom)
            if gate is not None:
                product = self.ops.product(self.value(gate), self.value(atom))
                parts.append((np.full(size, float(sign)), product))
            elif self.flow.are_constant(atom).all() and len(biases) < 2:
                biases.append(sign * self.flow.numbers(atom))  # enclosures allow for one rounding
            elif node is not None and node.kind == Kind.MATMUL and self.registers[atom[0]] < 0:
                rows = node.detail if _same(atom, node.ids) else node.detail[atom - node.first]
                parts += self._terms(rows if sign > 0 else -rows, node.operands[0])
            else:
                parts.append((np.full(size, float(sign)), self.value(atom)))
        return self.ops.affine(*parts, bias=sum(biases, np.zeros(size)))

    def _terms(self, matrix: Any, ids: Ids) -> list[tuple[Any, Value]]:
        """`matrix @ ids` by register. No two weights are added, since that would round."""
        columns = np.flatnonzero(~self.flow.are_constant(ids) | (self.flow.numbers(ids) != 0))
        runs = list(self.runs(ids[columns]))
        if len(runs) == 1 and len(columns) == len(ids):
            return [(matrix, runs[0])]
        terms = []
        while len(columns):
            register = self.registers[ids[columns[0]]]
            own = columns[self.registers[ids[columns]] == register]
            places, first = np.unique(self.places[ids[own]], return_index=True)
            block = np.zeros((len(matrix), places[-1] + 1 - places[0]))
            block[:, places - places[0]] = matrix[:, own[first]]
            terms.append((block, Value(int(register), int(places[0]), int(places[-1]) + 1)))
            columns = np.setdiff1d(columns, own[first])
        return terms


def _without(terms: list[_Term], used: list[_Term]) -> list[_Term]:
    return [term for term in terms if not any(term is other for other in used)]
