"""The limits on files, and what every reader does with them."""

import io
import math
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.errors import NO_ROOM, InputError, WrongFrame
from rnnstab.phrases import listing as listing
from rnnstab.phrases import printable
from rnnstab.storage import MAX_BYTES, MAX_MEMBERS, PathLike

Tensor: TypeAlias = NDArray[Any]

MAX_TEXT_BYTES = 2**28
MAX_ELEMENTS = 2**28
MAX_DEPTH = 32
ZIP_ALIGNMENT = 64
KNOWN_FORMATS = (
    "It reads PyTorch, TorchScript, safetensors, Stable-Baselines3, ONNX, Keras, GuitarML, "
    "RTNeural, NAM, RNNoise, reservoirpy and pyrenn models, and matrices in .npz, .npy, .mat, "
    "Flax, pickle and CSV files."
)
NOT_UTF8 = "this is not UTF-8 text. If it is a table or JSON, save it as UTF-8."
PICKLE = "it holds pickled objects, not numbers. Save a plain array of numbers with numpy.save."


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn whatever goes wrong with a file into one line that names it."""
    try:
        with np.errstate(all="ignore"):  # the networks refuse what is not finite
            yield
    except InputError as error:
        message = printable(str(error))
        kind = WrongFrame if isinstance(error, WrongFrame) else InputError
        raise kind(message if str(path) in message else f"{path}: {message}") from None
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    except MemoryError:
        raise InputError(f"There is not enough free memory to open {path}.") from None
    except ImportError:  # the installation is at fault, not the file
        raise
    except Exception as error:  # parsers raise every kind on a damaged file
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            raise InputError(f"There is no room for a copy of {path}: {error.strerror}.") from None
        detail = f"no entry {error}" if isinstance(error, KeyError) else str(error) or repr(error)
        raise InputError(
            f"{path} is cut off, damaged or malformed ({printable(detail):.160}). "
            "Copy or export it again."
        ) from error


def check_file(path: Path) -> None:
    if path.is_dir():
        raise InputError("this is a folder. Give a file in it.")
    size = path.stat().st_size
    if not path.is_file():
        raise InputError("this is not a regular file. Save it to disk first.")
    if not size:
        raise InputError("the file is empty.")
    check_bytes(size)


def check_bytes(size: int, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise InputError(
            f"{size / 2**20:,.0f} MiB is past the limit of {limit // 2**20:,} MiB. "
            "Save the part that is needed to a file of its own."
        )


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"it is nested past the limit of {MAX_DEPTH} levels.")


def check_shape(shape: Iterable[Any]) -> tuple[int, ...]:
    """`shape`, if an array of it may be made."""
    sizes = tuple(map(int, shape))
    if min(sizes, default=0) < 0:
        raise ValueError("an array has a negative size")
    if len(sizes) > MAX_DEPTH or math.prod(max(size, 1) for size in sizes) > MAX_ELEMENTS:
        raise InputError(f"an array of shape {sizes!s:.60} is past the limit of {MAX_ELEMENTS:,}.")
    return sizes


def read_buffer(path: Path) -> bytearray:
    """The file's bytes, such that arrays on them can be written to."""
    buffer = bytearray(path.stat().st_size)
    with path.open("rb") as stream:
        stream.readinto(buffer)
    return buffer


def read_text(path: Path, errors: str = "strict") -> str:
    check_bytes(path.stat().st_size, MAX_TEXT_BYTES)
    try:
        return path.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError:
        raise InputError(NOT_UTF8) from None


def dtype_named(name: str) -> np.dtype[Any]:
    if not name.startswith(("bfloat", "float8")):
        return np.dtype(name).newbyteorder("<")
    import ml_dtypes

    narrow: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return narrow


def read_only(computed: Tensor) -> Tensor:
    """Mark an array that is no view of the file, so that writing weights back to it is refused."""
    computed.flags.writeable = False
    return computed


def checked_sparse(matrix: Any) -> Any:
    """SciPy's compiled loops trust the indices, so they are checked before any runs."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix.tocsr()


class Cutter:
    """Cuts a flat array into views, one after another."""

    def __init__(self, flat: Tensor) -> None:
        self.rest = flat

    def take(self, *shape: int) -> Tensor:
        taken, self.rest = np.split(self.rest, [math.prod(shape)])
        return taken.reshape(shape)


def open_zip(source: Path | bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(source if isinstance(source, Path) else io.BytesIO(source))
    if len(archive.infolist()) > MAX_MEMBERS:
        raise InputError(f"the archive is past the limit of {MAX_MEMBERS:,} members.")
    check_bytes(sum(member.file_size for member in archive.infolist()))
    return archive


def copy_zip(
    source: Path | bytes, replaced: Mapping[str, bytes | bytearray], stream: IO[bytes]
) -> None:
    """Copy an archive with some members replaced, each aligned as torch's `mmap=True` expects."""
    with open_zip(source) as archive, zipfile.ZipFile(stream, "w") as copy:
        for member in archive.infolist():
            entry = zipfile.ZipInfo(member.filename, max(member.date_time, (1980, 1, 1, 0, 0, 0)))
            entry.compress_type, entry.external_attr = member.compress_type, member.external_attr
            padding = -(stream.tell() + 34 + len(member.filename.encode())) % ZIP_ALIGNMENT
            entry.extra = b"FB" + padding.to_bytes(2, "little") + bytes(padding)
            known = member.filename in replaced
            copy.writestr(entry, replaced[member.filename] if known else archive.read(member))
