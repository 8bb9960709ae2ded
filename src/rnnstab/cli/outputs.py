"""The guard that every file passes before a command starts the work that will write it."""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from rnnstab.errors import InputError
from rnnstab.report import plots

Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace files that are not earlier outputs of their kind."),
]

_HEAD_BYTES = 2**12  # every mark in a text or picture lies this near its start or its end
_STATE_KEYS = {"version", "input", "state"}  # beside the layers' parts, such as h_l0


class Kind(NamedTuple):
    """A kind of output. `wrote` tells whether a file is one; it may fail on any other file.

    `suffixes` are those that its name may have, with "" for none. Without them any name will do.
    """

    name: str
    suffixes: Sequence[str] = ()
    wrote: Callable[[Path], bool] = lambda path: False


class Output(NamedTuple):
    """A file to write, if there is a `path`. `updates` is an input that it may stand in for."""

    path: Path | None
    kind: Kind
    updates: Path | None = None


def guard(outputs: Iterable[Output], inputs: Iterable[Path | None], overwrite: bool) -> None:
    """Refuse an output that cannot be written, or whose writing would lose a file.

    An earlier output of the same kind may be replaced, and with `overwrite` so may other files.
    The command's `inputs`, and the files in which they keep their weights, never are.
    """
    sources = [path for path in inputs if path is not None]
    used = {_identity(path) for path in sources}
    written: set[object] = set()
    for path, kind, updates in outputs:
        if path is None:
            continue
        own = _identity(path)
        if own in written or (own in used and not (updates and own == _identity(updates))):
            raise _refusal(path, "this command also uses it. Give another name")
        written.add(own)
        _check_place(path)
        if kind.suffixes and path.suffix.lower() not in kind.suffixes:
            *others, last = filter(None, kind.suffixes)
            names = f"{', '.join(others)} or {last}" if others else last
            raise _refusal(path, f"save a {kind.name} as {names}")
        if path.exists() and not _is_earlier(path, kind):
            if own not in used and (owner := _keeps_weights_in(path, sources)):
                raise _refusal(path, f"it holds the weights of {owner}. Give another name")
            if not overwrite:
                raise _refusal(
                    path,
                    f"it exists, and nothing marks it as an earlier {kind.name} of rnnstab's. "
                    "Give another name, or replace it with --overwrite",
                )


def _refusal(path: Path, why: str) -> InputError:
    return InputError(f"Cannot write {path}: {why}.")


def _identity(path: Path) -> object:
    """What all names of one file share, through links and on disks that ignore case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


def _check_place(path: Path) -> None:
    real = os.path.realpath(path)
    folder = os.path.dirname(real)
    if os.path.isdir(real):
        raise _refusal(path, "it is a folder. Give a file name")
    if not os.path.isdir(folder):
        raise _refusal(path, "its folder does not exist")
    try:
        path.stat()
    except FileNotFoundError:
        pass
    except OSError as error:  # such as a name that is too long
        raise _refusal(path, str(error.strerror)) from None
    else:
        if not path.is_file():
            raise _refusal(path, "it is not a regular file. Give a file name")
        if not os.access(real, os.W_OK):
            raise _refusal(path, "it is read-only. Give another name")
    if not os.access(folder, os.W_OK):
        raise _refusal(path, "its folder is read-only")


def _is_earlier(path: Path, kind: Kind) -> bool:
    try:
        return not path.stat().st_size or kind.wrote(path)  # mktemp leaves an empty file
    except Exception:  # parsers raise every kind on a file of another format
        return False


def _keeps_weights_in(path: Path, sources: list[Path]) -> Path | None:
    from rnnstab.formats.onnx.side_files import side_files

    readable = (source for source in sources if os.path.isfile(source) and source.stat().st_size)
    return next((s for s in readable if _identity(path) in map(_identity, side_files(s))), None)


def _ends(path: Path) -> bytes:
    with path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
        stream.seek(max(stream.tell(), path.stat().st_size - _HEAD_BYTES))
        return head + stream.read()


def _is_page(path: Path) -> bool:
    ends = _ends(path)
    marks = (b"<title>Stability of ", b"<footer>rnnstab ")
    return ends.startswith(b"<!doctype html>") and all(mark in ends for mark in marks)


def _is_plot(path: Path) -> bool:
    # A PDF has its table of objects after the mark, so the whole file is searched.
    return plots.MARK.encode() in (
        path.read_bytes() if path.suffix.lower() == ".pdf" else _ends(path)
    )


def _is_state(path: Path) -> bool:
    from rnnstab.formats.common.files import read_text
    from rnnstab.storage import read_arrays

    is_json = path.suffix.lower() == ".json"
    keys = set(json.loads(read_text(path)) if is_json else read_arrays(path))
    return keys > _STATE_KEYS and all(re.search(r"_l\d+$", key) for key in keys - _STATE_KEYS)


def _is_input_pair(path: Path) -> bool:
    from rnnstab.storage import read_arrays

    return set(read_arrays(path)) == {"start", "inputs", "lower"}


def _stored(kind: str) -> Kind:
    def wrote(path: Path) -> bool:
        from rnnstab.storage import HEADER, read_arrays

        return bool(json.loads(str(read_arrays(path)[HEADER]))["kind"] == kind)

    return Kind(kind, wrote=wrote)


def _table(name: str, first_column: int) -> Kind:
    def wrote(path: Path) -> bool:
        from rnnstab.report.records.points import FIGURES

        header = _ends(path).split(b"\n")[0].decode().replace("\t", ",").split(",")
        return tuple(header[first_column:][: len(FIGURES)]) == FIGURES

    return Kind(name, (".csv", ".tsv", ".txt", ""), wrote)


def signal(name: str) -> Kind:
    """A signal that `write_signal` marks with this name."""
    from rnnstab.formats.signals import SIGNAL_SUFFIXES, written_kind

    return Kind(name, SIGNAL_SUFFIXES, lambda path: written_kind(path) == name)


PAGE = Kind("page", (".html", ".htm", ""), _is_page)
PLOT = Kind("plot", plots.SUFFIXES, _is_plot)
PROOF = _stored("proof")
PREDICTOR = _stored("predictor")
REST_STATE = Kind("rest state", (".json", ".npz", ".npy"), _is_state)
INPUT_PAIR = Kind("pair of inputs", (".npz",), _is_input_pair)
POINTS = _table("table of fixed points", 0)
SWEEP = _table("table of a sweep", 4)
MODEL = Kind("mended model")  # a model's own format has no room for a mark
