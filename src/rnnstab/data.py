"""The user's typical inputs, as every function and command takes them."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.phrases import counted
from rnnstab.proofs import Box

_HOLD_KNOBS = "Hold the other inputs, such as knobs, constant, as in --input-range=-1:1,0.5"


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

    def notes_at(self, rate: float | None) -> tuple[str, ...]:
        """The notes for a model that takes `rate` steps a second, which may be unknown."""
        if self.sample_rate is None or self.sample_rate == rate:
            return self.notes
        note = (
            f"The data is at {self.sample_rate:g} Hz and the model at {rate:g} Hz: not resampled."
            if rate
            else f"The model records no sample rate. The data's {self.sample_rate:g} Hz is "
            "assumed, with one step for each sample."
        )
        return (*self.notes, note)


def knobs(net: Network, box: Box) -> NDArray[np.bool_]:
    """The inputs that are set and then left: those from 0 to 1 beside a signal, or so declared."""
    own, first = net.input_range, slice(0, 1)
    declared = (own.low != own.low[first]) | (own.high != own.high[first])
    found: NDArray[np.bool_] = declared & ("knob" in net.range_origin)
    for ends in (own, box):
        found |= (ends.low == 0) & (ends.high == 1) & (ends.low[first] < 0)
    return found


def read_data(data: Any, net: Network, box: Box, *, trials: bool = False) -> Data:
    """An array, a `Signal`, a path or `Data`, as samples of every input of `net`.

    Channels that the box holds constant may be left out of the data, and so may a pedal's knobs,
    which are then set midway.
    With `trials`, an array may also be (steps, trials, channels).
    """
    given = open_data(data)
    if given.samples.ndim < 2 or not len(given.samples) or (given.samples.ndim > 2 and not trials):
        raise InputError(f"The data must have shape (steps, channels), not {given.samples.shape}.")
    if given.sound and given.samples.shape[1] > 1:
        given = _one_channel(given, net, box)
    channels, driven = given.samples.shape[-1], box.low < box.high
    if channels == net.input_size:
        return given
    if given.sample_rate and box.is_point:  # no range tells audio from knobs, and audio comes first
        driven = np.arange(net.input_size) < channels
    held = box.low
    turned = driven & knobs(net, box) & np.isfinite(box.high - box.low)
    if channels == (driven & ~turned).sum():
        driven, held = driven & ~turned, held.copy()
        held[turned] = (box.low[turned] + box.high[turned]) / 2
    if not channels or channels != driven.sum():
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
    matched = columns is not None
    if isinstance(data, str | os.PathLike):
        from rnnstab.formats.signals import read_signal, written_kind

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


def _one_channel(sound: Data, net: Network, box: Box) -> Data:
    """A model's second input is more often a knob than a right channel, and few files say which."""
    first, count = sound.samples[:, :1], sound.samples.shape[1]
    if ((box.low < box.high) & ~knobs(net, box)).sum() <= 1 and (sound.samples == first).all():
        note = f"The sound file's {count} channels are the same, and were taken as one."
        return Data(first, sound.sample_rate, (*sound.notes, note))
    cure = "Choose the one to play with --columns 0"
    if net.input_size > 1:
        cure += f". {_HOLD_KNOBS}"
    if net.input_size >= count:
        cure += f". If each channel is an input, give --columns {_listed(np.arange(count), ',')}"
    raise InputError(f"The sound file has {count} channels. {cure}. In Python, pass an array.")


def _listed(numbers: Any, separator: str = ", ") -> str:
    return f"{separator.join(f'{number:g}' for number in numbers):.80}"
