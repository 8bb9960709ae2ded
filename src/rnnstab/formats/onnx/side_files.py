"""The files in which an ONNX model keeps its weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rnnstab.formats.common import files

_FIRST_BYTE = b"\x08"  # the tag of ModelProto.ir_version


def side_files(path: Path) -> set[Path]:
    """Where a model's external data lies. A file that is no ONNX model has none."""
    from google.protobuf.message import DecodeError
    from onnx import ModelProto

    with files.reading(path):
        files.check_file(path)
        with path.open("rb") as stream:
            if stream.read(1) != _FIRST_BYTE and path.suffix.lower() != ".onnx":
                return set()
        try:
            model = ModelProto.FromString(path.read_bytes())
        except DecodeError:
            return set()
        return {path.parent / location for location in _locations(model)}


def _locations(message: Any) -> Iterator[str]:
    for entry in getattr(message, "external_data", ()):
        if entry.key == "location":
            yield entry.value
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(part)
