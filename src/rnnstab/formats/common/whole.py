"""A whole model, from a call of it that a reader has recorded on symbols."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rnnstab.formats.common.blocks import ASSUMPTIONS, OWN_START
from rnnstab.formats.common.runtime import FLOAT32, Runtime, mismatch
from rnnstab.graphs.assembly import Assembled, assemble
from rnnstab.graphs.flow import Flow, Ids, Kind, Unmodelled
from rnnstab.graphs.rolling import Uneven, roll
from rnnstab.graphs.tensors import Recorder
from rnnstab.graphs.wiring import Wiring
from rnnstab.intervals import Array
from rnnstab.networks import Network, Traits

# Sequences are recorded at these lengths, the second for long convolutions. A model's own length
# is used if it is within `_SHORT`, and is the last resort up to `_LONGEST`.
_TRIAL_STEPS, _SHORT, _LONGEST = (16, 160), range(4, 65), 4096
_AGREEMENT = 1e-9  # of two float64 runs of the same equations
_ENTRIES_AT_ONCE = 2**24

SOFTMAX = "The output is taken before the final softmax."
NO_HEAD = "Left out: the model's output, which is no program of one step."
LATE_START = "The model's first steps differ from the rest, so a run from reset differs from it."


class Unanswered(Unmodelled):
    """The model cannot be checked as a whole until its user says or changes something."""


class FedBack(Unmodelled):
    """A layer is called on its own results, so that it is another model when taken alone."""


class Call(NamedTuple):
    """One call of a model. Each of its `inputs` has a row for each step, or one row in all.

    `carried` are the state that the call takes and the one that it returns. `run` is the model's
    own runtime: given an array with values at the ids of those sources, it gives the values of the
    ids that it is asked for, with NaN for those that it does not show.
    """

    recorder: Recorder
    inputs: Sequence[Ids]
    outputs: Ids
    carried: tuple[Ids, Ids] | None = None
    run: Callable[[Array, Ids], Array] | None = None
    precision: float = FLOAT32
    ports: Mapping[str, Ids] = {}  # the ids of its inputs and outputs, by name and in their shapes

    @property
    def sources(self) -> Ids:
        state = self.carried[:1] if self.carried else ()
        return np.concatenate([*(rows.ravel() for rows in self.inputs), *state])


@dataclass
class Whole:
    """`window` is the length of a call that takes no state. `settings` are further keywords of
    the network, such as its `input_range` and `sample_rate`.

    If `backwards` names layers, the wiring runs them forwards, and so is not the model: it has the
    model's ranges, and its equilibria.
    """

    wiring: Wiring
    call: Call
    window: int | None = None
    backwards: list[str] = field(default_factory=list)
    traits: Traits = field(default_factory=Traits)
    notes: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def assumptions(self) -> tuple[str, ...]:
        return tuple(clause for note, clause in ASSUMPTIONS.items() if note in self.notes)

    @cached_property
    def _assembled(self) -> Network | Unmodelled:
        try:
            found = assemble(self.wiring)
        except RecursionError:
            return Unmodelled("its sums are nested too deeply")
        except Unmodelled as error:
            return error
        notes = [SOFTMAX] * found.before_softmax + [NO_HEAD] * (found.outputs is None)
        notes += [LATE_START] * (not self._agrees(found, from_reset=True))
        notes += [note for layer in found.network.layers for note in layer.notes]
        if not self._agrees(found, from_reset=False):
            return Unmodelled("its steps could not be told apart")
        traits = replace(self.traits, softmax=found.before_softmax, headless=found.outputs is None)
        return found.network.replace(
            window=self.window, traits=traits, notes=(*self.notes, *notes), **self.settings
        )

    def network(self) -> Network:
        """Every state from the model's real inputs. Raises `Unmodelled` if that fits no program."""
        if isinstance(self._assembled, Unmodelled):
            raise self._assembled
        return self._assembled

    def origin(self, ids: Ids) -> Ids:
        """Entries of the wiring as entries of the call, or -1."""
        return ids if self.wiring.origins is None else self.wiring.origins[ids]

    def _agrees(self, found: Assembled, *, from_reset: bool) -> bool:
        """Whether the network runs as the call does: from its start, or from late in it."""
        flow, net, wiring = self.call.recorder.flow, found.network, self.wiring
        inputs, sources = self.origin(wiring.inputs), self.call.sources
        now, timed = max(int(flow.times(inputs).max(initial=0)), 0), flow.times(inputs) >= 0
        given = np.random.default_rng(0).uniform(-1, 1, len(sources))
        given[~np.isin(sources, inputs) & (flow.times(sources) < 0) & from_reset] = 0.0
        with np.errstate(all="ignore"):
            values = np.append(flow.evaluate(sources, given[None])[0], 0.0)
            first, last = (0 if from_reset else now), max(map(len, self.call.inputs), default=1)
            # The steps of a sequence have consecutive ids.
            u = values[inputs + np.arange(first - now, last - now)[:, None] * timed.sum() * timed]
            known = np.where(found.states < 0, -1, self.origin(found.states))
            states = net.run(u, net.reset_state if from_reset else values[known])
            pairs = [
                (
                    states[now - first][known >= 0],
                    self.origin(wiring.following_of(found.states[known >= 0])),
                )
            ]
            if found.outputs is not None and np.isfinite(states).all():
                ids = self.origin(found.outputs)
                when = np.maximum(flow.times(ids), now) - first
                pairs.append((net.output(states, u)[when, np.arange(len(ids))], ids))
        ours, ids = (np.concatenate(parts) for parts in zip(*pairs, strict=True))
        ours, theirs = ours[ids >= 0], values[ids[ids >= 0]]
        return bool(
            np.allclose(ours, theirs, _AGREEMENT, _AGREEMENT * np.abs(theirs).max(initial=1.0))
        )


def of_step(call: Call) -> Whole:
    """A model whose call is one step, which takes a state and returns it."""
    assert call.carried is not None
    confirm(call)
    taken, returned = call.carried
    inputs = np.concatenate([rows.ravel() for rows in call.inputs] or [taken[:0]])
    wiring = Wiring(call.recorder.flow, inputs, taken, returned, np.zeros(len(taken)), call.outputs)
    return Whole(wiring, call)


def of_sequence(
    record: Callable[[Recorder, int], Call], length: int | None, *, sees_length: bool = False
) -> Whole:
    """A model that takes a sequence. `record` calls it on one of so many steps.

    `length` is the sequence's, if the model fixes it. Raises `Unmodelled` with the cause.
    A model that `sees_length` could count its steps, so it is tried on a longer sequence too.
    """
    longer = min(length or _TRIAL_STEPS[-1], _TRIAL_STEPS[-1])
    lengths = [] if length in _SHORT else list(_TRIAL_STEPS[: 1 + (longer > _SHORT[0])])
    lengths += [length] if length is not None and length <= _LONGEST else []
    failures = []
    for steps in dict.fromkeys(lengths):
        try:
            whole = _rolled(record, steps, length)
            if sees_length and steps < longer:
                _confirm_alike(whole.wiring, record, longer)
            return whole
        except Unmodelled as error:
            failures.append(error)
        if length is None and isinstance(failures[-1], _Counts):
            raise failures[-1]
    raise failures[-1 if length in lengths else 0]


class _Counts(Uneven):
    """A longer sequence has other steps."""


def _confirm_alike(wiring: Wiring, record: Callable[[Recorder, int], Call], steps: int) -> None:
    try:
        call = record(Recorder(forwards=True), steps)
        if (
            roll(call.recorder.flow, call.inputs, call.outputs, call.carried).outline
            == wiring.outline
        ):
            return
    except Uneven:
        pass
    except Unmodelled:
        return  # it cannot take so many steps, or they are too many to record
    raise _Counts("its steps change with their number, or with the length of its sequence")


def _rolled(record: Callable[[Recorder, int], Call], steps: int, length: int | None) -> Whole:
    call = faithful = record(Recorder(), steps)
    if backwards := list(dict.fromkeys(call.recorder.reversed_layers)):
        call = record(Recorder(forwards=True), steps)
    wiring = roll(call.recorder.flow, call.inputs, call.outputs, call.carried)
    if not any(layer.is_loop for layer in wiring.layers):
        raise Unmodelled("nothing in it feeds back from one step to the next")
    confirm(faithful)
    if call.carried is not None:
        return Whole(wiring, call, None, backwards)
    call = call._replace(run=None) if backwards else call
    whole = Whole(wiring, call, length, backwards, Traits(afresh=True))
    # An input that no step reads is one that the first state is made from.
    if len(wiring.inputs) < sum(rows.shape[1] for rows in call.inputs):
        whole.notes.append(OWN_START)
    return whole


def confirm(call: Call) -> None:
    if call.run is not None:
        reading = _Reading(call, call.run)
        if found := mismatch(reading, Runtime(reading.beside, call.precision, steps=1)):
            raise Unmodelled(f"run beside what was read, {found.text}")


class _Reading:
    """A whole call as one step with no state. Opaque results are taken from the runtime."""

    state_size = 0

    def __init__(self, call: Call, run: Callable[[Array, Ids], Array]) -> None:
        self.flow: Flow = call.recorder.flow
        self.run, self.sources, self.input_size = run, call.sources, len(call.sources)
        unknown = [n for n in self.flow.nodes if n.kind == Kind.OPAQUE and n.detail.value is None]
        self.unknown = np.concatenate([self.sources[:0], *(node.ids for node in unknown)])
        # Of a long run, only the last states and the outputs show.
        results = [
            call.outputs,
            *(call.carried or ())[1:],
            *(x for n in unknown for x in n.operands),
        ]
        self.results = np.unique(np.concatenate(results))
        trial = np.full((1, self.input_size), 0.5)
        try:
            with np.errstate(all="ignore"):
                both = self.output(trial, trial) + self._theirs(trial, self.results)
        except Exception as error:  # runtimes raise classes of their own
            raise Unmodelled(f"its runtime fails on it ({error!s:.160})") from None
        self.results = self.results[np.isfinite(both[0])]

    def _theirs(self, given: Array, ids: Ids) -> Array:
        values, rows = np.zeros(self.flow.size), np.empty((len(given), len(ids)))
        for row, numbers in zip(rows, given, strict=True):
            values[self.sources] = numbers
            row[:] = self.run(values, ids) if len(ids) else ()
        return rows

    def step(self, x: Array, u: Array) -> Array:
        return x

    def output(self, x: Array, u: Array) -> Array:
        given, ids = (
            np.hstack([u, self._theirs(u, self.unknown)]),
            np.append(self.sources, self.unknown),
        )
        parts = np.array_split(given, 1 + len(given) * self.flow.size // _ENTRIES_AT_ONCE)
        return np.vstack([self.flow.evaluate(ids, part)[:, self.results] for part in parts])

    def beside(self, starts: Array, inputs: Array) -> tuple[None, Array]:
        return None, self._theirs(inputs[0], self.results)[None]
