"""Mend a model file: what is proved is what the new file holds, after rounding."""

import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from shutil import copyfile, copyfileobj
from typing import Any

import numpy as np

from rnnstab.atomic import atomic_write
from rnnstab.errors import InputError
from rnnstab.formats import load_all, write_back
from rnnstab.mending.fitting import with_last_layer
from rnnstab.mending.proving import Proved
from rnnstab.mending.stabilize import UNPROVED_AS_RUN, Job, Mended
from rnnstab.mending.stored_starts import refreshed_start
from rnnstab.mending.subjects import ONE_BLOCK, subjects
from rnnstab.networks import Network
from rnnstab.phrases import counted
from rnnstab.storage import PathLike

_SAME_FORMAT = ({".pt", ".pth", ".ckpt", ".bin"}, {".h5", ".hdf5"})


def stabilize_file(
    source: PathLike,
    destination: PathLike,
    *,
    rate: float | str = "auto",
    input_range: Any = None,
    data: Any = None,
    steps: int | None = None,
    sample_rate: float | None = None,
    time_limit: float = 30,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
    overwrite_source: bool = False,
    **options: Any,
) -> dict[str, Mended]:
    """Stabilize the model in a file, and write a copy that holds the new weights.

    A model that is no network is mended block by block, each on the range that reaches it.
    The result, by name, is about the networks as written. `destination` appears whole or not at
    all. It has the source's format, except that any one network can be saved as `.npz`.
    A stored initial state that was at rest becomes the mended network's rest state.
    The settings are those of `stabilize`, and the other keywords those of `load`.
    An audio `sample_rate` marks a model as audio where its file does not.
    """
    found = subjects(source, options).played_at(sample_rate)
    as_npz = check_destination(Path(source), Path(destination), overwrite_source)
    by_block = len(found.networks) > 1 or found.inside is not None
    if by_block and (data is not None or (as_npz and len(found.networks) > 1)):
        reason = "an .npz holds one" if data is None else "each takes its own data"
        raise InputError(
            f"{source} is mended as {counted(len(found.networks), 'recurrent block')}, and "
            f"{reason}. Choose one with --layer: {', '.join(found.networks):.200}."
        )
    settings = data, steps, time_limit, seed, progress
    ranges = found.ranges(input_range)
    jobs = {name: Job(found.networks[name], rate, box, *settings) for name, box in ranges.items()}
    results: dict[str, Mended] = {}
    with tempfile.TemporaryDirectory() as folder:
        current = Path(source)
        for number, (name, job) in enumerate(jobs.items()):
            if found.inside is not None and current != Path(source):  # mending moves the ranges
                box = subjects(current, options).ranges(input_range)[name]
                job = jobs[name] = Job(job.net, rate, box, *settings)
            draft = Path(folder, f"{number}{current.suffix}")
            chosen = options | ({"layer": name} if by_block else {})
            write = writer(None if as_npz else current, draft, chosen | {"store_readout": True})
            if as_npz:
                write(job.net)  # the result, if nothing changes
            else:
                _rehearse(job, write)
                job.moves_readout &= job.fits and _takes_readout(job.net, write)
            results[name] = _written(job, write)
            current = draft if as_npz or results[name].changed else current
        if current == Path(source) and not stands_alone(current, Path(folder), options):
            write(job.net)  # which takes in the data that the source keeps in other files
            current = draft
        chosen = {} if as_npz else options
        if any(result.changed for result in results.values()):
            originals = {"network": job.net} if as_npz else _whole_blocks(source, options)
            _refresh_starts(current, originals, jobs, chosen)
        final = subjects(current, chosen)
        results = _as_held(final.networks, results)
        for name, box in final.ranges(input_range).items() if final.inside else ():
            if not box.interval.within(jobs[name].box.interval).all():
                raise InputError(f"Mending widened what reaches {name}. {ONE_BLOCK}.")
        publish(current, destination)
    return results


def publish(draft: Path, destination: PathLike) -> None:
    with draft.open("rb") as content, atomic_write(destination) as stream:
        copyfileobj(content, stream)


def check_destination(source: Path, destination: Path, overwrite_source: bool) -> bool:
    """Refuse a name that would lose the source or mislead. True if it asks for a saved network."""
    if destination.exists() and os.path.samefile(source, destination) and not overwrite_source:
        raise InputError(
            f"{destination} is the source model. Give another name, or allow it with --overwrite."
        )
    old, new = source.suffix.lower(), destination.suffix.lower()
    if old == new or any({old, new} <= family for family in _SAME_FORMAT):
        return False
    if new != ".npz":
        raise InputError(
            f"Weights go back in the format they came in. Name the output *{old}, or *.npz."
        )
    return True


def writer(
    source: Path | None, draft: Path, options: Mapping[str, Any]
) -> Callable[[Network], Network]:
    def write(network: Network) -> Network:
        if source is not None:
            return write_back(source, network, draft, **options)
        network.save(draft)
        return network

    return write


def _rehearse(job: Job, write: Callable[[Network], Network]) -> None:
    """Fail now, and not after the work, if the file needs new feedback weights and takes none."""
    try:
        write(job.net.with_scale(0.5))
    except InputError:
        if job.goal.search(job.net) is None:
            raise


def _takes_readout(net: Network, write: Callable[[Network], Network]) -> bool:
    """Whether the file keeps other weights in the last layer of the readout."""
    if net.readout is None or not isinstance((last := net.readout.layers[-1]).W, np.ndarray):
        return False
    try:
        held = write(with_last_layer(net, last.W / 2, last.b / 2)).readout
    except InputError:
        return False
    kept = held.layers[-1] if held else last
    return bool(np.allclose(kept.W, last.W / 2) and np.allclose(kept.b, last.b / 2))


def _written(job: Job, write: Callable[[Network], Network]) -> Mended:
    solved = job.solve()
    if job.assembled(solved) is job.net and job.holds_as_run(job.net):
        return job.account(solved)
    for parts in job.retreating(solved):
        job.progress("Proving the weights as they are written")
        written = write(job.assembled(parts))
        if (proved := _proved(job, written, parts)) and job.holds_as_run(written):
            return job.account(proved, written)
    if proved:
        raise InputError(UNPROVED_AS_RUN)
    raise InputError("The file rounds the mended weights too coarsely. Name the output *.npz.")


def _proved(job: Job, written: Network, unrounded: list[Proved]) -> list[Proved] | None:
    parts: list[Proved] = []
    for layer, before in zip(written.layers, unrounded, strict=True):
        goal = job.goal.after(written, [part.states for part in parts])
        found = goal.from_scales(layer, before.scales) or goal.search(layer)
        if found is None:
            return None
        parts.append(found)
    return parts


def stands_alone(source: Path, folder: Path, options: Mapping[str, Any]) -> bool:
    try:
        load_all(copyfile(source, folder / f"copy{source.suffix}"), **options)
    except InputError:
        return False
    return True


def _whole_blocks(path: PathLike, options: Mapping[str, Any]) -> dict[str, Network]:
    """With the layers that follow a chosen one, since their rest states move with its own."""
    try:
        return subjects(path, {**options, "layer": None}).networks
    except InputError:
        return subjects(path, options).networks


def _refresh_starts(
    draft: Path,
    originals: Mapping[str, Network],
    jobs: Mapping[str, Job],
    options: Mapping[str, Any],
) -> None:
    """Make `draft` start at rest where the source did."""
    networks = _whole_blocks(draft, options)
    for name, new in networks.items():
        old = originals.get(name, new)
        if new.fingerprint == old.fingerprint:
            continue
        job = jobs.get(name) or next(iter(jobs.values()))
        same_input = job.net.layers[0].fingerprint == old.layers[0].fingerprint
        same_input &= job.net.input_size == old.input_size
        rest_input = job.box.nearest_zero if same_input else np.zeros(old.input_size)
        start = refreshed_start(old, new, rest_input)
        if not np.array_equal(start, new.reset_state):
            chosen = {**options, "overwrite_source": True, "store_reset_state": True}
            chosen["layer"] = name if len(networks) > 1 else None
            write_back(draft, new.replace(reset_state=start), draft, **chosen)


def _as_held(final: Mapping[str, Network], results: Mapping[str, Mended]) -> dict[str, Mended]:
    """The results, with the starts that the file holds. Its weights must be the proved ones."""
    held = {}
    for name, result in results.items():
        net = final.get(name) or next(iter(final.values()))  # a saved network has its own name
        if net.fingerprint != result.network.fingerprint:
            raise InputError(
                f"The file does not keep the proved weights of block {name}, which it may share "
                "with another. Mend one block, with --layer, or name the output *.npz."
            )
        held[name] = replace(result, network=result.network.replace(reset_state=net.reset_state))
    return held
