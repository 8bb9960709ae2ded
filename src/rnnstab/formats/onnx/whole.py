"""An ONNX model as a whole: choose how to call it, and record that call."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.ports import Port, Signature
from rnnstab.formats.common.runtime import FLOAT32, FLOAT64
from rnnstab.formats.common.whole import Call, Unanswered, Whole, of_sequence, of_step
from rnnstab.formats.onnx.cells import Recurrent
from rnnstab.formats.onnx.graph import TYPES, Graph, Unknown
from rnnstab.formats.onnx.recording import Recording
from rnnstab.formats.onnx.session import session
from rnnstab.formats.onnx.signature import signature
from rnnstab.graphs.flow import Ids, Kind, Unmodelled
from rnnstab.graphs.rolling import Uneven
from rnnstab.graphs.tensors import Recorder, Symbols, symbols
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.program.arithmetics import stored_in

Shape: TypeAlias = tuple[int, ...]

_MOST_AXES = 4  # of the first input that are tried as time
_FEW_STEPS = 8  # enough to show what a call does between its steps
_MISFITS = ValueError, IndexError, TypeError, ZeroDivisionError, RecursionError  # of shapes, mostly
_EPSILONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": FLOAT32, "float64": FLOAT64}


def read_whole(graph: Graph, recurrent: Sequence[Recurrent], options: Options) -> Whole:
    """Raises `Unmodelled` if no way of calling the model shows one step that repeats."""
    try:
        ports = signature(graph, options, options.data_rate)
    except InputError as error:
        raise Unanswered(str(error).rstrip(".")) from None
    model, failures = _Model(graph, ports, recurrent, options.data_width), list[Unmodelled]()
    for axis, one_run in model.ways():
        record, length = partial(model.record, axis, one_run), model.shapes[0][axis]
        if length == 1 and model.run_along:
            continue  # one step shows no loop, so it would hide the axis that has one
        before = model.run_along, bool(model.cells)
        try:
            whole = of_sequence(record, length, sees_length=True)
            break
        except Unmodelled as error:
            # The way that got furthest tells the cause best.
            further = (model.run_along, bool(model.cells)) != before
            failures.insert(0 if further else len(failures), error)
    else:
        if not ports.states:
            raise failures[0] if failures else Unmodelled("it takes no sequence and no state")
        whole = of_step(model.record(None, False, Recorder(), 1))
        model.refuse_other_lengths(whole)
    whole.notes += ports.notes
    whole.settings["arithmetics"] = stored_in(*ports.data)
    whole.traits = replace(whole.traits, inputs=_input_sizes(whole, ports.data))
    return whole


def _input_sizes(whole: Whole, ports: Sequence[Port]) -> tuple[tuple[str, int], ...]:
    """Each port with its numbers in one step, in the order in which the wiring takes them."""
    taken = whole.origin(whole.wiring.inputs)
    places = {port.name: np.isin(taken, whole.call.ports[port.name]) for port in ports}
    order = sorted(places, key=lambda name: places[name].argmax())
    return tuple((name, int(places[name].sum())) for name in order if places[name].any())


class _Model:
    """`run_along` tells whether some recording had a cell go from step to step."""

    def __init__(
        self, graph: Graph, ports: Signature, recurrent: Sequence[Recurrent], width: int | None
    ) -> None:
        self.graph, self.ports, self.width, self.run_along = graph, ports, width, False
        self.recurrent = {found.node: found for found in recurrent}
        self.cells: dict[str, Network] = {}
        self.sessions: dict[tuple[str, ...], Any] = {}
        self.named = {value.name: value for value in graph.top}
        self.shapes = [port.shape for port in ports.data]
        if self.shapes[:1] == [()] and recurrent:  # not declared, so go by the first layer
            with contextlib.suppress(InputError, KeyError):
                self.shapes[0] = (None, None, recurrent[0].stored["W"].shape[-1])

    def ways(self) -> Iterator[tuple[int, bool]]:
        """Each axis that may be time, the likeliest first, and whether to cut the batch to one."""
        shape = self.shapes[0] if self.shapes else ()
        axes = sorted(
            range(len(shape)),
            key=lambda k: (shape[k] == 1, k == len(shape) - 1, -(shape[k] or math.inf)),
        )
        for axis in axes[:_MOST_AXES]:
            # A model that carries its state needs a longer call only if it insists on one.
            if self.ports.states and (shape[axis] in (None, 1) or axis == len(shape) - 1):
                continue
            if (
                not self.ports.states
                and len(shape) == 3
                and shape[_batch_axis(axis)] not in (None, 1)
            ):
                yield axis, True
            yield axis, False

    def refuse_other_lengths(self, step: Whole) -> None:
        """One step stands for calls of any length only if nothing else happens between calls."""
        if not (step.wiring.fresh or step.wiring.around(list(self.cells.values()))):
            return
        for axis in (k for k, n in enumerate(self.shapes[0][:-1] if self.shapes else ()) if not n):
            try:
                of_sequence(partial(self.record, axis, False), _FEW_STEPS)
            except Uneven as error:
                raise Unmodelled(
                    f"{error}, so the length of a call matters. Export it with a fixed length"
                ) from None
            except Unmodelled:
                continue  # that axis is not time

    def record(self, axis: int | None, one_run: bool, recorder: Recorder, steps: int) -> Call:
        tensors, inputs = self._data(axis, one_run, recorder, steps)
        pairs, carried = self.ports.states, None
        sizes = [math.prod(pair.shape) for pair in pairs]
        taken = np.asarray(recorder.untimed(sum(sizes)))
        for pair, ids in zip(pairs, np.split(taken, np.cumsum(sizes)), strict=False):
            tensors[pair.input] = symbols(ids.reshape(pair.shape))
        tensors |= {port: np.zeros(port.least_shape, port.dtype) for port in self.ports.starts}
        given = {port.name: tensor for port, tensor in tensors.items()} | dict(self.ports.constants)
        known = {self.named[name]: tensor for name, tensor in given.items()}
        recording = Recording(self.graph, recorder, known, self.recurrent, self.cells)

        def results(ports: Sequence[Port]) -> Ids:
            parts = [recorder.ids(recording.result(self.named[port.name])) for port in ports]
            if not all(part.size for part in parts):
                raise Unmodelled("an output of it is empty")
            return np.concatenate([taken[:0], *(part.ravel() for part in parts)])

        try:
            outputs = results(self.ports.outputs)
            if pairs:
                carried = taken, results([pair.output for pair in pairs])
        except Unmodelled:
            raise
        except (Unknown, *_MISFITS) as error:
            where = recorder.flow.name
            raise Unmodelled(f"{where:.80} cannot be followed ({error!s:.160})") from None
        finally:
            self.run_along |= recorder.has_recurred and self.shapes[0][axis or 0] != 1
        if carried and len(carried[1]) != len(taken):
            raise Unmodelled("the state that it returns is not of the size that it takes")
        # The runtime gets its whole batch, with zeros in the other runs.
        blanks = {}
        for port, tensor in tensors.items():
            shape = list(tensor.shape)
            for k, length in enumerate(port.shape if one_run else ()):
                shape[k] = (length or 1) if shape[k] == 1 else shape[k]
            blanks[port.name] = np.zeros(shape, port.dtype)
        runtime = _Runtime(self._session, given, blanks, recording) if self._runs else None
        named = [*tensors, *self.ports.outputs, *(pair.output for pair in pairs)]
        ports = {p.name: recorder.ids(recording.result(self.named[p.name])) for p in named}
        return Call(recorder, inputs, outputs, carried, runtime, self._precision, ports)

    def _session(self, names: tuple[str, ...]) -> Any:
        extra = tuple(sorted(set(names) - {value.name for value in self.graph.outputs}))
        if extra not in self.sessions:
            self.sessions[extra] = session(self.graph, extra, any_shape=True)
        return self.sessions[extra]

    @cached_property
    def _runs(self) -> bool:
        """False for what ONNX allows and onnxruntime lacks, such as an LSTM in float64."""
        if self.recurrent and any(port.dtype == np.float64 for port in self.ports.data):
            return False  # it would open such a model, and fail only when run
        with contextlib.suppress(InputError):
            return self._session(()) is not None
        return False

    @cached_property
    def _precision(self) -> float:
        stored = {TYPES[t.data_type][0] for t in self.graph.tensors() if t.data_type in TYPES}
        names = stored | {port.dtype.name for port in self.ports.data}
        return max((_EPSILONS[name] for name in names & _EPSILONS.keys()), default=FLOAT32)

    def _data(
        self, axis: int | None, one_run: bool, recorder: Recorder, steps: int
    ) -> tuple[dict[Port, Any], list[Ids]]:
        """Inputs with the first one's rank and length are sequences. The others are given once."""
        least, first = self.ports.data_shapes(self.width), self.shapes[0] if self.shapes else ()
        shapes, timed = [], []
        for port, declared in zip(self.ports.data, self.shapes, strict=True):
            shape = list(least[port.name] or (length or 1 for length in declared))
            timed.append(
                axis is not None and len(declared) == len(first) and declared[axis] == first[axis]
            )
            if axis is not None and one_run and shape:
                shape[_batch_axis(axis) if timed[-1] else 0] = 1
            if axis is not None and timed[-1]:
                del shape[axis]
            shapes.append(list(files.check_shape(shape)))
        widths = [
            math.prod(shape) * is_timed for shape, is_timed in zip(shapes, timed, strict=True)
        ]
        sequence = recorder.sequence(steps, sum(widths)) if any(timed) else symbols([[]])
        tensors, inputs = {}, []
        for port, shape, rows in zip(
            self.ports.data, shapes, np.split(sequence, np.cumsum(widths), 1), strict=False
        ):
            if rows.size and axis is not None:
                tensors[port] = symbols(np.moveaxis(rows.reshape(steps, *shape), 0, axis))
            else:
                tensors[port] = recorder.untimed(*shape)
            inputs.append(np.asarray(rows if rows.size else tensors[port].reshape(1, -1)))
        return tensors, inputs


def _batch_axis(time_axis: int) -> int:
    return 1 if time_axis == 0 else 0


def _first_run(result: Any, shape: Shape) -> Any:
    """The part that was recorded, flat. Only an axis of one run may be longer in the result."""
    if any(ours not in (1, theirs) for ours, theirs in zip(shape, result.shape, strict=True)):
        raise ValueError(f"it gives the shape {result.shape}, not {shape}")
    return np.ravel(result[*map(slice, shape)])


class _Runtime:
    """onnxruntime, as a function from values at the ids of the sources to those at other ids."""

    def __init__(
        self,
        sessions: Callable[[tuple[str, ...]], Any],
        given: Mapping[str, Any],
        blanks: Mapping[str, Any],
        recording: Recording,
    ) -> None:
        self.sessions, self.given, self.blanks = sessions, given, blanks
        self.flow, graph, known = recording.recorder.flow, recording.graph, recording.known
        shown = [value for value in (*graph.outputs, *graph.top) if value.node]
        self.tensors = {v.name: known[v] for v in shown if isinstance(known.get(v), Symbols)}
        self.plans: dict[bytes, tuple[tuple[str, ...], Ids]] = {}

    def _plan(self, ids: Ids) -> tuple[tuple[str, ...], Ids]:
        """Tensors that hold these entries, and the place of each among them all; -1 for none."""
        missing, names = np.zeros(self.flow.size, bool), []
        missing[ids] = True
        places, total = np.full(self.flow.size, -1), 0
        for name, tensor in self.tensors.items():
            if missing[entries := np.asarray(tensor).ravel()].any():
                missing[entries], places[entries] = False, total + np.arange(len(entries))
                names.append(name)
                total += len(entries)
        return tuple(names), places[ids]

    def __call__(self, values: Array, ids: Ids) -> Array:
        if (key := ids.tobytes()) not in self.plans:
            self.plans[key] = self._plan(ids)
        names, places = self.plans[key]
        feed = dict(self.given)
        for name, x in self.given.items():
            if isinstance(x, Symbols):
                feed[name] = self.blanks[name].copy()
                feed[name][*map(slice, x.shape)] = values[np.asarray(x)]
        results = self.sessions(names).run(list(names), feed) if names else []
        shapes = (self.tensors[name].shape for name in names)
        own = [_first_run(y, shape) for y, shape in zip(results, shapes, strict=True)]
        found: Array = np.concatenate([*own, [np.nan]])[places]
        sources = [node.index for node in self.flow.owners(ids) if node.kind == Kind.SOURCE]
        return np.where(np.isin(self.flow.owner(ids), sources), values[ids], found)
