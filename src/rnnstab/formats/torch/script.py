"""TorchScript archives, scripted, traced or frozen. Their code is searched as text, never run."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.pickles import Call, entries
from rnnstab.formats.torch import state_dict, storages
from rnnstab.formats.torch.contents import ARGUMENTS, RECURRENT, Contents, dotted

LONGEST_LINE = 10_000  # of those that are parsed; a call of a stock layer is far shorter
MAX_CODE_BYTES = 2**26
CELL = dict.fromkeys(("hx", "weight_ih", "weight_hh", "bias_ih", "bias_hh"))
OPERATIONS = ARGUMENTS | {
    **dict.fromkeys(("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"), CELL),
    "linear": dict.fromkeys(("weight", "bias")),
    "tanh": {},
    "relu": {},
}
CALLED = re.compile(rf"\btorch\.({'|'.join(OPERATIONS)})_?\(")


def read(path: Path, options: Options) -> Model:
    saved = storages.saved(path)
    archive = _Archive(saved, _classes(path))
    archive.module(saved.root, "", 0)
    found, dump = archive.found, saved.dump
    # Freezing may preserve some modules, so others can be among the constants even then.
    if (constants := storages.saved(path, "constants")).storages:
        kept = _recurrent_count(found)
        _add_frozen(found, constants, archive.classes.get(saved.root.name, ""))
        dump = dump if 0 < kept == _recurrent_count(found) else None
    return found.model("a TorchScript archive", options, dump)


def _recurrent_count(found: Contents) -> int:
    return sum("weight_hh" in name for name in found.tensors)


def _classes(path: Path) -> dict[str, str]:
    """The text of each class, by its dotted name."""
    classes = {}
    with files.open_zip(path) as archive:
        start = storages.folder_of(archive, "constants.pkl") + "code/"
        members = [m for m in archive.infolist() if m.filename.startswith(start)]
        members = [m for m in members if m.filename.endswith(".py")]
        files.check_bytes(sum(member.file_size for member in members), MAX_CODE_BYTES)
        for member in members:
            module = member.filename[len(start) : -len(".py")].replace("/", ".")
            for text in re.split(r"(?m)^(?=class |def )", archive.read(member).decode()):
                if match := re.match(r"class (\w+)", text):
                    classes[f"{module}.{match[1]}"] = text
    return classes


class _Archive:
    def __init__(self, saved: storages.Saved, classes: dict[str, str]) -> None:
        self.saved, self.classes = saved, classes
        self.found = Contents()
        self.declared = cache(lambda kind: _declared(classes[kind]))
        self.operations = cache(lambda kind: list(_operations(classes[kind])))

    def module(self, call: Call, name: str, depth: int) -> None:
        files.check_depth(depth)
        declared, attributes = self.declared(call.name), call.attributes
        kind = re.sub(r"^__torch__\.(?=.*\.)|___torch_mangle_\d+\.", "", call.name)
        self.found.add_module(name, kind if "." in kind else call.name, declared | attributes)
        if not declared.keys() & {"mode", "nonlinearity"}:  # those hold the code for every mode
            for operation, given in self.operations(call.name):
                self.found.add_operation(name, operation, given)
        stored = {*declared.get("__parameters__", ()), *declared.get("__buffers__", ())}
        # A scripted RNN computes with this list, whatever has become of its parameters.
        names, flat = (_listed(attributes.get(f"_flat_weights{end}")) for end in ("_names", ""))
        used = {k: v for k, v in zip(names, flat, strict=False) if isinstance(k, str)}
        for key, value in (attributes | used).items():
            if (tensor := self.saved.tensor(value)) is not None:
                if key in stored or key in attributes:
                    group = self.found.tensors if key in stored else self.found.loose
                    group[dotted(name, key)] = tensor
            elif isinstance(value, Call) and "(Module):" in self.classes.get(value.name, "")[:200]:
                self.module(value, dotted(name, key), depth + 1)
        if re.search(r"(?m)^  __forward_(pre_)?hooks__ = \[\"", self.classes[call.name]):
            self.found.add_hook(name)


def _listed(node: Any) -> list[Any]:
    items = node.arguments[0] if isinstance(node, Call) else node
    return [item for _, item in entries(items)]


def _declared(text: str) -> dict[str, Any]:
    """A class's constants, and its lists of parameters and buffers."""
    found: dict[str, Any] = {}
    for key, value in re.findall(r"(?m)^  (\w+) : Final\[\w+\] = (.{1,80})$", text):
        found[key] = _value(_parsed(value))
    for key, names in re.findall(r"(?m)^  (__parameters__|__buffers__) = (.*)$", text):
        found[key] = re.findall(r'"([^"]*)"', names)
    return found


def _parsed(line: str) -> ast.AST:
    try:
        return ast.parse(line.strip()[:LONGEST_LINE]).body[0]
    except (SyntaxError, IndexError, RecursionError, MemoryError):  # not all of it is Python
        return ast.Pass()


def _value(node: ast.AST) -> Any:
    """A literal as itself, and anything else as its node."""
    node = node.value if isinstance(node, ast.Expr) else node
    try:
        return ast.literal_eval(node)
    except ValueError:
        return node


def _operations(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The calls of known operations, with their arguments after the first."""
    for line in filter(CALLED.search, text.splitlines()):
        for node in ast.walk(_parsed(line)):
            match node:
                case ast.Call(ast.Attribute(ast.Name("torch"), called)):
                    if (names := OPERATIONS.get(called.removesuffix("_"))) is None:
                        continue
                    values = [_value(argument) for argument in node.args[1:]]
                    if names is RECURRENT and not isinstance(values[2], bool):
                        values = [*values[1:], False]  # the form for packed sequences
                    given = dict(zip(names, values, strict=False))
                    given |= {k.arg: _value(k.value) for k in node.keywords if k.arg}
                    yield called.removesuffix("_"), given


def _calls_by_method(text: str) -> Iterator[tuple[str, dict[str, Any], dict[str, str]]]:
    """Each call, with the constants that its own method has given names to."""
    for method in re.split(r"(?m)^(?=  def )", text):
        variables = dict(re.findall(r"(?m)^ +(\w+) = (\[?CONSTANTS\.c[\w., ]*\]?)$", method))
        for operation, given in _operations(method):
            yield operation, given, variables


def _add_frozen(found: Contents, constants: storages.Saved, text: str) -> None:
    """Freezing leaves no modules. Each call on constants is named as its operation and a number."""
    stored = {f"c{key}": node for key, node in entries(constants.root)}
    seen: dict[str, list[list[str]]] = {}

    def keys_of(node: Any, variables: dict[str, str]) -> list[str]:
        written = ast.unparse(node) if isinstance(node, ast.AST) else ""
        written = variables.get(written, written)
        plain = re.fullmatch(r"\[?(CONSTANTS\.c\d+,? ?)*\]?", written)
        return re.findall(r"c\d+", written) if plain else []

    for operation, given, variables in _calls_by_method(text):
        if OPERATIONS[operation] is RECURRENT:
            keys = keys_of(given["params"], variables)
            names = _flat_names(given, len(keys))
        elif OPERATIONS[operation] is CELL or operation == "linear":
            names = [name for name, value in given.items() if name != "hx" and value is not None]
            keys = [key for name in names for key in keys_of(given[name], variables)]
        else:
            continue
        tensors = [constants.tensor(stored[key]) for key in keys]
        earlier = seen.setdefault(operation, [])
        if not keys or len(keys) != len(names) or keys in earlier:
            continue
        if any(tensor is None for tensor in tensors):
            continue
        name = f"{operation}{len(earlier)}"
        earlier.append(keys)
        kind = "linear.Linear" if operation == "linear" else "rnn.RNNBase"
        found.add_module(name, f"torch.nn.modules.{kind}", {})
        found.add_operation(name, operation, given)
        found.tensors |= {dotted(name, k): t for k, t in zip(names, tensors, strict=True)}
    for key, node in stored.items():
        if (tensor := constants.tensor(node)) is not None:
            found.loose[key] = tensor


def _flat_names(given: dict[str, Any], count: int) -> list[str]:
    """The names of a recurrent module's `count` arrays, in the order that torch passes them."""
    depth, both_ways = given["num_layers"], given["bidirectional"]
    if not isinstance(depth, int) or not isinstance(both_ways, bool) or depth > count:
        return []
    places = state_dict.place_names(depth, both_ways)
    names = ["weight_ih", "weight_hh", *("bias_ih", "bias_hh") * (given["has_biases"] is True)]
    names += ["weight_hr"] * (count > len(names) * len(places))
    return [name + place for place in places for name in names]
