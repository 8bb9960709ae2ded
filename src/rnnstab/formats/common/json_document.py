"""A JSON file whose lists of numbers are taken out as arrays, and put back if they change."""

import json
import re
from pathlib import Path
from typing import IO, Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files


class Document:
    def __init__(self, path: Path) -> None:
        self.text = files.read_text(path)
        try:
            self.root: Any = json.loads(self.text, object_pairs_hook=_unique)
        except json.JSONDecodeError as error:
            raise InputError(
                f"the JSON is cut off or malformed at line {error.lineno}, column {error.colno} "
                f"({error.msg}). Export it again."
            ) from None
        except RecursionError:
            raise InputError("the JSON is nested far deeper than any model.") from None
        self._taken: list[tuple[Any, Any, files.Tensor]] = []

    def array(self, parent: Any, key: Any, name: str) -> files.Tensor:
        """`parent[key]` in float64. NaN stays, for the network to refuse."""
        try:
            array = np.array(parent[key])
            # Some exporters write every number as a string.
            if array.dtype.kind not in "iufU":
                raise ValueError
            array = array.astype(np.float64)
        except ValueError:
            raise InputError(f"{name} must be numbers, in rows of equal length.") from None
        self._taken.append((parent, key, array))
        return array

    def dump(self, stream: IO[bytes]) -> None:
        """New values are rounded to float32, as every runtime of these files reads them."""
        for parent, key, array in self._taken:
            changed = array != np.array(parent[key], dtype=np.float64)
            if changed.any():
                entries = np.array(parent[key], dtype=object)
                values = array[changed].astype(np.float32).tolist()
                quoted = isinstance(entries.flat[0], str)
                entries[changed] = list(map(repr, values)) if quoted else values
                parent[key] = entries.tolist()
        indent = re.match(r"\s*\{\n([ \t]+)", self.text)
        text = json.dumps(self.root, indent=indent and indent[1])
        stream.write((text + self.text[len(self.text.rstrip()) :]).encode())


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if entries.setdefault(key, value) is not value and entries[key] != value:
            raise InputError(f"{key!r:.60} appears twice with different values. Remove one.")
    return entries


def whole_number(settings: Any, key: str, default: int | None = None) -> int:
    value: Any = settings.get(key)
    value = default if value is None else value
    if not re.fullmatch(r"\d{1,9}(\.0*)?|True|False", str(value).strip()):
        raise InputError(f"{key} must be a whole number, but is {value!r:.40}.")
    return int(float(value))


def sample_rate(*places: Any) -> float | None:
    """The rate that any of these objects gives, under the spellings in use."""
    for place in places:
        for key in ("sample_rate", "samplerate", "sampleRate") if isinstance(place, dict) else ():
            if re.fullmatch(r"[1-9]\d{0,8}(\.\d*)?", str(place.get(key))):
                return float(place[key])
    return None
