"""The compressions that joblib can put around a pickle."""

import importlib
import re

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.storage import MAX_BYTES

UNPACK = "this file is compressed. Unpack it first."
# By their first bytes. Text can start as zlib's second level does, "x^", but never goes on so.
METHODS = {
    rb"\x1f\x8b|x[\x01\x9c\xda]|x\^(?![\t-\r -~]{8})": "zlib",
    rb"BZh\d1AY": "bz2",
    rb"\xfd7zXZ|\x5d\x00\x00": "lzma",
}
EITHER_HEADER = 47  # for zlib: its own, or gzip's
CHUNK_BYTES = 2**24
# Weights shrink to a hundredth only if they are nearly all zero. A small file may do as it likes.
MAX_RATIO, ANY_RATIO_BYTES = 1000, 2**28


def method(head: bytes) -> str | None:
    return next((name for start, name in METHODS.items() if re.match(start, head)), None)


def unpacked_pickle(content: bytes) -> bytes:
    """`content` itself if it is not compressed."""
    if (name := method(content)) is None:
        return content
    module = importlib.import_module(name)
    if name == "zlib":
        unpacker = module.decompressobj(EITHER_HEADER)
    else:
        unpacker = module.BZ2Decompressor() if name == "bz2" else module.LZMADecompressor()
    limit = min(MAX_BYTES, max(ANY_RATIO_BYTES, MAX_RATIO * len(content)))
    chunks = [unpacker.decompress(content, 1)]
    if chunks != [b"\x80"]:
        raise InputError(UNPACK)
    size = 1
    while chunks[-1] and not unpacker.eof:
        chunks.append(unpacker.decompress(getattr(unpacker, "unconsumed_tail", b""), CHUNK_BYTES))
        files.check_bytes(size := size + len(chunks[-1]), limit)
    if not unpacker.eof:
        raise ValueError("the compressed data ends early")
    return b"".join(chunks)
