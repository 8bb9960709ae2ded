"""Tell a model file's format from its content."""

import re
from pathlib import Path

from rnnstab.errors import InputError
from rnnstab.formats.common import compression, files

HEAD_BYTES = 4096  # enough to tell text from binary, also after blank lines
HDF5 = b"\x89HDF\r\n\x1a\n"
PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
# A pickle of protocol 2 or later, or the usual starts of an earlier one.
PICKLE = rb"\x80[\x02-\x05]|\([dl]p|[]}]q\x00|ccopy_reg|cnumpy"
# A msgpack map, and then its first key, which is text.
FLAX = rb"(?s)([\x81-\x8f]|\xde..)([\xa1-\xbf]|\xd9.)"
TORCH_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
JSON_SUFFIXES = (".json", ".nam", ".aidax")
EXPORT = "Give the Keras, PyTorch or ONNX model that it was made from."
# Files that people take for a model, by their first bytes.
MISTAKES = {
    rb"version https://git-lfs": "this is a Git LFS pointer, not the model. Run `git lfs pull`.",
    rb"(?i)\s*<(!doctype )?html": "this is a web page, not the model. Download the raw file.",
    rb"(?s)....ORTM": f"onnxruntime's own format is not read. {EXPORT}",
    rb"7z\xbc\xaf|\x04\x22\x4d\x18|\x28\xb5\x2f\xfd": compression.UNPACK,
}


def reader_of(path: Path) -> str:
    """The module that reads `path`. Suffixes are too loosely used to go by."""
    with path.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if head[8:9] == b"{" and head[4:8] == bytes(4):
        return "torch.safetensors_file"
    if head[4:8] == b"TFL3":
        return "tflite.model"
    if head.startswith(b"PK"):
        return _zip_reader(path)
    if head.startswith(b"\x93NUMPY"):
        return "arrays.numpy_files"
    if head.startswith(b"MATLAB "):
        return "arrays.matlab"
    if head.startswith(HDF5):
        return "keras.files"
    if head.startswith(b"\x80") and TORCH_MAGIC in head[:32]:
        return "torch.checkpoint"
    if re.match(PICKLE, head) or compression.method(head):
        return "arrays.pickle_files"
    if re.match(FLAX, head):
        return "arrays.flax_msgpack"
    if text.startswith(b"rnnoise-nu model file"):
        return "audio.rnnoise"
    if path.suffix == ".pb":
        raise InputError(f"TensorFlow graphs and SavedModels are not read. {EXPORT}")
    if head.startswith(b"\x08") or (path.suffix.lower() == ".onnx" and b"\0" in head):
        return "onnx.model"
    for start, message in MISTAKES.items():
        if re.match(start, head):
            raise InputError(message)
    if path.suffix in PICKLE_SUFFIXES:
        return "arrays.pickle_files"
    if text.startswith((b"{", b"[")) or path.suffix.lower() in JSON_SUFFIXES:
        return "audio.json_models"
    if b"\0" not in head or head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "arrays.text_models"
    raise InputError(f"this is not a model format that rnnstab reads. {files.KNOWN_FORMATS}")


def _zip_reader(path: Path) -> str:
    with files.open_zip(path) as archive:
        names = archive.namelist()
    if any(re.fullmatch(r"[^/]*/constants\.pkl", name) for name in names):
        return "torch.script"
    if any(re.fullmatch(r"([^/]*/)?(archive_format|serialized_exported_.*)", n) for n in names):
        return "torch.exported"
    if any(re.fullmatch(r"([^/]*/)?policy\.pth", name) for name in names):
        return "torch.stable_baselines"
    if any(name.endswith("/data.pkl") for name in names):
        return "torch.checkpoint"
    if "config.json" in names:
        return "keras.files"
    if all(name.endswith(".npy") for name in names):
        return "arrays.numpy_files"
    raise InputError(f"this zip archive is not a model; unpack it first. {files.KNOWN_FORMATS}")
