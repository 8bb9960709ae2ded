"""Open a model file on its own runtime."""

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rnnstab import arguments
from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.options import Options
from rnnstab.formats.detection import reader_of
from rnnstab.running.streams import Stream

RUNTIMES = ("onnx", "tflite")  # folders with a module `stream`


def load_stream(
    path: str | os.PathLike[str],
    *,
    state: Mapping[str, str] | str | None = None,
    set: Mapping[str, Any] | str | None = None,
    width: int | None = None,
    sample_rate: float | None = None,
) -> Stream:
    """An ONNX or TFLite model on its own runtime, with each state fed back.

    Its input is the model's other inputs, flattened and joined in file order, and so is its output.

    state, set
        As for `load`: pairs that the file leaves in doubt, and inputs to hold constant.
    width
        How many numbers a call takes, where the file leaves that open. `check` sees it in the data.
    sample_rate
        The sound's rate, for a model that has an input for it.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError("load_stream takes a path. Wrap a live model in rnnstab.Stream.")
    options = Options(state=state, set=set)
    width = None if width is None else arguments.whole(width, "width", 1, files.MAX_ELEMENTS)
    rate = None if sample_rate is None else arguments.positive(sample_rate, "The sample rate")
    with files.reading(path):
        if (runtime := runtime_of(Path(path))) is None:
            raise InputError(
                "only ONNX and TFLite models run as streams. Open this one with rnnstab.load."
            )
        reader = importlib.import_module(f"rnnstab.formats.{runtime}.stream")
        stream: Stream = reader.read_stream(Path(path), options, width, rate)
    return stream


def runtime_of(path: Path) -> str | None:
    """Which of the `RUNTIMES` runs the file, if one does."""
    with files.reading(path):
        files.check_file(path)
        name = reader_of(path).partition(".")[0]
    return name if name in RUNTIMES else None
