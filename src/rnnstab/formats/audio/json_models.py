"""Tell the JSON formats apart by their keys."""

from pathlib import Path

from rnnstab.errors import InputError
from rnnstab.formats.arrays import named_arrays
from rnnstab.formats.audio import guitarml, nam, rtneural
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.json_document import Document
from rnnstab.formats.common.options import Options


def read(path: Path, options: Options) -> Model:
    document = Document(path)
    match document.root:
        case {"model_data": dict(), "state_dict": dict()}:
            return guitarml.read(document, options)
        case root if rtneural.is_model(root):
            return rtneural.read(document, options)
        case dict() as named if named and all(map(rtneural.is_model, named.values())):
            return rtneural.read_collection(document, options)
        case {"architecture": str(), "config": dict()}:
            return nam.read(document)
        case {"class_name": _, "config": _}:
            raise InputError("this is a Keras architecture with no weights. Use model.save().")
        case {"state_dict": dict() as entries} | (dict() as entries) if any(
            "weight_hh" in key for key in entries
        ):
            lists = (key for key, value in entries.items() if isinstance(value, list))
            tensors = {key: document.array(entries, key, key) for key in lists}
            return named_arrays.read("a JSON file of arrays", tensors, options, document.dump)
    keys = files.listing(document.root, 8) if isinstance(document.root, dict) else ""
    raise InputError(
        "this JSON is not a GuitarML model (model_data, state_dict), an RTNeural or AIDA-X model "
        f"(in_shape, layers) or a NAM model (architecture, weights). Its keys: {keys or 'none'}."
    )
