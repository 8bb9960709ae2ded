"""The recurrent modules among arrays that are named as torch names them."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common.blocks import (
    BACKWARDS,
    STOCK_TORCH,
    UNKNOWN_WIRING,
    Block,
    Layer,
    left_out,
)
from rnnstab.formats.common.cells import Cell, exact, stored_dense
from rnnstab.formats.common.files import Tensor, listing, read_only
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.products import product
from rnnstab.formats.torch.stock_layers import StockLayers, nonlinearity
from rnnstab.networks import GRU, LSTM, Elman, Network, Readout

PARAMETER = re.compile(
    r"(?P<prefix>.*?)(?P<mapped>parametrizations\.)?"
    r"(?P<name>(?:weight_(?:ih|hh|hr)|bias_(?:ih|hh))(?P<layer>_l\d{1,6})?(?P<reverse>_reverse)?)"
    r"(?P<part>[._].*)?",
    re.DOTALL,
)
KINDS: dict[float, type[Network]] = {1: Elman, 3: GRU, 4: LSTM}
LIVE = "Pass the live module to rnnstab.load, or remove the parametrization before saving."
# Spectral norm's vectors are an optimiser's step behind the weight. They tell its axis if they are
# this near to singular vectors along it, and this many times farther along the other.
NEAR_SINGULAR, CLEARLY_FARTHER = 0.15, 4

Parts = dict[str, Tensor]  # a parameter's stored arrays, by what follows its name
Places = dict[str, dict[str, Parts]]  # parameters by their keys' endings: "", "_l0", "_l0_reverse"


def modules_of(tensors: Mapping[str, Any]) -> tuple[dict[str, Places], list[str]]:
    """The parameters of each recurrent module, by the prefix of its keys, and the other keys."""
    modules: dict[str, Places] = {}
    others = []
    for key, tensor in tensors.items():
        if match := PARAMETER.fullmatch(key):
            place = (match["layer"] or "") + (match["reverse"] or "")
            layer = modules.setdefault(match["prefix"], {}).setdefault(place, {})
            layer.setdefault(match["name"].removesuffix(place), {})[match["part"] or ""] = tensor
        else:
            others.append(key)
    return modules, others


def extra_keys(prefix: str, places: Places, others: list[str]) -> list[str]:
    # Stock cells hold nothing else. Whole modules are subclassed, so there only weights count.
    start = prefix if "" in places else (f"{prefix}weight_", f"{prefix}bias_")
    return [key for key in others if key.startswith(start)]


def blocks(tensors: Mapping[str, Any], options: Options) -> list[Block]:
    """A block for each RNN, GRU, LSTM or cell; for each layer and direction if it has two."""
    return [block for own in blocks_by_module(tensors, options, {}).values() for block in own]


def blocks_by_module(
    tensors: Mapping[str, Any], options: Options, stock: StockLayers
) -> dict[str, list[Block]]:
    """By the prefix of each module's keys."""
    modules, others = modules_of(tensors)
    found = {}
    for prefix, places in modules.items():
        extra = extra_keys(prefix, places, others)
        own = replace(options, activation=nonlinearity(stock, prefix) or options.activation)
        found[prefix] = module_blocks(prefix, places, own, extra)
        for block in found[prefix]:
            block.notes += [STOCK_TORCH, UNKNOWN_WIRING]
            add_surroundings(block, places, tensors, others, options)
    return found


def module_name(prefix: str) -> str:
    return prefix.rstrip("./_") or "rnn"


def add_surroundings(
    block: Block, places: Places, tensors: Mapping[str, Any], others: list[str], options: Options
) -> None:
    """Give the block the readout that the user names, and notes on the `others` keys."""
    if options.chain:  # which says all that
        return
    owners = (owner for owner in map(owner_of, others) if owner != options.readout)
    block.notes += left_out(owners, ", since the weights do not show how they are wired")
    if options.readout is None:
        block.notes += _readout_hint(tensors, places)
    else:
        block.readout = linear(tensors, options.readout)
        block.notes.append(f"The readout is {options.readout}, as given.")


def owner_of(key: str) -> str:
    """The module that a key belongs to, with all of an optimiser's state as one."""
    owner = re.split(r"\.state\.|/", key)[0]
    return owner if owner != key else key.rpartition(".")[0] or key


def _readout_hint(tensors: Mapping[str, Any], places: Places) -> list[str]:
    """A note on the Linear layers whose size lets them follow the module."""
    if any(place.endswith("_reverse") for place in places):
        return []
    stored = (array for layer in places.values() for array in layer.get("weight_hh", {}).values())
    sizes = {array.shape[1:] for array in stored if array.ndim == 2}
    keys = (key for key in tensors if key.endswith(".weight") and tensors[key].shape[1:] in sizes)
    names = [key.removesuffix(".weight") for key in keys]
    if len(names) > 1:
        return [f"If one of {listing(names, 4)} gives the output, name it with --readout."]
    return [f"If {name} gives the block's output, add --readout {name}." for name in names]


def linear(tensors: Mapping[str, Any], name: str) -> Readout:
    if f"{name}.weight" not in tensors:
        names = (key.removesuffix(".weight") for key in tensors if key.endswith(".weight"))
        raise InputError(
            f"there is no Linear layer {name!r:.60}. Found: {listing(names) or 'none'}."
        )
    starts = (f"{name}.bias_", f"{name}.parametrizations.bias.")
    if computed := [key for key in tensors if key.startswith(starts)]:
        raise InputError(
            f"the bias of {name:.60} is computed from {listing(computed, 4)}. Remove the pruning "
            "or parametrization before saving."
        )
    return Readout(stored_dense(tensors[f"{name}.weight"], tensors.get(f"{name}.bias"), name))


def place_names(depth: int | None, both_ways: bool) -> list[str]:
    """The endings of a module's keys, in torch's order. A cell has no `depth`."""
    layers = [""] if depth is None else [f"_l{k}" for k in range(depth)]
    return [layer + end for layer in layers for end in ("", "_reverse")[: 1 + both_ways]]


def module_blocks(prefix: str, places: Places, options: Options, extra: list[str]) -> list[Block]:
    """The blocks of one module, in torch's order."""
    name = module_name(prefix)
    both_ways = any(place.endswith("_reverse") for place in places)
    depth = None if "" in places else max(len(places) // (1 + both_ways), 1)
    order = place_names(depth, both_ways)
    if set(order) != set(places):
        raise InputError(
            f"{name} has weights for {listing(sorted(places))}, so a layer or direction is missing."
        )
    layers = [
        Layer(
            f"{name}.{place[1:]}" if place and len(order) > 1 else name,
            partial(_cell, places[place], options, extra),
        )
        for place in order
    ]
    if not both_ways:
        return [Block(name, layers)]
    return [
        Block(layer.name, [layer], [BACKWARDS] * place.endswith("_reverse"))
        for place, layer in zip(order, layers, strict=True)
    ]


def _cell(parameters: dict[str, Parts], options: Options, extra: list[str]) -> Cell:
    if extra:
        raise InputError(
            f"beside the usual weights it has {listing(extra, 4)}, so it is not a stock torch "
            "cell and its equations are unknown. Build it with rnnstab.GRU, LSTM or Elman."
        )
    needed = {"weight_ih", "weight_hh"}
    if parameters.keys() & {"bias_ih", "bias_hh"}:
        needed |= {"bias_ih", "bias_hh"}
    if missing := needed - parameters.keys():
        raise InputError(f"{listing(sorted(missing))} is missing. Save the whole state dict.")
    commits: list[Callable[[], None]] = []
    notes: list[str] = []
    values = {key: _effective(key, parts, commits, notes) for key, parts in parameters.items()}
    W, projection = values["weight_hh"], values.get("weight_hr")
    kind = KINDS.get(W.shape[0] / W.shape[1]) if W.ndim == 2 and W.size else None
    kind = kind if projection is None else LSTM
    if kind is None:
        raise InputError(
            f"weight_hh has shape {W.shape}, but an RNN's is (H, H), a GRU's (3H, H) and an "
            "LSTM's (4H, H)."
        )
    settings: dict[str, Any] = {"notes": notes}
    if kind is Elman:
        reason = "a plain RNN's weights do not record its activation"
        settings["activation"] = options.required_activation(reason)
        settings["leak"] = 1.0 if options.leak is None else options.leak

    def commit() -> None:
        for step in commits:
            step()

    biases = tuple(values[key] for key in ("bias_ih", "bias_hh") if key in values)
    U = values["weight_ih"]
    return Cell(kind, W, U, biases, settings=settings, projection=projection, commit=commit)


def _effective(
    name: str, parts: Parts, commits: list[Callable[[], None]], notes: list[str]
) -> Tensor:
    """The array that the module computes with in eval mode."""
    endings = tuple(sorted(parts))
    if endings == ("",):
        return parts[""]
    stored = [parts[ending] for ending in endings]
    values = [exact(array, name) for array in stored]
    match endings:
        case ("_g", "_v") | (".original0", ".original1") if _is_norm(*values):
            notes.append("Weight norm was multiplied out in float64.")
            return _weight_norm(name, stored[0], stored[1], commits)
        case ("_mask", "_orig") if values[0].shape == values[1].shape:
            weight = values[0] * values[1]
        case ("_orig", "_u", "_v"):
            weight = _spectral_norm(name, *values)
        case (".0._u", ".0._v", ".original"):
            weight = _spectral_norm(name, values[2], values[0], values[1])
        case _:
            raise InputError(
                f"{name} is computed from {listing(name + end for end in endings)} by code that "
                f"is not in the file. {LIVE}"
            )
    notes.append("Pruning or spectral norm was applied as in eval mode, in float64.")
    return read_only(weight)


def _spectral_norm(name: str, W: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """torch divides by uᵀWv, or by uᵀWᵀv with dim=1. The file does not record which."""
    views = sorted(
        (M for M in (W, W.T) if M.shape == (len(u), len(v))), key=lambda M: _misfit(M, u, v)
    )
    if not views:
        raise InputError(f"the spectral norm's vectors do not fit {name}. {LIVE}")
    norms = [product(u, product(M, v)) for M in views]
    near, far = _misfit(views[0], u, v), _misfit(views[-1], u, v)
    told = near < NEAR_SINGULAR and far > CLEARLY_FARTHER * near
    if not told and not np.isclose(norms[0], norms[-1], rtol=np.finfo(np.float32).eps, atol=0):
        raise InputError(
            f"{name} is square and has a spectral norm, but the file does not tell along which "
            f"axis (dim=0 or dim=1). {LIVE}"
        )
    weight: Tensor = W / norms[0]
    return weight


def _misfit(M: Tensor, u: Tensor, v: Tensor) -> float:
    """The geometric mean of how far each half of a power iteration would move u and v."""
    images = ((product(M, v), u), (product(u, M), v))
    moves = [math.dist(image / math.hypot(*image), vector) for image, vector in images]
    return math.sqrt(math.prod(moves))


def _is_norm(g: Tensor, v: Tensor) -> bool:
    kept = [tuple(n if k == axis else 1 for k, n in enumerate(v.shape)) for axis in range(v.ndim)]
    return g.shape in ((), *kept)


def _weight_norm(name: str, g: Tensor, v: Tensor, commits: list[Callable[[], None]]) -> Tensor:
    axes = tuple(k for k in range(v.ndim) if not g.ndim or g.shape[k] == 1)

    def norm(array: Tensor) -> Any:
        return np.sqrt((array * array).sum(axes, keepdims=True)).reshape(g.shape)

    before: Tensor = exact(v, name) * (exact(g, name) / norm(exact(v, name)))
    weight = before.copy()

    def commit() -> None:
        if not np.array_equal(before, weight):
            lengths = norm(weight)
            g[...], v[...] = lengths, np.where(lengths > 0, weight, exact(v, name))

    commits.append(commit)
    return weight
