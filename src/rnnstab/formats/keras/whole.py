"""A Sequential or functional Keras model, from its inputs to its outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rnnstab.formats.common import stepwise
from rnnstab.formats.common.blocks import MASKED, OPEN_INPUTS, OWN_LAYERS, OWN_START, left_out
from rnnstab.formats.common.files import listing
from rnnstab.formats.common.stepwise import Channels, Stepwise, rearranging
from rnnstab.formats.common.whole import LATE_START, FedBack, Whole
from rnnstab.formats.keras import calls
from rnnstab.formats.keras.calls import Call, Output, found
from rnnstab.formats.keras.graph import Graph
from rnnstab.formats.keras.layers import Entry, class_of, sides_of, unknown_in
from rnnstab.formats.keras.stateless import ONCE, SEQUENCE, Operations, Value
from rnnstab.graphs.flow import Kind, Opaque, Unmodelled
from rnnstab.networks import Traits

REFILLED = "Keras pads its convolutions anew in each call. Here they run on from call to call."
FOREIGN_CODE = ("Lambda", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "TFSMLayer", "Pipeline")
MERGES = {"concat": "Concatenate", "sum": "Add", "mul": "Multiply", "ave": "Average"}


@dataclass
class Reading:
    """The `inputs` (widths by name) and `outputs` that are no state, in the network's order.

    If `exact`, a run from reset gives the model's outputs from its first step on.
    """

    whole: Whole
    inputs: dict[str, int]
    outputs: list[int]
    exact: bool


def shape_of(entry: Entry) -> list[int | None]:
    given = map(entry["config"].get, ("batch_shape", "batch_input_shape", "built_shape"))
    return list(next(filter(None, given), ()))


def resets(entries: list[Entry], length: int | None) -> tuple[int | None, Traits]:
    """Whether layers that are given no state start afresh, and after what window."""
    if any(map(_is_stateful, entries)):
        return None, Traits()
    return length, Traits(afresh=True)


def _is_stateful(entry: Entry) -> bool:
    return any(side["config"].get("stateful") for side in sides_of(entry).values())


def reader_of(model: Entry, graph: Graph) -> Callable[[], Reading] | None:
    """None if the model is no more than its one block, which is then given its window."""
    recurrent = [graph.paths[part.name][-1].entry for part in graph.parts if part.blocks]
    if not graph.is_plain or len(set(map(_is_stateful, recurrent))) > 1:
        return partial(read, model, graph)
    shape = shape_of(calls.inputs_of(model)[0].entry)
    block = graph.blocks[0]
    block.window, traits = resets(recurrent, shape[1] if len(shape) == SEQUENCE else None)
    block.traits = replace(block.traits, afresh=traits.afresh)
    return None


def read(model: Entry, graph: Graph) -> Reading:
    listed, outputs = calls.calls_of(model)
    plan = _Plan(listed, outputs, graph)
    runs: list[_Run] = []

    def record(steps: Stepwise, x: Channels) -> list[Channels]:
        runs.append(_Run(plan, graph, steps, x))
        return runs[-1].outputs()

    whole = stepwise.whole(record, sum(plan.widths.values()))
    run = runs[-1]
    if plan.keeps_state and (reach := run.operations.reach):
        if plan.length is not None and plan.length <= reach:
            raise Unmodelled(
                "its convolutions reach back further than a call, and start afresh in each"
            )
        whole.notes.append(REFILLED)
    recurrent = [call.entry for call in listed if plan.is_recurrent(call)]
    if not plan.carried:
        whole.window, whole.traits = resets(recurrent, plan.length)
    widths = {listed[number].name: width for number, width in plan.widths.items()}
    if len(widths) > 1:
        named = listing(f"{name} ({width})" for name, width in widths.items())
        whole.notes.append(f"The inputs are joined in this order: {named}.")
    used = [graph.named[call.name] for call in listed if call.name in graph.named]
    whole.notes += [*(note for part in used for note in part.notes), *run.notes]
    whole.notes += left_out(run.unknown, ", as unknown")
    whole.notes += [MASKED] * graph.masked + [LATE_START] * run.operations.shifted
    whole.notes = list(dict.fromkeys(whole.notes))
    return Reading(whole, widths, plan.shown, not (run.operations.shifted or plan.cut))


class _Plan:
    """Which of the model's inputs and outputs are data, and which are a state."""

    def __init__(self, listed: list[Call], outputs: list[Output], graph: Graph) -> None:
        self.calls, self.outputs, self.graph = listed, outputs, graph
        self.sources: list[set[int]] = []  # every call that each one depends on
        for call in listed:
            direct = {output.call for output in found([call.args, call.kwargs])}
            self.sources.append(direct.union(*(self.sources[number] for number in direct)))
        self.inputs = [k for k, call in enumerate(listed) if class_of(call.entry) == "InputLayer"]
        self.carried: list[Output] = []  # states that a call takes, and their next values
        self.cut: list[Output] = []  # starts that the model computes
        for number, call in enumerate(listed):
            if self.is_recurrent(call):
                self._refuse_reuse(number)
            for index, start in enumerate(self.starts(call)):
                self._sort_start(number, index, start)
        self.keeps_state = self._keeps_state()
        read = {output.call for call in listed for output in found(self.operands(call))}
        if any(state.call in read for state in self.carried if state.call in self.inputs):
            raise Unmodelled("the state that it is given is read at every step of a call")
        read |= {start.call for start in self.cut}
        self.shapes = {number: self._shape(number) for number in self.inputs if number in read}
        self.widths = {k: (s[-1] if len(s) <= SEQUENCE else 0) or 1 for k, s in self.shapes.items()}
        lengths = {shape[1] for shape in self.shapes.values() if len(shape) >= SEQUENCE}
        self.length = lengths.pop() if len(lengths) == 1 else None
        data = [k for k, output in enumerate(outputs) if output not in self.carried]
        self.shown = data or [0]

    def is_recurrent(self, call: Call) -> bool:
        return call.name in self.graph.named and bool(self.graph.named[call.name].blocks)

    def follows_steps(self, call: Call) -> bool:
        """Whether the call depends on a sequence that may have several steps."""
        direct = {output.call for output in found(call.args)}
        before = direct.union(*(self.sources[number] for number in direct))
        shapes = (shape for number, shape in self.shapes.items() if number in before)
        return any(len(shape) >= SEQUENCE and shape[1] != 1 for shape in shapes)

    def operands(self, call: Call) -> list[Any]:
        """The arguments in order, less masks and initial states."""
        if self.is_recurrent(call):
            return list(found([call.args, call.kwargs.get("sequences")]))[:1]
        named = {key: value for key, value in call.kwargs.items() if "mask" not in key}
        plain = ("training", "name")
        return call.args + [v for k, v in named.items() if k not in plain and v is not None]

    def starts(self, call: Call) -> list[Output]:
        if not self.is_recurrent(call):
            return []
        return list(found([call.args, call.kwargs.get("initial_state")]))[1:]

    def _keeps_state(self) -> bool:
        """Whether the recurrent layers go on from call to call. Some may not while others do."""
        returned = {state.call for state in self.carried}
        kept = {
            _is_stateful(call.entry) or number in returned: call.name
            for number, call in enumerate(self.calls)
            if self.is_recurrent(call)
        }
        if len(kept) > 1:
            raise Unmodelled(
                f"{kept[False]} starts afresh in every call, while {kept[True]} carries its state"
            )
        return True in kept

    def _refuse_reuse(self, number: int) -> None:
        name, entry = self.calls[number][:2]
        if any(self.calls[k].name == name for k in self.sources[number]):
            raise FedBack(
                f"{name} is called again on what it gave, in a loop that does not run along the "
                f"input sequence (if that feeds its output back, add --layer {name} --feedback)"
            )
        if entry["config"].get("stateful") and any(c.name == name for c in self.calls[:number]):
            raise Unmodelled(f"several calls of {name} share one state")

    def _sort_start(self, number: int, index: int, start: Output) -> None:
        call, before = self.calls[number], self.sources[start.call] | {start.call}
        state = Output(number, 1 + index)
        if start.call in self.inputs and state in self.outputs:
            self.carried += [start, state]
            return
        given = [k for k in self.inputs if k in before and len(self._shape(k)) == ONCE]
        if given and (call.entry["config"].get("return_state") or len(self.outputs) > 1):
            raise Unmodelled(
                f"the state of {call.name} may go from one call to the next through other layers"
            )
        self.cut.append(start)

    def _shape(self, number: int) -> list[int | None]:
        shape = shape_of(self.calls[number].entry)
        if len(shape) < ONCE:
            raise Unmodelled("its config does not give the shape of its input")
        readers = [call for call in self.calls if Output(number) in found(call.args)]
        target: Any = (
            readers[0].entry["config"].get("target_shape", ()) if len(readers) == 1 else ()
        )
        if len(target) == 2 and target[1] > 0 and shape[-1] and len(shape) == ONCE:
            return [None, shape[-1] // target[1], target[1]]  # a sequence, given flat
        if readers and all(class_of(call.entry) == "Embedding" for call in readers):
            return [None, shape[1], 1]
        return shape


@dataclass
class _Run:
    """One recording of the model. `unknown` names the layers of which nothing is known."""

    plan: _Plan
    graph: Graph
    model: Stepwise
    inputs: Channels
    results: dict[int, list[Value]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        plan, first = self.plan, 0
        self.operations = Operations(self.model, self.graph.reader, plan.length)
        for number, width in plan.widths.items():
            x, shape = Channels(self.inputs.rows[:, first : first + width]), plan.shapes[number]
            first += width
            if len(shape) > SEQUENCE or shape[-1] is None:
                value = Value(self.model.opaque(rearranging("an input of more axes"), x), None)
            else:
                value = Value(x, len(shape))
            self.results[number] = [value]
        for number, call in enumerate(plan.calls):
            if number not in plan.inputs:
                self.model.named(call.name)
                self.results[number] = self._called(call, self._values(plan.operands(call)))

    def outputs(self) -> list[Channels]:
        shown = self._values([self.plan.outputs[k] for k in self.plan.shown])
        if len(self.plan.widths) > 1 and len(shown) > 1:
            self.notes.append(OPEN_INPUTS)
        if not self.plan.cut:
            return [value.channels for value in shown]
        # Runs from reset are not the model's, so they have no output; but every layer stays in.
        self.notes.append(OWN_START)
        everything = (value.channels for value in (*shown, *self._values(self.plan.cut)))
        return [self.model.opaque(Opaque("a computed initial state"), *everything)]

    def _values(self, nest: Any) -> Any:
        if isinstance(nest, Output):
            results = self.results[nest.call]
            return results[min(nest.index, len(results) - 1)]  # an unknown layer's are all alike
        if isinstance(nest, Mapping):
            return {name: self._values(item) for name, item in nest.items()}
        return list(map(self._values, nest)) if isinstance(nest, list) else nest

    def _called(self, call: Call, args: list[Any]) -> list[Value]:
        part, values, name = (
            self.graph.named[call.name],
            list(found(args, Value)),
            class_of(call.entry),
        )
        if part.blocks:
            return self._recurrent(call, values[0])
        if not values:
            raise Unmodelled(f"{call.name} takes nothing from the model's inputs")
        if name == "Cumsum" and not values[0].is_last(call.entry["config"].get("axis")):
            raise Unmodelled(f"{call.name} sums along the sequence, a loop that is not modelled")
        to_steps = name == "Reshape" and len(call.entry["config"].get("target_shape", ())) > 1
        if to_steps and values[0].rank == ONCE and self.plan.follows_steps(call):
            # What is known only when the input has ended is no sequence that runs beside it.
            return [Value(self.model.opaque(rearranging(name), values[0].channels), None)]
        if part.steps is not None and len(values) == 1:
            x = self.model.through(part.steps, values[0].channels)
            if part.softmax and not values[0].is_last(call.entry["config"].get("axis", -1)):
                x = self.model.opaque(Opaque("Softmax over time", lambda *_: (0.0, 1.0)), x)
            elif part.softmax:
                x = self.model.softmax(x)
            return [values[0].holding(x)]
        arrays = partial(self.graph.arrays, call.name)
        # Of a layer with an unknown activation, the rest is known.
        as_configured = part.unknown in ("", unknown_in(call.entry))
        if as_configured and (result := self.operations.apply(call.entry, arrays, args)):
            cause = self.model.recorder.flow.owners(result.channels.rows[-1])[-1]
            self.unknown += [part.label] * (cause.kind == Kind.OPAQUE and bool(part.unknown))
            return [result]
        self.unknown.append(part.label)
        # An `.h5` file does not mark the classes that are not Keras's own.
        unmarked = "module" not in call.entry and name != "TFOpLambda"
        if "custom " in part.unknown or name in FOREIGN_CODE or unmarked:
            self.notes.append(OWN_LAYERS)
        return [self.operations.unknown(part.label, values)]

    def _recurrent(self, call: Call, x: Value) -> list[Value]:
        """The layer's output or outputs, and then its states."""
        entry, blocks = call.entry, self.graph.named[call.name].blocks
        across = class_of(entry) == "TimeDistributed" or entry["config"].get("time_major")
        if across:
            x = Value(self.model.opaque(rearranging("a turn to another axis"), x.channels))
        outputs, states = [], []
        for side, block in zip(sides_of(entry).values(), blocks, strict=True):
            backwards = bool(side["config"].get("go_backwards")) != x.turned
            y, parts = self.model.recur(block, x.channels, backwards=backwards)
            if side["config"].get("return_sequences"):
                outputs.append(Value(y, SEQUENCE, x.turned if blocks[1:] else backwards, x.ahead))
            else:
                outputs.append(Value(y, ONCE))
            states += [Value(part, ONCE) for part in parts]
        mode = entry["config"].get("merge_mode", "concat")
        if len(outputs) > 1 and mode in MERGES:
            merge = {"class_name": MERGES[mode], "config": {}}
            outputs = [self.operations.apply(merge, list, [outputs]) or outputs[0]]
        if across:
            known = rearranging("a turn to another axis")
            outputs = [Value(self.model.opaque(known, *(y.channels for y in outputs)), None)]
        return outputs + states
