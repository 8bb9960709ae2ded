"""The graph of a Sequential or functional Keras model, from its config."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeAlias

from rnnstab.errors import InputError
from rnnstab.formats.common import files, wiring
from rnnstab.formats.common.blocks import MASKED
from rnnstab.formats.keras import layers
from rnnstab.formats.keras.layers import Entry, Reader, class_of, is_recurrent, is_softmax


class Place(NamedTuple):
    """A layer, and how many of its class come before it in the same model."""

    entry: Entry
    number: int

    @property
    def name(self) -> str:
        return str(self.entry.get("name") or self.entry["config"]["name"])


# The arrays of the layer at the end of a path through nested models.
Weights: TypeAlias = Callable[[list[Place]], list[files.Tensor]]
# Compares the part that was read with the live layer at the end of a path.
Comparison: TypeAlias = Callable[[list[Place], wiring.Part], None]


def has_graph(entry: Any) -> bool:
    stock = class_of(entry) in ("Sequential", "Functional", "Model")
    return stock and (isinstance(entry["config"], list) or "layers" in entry["config"])


def entries_of(model: Entry) -> list[Entry]:
    config = model["config"]
    return config if isinstance(config, list) else list(config["layers"])


def places(entries: list[Entry]) -> Iterator[Place]:
    seen: Counter[str] = Counter()
    for entry in entries:
        yield Place(entry, seen[entry["class_name"]])
        seen[entry["class_name"]] += 1


class Graph:
    """The `blocks` of a model, and its parts by name. If `is_plain`, one block is all of it."""

    def __init__(
        self, model: Entry, weights: Weights, reader: Reader, compare: Comparison | None = None
    ) -> None:
        self.weights, self.reader, self.compare = weights, reader, compare
        self.in_training: dict[str, str] = {}  # each part that such a layer reaches, and that layer
        self.parts: list[wiring.Part] = []
        self.paths: dict[str, list[Place]] = {}
        self.masked = self.given_states = False
        outputs = self.add(model, [], [])
        self.named = {part.name: part for part in self.parts}
        self.blocks = wiring.blocks_of(self.parts, outputs)
        for block in self.blocks if self.masked else ():
            block.notes.append(MASKED)
        ends_plainly = outputs == [part.name for part in self.parts[-1:]] and not self.given_states
        self.is_plain = ends_plainly and wiring.is_one_block(self.parts, self.blocks)

    def arrays(self, name: str) -> list[files.Tensor]:
        return self.weights(self.paths[name])

    def add(self, model: Entry, path: list[Place], inputs: list[str]) -> list[str]:
        """Add the layers of a model that `inputs` feed, and return the names of its outputs."""
        if len(path) > files.MAX_DEPTH:
            raise InputError(f"its models are nested past the limit of {files.MAX_DEPTH} levels.")
        config, entries = model["config"], entries_of(model)
        prefix = "".join(f"{place.name}." for place in path)
        sequential = class_of(model) == "Sequential"
        latest = inputs
        for place in places(entries):
            name = prefix + place.name
            if sequential or class_of(place.entry) == "InputLayer":
                sources = latest if sequential else inputs
            else:
                sources = _sources(place.entry, prefix)
            if has_graph(place.entry):
                outputs = self.add(place.entry, [*path, place], sources)
                part = wiring.Part(name, outputs, [])
            else:
                part = self._part(name, [*path, place], sources)
            self._refuse_training(part, [*path, place])
            self.parts.append(part)
            latest = [name]
        return latest if sequential else list(_references(config["output_layers"], prefix))

    def _part(self, name: str, path: list[Place], sources: list[str]) -> wiring.Part:
        entry, part = path[-1].entry, wiring.Part(name, sources)
        arrays, self.paths[name] = partial(self.weights, path), path
        if is_recurrent(entry):
            calls = entry.get("inbound_nodes", ())
            self.given_states |= len(list(_references(calls, ""))) > len(calls)
            masks = (call.get("kwargs", {}).get("mask") for call in calls if isinstance(call, dict))
            self.masked |= any(_references(list(masks), ""))
            part.blocks = self.reader.blocks(name, entry, arrays())
            part.chainable = bool(entry["config"].get("return_sequences"))
            # Neither runs along the axis that the layer before it does.
            if class_of(entry) == "TimeDistributed" or entry["config"].get("time_major"):
                part.sources, part.chainable = [*sources, ""], False
        else:
            part.steps, part.softmax = self.reader.steps(entry, arrays), is_softmax(entry)
            if part.steps and "BatchNormalization" in str(entry):
                part.notes = [wiring.FOLDED]
            part.unknown = layers.unknown_in(entry) if part.steps is None else ""
        if self.compare and class_of(entry) != "InputLayer":
            self.compare(path, part)
        self.masked |= class_of(entry) == "Masking" or bool(entry["config"].get("mask_zero"))
        return part

    def _refuse_training(self, part: wiring.Part, path: list[Place]) -> None:
        """A layer called with `training=True` is no function of its input, nor is what it feeds."""
        sources = (source.partition("[")[0] for source in part.sources)
        culprit = next(filter(None, map(self.in_training.get, sources)), None)
        calls = [place.entry.get("inbound_nodes") for place in path]
        if _trains(calls) and layers.differs_in_training(path[-1].entry):
            culprit, part.steps, part.unknown = part.name, None, "called with training=True"
        if culprit:
            self.in_training[part.name] = culprit
            for layer in (layer for block in part.blocks for layer in block.layers):
                layer.open = partial(_refuse_random, culprit)


def _refuse_random(name: str) -> NoReturn:
    raise InputError(
        f"{name:.80} is called with training=True, so it drops values, adds noise or normalises "
        "by the batch on every run. Build the model without that argument, and load these weights."
    )


def _trains(node: Any) -> bool:
    if isinstance(node, dict):
        return node.get("training") is True or _trains(list(node.values()))
    return isinstance(node, list | tuple) and any(map(_trains, node))


def _sources(entry: Entry, prefix: str) -> list[str]:
    """What feeds a layer. One that is called twice has two sources, so it joins no chain."""
    sources = []
    for call in entry.get("inbound_nodes", ()):
        found = list(
            _references(call.get("args") or call if isinstance(call, dict) else call, prefix)
        )
        # After its sequence, a recurrent layer takes initial states.
        sources += found[:1] if is_recurrent(entry) else found
    return sources


def _references(node: Any, prefix: str) -> Iterator[str]:
    """The layers named in `[name, call, output]` triples. Later outputs get names of their own."""
    match node:
        case [str(name), int(), int(output), *_]:
            yield prefix + name + (f"[{output}]" if output else "")
        case dict() | list() | tuple():
            for item in node.values() if isinstance(node, dict) else node:
                yield from _references(item, prefix)
