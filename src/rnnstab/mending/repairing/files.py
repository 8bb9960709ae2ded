"""Repair a model file. What is searched and measured is what the new file holds."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from rnnstab.errors import InputError
from rnnstab.mending.files import check_destination, publish, stands_alone, writer
from rnnstab.mending.repairing.repair import MAX_ERROR_DB, TIME_LIMIT, Repair
from rnnstab.mending.repairing.result import Repaired
from rnnstab.mending.subjects import subjects
from rnnstab.phrases import counted, listing
from rnnstab.storage import PathLike


def repair_file(
    source: PathLike,
    destination: PathLike,
    *,
    data: Any = None,
    input_range: Any = None,
    max_error_db: float = MAX_ERROR_DB,
    sample_rate: float | None = None,
    time_limit: float = TIME_LIMIT,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
    overwrite_source: bool = False,
    **options: Any,
) -> Repaired:
    """Repair the model in a file, and write a copy that holds the new weights.

    `destination` appears whole or not at all, in the source's format or as `.npz`. The settings
    are those of `repair`, and the other keywords those of `load`.
    An audio `sample_rate` marks a model as audio where its file does not.
    """
    found, source = subjects(source, options).played_at(sample_rate), Path(source)
    as_npz = check_destination(source, Path(destination), overwrite_source)
    if len(found.networks) > 1 or found.inside is not None:
        raise InputError(
            f"{source} is read as {counted(len(found.networks), 'recurrent block')}, and not as "
            f"one network. Choose one with --layer: {listing(found.networks)}."
        )
    (net,) = found.networks.values()
    job = Repair(net, data, input_range, max_error_db, time_limit, seed, progress)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, f"draft{source.suffix}")
        write = writer(None if as_npz else source, draft, options | {"store_reset_state": True})
        write(net.with_scale(0.5))  # fail now, and not after the work, if it takes no new weights
        result = job.run(write)
        if result.changed or as_npz or not stands_alone(source, Path(folder), options):
            write(result.network)
        else:
            draft = source
        publish(draft, destination)
    return replace(result, notes=(*net.notes, *result.notes))
