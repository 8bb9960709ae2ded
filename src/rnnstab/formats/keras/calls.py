"""Every call of a layer in a Sequential or functional model, in order, from its config."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from rnnstab.formats.keras.graph import entries_of, has_graph, places
from rnnstab.formats.keras.layers import Entry, class_of
from rnnstab.graphs.flow import Unmodelled

MAX_CALLS = 2000  # shared models inside shared models multiply
_MALFORMED = "its config does not show which layer feeds which"


class Output(NamedTuple):
    """One of the results of the call with this number."""

    call: int
    index: int = 0  # type: ignore[assignment]


class _Mention(NamedTuple):
    """How a config refers to an output: by the layer's name, and a count of its calls."""

    name: str
    node: int
    output: int


class Call(NamedTuple):
    """The arguments are nests of `Output` and plain values."""

    name: str
    entry: Entry
    args: list[Any]
    kwargs: dict[str, Any]


def calls_of(model: Entry) -> tuple[list[Call], list[Output]]:
    """The calls, of which the first are the model's InputLayers, and the model's outputs."""
    calls = inputs_of(model)
    return calls, _add(model, "", list(map(Output, range(len(calls)))), calls)


def inputs_of(model: Entry) -> list[Call]:
    config, entries = model["config"], entries_of(model)
    if class_of(model) != "Sequential":
        named = {place.name: place.entry for place in places(entries)}
        mentions = found(_parsed(config["input_layers"]), _Mention)
        return [Call(mention.name, named[mention.name], [], {}) for mention in mentions]
    # Its first layer may hold the shape, whatever layer that is.
    built = {} if isinstance(config, list) else {"built_shape": config.get("build_input_shape")}
    entry = {"class_name": "InputLayer", "config": built | entries[0]["config"]}
    return [Call("its input", entry, [], {})]


def found(nest: Any, kind: Any = Output) -> Iterator[Any]:
    """What is of this kind in a nest of arguments, in Keras's order."""
    if isinstance(nest, kind):
        yield nest
    elif isinstance(nest, dict | list | tuple):
        for item in [nest[key] for key in sorted(nest)] if isinstance(nest, dict) else nest:
            yield from found(item, kind)


def _add(model: Entry, prefix: str, inputs: list[Output], calls: list[Call]) -> list[Any]:
    config, entries = model["config"], entries_of(model)
    layers = [place for place in places(entries) if class_of(place.entry) != "InputLayer"]
    if class_of(model) == "Sequential":
        for place in layers:
            inputs = _call(Call(prefix + place.name, place.entry, list(inputs), {}), calls)
        return inputs
    nodes = [
        (place, number, _arguments(node))
        for place in layers
        for number, node in enumerate(place.entry.get("inbound_nodes", ()))
    ]
    wanted, given = _parsed(config["output_layers"]), _parsed(config["input_layers"])
    # Keras starts the count of a nested model's calls at 0 or 1, depending on its version.
    counts = defaultdict[str, set[int]](set)
    for mention in found([wanted, [arguments for *_, arguments in nodes]], _Mention):
        counts[mention.name].add(mention.node)
    names = [mention.name for mention in found(given, _Mention)]
    results = {(name, 0): [output] for name, output in zip(names, inputs, strict=False)}

    def key(mention: _Mention) -> tuple[str, int]:
        return mention.name, sorted(counts[mention.name]).index(mention.node)

    def resolved(nest: Any) -> Any:
        if isinstance(nest, _Mention):
            outputs = results[key(nest)]
            return outputs[nest.output] if len(outputs) > 1 else _shifted(outputs[0], nest.output)
        if isinstance(nest, dict):
            return {name: resolved(item) for name, item in nest.items()}
        return list(map(resolved, nest)) if isinstance(nest, list | tuple) else nest

    if any(len(counts[p.name]) != len(p.entry.get("inbound_nodes", ())) for p in layers):
        raise Unmodelled(_MALFORMED)
    while nodes:
        waiting = []
        for place, number, arguments in nodes:
            if all(key(mention) in results for mention in found(arguments, _Mention)):
                call = Call(prefix + place.name, place.entry, *resolved(arguments))
                results[place.name, number] = _call(call, calls)
            else:
                waiting.append((place, number, arguments))
        if len(waiting) == len(nodes):
            raise Unmodelled(_MALFORMED)
        nodes = waiting
    return list(found(resolved(wanted)))


def _shifted(first: Output, later: int) -> Output:
    return Output(first.call, first.index + later)


def _call(call: Call, calls: list[Call]) -> list[Output]:
    """The outputs of a nested model, or the first output of a layer."""
    if len(calls) >= MAX_CALLS:
        raise Unmodelled(f"it is past the limit of {MAX_CALLS:,} calls of layers")
    if has_graph(call.entry):
        inputs = list(found([call.args, call.kwargs.get("inputs")]))
        return _add(call.entry, f"{call.name}.", inputs, calls)
    calls.append(call)
    return [Output(len(calls) - 1)]


def _arguments(node: Any) -> tuple[list[Any], dict[str, Any]]:
    """Keras 3 lists args and kwargs. Keras 2 lists tensors, each with all the keywords."""
    if isinstance(node, dict) and "args" in node:
        return _parsed(node["args"]), _parsed(node.get("kwargs") or {})
    first = next(iter(node.values())) if isinstance(node, dict) else node
    while isinstance(first[0], list | tuple):
        first = first[0]
    args = _parsed(node)
    return args if type(args) is list else [args], _parsed(first[3]) if len(first) > 3 else {}


def _parsed(nest: Any) -> Any:
    match nest:
        case ["_CONSTANT_VALUE", -1, value, *_]:
            return value
        case [str(name), int(node), int(output), *_]:
            return _Mention(name, node, output)
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return _parsed(history)
        case {"class_name": "__tuple__" | "__numpy__" | "__tensor__", "config": {"value": value}}:
            return _parsed(value)
        case {"class_name": "__slice__", "config": ends}:
            return slice(*(ends[end] for end in ("start", "stop", "step")))
        case {"class_name": "__ellipsis__"}:
            return ...
        case dict():
            return {name: _parsed(item) for name, item in nest.items()}
        case list() | tuple():
            return list(map(_parsed, nest))
    return nest
