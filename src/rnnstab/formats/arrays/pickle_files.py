"""Plain pickles and joblib files, read as data: reservoirpy models, torch modules or arrays."""

import io
from pathlib import Path

from rnnstab.formats.common import compression
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.pickles import Parser
from rnnstab.formats.reservoirs import pickled
from rnnstab.formats.torch import checkpoint, storages


def read(path: Path, options: Options) -> Model:
    root = Parser(io.BytesIO(compression.unpacked_pickle(path.read_bytes()))).next()
    if options.weights is None and (model := pickled.read(root, options)):
        return model
    return checkpoint.contents_of(storages.Saved(root)).model("a pickle", options, None)
