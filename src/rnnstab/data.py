"""The user's typical inputs, as every function and command takes them."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnstab import arguments, arrays
from rnnstab.errors import InputError
from rnnstab.framing import Framing
from rnnstab.intervals import Array
from rnnstab.networks import ClosedLoop
from rnnstab.phrases import counted
from rnnstab.proofs import Box
from rnnstab.running.long_runs import Model
from rnnstab.running.streams import FlatStream

_HOLD_KNOBS = "Hold the other inputs, such as knobs, constant, as in --input-range=-1:1,0.5"
_FRAME = "cut the sound with --frame, --hop, --taper and --spectrum (rnnstab.frames in Python)"
_LEAST_AUDIO_RATE = 8000  # a telephone's
_MOST_KNOBS = 8  # a model with more inputs than this more likely takes frames


@dataclass(frozen=True, eq=False)
class Data:
    """`samples` is (steps, ..., channels). `notes` say what was assumed in reading it.

    `sound` says that these are the channels of a sound file, which nobody has matched to inputs.
    """

    samples: Array
    sample_rate: float | None = None
    notes: tuple[str, ...] = ()
    sound: bool = False
    columns: tuple[str, ...] = ()  # of a file
    left_out: tuple[int, ...] = ()  # inputs that the data did not have, and that were filled in
    hop: int | None = None  # samples of the sound from one step to the next, if it was framed
    arrays: tuple[tuple[str, int], ...] = ()  # of an .npz, in order: names and widths

    @property
    def width(self) -> int:
        """How many numbers there are for each step."""
        return math.prod(self.samples.shape[1:])

    @property
    def sound_rate(self) -> float | None:
        """Samples a second of the sound, where `sample_rate` is steps a second."""
        return self.sample_rate and round(self.sample_rate * (self.hop or 1), 6)

    def notes_at(self, rate: float | None) -> tuple[str, ...]:
        """The notes for a model that takes `rate` steps a second, which may be unknown."""
        if self.sample_rate is None or self.sample_rate == rate:
            return self.notes
        if self.hop and not rate:
            return self.notes
        note = (
            f"The data is at {self.sample_rate:g} Hz and the model at {rate:g} Hz: not resampled."
            if rate
            else f"The model records no sample rate. The data's {self.sample_rate:g} Hz is "
            "assumed, with one step for each sample."
        )
        return (*self.notes, note)


def knobs(net: Model, box: Box) -> NDArray[np.bool_]:
    """The inputs that are set and then left: those from 0 to 1 beside a signal, or so declared."""
    own, first = net.input_range, slice(0, 1)
    declared = (own.low != own.low[first]) | (own.high != own.high[first])
    found: NDArray[np.bool_] = declared & net.traits.audio
    for ends in (own, box):
        found |= (ends.low == 0) & (ends.high == 1) & (ends.low[first] < 0)
    return found


def is_audio(model: Model, rate: float | None) -> bool:
    """Whether it puts out sound, a sample a step: its format says so, or its rate does."""
    plays = model.has_readout and model.output_size <= 2 and not isinstance(model, ClosedLoop)
    return plays and (model.traits.audio or (rate or 0) >= _LEAST_AUDIO_RATE)


def read_data(data: Any, net: Model, box: Box, *, trials: bool = False) -> Data:
    """An array, a `Signal`, a path or `Data`, as samples of every input of `net`.

    Channels that the box holds constant may be left out of the data, and so may a pedal's knobs,
    which are then set midway.
    With `trials`, an array may also be (steps, trials, channels).
    """
    given = _in_the_models_order(open_data(data), net)
    is_stream = isinstance(net, FlatStream)
    if given.samples.ndim > 2 and (is_stream or not trials) and given.width == net.input_size:
        given = replace(given, samples=given.samples.reshape(len(given.samples), given.width))
    if given.samples.ndim < 2 or not len(given.samples) or (given.samples.ndim > 2 and not trials):
        raise InputError(
            f"The data must have shape (steps, channels), not {given.samples.shape}. Put the "
            f"steps first, with {counted(net.input_size, 'number')} for each."
        )
    if given.sound and given.samples.shape[1] > 1:
        given = _one_channel(given, net, box)
    channels, driven = given.samples.shape[-1], box.low < box.high
    if channels == net.input_size:
        return given
    framed = given.hop or (net.input_size > _MOST_KNOBS and (is_stream or given.sample_rate))
    if given.sample_rate and box.is_point and not framed:  # audio comes first, and then knobs
        driven = np.arange(net.input_size) < channels
    held = box.low
    turned = driven & knobs(net, box) & np.isfinite(box.high - box.low)
    if channels == (driven & ~turned).sum():
        driven, held = driven & ~turned, held.copy()
        held[turned] = (box.low[turned] + box.high[turned]) / 2
    if not channels or channels != driven.sum():
        if framed:
            raise _wrong_width(given, net.input_size)
        cure = "Choose the inputs with --columns" if channels > net.input_size else _HOLD_KNOBS
        named = given.columns and not given.sample_rate
        found = counted(channels, "column" if named else "channel")
        found += f" ({', '.join(given.columns):.80})" if named else ""
        raise InputError(
            f"The data has {found}, but the network takes {net.input_size}. "
            f"{cure if net.input_size else 'Leave the data out'}."
        )
    whole = np.tile(held, (*given.samples.shape[:-1], 1))
    whole[..., driven] = given.samples
    note = (
        f"The data drives input {_listed(np.flatnonzero(driven))}; "
        f"the rest is held at {_listed(held[~driven])}."
    )
    left_out = tuple(np.flatnonzero(~driven).tolist())
    return replace(given, samples=whole, notes=(*given.notes, note), left_out=left_out)


def open_data(data: Any, columns: str | None = None) -> Data:
    """The data as it stands, before it meets a network. `columns` chooses from a file."""
    if isinstance(data, Data):
        return data
    if isinstance(data, Mapping):
        return _of_arrays({str(name): arrays.numbers(data[name], "The data") for name in data})
    matched = columns is not None
    if isinstance(data, str | os.PathLike):
        from rnnstab.formats.features import read_features
        from rnnstab.formats.signals import read_signal, written_kind

        if (features := read_features(Path(data), columns)) is not None:
            return _of_arrays(features, ordered=matched)
        path, data = Path(data), read_signal(data, columns=columns)
        # A trigger that we saved has a channel for each input.
        matched = matched or bool(data.sample_rate and written_kind(path) == "trigger")
    if not (hasattr(data, "sample_rate") and hasattr(data, "notes")):
        samples = arrays.numbers(data, "The data")
        return Data(samples[:, None] if samples.ndim == 1 else samples)
    if (gaps := np.isnan(data.values).any(axis=1)).any():
        raise InputError(f"The data has a gap at sample {gaps.argmax() + 1:,}. Fill it in.")
    sound = data.sample_rate is not None and not matched
    return Data(data.values, data.sample_rate, tuple(data.notes), sound, data.names)


def frames(
    sound: Any,
    frame: int,
    hop: int | None = None,
    *,
    taper: str | None = None,
    spectrum: str | None = None,
    sample_rate: float | None = None,
) -> Data:
    """A sound file or its samples as `data`, with one step for each whole frame of it.

    frame, hop
        The samples in a frame, and from one frame's start to the next; by default a whole frame.
    taper
        The window function: "hann", "sqrt-hann", "hamming", "vorbis", or by default none.
    spectrum
        Of each frame's unscaled FFT: "magnitude", "power", "complex" (each bin's real and
        imaginary part) or "complex-planes" (all real parts, then all imaginary ones).
    sample_rate
        That of the samples, where they are not a sound file's.
    """
    framing, given = Framing.of(frame, hop, taper, spectrum), open_data(sound)
    if given.samples.ndim != 2 or given.hop:
        raise InputError("Only samples can be cut into frames, and this data holds features.")
    if given.sound and given.samples.shape[1] > 1:
        given = _alike_channels(given)
    if given.sound and given.samples.shape[1] > 1:
        raise InputError(
            f"The sound file has {given.samples.shape[1]} channels. Choose one with --columns 0, "
            "or list those that the model takes. In Python, pass an array."
        )
    rate = given.sample_rate
    if sample_rate is not None:
        rate = arguments.positive(sample_rate, "The sample rate")
    samples = framing.cut(given.samples)
    note = f"The data was cut into {len(samples):,} {framing}."
    return Data(samples, rate and rate / framing.hop, (*given.notes, note), hop=framing.hop)


def _of_arrays(named: dict[str, Array], *, ordered: bool = False) -> Data:
    """One array as it is; several side by side, with their names unless they are `ordered`."""
    if len({array.shape[:1] for array in named.values()} - {()}) != 1:
        raise InputError("The data's arrays must all have a row for each step.")
    first, *others = named.values()
    if not others:
        return Data(first[:, None] if first.ndim == 1 else first)
    rows = [array.reshape(len(first), math.prod(array.shape[1:])) for array in named.values()]
    widths = tuple((name, row.shape[1]) for name, row in zip(named, rows, strict=True))
    return Data(np.hstack(rows), arrays=() if ordered else widths)


def _in_the_models_order(data: Data, net: Model) -> Data:
    if not data.arrays:
        return data
    widths = dict(data.arrays)
    wanted = dict(net.traits.inputs)
    held = ", ".join(f"{name} ({width})" for name, width in widths.items())
    if not wanted:
        raise InputError(
            f"The data has the arrays {held:.200}, and the model does not name its inputs. List "
            "the arrays in the model's order with --columns."
        )
    if any(widths.get(name) != size for name, size in wanted.items()):
        takes = ", ".join(f"{name} ({size})" for name, size in wanted.items())
        raise InputError(
            f"The data has the arrays {held:.200}, but the model takes {takes:.200}. Save one "
            "array for each input, under its name, with so many numbers a step."
        )
    ends = np.cumsum(list(widths.values()))
    parts = dict(zip(widths, np.split(data.samples, ends[:-1], axis=1), strict=True))
    return replace(data, samples=np.hstack([parts[name] for name in wanted]), arrays=())


def _wrong_width(data: Data, size: int) -> InputError:
    cure = "Give a row for each step"
    if data.hop:
        cure = "Change --frame or --spectrum: a spectrum of N samples has N/2 + 1 bins"
    elif data.sample_rate or data.width == 1:
        cure = f"If it takes frames or spectra, {_FRAME}; other features go in an .npy or .npz"
    return InputError(
        f"The data has {counted(data.width, 'number')} a step, but the model takes {size:,}. "
        f"{cure}."
    )


def _alike_channels(sound: Data) -> Data:
    first, count = sound.samples[:, :1], sound.samples.shape[1]
    if not (sound.samples == first).all():
        return sound
    note = f"The sound file's {count} channels are the same, and were taken as one."
    return Data(first, sound.sample_rate, (*sound.notes, note))


def _one_channel(sound: Data, net: Model, box: Box) -> Data:
    """A model's second input is more often a knob than a right channel, and few files say which."""
    count, one = sound.samples.shape[1], _alike_channels(sound)
    if ((box.low < box.high) & ~knobs(net, box)).sum() <= 1 and one is not sound:
        return one
    cure = "Choose the one to play with --columns 0"
    if net.input_size > 1:
        cure += f". {_HOLD_KNOBS}"
    if net.input_size >= count:
        cure += f". If each channel is an input, give --columns {_listed(np.arange(count), ',')}"
    raise InputError(f"The sound file has {count} channels. {cure}. In Python, pass an array.")


def _listed(numbers: Any, separator: str = ", ") -> str:
    return f"{separator.join(f'{number:g}' for number in numbers):.80}"
