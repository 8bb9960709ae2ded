"""Find the one step that a flow repeats along its sequence, however the model spelt the loop.

Nodes of different steps are of one class if they do the same thing to the same classes of their
own step. A class is steady if each step has it, reading the same classes as many steps back.
What is read from earlier steps is the state.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from rnnstab.graphs.flow import UNTIMED, Flow, Ids, Kind, Node, Unmodelled, ancestors
from rnnstab.graphs.repeats import repeated, repeated_products
from rnnstab.graphs.wiring import Wiring

# In place of a class, for an operand's entry that belongs to no step.
_CONSTANT, _GIVEN = -1, -2
_UNSTEADY = "it does not do the same thing at every step of its sequence"


class Uneven(Unmodelled):
    """The model runs along the sequence, but its steps are not all alike."""


def roll(
    flow: Flow, inputs: Sequence[Ids], outputs: Ids, carried: tuple[Ids, Ids] | None = None
) -> Wiring:
    """Each of the `inputs` has a row for each step, or is one row if it is given once.

    `carried` are the state that a call takes and the one that it returns, if it has them.
    """
    taken, returned = carried or (outputs[:0], outputs[:0])
    steps = max(map(len, inputs))
    classes = _Classes(flow, np.append(outputs, returned), steps)
    shown = classes.outputs(outputs)
    needed = classes.steady + ([] if shown is None else classes.head(shown))
    step = _Step(classes, needed, [rows[min(classes.now, len(rows) - 1)] for rows in inputs])
    wiring = step.wiring(shown)
    if carried is None:
        _refuse_other_loops(classes, wiring)
    else:
        step.confirm_carried(taken, returned)
    return wiring


class _Classes:
    def __init__(self, flow: Flow, results: Ids, steps: int) -> None:
        self.flow, self.steps = flow, steps
        # The last step may lack what only a later one would read, and the first, what is zero.
        self.now = steps - 2 if steps > 2 else steps - 1
        self.live = ancestors(flow.owners(results))
        self.when = _deferred(flow, self.live, set(flow.owners(results)))
        self.firsts = np.array([node.first for node in flow.nodes])
        self.of = np.full(len(flow.nodes), _GIVEN)
        self.of[[node.index for node in self.live if node.kind == Kind.CONSTANT]] = _CONSTANT
        self.members: list[dict[int, Node]] = []
        numbers, seen = dict[object, int](), Counter[object]()
        for node in self.live:
            if (time := int(self.when[node.index])) != UNTIMED:
                lags, *where = self.reads(node)
                own = np.where((lags == 0) & (where[0] >= 0), where, -1)
                signature = flow.key(node), own.tobytes()
                seen[signature, time] += 1
                number = numbers.setdefault((signature, seen[signature, time]), len(numbers))
                self.members += [{}] * (number == len(self.members))
                self.of[node.index], self.members[number][time] = number, node
        self.steady = [own[self.now] for own in self.members if self.now in own]
        self._confirm_steady()

    def describe(self, ids: Ids, time: int) -> Ids:
        """For each entry: steps before `time`, class, and place in its node or other identity."""
        owners = self.flow.owner(ids)
        classes = self.of[owners]
        identity = np.where(classes == _CONSTANT, self.flow.numbers(ids).view(np.int64), ids)
        timed = classes >= 0
        places = np.where(timed, ids - self.firsts[owners], identity)
        return np.stack([np.where(timed, time - self.when[owners], 0), classes, places])

    def reads(self, node: Node) -> Ids:
        ids = np.concatenate([np.zeros(0, np.int64), *node.operands])
        return self.describe(ids, int(self.when[node.index]))

    def _confirm_steady(self) -> None:
        reads = [self.reads(node) for node in self.steady]
        present = [self.of[node.index] for node in self.steady]
        self.longest_lag = max((int(read[0].max(initial=0)) for read in reads), default=0)
        # Delay lines in series must all fill before the steps are alike.
        self.filled = 2 + sum(lag for read in reads if (lag := int(read[0].max(initial=0))) > 1)
        for node, read in zip(self.steady, reads, strict=True):
            if not np.isin(read[1][read[1] >= 0], present).all():
                raise Uneven(_UNSTEADY)
            own = self.members[self.of[node.index]]
            for time in range(max(min(self.filled, self.now - 1), 2), self.now):
                if time not in own:
                    raise Uneven(_UNSTEADY)
                settled = (read[0] == 0) | (time - read[0] >= 1)
                if (self.reads(own[time]) != read)[:, settled].any():
                    raise Uneven(_UNSTEADY)

    def outputs(self, ids: Ids) -> Ids | None:
        """One step's outputs: those of every step, or else those after the last."""
        when = self.when[self.flow.owner(ids)]
        if (when == self.now).any():
            return np.compress(when == self.now, ids)
        if not (when == self.steps - 1).all():
            return None
        head = self.head(ids)
        known = {self.of[node.index] for node in (*self.steady, *head)}
        for lags, classes, _ in map(self.reads, head):
            pooled = lags.max(initial=0) > self.longest_lag
            if pooled or not known.issuperset(classes[classes >= 0].tolist()):
                return None
        return ids

    def head(self, outputs: Ids) -> list[Node]:
        """What only the last step computes on the way to its outputs."""
        last = self.steps - 1
        nodes = ancestors(self.flow.owners(outputs), stop=lambda n: self.when[n.index] != last)
        head = []
        for node in (node for node in nodes if self.when[node.index] == last):
            if (twin := self.members[self.of[node.index]].get(self.now)) is None:
                head.append(node)
            elif last > 1 < self.now and not np.array_equal(self.reads(twin), self.reads(node)):
                raise Uneven(_UNSTEADY)
        return head


def _deferred(flow: Flow, live: list[Node], results: set[Node]) -> Ids:
    """Each node's step. `W @ h` could be worked out with h, but goes to the step that reads it."""
    when = np.array([node.time for node in flow.nodes])
    readers = defaultdict[Node, list[Node]](list)
    for node in live:
        for source in node.sources:
            readers[source].append(node)

    # What the last step works out for its own sake is no part of the next step.
    last = max(node.time for node in live)
    final = {flow.key(node) for node in live if node.time == last and node.kind == Kind.MATMUL}

    def widens(node: Node) -> bool:
        if node.kind == Kind.SUM:
            return any(source.kind == Kind.MATMUL and widens(source) for source in node.sources)
        wide = node.kind == Kind.MATMUL and node.size >= len(node.operands[0])
        return wide and flow.key(node) not in final

    for node in reversed(live):
        timed = [source for source in node.sources if source.time != UNTIMED]
        times = {int(when[reader.index]) for reader in readers[node]}
        if node.time == UNTIMED and node.operands and len(times) == 1 and node not in results:
            when[node.index] = times.pop()  # as `W @ h` for the first state
        if node in results or len(timed) != 1 or node.kind == Kind.CELL:
            continue
        needed = min(times)
        carried = any(reader.time > node.time for reader in readers[timed[0]])
        carried |= any(when[reader.index] > node.time for reader in readers[timed[0]])
        scales = node.kind == Kind.PRODUCT and len(node.sources) > 1
        if needed > node.time and (carried or scales or widens(node)):
            when[node.index] = needed
    return when


class _Step:
    """The flow of one step, in which what was read from earlier steps is state."""

    def __init__(self, classes: _Classes, nodes: list[Node], inputs: list[Ids]) -> None:
        self.classes, self.flow, old = classes, Flow(), classes.flow
        self.nodes = sorted(nodes, key=lambda node: (classes.when[node.index], node.index))
        self.reads = {node: self._reads(node) for node in self.nodes}
        given = np.concatenate([read[2][read[1] == _GIVEN] for read in self.reads.values()] or [[]])
        untimed = ancestors(old.owners(given.astype(np.int64)))
        # An input that is given once and not read at every step is where the state starts.
        kept = [ids for ids in inputs if old.times(ids[0]) >= 0 or old.owners(ids)[0] in untimed]
        self.moved = np.full(old.size, -1)
        self.moved[np.concatenate(kept)] = self.inputs = self.flow.source(sum(map(len, kept)))
        self.slots = self._slots()
        self.states = self.flow.source(len(self.slots))
        self.entries: dict[int, Ids] = {}
        for node in (*untimed, *self.nodes):
            self._copy(node)

    def _reads(self, node: Node) -> Ids:
        read = self.classes.reads(node)
        if self.classes.steps == 1 and node.kind == Kind.CELL:  # no other step shows its state
            if (read[1, : node.size] >= 0).any():
                raise Unmodelled(f"{node.name} is in a loop that does not run along its input")
            own = (
                np.ones(node.size),
                np.full(node.size, self.classes.of[node.index]),
                np.arange(node.size),
            )
            read[:, : node.size] = own
        return read

    def _slots(self) -> dict[tuple[int, ...], int]:
        """The place in the state of each (lag, class, place) that is read or waits to be."""
        read = np.hstack([np.zeros((3, 0), np.int64), *self.reads.values()])
        old = np.unique(read[:, read[0] > 0], axis=1).T.tolist()
        wanted = {(k, number, place) for lag, number, place in old for k in range(1, lag + 1)}
        return {slot: place for place, slot in enumerate(sorted(wanted))}

    def _located(self, read: Ids) -> Ids:
        lags, classes, places = read
        ids = np.zeros(len(lags), np.int64)
        if (constant := classes == _CONSTANT).any():
            ids[constant] = self.flow.constant(places[constant].view(np.float64))
        ids[classes == _GIVEN] = self.moved[places[classes == _GIVEN]]
        for number in np.unique(classes[(classes >= 0) & (lags == 0)]).tolist():
            own = (classes == number) & (lags == 0)
            ids[own] = self.entries[number][places[own]]
        ids[lags > 0] = self.states[[self.slots[*slot] for slot in read[:, lags > 0].T.tolist()]]
        if (ids < 0).any():
            raise Unmodelled("the state that it is given is read at every step of a call")
        return ids

    def _copy(self, node: Node) -> None:
        if node.kind not in (Kind.SOURCE, Kind.CONSTANT):
            ids = self._located(self.reads.get(node, self.classes.reads(node)))
            operands = np.split(ids, np.cumsum([len(operand) for operand in node.operands])[:-1])
            self.flow.name = node.name
            self.moved[node.ids] = self.flow.add(node.kind, node.detail, *operands, size=node.size)
        self.entries[int(self.classes.of[node.index])] = self.moved[node.ids]

    def wiring(self, outputs: Ids | None) -> Wiring:
        classes, slots = self.classes, np.array(list(self.slots), np.int64).reshape(-1, 3).T
        following = self._located(slots - np.array([[1], [0], [0]]))
        if outputs is not None:
            when = int(classes.when[classes.flow.owner(outputs[0])])
            outputs = self._located(classes.describe(outputs, when))
        origins = np.full(self.flow.size, -1)
        origins[self.moved[self.moved >= 0]] = np.flatnonzero(self.moved >= 0)
        origins[self.states] = [self._entry(classes.now - lag, *rest) for lag, *rest in self.slots]
        first = self._first_values()
        origins[self.states] = np.where(origins[self.states] < 0, first, origins[self.states])
        start = np.where(first < 0, 0.0, classes.flow.numbers(first))
        return Wiring(self.flow, self.inputs, self.states, following, start, outputs, origins)

    def _entry(self, time: int, number: int, place: int) -> int:
        node = self.classes.members[number].get(time)
        return -1 if node is None else node.first + place

    def _first_values(self) -> Ids:
        """What the first steps read in place of each state entry, or -1."""
        first = np.full(len(self.slots), -1)
        for node, read in self.reads.items():
            members = self.classes.members[self.classes.of[node.index]]
            for time, early in sorted(members.items())[: read[0].max(initial=0)]:
                time = time if read[0].max() > 1 else 0  # a layer may start late
                ids = np.concatenate(early.operands)
                before = (read[0] > time) & (self.classes.flow.times(ids) == UNTIMED)
                slots = (read[:, before] - [[time], [0], [0]]).T.tolist()
                first[[self.slots[*slot] for slot in slots]] = ids[before]
        return first

    def confirm_carried(self, taken: Ids, returned: Ids) -> None:
        """The next call must go on exactly as the next step would."""
        first, last = self._first_values(), self.classes.steps
        ends = [self._entry(last - lag, *rest) for lag, *rest in self.slots]
        if set(zip(first.tolist(), ends, strict=True)) != set(
            zip(taken.tolist(), returned.tolist(), strict=True)
        ):
            raise Uneven("the state between its calls is not the state between its steps")


def _refuse_other_loops(classes: _Classes, wiring: Wiring) -> None:
    """A decoder, or a branch at another rate, is a recurrence that no layer covers."""
    flow, looped = classes.flow, {node for layer in wiring.layers for node in layer.nodes}
    carried = Counter(wiring.flow.key(node) for node in looped if node.kind == Kind.CELL)
    steady = {classes.of[node.index] for node in classes.steady}
    keys = {flow.key(node) for node in classes.steady}
    # Look-ahead leaves a few steps of each cell to be made when the sequence ends.
    spare = Counter({key: count * (classes.filled - 1) for key, count in carried.items()})
    others = set[Node]()
    for node in classes.live:
        when = classes.when[node.index]
        if node.operands and classes.of[node.index] not in steady:
            if 0 <= when < min(classes.filled, classes.steps - 1) and flow.key(node) in keys:
                continue  # the first steps, before the delay lines have filled
            others.add(node)
    found = chain(
        repeated(wiring.flow, wiring.live, set(wiring.live) - looped),
        repeated(flow, classes.live, others),
        repeated_products(flow, others),
        wiring.fresh,
        _beyond(flow, [n for n in classes.live if n in others and n.kind == Kind.CELL], spare),
    )
    if looping := next(found, None):
        raise Unmodelled(f"{looping.name} is in a loop that does not run along its input")


def _beyond(flow: Flow, cells: list[Node], spare: Counter[object]) -> Iterator[Node]:
    for node in cells:
        spare[flow.key(node)] -= 1
        if spare[flow.key(node)] < 0:
            yield node
