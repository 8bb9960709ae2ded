"""Signals in tables, `.npy` and sound files: one reader for every command that takes data."""

import csv
import io
import math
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
from rnnstab.formats.tables import signal_tables, table_layout, tables, workbooks
from rnnstab.formats.tables.columns import Columns as TableColumns
from rnnstab.formats.tables.dates import Times
from rnnstab.intervals import Array
from rnnstab.phrases import printable
from rnnstab.storage import PathLike

Columns: TypeAlias = str | int | Sequence[str | int] | None

SIGNAL_SUFFIXES = (".csv", ".tsv", ".txt", ".npy", ".wav", "")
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
_PLAIN, _TRIGGER = "signal", "trigger"
_MARK = re.compile(rb"e(-000|[+-]0\d{3})\n\Z")  # see `_marked`
_SOFTWARE = "rnnstab"
_CHANNEL_COST = 2**12  # values that a channel counts as, however short it is
_BLOCK = 2**16  # rows that are turned into text at a time


@dataclass(frozen=True, eq=False)
class Signal:
    """`values` is (steps, channels), with NaN in gaps. `notes` say how the file was read.

    A table with times gives `times`, a date, duration or number for each step, and `rows`.
    """

    values: Array
    names: tuple[str, ...]
    sample_rate: float | None = None
    notes: tuple[str, ...] = ()
    times: Times | None = None
    rows: signal_tables.Rows | None = None


def read_signal(path: PathLike, *, columns: Columns = None) -> Signal:
    """Read a table, a workbook, an array or a sound file.

    `columns` are names, or positions from 0, in a list or separated by commas. By default they are
    all that hold a signal: not text, dates, times, a row index or a lone value.
    """
    with files.reading(path):
        file = Path(path)
        files.check_file(file)
        with file.open("rb") as stream:
            mark = stream.read(4)
        if mark in SOUND_MARKS:
            signal = _channels(*_sound(file), columns)
        elif mark == b"\x93NUM":
            signal = _channels(_array(file), None, columns)
        elif mark == b"PK\3\4":
            signal = _tabled(TableColumns(workbooks.read_table(file)), columns)
        elif mark == b"\xd0\xcf\x11\xe0":
            raise InputError("this is an old or locked workbook. Save it as .xlsx or CSV.")
        else:
            signal = _tabled(TableColumns(*tables.read_long_table(file)), columns)
        values = signal.values
        if not values.size or np.isnan(values).all():
            raise InputError("it holds no samples.")
        if np.isinf(values).any():
            step = int(np.isinf(values).any(axis=1).argmax()) + 1
            raise InputError(f"sample {step} is infinite. Correct it, or leave it empty as a gap.")
        return signal


def _channels(values: Array, rate: float | None, columns: Columns) -> Signal:
    files.check_shape((values.shape[1], _CHANNEL_COST))
    names = [str(k) for k in range(values.shape[1])]
    if (chosen := _choose(names, columns)) is not None:
        values, names = values[:, chosen], [names[k] for k in chosen]
    return Signal(values, tuple(names), rate)


def _tabled(table: TableColumns, columns: Columns) -> Signal:
    taken = signal_tables.take(table, _choose(table.names, columns))
    names = tuple(table.names[k] for k in taken.chosen)
    notes = tuple(map(printable, taken.notes))
    return Signal(taken.values, names, None, notes, taken.times, taken.rows)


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

    if path.stat().st_size > files.MAX_ELEMENTS:  # a smaller file cannot hold too many
        files.check_shape(np.load(path, mmap_mode="r").shape)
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
    like: Signal | None = None,
    times: tuple[str, Sequence[str]] | None = None,
    kind: str = _PLAIN,
) -> None:
    """Write (steps,) or (steps, channels) values as `.csv`, `.tsv`, `.npy` or `.wav`.

    A `.wav` holds 32-bit floats, needs `sample_rate`, and names `kind` in its software tag. NaN is
    written to text as `nan`. Given `like`, the signal whose steps these are, the file gets the rows
    of that signal's file, and in text their times. Otherwise `times` may give a heading and a cell
    for each row. A table of any other `kind` than the default is marked for `written_kind`.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in SIGNAL_SUFFIXES:
        raise InputError(f"Cannot write {path}: save a signal as .csv, .tsv, .npy or .wav.")
    array: Any = np.asarray(values, dtype=np.float64)
    table = array[:, None] if array.ndim == 1 else array
    if table.ndim != 2 or (names is not None and len(names) != table.shape[1]):
        raise InputError(
            f"Cannot write {path}: shape {array.shape} is not a row a step, a column a name."
        )
    if like and len(like.values) != len(table):
        raise InputError(
            f"Cannot write {path}: it needs a row for each of {len(like.values)} steps."
        )
    labels = [times] if times else []
    if like and like.rows:
        array, table, labels = array[like.rows.steps], table[like.rows.steps], like.rows.labels()
    if suffix == ".wav" and not (sample_rate or 0) >= 1:
        raise InputError(f"Cannot write {path}: a WAV needs a sample rate. Write .csv or .npy.")
    with atomic_write(path) as stream:
        if suffix == ".npy":
            np.save(stream, array)
        elif suffix == ".wav":
            stream.write(_wav(table, round(sample_rate or 0), kind).getbuffer())
        else:
            text = io.TextIOWrapper(stream, encoding="utf-8", newline="", write_through=True)
            writer = csv.writer(
                text, "excel-tab" if suffix == ".tsv" else "excel", lineterminator="\n"
            )
            if names is not None:
                writer.writerow(map(_as_text, [*(name for name, _ in labels), *names]))
            elif kind == _TRIGGER:  # a commented heading, as np.savetxt's, which np.loadtxt skips
                first, *others = (f"{kind} {k}" for k in range(table.shape[1]))
                writer.writerow([f"# {first}", *others])
            for start in range(0, len(table), _BLOCK):
                part = slice(start, start + _BLOCK)
                when = (map(_as_time, cells[part]) for _, cells in labels)
                columns = table[part].T.tolist()
                if names and kind != _PLAIN and part.stop >= len(table):
                    columns[-1][-1] = _marked(columns[-1][-1])
                writer.writerows(zip(*when, *columns, strict=True))
            text.detach()


def _marked(value: float) -> str:
    """The same number, with an exponent that no other program would write.

    A comment line, an extra column or another heading would each trouble a table's readers.
    """
    digits, _, exponent = repr(value).partition("e")
    if not exponent:
        return digits + "e-000" * math.isfinite(value)
    return f"{digits}e{int(exponent):+05}"


def written_kind(path: Path) -> str | None:
    """The `kind` of a file that `write_signal` wrote. A table's last heading starts with it."""
    with path.open("rb") as stream:
        head = stream.read(_BLOCK)
        stream.seek(max(path.stat().st_size - _BLOCK, 0))
        tail = stream.read()
    if head[:4] in SOUND_MARKS:
        import soundfile

        with soundfile.SoundFile(path) as sound:
            found = re.match(rf"{_SOFTWARE} (\w+)", sound.software)
        return found[1] if found else None
    if re.match(rf"# {_TRIGGER} 0[,\t\n]".encode(), head):
        return _TRIGGER
    heading = re.match(rb"(?:.*[,\t])?([a-z]+)\w*\n", head)
    is_ours = heading and (heading[0] == head or _MARK.search(tail))  # a bare heading has no mark
    return heading[1].decode() if heading and is_ours else None


def _wav(table: Array, rate: int, kind: str) -> io.BytesIO:
    import soundfile

    content = io.BytesIO()  # a full disk inside soundfile's callbacks would go unreported
    with soundfile.SoundFile(content, "w", rate, table.shape[1], "FLOAT", format="WAV") as sound:
        sound.software = f"{_SOFTWARE} {kind}"
        sound.write(table)
    return content


def _as_time(cell: str) -> str:
    """A time as it was written, unless a spreadsheet could take that for a formula."""
    return cell if cell[:1].isalnum() or tables.is_number(cell) else _as_text(cell)


def _as_text(name: str) -> str:
    """A heading that neither a spreadsheet takes for a formula, nor our reader for a sample."""
    name = printable(str(name))
    if name.isdigit():
        return f"channel {name}"
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@", "#")) else name
