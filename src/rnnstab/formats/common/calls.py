"""A runtime's call as a `Stream`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rnnstab.errors import InputError, WrongFrame
from rnnstab.formats.common import files
from rnnstab.formats.common.ports import Signature
from rnnstab.phrases import counted
from rnnstab.running.streams import Stream

# From the inputs by name to the other outputs, and then the new states, in the signature's order.
Call = Callable[[dict[str, Any]], Sequence[Any]]

_FRAME_CURE = (
    "Give --data with a row for each call, or a sound file with --frame and --hop (in Python, "
    "width= of load_stream)"
)


def call_stream(
    call: Call,
    signature: Signature,
    width: int | None,
    *,
    step_seconds: float,
    said: Callable[[Exception], str],
    origin: str,
    start: Mapping[str, Any] | None = None,
    precision: float | None = None,
) -> Stream:
    """The stream of a model that takes `width` numbers a call. A few calls confirm its states.

    Its input is the data inputs, flattened and joined; its state is a dict by input name, which
    is zero at reset but for what is in `start`.
    """
    framed = signature.frame
    shapes = signature.data_shapes(width)
    sizes = [int(np.prod(shape)) for shape in shapes.values()]
    ends = np.cumsum([0, *sizes]).tolist()
    data = [
        (port.name, slice(*ends[k : k + 2]), shapes[port.name], port.dtype)
        for k, port in enumerate(signature.data)
    ]
    if len(data) == 1:  # a frame of any length passes
        shape = data[0][2] if framed is None else (*data[0][2][:-1], -1)
        data = [(data[0][0], slice(None), shape, data[0][3])]
    held = {port.name: np.zeros(port.least_shape, port.dtype) for port in signature.starts}
    held |= signature.constants
    reset = {pair.input.name: np.zeros(pair.shape, pair.input.dtype) for pair in signature.states}
    reset |= start or {}
    count = len(signature.outputs)
    carried = [(name, count + k) for k, name in enumerate(reset)]
    reshaped = [pair for pair in signature.states if len(pair.output.shape) != len(pair.shape)]
    shown = count or len(reset)  # with no other output, the state is the output
    cure = _FRAME_CURE if framed else "Check --state and --set"

    def steps(rows: Any, state: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        feeds, length = held | state, len(rows)
        kept: list[list[Any]] = [[] for _ in range(shown)]
        try:
            columns = [
                (name, np.ascontiguousarray(rows[:, span], dtype).reshape(length, *shape))
                for name, span, shape, dtype in data
            ]
            keepers = list(enumerate(values.append for values in kept))
            for k in range(length):
                for name, column in columns:
                    feeds[name] = column[k, ...]
                results = call(feeds)
                for name, place in carried:
                    feeds[name] = results[place]
                for pair in reshaped:
                    feeds[pair.input.name] = feeds[pair.input.name].reshape(pair.shape)
                for place, keep in keepers:
                    keep(results[place])
            outputs = np.hstack([np.array(values).reshape(length, -1) for values in kept])
        except Exception as error:  # runtimes' errors share no narrower class
            raise (WrongFrame if framed else InputError)(
                f"The model does not run on {counted(rows.shape[1], 'number')} a call "
                f"({said(error)}). {cure}."
            ) from None
        return outputs, {name: feeds[name] for name in reset}

    def step(u: Any, state: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        outputs, after = steps(np.asarray(u).reshape(1, -1), state)
        return outputs[0], after

    def resized(width: int) -> Stream:
        return call_stream(
            call,
            signature,
            width,
            step_seconds=step_seconds,
            said=said,
            origin=origin,
            start=start,
            precision=precision,
        )

    kind = np.result_type(np.float32, *(port.dtype for port in signature.data))
    rest = np.zeros(ends[-1], kind)
    stream = Stream(
        step,
        reset,
        rest,
        notes=(*_notes(signature, origin), *signature.notes),
        step_seconds=step_seconds,
        precision=precision,
        steps=steps,
        resized=resized if framed else None,
        input_sizes=dict(zip(shapes, sizes, strict=True)),
    )
    if width is not None or not framed:  # otherwise the data has yet to tell the frame's length
        _confirm(signature, step(rest, reset)[1])
    return stream


def nominal_seconds(operations: int, weights: int) -> float:
    """What a call costs, from the model's size alone, so that runs are planned alike everywhere."""
    return 1.5e-5 + 1.2e-6 * operations + 1.5e-10 * weights


def _confirm(signature: Signature, after: dict[str, Any]) -> None:
    for pair in signature.states:
        if (shape := after[pair.input.name].shape) != pair.shape:
            raise InputError(
                f"its output {pair.output.name:.60} came out with shape {shape}, so it cannot be "
                f"fed back to {pair.input}. Pair the states with --state IN=OUT, or export the "
                "model with states of a fixed size."
            )


def _notes(signature: Signature, origin: str) -> list[str]:
    pairs = (f"{pair.output.name} to {pair.input.name}" for pair in signature.states)
    carries = f"feeding {files.listing(pairs)}" if signature.states else "with no state"
    notes = [f"Run as {origin}, {carries}."]
    if signature.starts:
        names = files.listing(port.name for port in signature.starts)
        notes.append(f"No output carries on {names}, so every call starts it at zero.")
    return notes
