"""A TensorFlow Lite file has no cells to read: it can only be run."""

from pathlib import Path

from rnnstab.errors import InputError
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options


def read(path: Path, options: Options) -> Model:
    raise InputError(
        "a TensorFlow Lite model can only be run and measured, by `rnnstab check` or "
        "rnnstab.load_stream. For anything else, give the Keras, PyTorch or ONNX model that it was "
        "made from."
    )
