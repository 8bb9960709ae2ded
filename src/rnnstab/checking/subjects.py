"""Where the check of a stream starts differently from that of a network."""

from typing import Any

import numpy as np

from rnnstab.arguments import input_box
from rnnstab.box import Box
from rnnstab.data import Data
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.phrases import at_least, at_most
from rnnstab.proofs import Status
from rnnstab.running.long_runs import Model
from rnnstab.running.streams import FlatStream, Stream
from rnnstab.search import Verdict


def flattened(stream: Stream, data: Data | None) -> FlatStream:
    """The stream as it is measured. Where it leaves its frame's length open, the data tells it."""
    flat = (stream if data is None else stream.taking(data.width)).as_run
    if not flat.state_size:
        raise InputError(
            "This model carries no state from one call to the next, so it has nothing to forget. "
            "If an output should go back to an input, say so with --state IN=OUT."
        )
    return flat


def inputs_of(model: Model, input: Any, input_range: Any, rest_input: Any) -> tuple[Box, Array]:
    """The box of inputs, and the input at rest: a stream's own, else the one nearest zero."""
    if not isinstance(model, FlatStream):
        box = input_box(model, input, input_range)
        return box, box.nearest_zero if rest_input is None else input_box(model, rest_input).low
    if input is not None:
        input_range = Box(*[model.as_inputs(np.ravel(input))] * 2)
    box = Box.of(model.input_range if input_range is None else input_range)
    box = box.for_channels(model.input_size)
    if rest_input is not None:
        return box, model.as_inputs(np.ravel(rest_input))
    return box, np.clip(model.rest_input, box.low, box.high)


def with_data(model: Model, box: Box, samples: Array) -> Box:
    """A stream that knows no range of its own takes the data's, with room for the rest input."""
    if not isinstance(model, FlatStream) or model.stream.input_range is not None:
        return box
    seen = [float(samples.min()), float(samples.max()), *model.rest_input.tolist()]
    low, high = min(seen), max(seen)
    return Box(float(at_least(low, 2)), float(at_most(high, 2))).for_channels(model.input_size)


def unproved(box: Box) -> Verdict:
    reason = "a stream can only be run, and a proof needs its equations, so all is measured"
    return Verdict(Status.UNDECIDED, box, "measurement", reason)
