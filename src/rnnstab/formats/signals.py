"""Signals in CSV, TSV, `.npy` and sound files: one reader for every command that takes data."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from rnnstab.atomic import atomic_write
from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.tables import signal_tables, table_layout
from rnnstab.intervals import Array
from rnnstab.storage import PathLike

Columns: TypeAlias = str | int | Sequence[str | int] | None

SOUND_MARKS = (
    b"RIFF",
    b"RIFX",
    b"RF64",
    b"fLaC",
    b"OggS",
    b"FORM",
    b"caff",
    b"ID3\x03",
    b"ID3\x04",
)


@dataclass(frozen=True, eq=False)
class Signal:
    """`values` is (steps, channels), with NaN in gaps. `notes` say which columns were left out."""

    values: Array
    names: tuple[str, ...]
    sample_rate: float | None = None
    notes: tuple[str, ...] = ()


def read_signal(path: PathLike, *, columns: Columns = None) -> Signal:
    """Read a table, an array or a sound file.

    `columns` are names, or positions from 0, in a list or separated by commas. By default they are
    all that hold a signal: not text, dates, times, a row index or a lone value.
    """
    with files.reading(path):
        file = Path(path)
        files.check_file(file)
        with file.open("rb") as stream:
            mark = stream.read(4)
        if mark.startswith(b"PK"):
            raise InputError("this is a workbook or an archive. Save the signal as CSV or .npy.")
        rate: float | None = None
        notes: tuple[str, ...] = ()
        if mark in SOUND_MARKS or mark == b"\x93NUM":
            values, rate = _sound(file) if mark in SOUND_MARKS else (_array(file), None)
            files.check_shape((values.shape[1], 2**12))
            names = [str(k) for k in range(values.shape[1])]
            if (chosen := _choose(names, columns)) is not None:
                values, names = values[:, chosen], [names[k] for k in chosen]
        else:
            table = signal_tables.SignalTable(file)
            values, names, notes = table.take(_choose(table.names, columns))
        if not values.size or np.isnan(values).all():
            raise InputError("it holds no samples.")
        if np.isinf(values).any():
            step = int(np.isinf(values).any(axis=1).argmax()) + 1
            raise InputError(f"sample {step} is infinite. Correct it, or leave it empty as a gap.")
        return Signal(values, tuple(names), rate, notes)


def _choose(names: list[str], columns: Columns) -> list[int] | None:
    if columns is None:
        return None
    if isinstance(columns, str) and columns not in names:
        columns = columns.split(",")
    wanted = [columns] if isinstance(columns, str | int | np.integer) else columns
    return [_position(names, column) for column in wanted]


def _position(names: list[str], column: str | int) -> int:
    if isinstance(column, str):
        for spelling in (str.strip, table_layout.plain):
            found = [k for k, name in enumerate(names) if spelling(name) == spelling(column)]
            if len(found) > 1:
                raise InputError(f"several columns are named {column!r:.60}; give one of {found}.")
            if found:
                return found[0]
    if re.fullmatch(r"-?\d{1,9}", str(column).strip()) and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    raise InputError(
        f"there is no column {column!r:.60}. Give a position from 0 to {len(names) - 1}, or one "
        f"of {files.listing(names, 30)}."
    )


def _array(path: Path) -> Array:
    from rnnstab.formats.arrays.numpy_files import read_npy

    array = read_npy(path)
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
        raise InputError(
            f"a signal is real numbers of shape (steps,) or (steps, channels), not {array.dtype} "
            f"of shape {array.shape}."
        )
    values = array.astype(np.float64, copy=False)
    return values.reshape(-1, 1) if values.ndim == 1 or len(values) == 1 else values


def _sound(path: Path) -> tuple[Array, float]:
    import soundfile

    with path.open("rb") as stream, soundfile.SoundFile(stream.fileno(), closefd=False) as sound:
        files.check_shape((sound.frames, sound.channels))
        return sound.read(dtype="float64", always_2d=True), float(sound.samplerate)


def write_signal(
    path: PathLike,
    values: ArrayLike,
    *,
    sample_rate: float | None = None,
    names: Sequence[str] | None = None,
) -> None:
    """Write (steps,) or (steps, channels) values as `.npy`, `.wav`, `.tsv` or else CSV.

    A `.wav` holds 32-bit floats and needs `sample_rate`. NaN is written to text as `nan`.
    """
    array: Any = np.asarray(values, dtype=np.float64)
    table = array[:, None] if array.ndim == 1 else array
    if table.ndim != 2 or (names is not None and len(names) != table.shape[1]):
        raise InputError(
            f"Cannot write {path}: shape {array.shape} is not a row a step, a column a name."
        )
    suffix = Path(path).suffix.lower()
    if suffix == ".wav" and not (sample_rate or 0) >= 1:
        raise InputError(f"Cannot write {path}: a WAV needs a sample rate. Write .csv or .npy.")
    with atomic_write(path) as stream:
        if suffix == ".npy":
            np.save(stream, array)
        elif suffix == ".wav":
            import soundfile

            sound = io.BytesIO()  # a full disk inside soundfile's callbacks would go unreported
            soundfile.write(sound, table, round(sample_rate or 0), "FLOAT", format="WAV")
            stream.write(sound.getbuffer())
        else:
            text = io.TextIOWrapper(stream, encoding="utf-8", newline="", write_through=True)
            writer = csv.writer(
                text, "excel-tab" if suffix == ".tsv" else "excel", lineterminator="\n"
            )
            if names is not None:
                writer.writerow(map(_as_text, names))
            for start in range(0, len(table), 2**16):
                writer.writerows(table[start : start + 2**16].tolist())
            text.detach()


def _as_text(name: str) -> str:
    """A heading that neither a spreadsheet takes for a formula, nor our reader for a sample."""
    name = files.one_line(str(name))
    if name.isdigit():
        return f"channel {name}"
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@", "#")) else name
