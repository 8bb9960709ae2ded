"""What there is to check in a file or a live model."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rnnstab.box import Box
from rnnstab.budget import Budget, Stopwatch
from rnnstab.checking.composite import Parts, Question, decide_whole, withheld
from rnnstab.checking.unmeasured import BlockReport
from rnnstab.data import Data
from rnnstab.errors import InputError, WrongFrame
from rnnstab.formats import loading
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.whole import Unanswered, Whole
from rnnstab.formats.streams import load_stream, runtime_of
from rnnstab.graphs.assembly import cell_of
from rnnstab.graphs.flow import Unmodelled
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.running.streams import Stream

_KEPT = ("sample_rate", "input_range", "range_origin")
_NODE_SECONDS = 8e-6  # to work out one operation of a flow in NumPy


@dataclass(frozen=True, eq=False)
class Composite:
    """A model that is no network. It is measured as a `stream`, if anything can run it.

    `whole` is its wiring. If that could not be read, `cause` says why, and `blocks` are all that
    is known of it.
    """

    origin: str
    whole: Whole | None
    stream: Stream | None
    cause: str = ""
    blocks: dict[str, Network] = dataclasses.field(default_factory=dict)

    @property
    def input_size(self) -> int | None:
        if self.stream is not None:
            return self.stream.as_run.input_size
        return None if self.whole is None else len(self.whole.wiring.inputs)

    @property
    def window(self) -> int | None:
        return None if self.whole is None else self.whole.window

    @property
    def input_range(self) -> Box:
        return Box.of((self.whole.settings if self.whole else {}).get("input_range") or (-1, 1))

    def decide(
        self,
        box: Box,
        rest_input: Array,
        data: Array | None,
        seed: int,
        tell: Callable[[str], None],
        budget: Budget,
    ) -> Parts:
        question = Question(box, rest_input, data, seed, tell)
        if self.whole is None:
            return withheld(question, self.cause, self.blocks, budget)
        return decide_whole(self.whole, question, budget)

    def report(
        self, input: Any, input_range: Any, budget: Budget, seed: int, tell: Callable[[str], None]
    ) -> BlockReport:
        """The check of a model that nothing can run."""
        watch, box = Stopwatch(), self.input_range if input_range is None else Box.of(input_range)
        box = box if input is None else Box(input, input)
        box = box if self.input_size is None else box.for_channels(self.input_size)
        parts = self.decide(box, box.nearest_zero, None, seed, tell, budget)
        notes = [f"Read from {self.origin}. It cannot be run step by step, so nothing is measured."]
        notes += self.whole.notes if self.whole else []
        afresh = self.window is not None or bool(self.whole and self.whole.traits.afresh)
        return BlockReport(parts, self.window, afresh, tuple(notes), watch.seconds)


def open_subjects(
    source: Any, data: Data | None, **keywords: Any
) -> dict[str, Network | Composite]:
    """The whole model, where its wiring is known. Otherwise, or with `layer=`, each block."""
    width, rate = (data.width, data.sound_rate) if data is not None else (None, None)
    options = Options(**keywords, data_width=width, data_rate=rate)
    is_file = isinstance(source, str | os.PathLike)
    runtime = runtime_of(Path(source)) if is_file else None

    def streamed() -> Stream:
        return load_stream(
            source, state=options.state, set=options.set, width=width, sample_rate=rate
        )

    if runtime == "tflite":
        cause = "the equations of a TFLite model are not read"
        return {loading.WHOLE: Composite("a TFLite model", None, streamed(), cause)}
    with loading.opened(source, options) as model:
        if model.whole is None or options.layer is not None:
            return dict(loading.blocks_of(model, options))
        return {loading.WHOLE: _whole(model, options, streamed if runtime else None)}


def open_subject(source: Any, data: Data | None, **keywords: Any) -> Network | Composite:
    subjects = open_subjects(source, data, **keywords)
    if len(subjects) > 1:
        raise loading.several_blocks(list(subjects))
    return next(iter(subjects.values()))


def provable(path: Path, **keywords: Any) -> Iterator[tuple[str, Network, bool]]:
    """Each network that a proof could be about, and whether it is one block of several things."""
    options = Options(**keywords)
    with loading.opened(path, options) as model:
        whole, alone = None, model.whole is not None and options.layer is None
        with contextlib.suppress(Unmodelled):
            if model.whole is not None and alone:
                whole = model.whole()
                yield loading.WHOLE, loading.network_of(model, whole, options), False
        found = dict(loading.blocks_of(model, options)) if model.blocks else {}
        for layer in whole.wiring.layers if whole else ():
            if whole and layer.is_loop and not layer.obstacles:
                found.setdefault(layer.name, cell_of(whole.wiring, layer).network)
        if not found and whole is None:
            loading.whole_or_block(model, options)  # raises with the cause
        for name, net in found.items():
            yield name, loading.taken_alone(net) if alone else net, alone or len(found) > 1


def _whole(
    model: Model, options: Options, streamed: Callable[[], Stream] | None
) -> Network | Composite:
    assert model.whole is not None
    whole, stream, cause = None, None, ""
    try:
        whole = model.whole()
        if not whole.backwards:
            return loading.network_of(model, whole, options)
    except Unanswered as error:
        raise InputError(f"{error}.") from None
    except Unmodelled as error:
        cause = str(error)
    if streamed is not None and (whole is None or whole.wiring.origins is None):
        try:
            stream = streamed()
        except InputError as error:
            if whole is not None or not model.blocks or isinstance(error, WrongFrame):
                raise
        stream = stream if stream is not None and stream.as_run.state_size else None
    if whole is None and stream is not None and options.data_width != stream.as_run.input_size:
        options.data_width = stream.as_run.input_size  # the file leaves its frame's length open
        return _whole(model, options, streamed)
    if whole is not None:
        return Composite(model.origin, whole, stream or _as_stream(whole))
    if stream is None and not model.blocks:
        raise loading.no_recurrence(cause)
    return Composite(model.origin, None, stream, cause, loading.blocks_of(model, options))


def _as_stream(whole: Whole) -> Stream | None:
    wiring = whole.wiring
    if whole.backwards or wiring.outputs is None or not wiring.can_run:
        return None
    ids, size = np.append(wiring.following, wiring.outputs), len(wiring.states)

    def step(u: Array, state: Array) -> tuple[Array, Array]:
        values = np.zeros(wiring.flow.size)
        values[wiring.inputs], values[wiring.states] = u, state
        found = wiring.run(values, ids)
        return found[size:], found[:size]

    own = {name: whole.settings[name] for name in _KEPT if name in whole.settings}
    rest = Box.of(own.get("input_range") or (-1, 1)).for_channels(len(wiring.inputs)).nearest_zero
    seconds = _NODE_SECONDS * len(wiring.flow.nodes)
    own |= {"notes": tuple(whole.notes), "traits": whole.traits}
    return Stream(step, wiring.reset_state, rest, step_seconds=seconds, **own)
