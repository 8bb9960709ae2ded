"""Files from `torch.save`, of weights or whole modules, read without torch or unpickling."""

import re
from pathlib import Path
from typing import Any

from rnnstab.errors import InputError
from rnnstab.formats.common import files, pickled_arrays
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.pickles import Call, entries
from rnnstab.formats.torch import storages
from rnnstab.formats.torch.contents import FLOAT_MODEL, Contents, dotted

# Hooks that only compute a weight from arrays that a state dict would hold too.
WEIGHT_HOOKS = re.compile(r"torch\.nn\.utils\.(weight_norm|spectral_norm|prune)\.\w+")


def read(path: Path, options: Options) -> Model:
    saved = storages.saved(path)
    return contents_of(saved).model("a PyTorch file", options, saved.dump)


def contents_of(saved: storages.Saved) -> Contents:
    walk = _Walk(saved)
    walk.visit(saved.root, "", 0)
    if not walk.found.tensors:  # beside tensors, plain values are the records of a training run
        arrays = ((name, walk.array(value)) for name, value in walk.values.items())
        walk.found.loose |= {name: array for name, array in arrays if array is not None}
    return walk.found


class _Walk:
    """Finds the tensors, arrays and modules inside nested containers, under dotted names."""

    def __init__(self, saved: storages.Saved) -> None:
        self.saved = saved
        self.found = Contents()
        self.seen: set[int] = set()
        self.values: dict[str, Any] = {}
        self._arrays: dict[int, Any] = {}

    def array(self, node: Any) -> Any:
        """Each is made once, however often the pickle refers to it."""
        if id(node) not in self._arrays:
            self._arrays[id(node)] = pickled_arrays.array(node)
        return self._arrays[id(node)]

    def visit(self, node: Any, name: str, depth: int) -> None:
        files.check_depth(depth)
        if isinstance(node, Call) and self._take(node, name, depth):
            return
        if id(node) in self.seen:
            return
        self.seen.add(id(node))
        for key, child in entries(node):
            if isinstance(child, Call | dict | list | tuple):
                self.visit(child, dotted(name, key), depth + 1)
            if isinstance(node, dict) and isinstance(child, str | int | float | list):
                self.values[dotted(name, key)] = child

    def _take(self, call: Call, name: str, depth: int) -> bool:
        """Whether `call` was something other than a container."""
        if (tensor := self.saved.tensor(call)) is not None:
            self.found.tensors[name or "W"] = tensor
        elif re.search(r"bias_(ih|hh)(_l\d+)?(_reverse)?$", name):
            # Without it the module would pass for one that has no biases.
            raise InputError(f"{name:.80} is not a plain tensor. {FLOAT_MODEL}")
        elif re.search(r"_rebuild_(qtensor|sparse)|ScriptObject", storages.unwrapped(call).name):
            self.found.obstacles.append(f"{name} is quantised or sparse. {FLOAT_MODEL}")
        elif "_parameters" in call.attributes:
            self._module(call, name, depth)
        elif (array := self.array(call)) is not None:
            self.found.loose[name or "W"] = array
        else:
            if "quantized" in call.name:
                self.found.obstacles.append(f"{name:.80} is quantised. {FLOAT_MODEL}")
            return False
        return True

    def _module(self, call: Call, name: str, depth: int) -> None:
        attributes = call.attributes
        layer = self.found.add_module(name, call.name, attributes)
        for group in ("_parameters", "_buffers", "_modules"):
            for key, child in entries(attributes.get(group)):
                if isinstance(child, Call):
                    self.visit(child, dotted(name, key), depth + 1)
        if "." in layer.kind:  # a hand-written network keeps such things as its leak here
            for key, value in entries(attributes):
                array = self.saved.tensor(value)
                array = self.array(value) if array is None else array
                if array is not None and not isinstance(value, bool | str) and key[:1] != "_":
                    self.found.loose[dotted(name, key)] = array
        before = (hook for _, hook in entries(attributes.get("_forward_pre_hooks")))
        if (
            "forward" in attributes
            or entries(attributes.get("_forward_hooks"))
            or not all(WEIGHT_HOOKS.fullmatch(hook.name) for hook in before)
        ):
            self.found.add_hook(name)
