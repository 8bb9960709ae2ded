"""Find how a live module is called, from its signature and the sizes of its weights."""

import contextlib
import inspect
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from rnnstab.formats.common.runtime import leaves
from rnnstab.formats.torch.calling import borrowed, dtype_of
from rnnstab.graphs.flow import Unmodelled

STATE_NAME = re.compile(r"(.*_)?([hcs][x0t]?|hid(den)?s?|states?|mem(ory)?|carry|cell)(_.*)?")
STEPS = 16  # of a trial sequence: enough for short convolutions to fill
MOST_SIZES, DEEPEST_STACK = 8, 4  # of the weights' sizes that are tried, and of layers in a state
SAME_RUN = 1e-4  # between one long call and two short ones, in float32
GIVE_EXAMPLE = "Give one call's arguments, as in example=(torch.zeros(1, 3), torch.zeros(1, 8))"


@dataclass
class Example:
    """The arguments of a call, by name. Those named in `states` are carried to the next call."""

    arguments: dict[str, Any]
    states: list[str]

    @property
    def tensors(self) -> dict[str, Any]:
        """Every tensor in the arguments, under a name of its own."""
        return {
            f"{name}.{number}" if isinstance(nest, list | tuple) else name: leaf
            for name, nest in self.arguments.items()
            for number, leaf in enumerate(leaves(nest))
            if torch.is_tensor(leaf)
        }

    @property
    def state_names(self) -> list[str]:
        return [name for name in self.tensors if name.partition(".")[0] in self.states]

    def call(self, module: Any, tensors: list[Any] | None = None) -> list[Any]:
        """The tensors that the module returns, given these in place of the example's."""
        rest = iter(self.tensors.values() if tensors is None else tensors)

        def filled(nest: Any) -> Any:
            if isinstance(nest, list | tuple):
                return getattr(nest, "_make", type(nest))(map(filled, nest))
            return next(rest).clone() if torch.is_tensor(nest) else nest

        bound = inspect.signature(module.forward).bind_partial()
        bound.arguments.update({name: filled(nest) for name, nest in self.arguments.items()})
        result = module(*bound.args, **bound.kwargs)
        result = list(result.values()) if isinstance(result, dict) else result
        return [leaf for leaf in leaves(result) if torch.is_tensor(leaf)]


def example_of(module: Any, given: Any) -> Example:
    """From the user's arguments, or else by trial. The module must be borrowed."""
    signature, dtype = inspect.signature(module.forward), dtype_of(module)
    if given is None:
        return _by_trial(module, signature)

    def converted(nest: Any) -> Any:
        if isinstance(nest, list | tuple):
            return getattr(nest, "_make", type(nest))(map(converted, nest))
        tensor = torch.as_tensor(nest).detach().cpu() if getattr(nest, "ndim", 0) else nest
        return (
            tensor.to(dtype) if torch.is_tensor(tensor) and tensor.is_floating_point() else tensor
        )

    try:
        if isinstance(given, dict):
            bound = signature.bind(**given)
        else:
            bound = signature.bind(*given if isinstance(given, list | tuple) else (given,))
        example = Example({name: converted(nest) for name, nest in bound.arguments.items()}, [])
        example.call(module)
    except Exception as error:  # a model's own code raises every kind
        raise Unmodelled(f"it fails on the example ({error!s:.160})") from None
    example.states = _state_names(list(example.arguments))
    return example


def _state_names(names: list[str]) -> list[str]:
    """In the notation of control, x is the state and u the input."""
    if "u" in names and "x" in names:
        return ["x"]
    found = [name for name in names if STATE_NAME.fullmatch(name.lower())]
    return found if len(found) < len(names) else found[1:]


def _by_trial(module: Any, signature: inspect.Signature) -> Example:
    named = [
        p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    states = _state_names([p.name for p in named if p.default is None or p.default is p.empty])
    data = [p.name for p in named if p.default is p.empty and p.name not in states]
    if len(data) != 1:
        raise Unmodelled(f"its forward does not show which argument is the input. {GIVE_EXAMPLE}")
    sizes = _sizes(module)
    widths = dict.fromkeys([*sizes, 1, *(a - b for a in sizes for b in sizes if a > b)])
    trials = _steps if states else _sequences
    found = [next(trials(module, data[0], width, states, sizes), None) for width in widths]
    working = [example for example in found if example is not None]
    if len(working) != 1:
        cause = "inputs of several sizes fit it" if working else "no usual way to call it works"
        raise Unmodelled(f"{cause}. {GIVE_EXAMPLE}")
    if states and _depends_on_length(module, working[0], data[0]):
        raise Unmodelled(f"it does between calls what it does not between steps. {GIVE_EXAMPLE}")
    return working[0]


def _depends_on_length(module: Any, step: Example, name: str) -> bool:
    """Whether it also takes two steps in a call, and then ends elsewhere than after two calls."""
    place = next_states(step, step.call(module))[0]
    u, *start = (torch.full_like(x, 0.5) for x in step.tensors.values())
    state = start
    for _ in range(2):
        state = step.call(module, [u, *state])[place.start : place.stop]
    for axis in range(u.ndim - 1):
        with contextlib.suppress(Exception):  # that axis is not time
            ends = step.call(module, [torch.cat([u, u], axis), *start])[place.start : place.stop]
            pairs = list(zip(ends, state, strict=True))
            if all(a.shape == b.shape for a, b in pairs):
                return not all(torch.allclose(a, b, SAME_RUN, SAME_RUN) for a, b in pairs)
    return False


def _sizes(module: Any) -> list[int]:
    """The widths that its layers take come first, since gates make the others multiples."""
    shapes = [t.shape for t in (*module.parameters(), *module.buffers()) if t.ndim]
    taken = [shape[1] for shape in shapes if len(shape) > 1]
    return list(dict.fromkeys([*taken, *(shape[0] for shape in shapes)]))[:MOST_SIZES]


def _results(module: Any, example: Example) -> list[Any]:
    try:
        return example.call(module)
    except Exception:  # a model's own code raises every kind
        return []


def _steps(
    module: Any, name: str, width: int, states: list[str], sizes: list[int]
) -> Iterator[Example]:
    """Calls of one step that return a state of the shape that they take."""
    dtype = dtype_of(module)
    for shape in ((1, width), (1, 1, width), (width,)):
        u = torch.zeros(shape, dtype=dtype)
        # Many modules make their own first state, which shows its shapes.
        shown = _results(module, Example({name: u} | dict.fromkeys(states), states))
        forms = [[x.shape for x in shown[first:]] for first in (1, 0)]
        layers = [(depth, 1) for depth in range(1, DEEPEST_STACK + 1)]
        singles = [
            (*axes, size) for size in sizes for axes in ([(1,), *layers] if shape[1:] else [()])
        ]
        forms += [
            [single] * count for count in dict.fromkeys((len(states), 2)) for single in singles
        ]
        # A state of one value fits any by broadcasting, and could be mistaken for the output.
        for form in sorted(filter(None, forms), key=lambda f: any(p[-1:] == (1,) for p in f)):
            parts = [torch.zeros(part, dtype=dtype) for part in form]
            nests = parts if len(parts) == len(states) else [tuple(parts)]
            if len(nests) == len(states):
                example = Example({name: u} | dict(zip(states, nests, strict=True)), states)
                if next_states(example, _results(module, example)):
                    yield example


def next_states(example: Example, results: list[Any]) -> list[range]:
    """The places among the results where the next state may be: at the end, or at the start."""
    shapes = [example.tensors[name].shape for name in example.state_names]
    firsts = dict.fromkeys([len(results) - len(shapes), 0] * (len(results) >= len(shapes)))
    places = (range(first, first + len(shapes)) for first in firsts)
    return [place for place in places if [results[k].shape for k in place] == shapes]


def _sequences(module: Any, name: str, width: int, *_: Any) -> Iterator[Example]:
    """Calls in which one step moves the outputs of others, as a member of a batch would not."""
    generator = torch.Generator().manual_seed(0)
    layouts = [((1, STEPS, width), 1), ((STEPS, 1, width), 0), ((1, width, STEPS), 2)]
    for shape, axis in [*layouts, ((STEPS, width), 0), *[((1, STEPS), 1)] * (width == 1)]:
        x = torch.rand(shape, generator=generator, dtype=dtype_of(module))
        moved = x.clone()
        moved.select(axis, STEPS - 4).add_(1.0)
        before, after = (_fresh_results(module, Example({name: u}, [])) for u in (x, moved))
        pairs = itertools.zip_longest(before, after)
        if before and any((a != b).sum() * STEPS > a.numel() for a, b in pairs):
            yield Example({name: x}, [])


def _fresh_results(module: Any, example: Example) -> list[Any]:
    with borrowed(module):  # it may keep its state in an attribute
        return _results(module, example)
