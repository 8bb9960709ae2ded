"""A runtime's inputs and outputs, sorted into data, carried states and constants."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import BY_SHAPE, OPEN_INPUTS
from rnnstab.formats.common.options import Options

# Words that say only which side of a call a tensor is on, as in h_in and new_h.
SIDES = {"in", "input", "out", "output", "new", "next", "prev", "previous", "last", "old", "past"}
SIDES |= {"present", "init", "initial", "final", "updated", "n", "serving", "default"}
STATE_NAME = re.compile(r"state|hidden|cache|memory|carry|buffer|^(h|c|hx|cx|hc|cell|mem)[\dnt]*$")
EARLIER = {"prev", "previous", "last", "past", "old"}
RATE_NAME = re.compile(r"sr|fs|sampl(e|ing)(rate|freq(uency)?)(hz)?")


@dataclass(frozen=True)
class Port:
    """An input or output of a model. None in `shape` marks an axis of any length.

    `slots` name the recurrent states that the graph shows it to start or to end, and `sources`
    the inputs that an output depends on, where that is known.
    """

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    slots: frozenset[object] = frozenset()
    sources: frozenset[str] | None = None
    is_data: bool = False  # whatever its name suggests

    @property
    def real(self) -> bool:
        return self.dtype.kind not in "iub"

    @property
    def least_shape(self) -> tuple[int, ...]:
        """The shape with each free axis at 1: one run, one step."""
        return tuple(1 if length is None else length for length in self.shape)

    @property
    def least_size(self) -> int:
        return math.prod(self.least_shape)

    def __str__(self) -> str:
        lengths = ", ".join("any" if length is None else str(length) for length in self.shape)
        return f"{self.name:.60} ({lengths})"


class Pair(NamedTuple):
    """A state: what comes out at `output` goes in at `input` on the next call."""

    input: Port
    output: Port

    @property
    def shape(self) -> tuple[int, ...]:
        ours, theirs = self.input.shape, self.output.shape
        if len(ours) != len(theirs):
            return self.input.least_shape
        return tuple(a or b or 1 for a, b in zip(ours, theirs, strict=True))


@dataclass(frozen=True)
class Signature:
    """How a model is called. Everything is in file order.

    `starts` are initial states that no output carries on. They are held at zero.
    """

    data: tuple[Port, ...]
    states: tuple[Pair, ...]
    outputs: tuple[Port, ...]
    constants: Mapping[str, np.ndarray]
    starts: tuple[Port, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def frame(self) -> Port | None:
        """The one data input whose last axis has any length, if there is one."""
        framed = [port for port in self.data if port.shape[-1:] == (None,)]
        return framed[0] if len(framed) == 1 else None

    def data_shapes(self, width: int | None = None) -> dict[str, tuple[int, ...]]:
        """The data's shapes in one call. Free axes are 1, but for a frame that fills `width`."""
        shapes = {port.name: port.least_shape for port in self.data}
        if width is not None and (port := self.frame) is not None:
            others = sum(other.least_size for other in self.data if other is not port)
            length, left = divmod(width - others, port.least_size)
            if length > 0 and not left:
                shapes[port.name] = (*port.least_shape[:-1], length)
        return shapes


def sort_ports(
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    options: Options,
    sample_rate: float | None = None,
) -> Signature:
    """Sort the ports, or ask for all that the file leaves open. `sample_rate` is the sound's."""
    constants = {name: _constant(_named(inputs, name, "--set"), value)
                 for name, value in (options.set or {}).items()}  # fmt: skip
    free = [port for port in inputs if port.name not in constants]
    if free and _is_the_only_data(free, outputs):
        free[0] = replace(free[0], is_data=True)
    notes: list[str] = []
    pairs, question = _pairs(free, outputs, options.state, notes)
    free = [port for port in free if all(port is not pair.input for pair in pairs)]
    questions = [question] if question else []
    data: list[Port] = []
    starts: list[Port] = []
    for port in free:
        is_rate = port.least_size == 1 and RATE_NAME.fullmatch("".join(_words(port.name)))
        if is_rate and sample_rate is not None:
            constants[port.name] = _constant(port, sample_rate)
            notes.append(f"The input {port.name} is set to the sound's rate, {sample_rate:g} Hz.")
        elif is_rate or not port.real:
            example = "16000" if is_rate else "VALUE"
            questions.append(f"the input {port} needs a value: add --set {port.name:.60}={example}")
        else:
            (starts if port.slots else data).append(port)
    if questions:
        raise InputError(f"{'; and '.join(questions)} (state= and set= in Python).")
    order = {port.name: index for index, port in enumerate(inputs)}
    return Signature(
        data=tuple(data),
        states=tuple(sorted(pairs, key=lambda pair: order[pair.input.name])),
        outputs=tuple(port for port in outputs if all(port is not pair.output for pair in pairs)),
        constants=constants,
        starts=tuple(starts),
        notes=tuple(notes),
    )


def _named(ports: Sequence[Port], name: str, option: str, side: str = "input") -> Port:
    for port in ports:
        if port.name == name:
            return port
    raise InputError(
        f"{option}: it has no {side} {name!r:.60}. "
        f"Choose from {files.listing(port.name for port in ports)}."
    )


def _constant(port: Port, value: Any) -> np.ndarray:
    numbers = np.ravel(value)
    if numbers.size not in (1, port.least_size):
        raise InputError(f"--set: {port} takes one number or {port.least_size}.")
    with np.errstate(all="ignore"):
        typed = numbers.astype(port.dtype)
    if not (np.isfinite(typed).all() if port.real else np.array_equal(typed, numbers)):
        raise InputError(f"--set: {port.name:.60} holds {port.dtype}, so it cannot be {value}.")
    return np.resize(typed, port.least_shape)


def _is_the_only_data(inputs: Sequence[Port], outputs: Sequence[Port]) -> bool:
    """Whether the first input is data with a state's name, as a plant's state or a buffer is."""
    first = inputs[0]
    returned = any(_share_a_name(Pair(first, output)) for output in outputs)
    if first.slots or (returned and _stem(first.name) != "buffer"):
        return False
    return all(map(_like_a_state, inputs))


def _pairs(
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    given: Mapping[str, str] | None,
    notes: list[str],
) -> tuple[list[Pair], str]:
    """The states, by the strongest evidence first, and a question if some stay in doubt.

    What is taken for granted is added to `notes`.
    """
    pairs = []
    for source, target in (given or {}).items():
        pair = Pair(_named(inputs, source, "--state"), _named(outputs, target, "--state", "output"))
        if not _fits(pair):
            raise InputError(f"--state: {pair.output} does not fit {pair.input}. Pair it again.")
        pairs.append(pair)
    if given is not None and not given:
        return [], ""
    first = inputs[0] if inputs else None

    def left() -> tuple[list[Port], list[Port], list[Pair]]:
        taken = {id(port) for pair in pairs for port in pair}
        ins, outs = ([p for p in ports if id(p) not in taken] for ports in (inputs, outputs))
        every = (Pair(source, target) for source in ins for target in outs)
        # A sequence model may take an initial state, and give out nothing but its readout.
        kept = (p for p in every if len(outs) > 1 or not p.input.slots or _both_like_states(p))
        return ins, outs, [pair for pair in kept if _fits(pair) and _depends(pair)]

    for evidence in (_share_a_slot, _share_a_name, _both_like_states, _input_like_a_state):
        pairs += _unique([pair for pair in left()[2] if evidence(pair)])
    if given is None:
        # Shape alone pairs nothing with the first input, and leaves some data and some output.
        ins, outs, possible = left()
        alone = [pair for pair in _unique(possible) if pair.input is not first and pair.input.real]
        alone = [pair for pair in alone if pair.input.least_size > 1]  # a knob fits any score
        if 0 < len(alone) < min(len(ins), len(outs)):
            pairs += alone
            notes.append(BY_SHAPE)

    ins, outs, possible = left()
    doubtful = [
        pair
        for pair in possible
        if _input_like_a_state(pair)
        or (given is None and pair.input.real and len(ins) > 1 and (not pairs or len(outs) > 1))
    ]
    data = next((port for port in ins if not port.slots), None)
    # An output of a start's shape may be its next value, or only a readout after many steps.
    ends = [Pair(a, b) for a in ins for b in outs if a.slots and a.shape == b.shape]
    is_one_step = data is not None and not _long_axes(data.shape[:-1])
    hinted = _hinted(possible, data) + ends * is_one_step if given is None else []
    if hinted or any(pair.input is not first or _input_like_a_state(pair) for pair in doubtful):
        doubtful += hinted
        sources, targets = (
            files.listing(dict.fromkeys(map(str, side))) for side in zip(*doubtful, strict=True)
        )
        return pairs, (
            f"names and shapes do not tell which of the inputs {sources} is a state fed from "
            f"{targets}: add --state IN=OUT for each state, or --state none"
        )
    for port in ins:
        if given is None and not port.slots and _surely_like_a_state(port):
            return pairs, (
                f"the input {port} looks like a state, but no output fits it: export the model "
                f"with its new state, or hold it with --set {port.name:.60}=0"
            )
    if given is None and (ends or any(pair.input is not data for pair in possible)):
        notes.append(OPEN_INPUTS)
    return pairs, ""


def _hinted(possible: Sequence[Pair], first: Port | None) -> list[Pair]:
    """Pairs with too little evidence to be made, and too much to be passed over."""
    found = []
    like_data = {pair.output.name for pair in possible if pair.input is first}
    for pair in possible:
        is_later, name = pair.input is not first and not pair.input.slots, pair.input.name
        same_stem = _stem(name) == _stem(pair.output.name) != ""
        same_size = is_later and pair.input.least_size > 1 and pair.output.name not in like_data
        if (same_stem and (is_later or EARLIER.intersection(_words(name)))) or same_size:
            found.append(pair)
    return found


def _unique(pairs: Sequence[Pair]) -> list[Pair]:
    """Those whose ports are in no other pair."""
    sources, targets = [pair.input.name for pair in pairs], [pair.output.name for pair in pairs]
    return [p for p in pairs if sources.count(p.input.name) == targets.count(p.output.name) == 1]


def _fits(pair: Pair) -> bool:
    ours, theirs = pair.input.shape, pair.output.shape
    if pair.input.real != pair.output.real:
        return False
    if len(ours) == len(theirs):
        return all(a == b or None in (a, b) for a, b in zip(ours, theirs, strict=True))
    return _long_axes(ours) == _long_axes(theirs) and (
        _share_a_slot(pair) or _share_a_name(pair) or _input_like_a_state(pair)
    )


def _long_axes(shape: Iterable[int | None]) -> list[int | None]:
    return [length for length in shape if length not in (1, None)]


def _depends(pair: Pair) -> bool:
    """A short delay line is replaced whole, so only its name can vouch for it."""
    sources = pair.output.sources
    return sources is None or pair.input.name in sources or _share_a_name(pair)


def _share_a_slot(pair: Pair) -> bool:
    return bool(pair.input.slots & pair.output.slots)


def _share_a_name(pair: Pair) -> bool:
    """As h0 and hn do. A stem that names no state does not count: audio_in is not audio_out."""
    ours, theirs = _stem(pair.input.name), _stem(pair.output.name)
    return (
        bool(STATE_NAME.search(ours))
        and not pair.input.is_data
        and (ours == theirs or ours.removesuffix("0") == theirs.removesuffix("n"))
    )


def _both_like_states(pair: Pair) -> bool:
    return all(map(_like_a_state, pair))


def _input_like_a_state(pair: Pair) -> bool:
    return _surely_like_a_state(pair.input)


def _surely_like_a_state(port: Port) -> bool:
    """A lone c is as often the conditioning as an LSTM's cell."""
    return _like_a_state(port) and (bool(port.slots) or _stem(port.name) != "c")


def _like_a_state(port: Port) -> bool:
    return not port.is_data and bool(port.slots or STATE_NAME.search(_stem(port.name)))


def _words(name: str) -> list[str]:
    name = re.sub(r"(:0|\.1)$", "", name)  # what TensorFlow and torch add to a name
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _stem(name: str) -> str:
    return "".join(word for word in _words(name) if word not in SIDES)
