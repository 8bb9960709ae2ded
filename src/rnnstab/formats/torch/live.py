"""Live torch modules, and state dicts that are already in memory."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.arrays import named_arrays
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import OWN_CODE, UNKNOWN_WIRING, Block, Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.torch import state_dict


def read(source: Any, options: Options) -> Model:
    if not hasattr(source, "named_modules"):
        return named_arrays.read("arrays in memory", dict(_flattened(source, "", 0)), options)
    import torch

    tensors = {k: v for k, v in source.state_dict().items() if not torch.nn.parameter.is_lazy(v)}
    # The rest of a model may be large, so only what is read is converted.
    readout = (f"{options.readout}.",) * bool(options.readout)
    wanted = (k for k in tensors if state_dict.PARAMETER.fullmatch(k) or k.startswith(readout))
    tensors |= dict(_flattened({key: tensors[key] for key in wanted}, "", 0))
    modules, others = state_dict.modules_of(tensors)
    stock = {
        f"{name}." * bool(name): module
        for name, module in source.named_modules()
        if isinstance(module, torch.nn.RNNBase | torch.nn.RNNCellBase)
    }
    # TorchScript does not let the layers inside it be called.
    scripted = isinstance(source, torch.jit.ScriptModule)
    if options.weights is not None or scripted or not (modules or stock):
        return read(tensors, options)
    others = [key for key in others if not key.startswith(tuple(stock))]
    blocks, seen = [], set()
    for prefix in modules | stock:
        module = stock.get(prefix, source.get_submodule(prefix.rpartition(".")[0]))
        if prefix in stock:
            places, extra = _places(module), []
            own = dataclasses.replace(options, activation=getattr(module, "nonlinearity", None))
        elif module in seen or any(module in known.modules() for known in stock.values()):
            continue  # a second name for one module
        else:
            places, own = modules[prefix], options
            extra = state_dict.extra_keys(prefix, places, others)
            seen.update([module] * prefix.endswith("."))
        found = _confirmed(module, state_dict.module_blocks(prefix, places, own, extra))
        for block in found:
            block.notes += [UNKNOWN_WIRING] * (module is not source or "" in places)
            state_dict.add_surroundings(block, places, tensors, others, options)
        blocks += found
    return Model(f"a live {type(source).__name__} module", blocks, named_readout=True)


def _confirmed(module: Any, blocks: list[Block]) -> list[Block]:
    """Have the module run beside all of its layers, when one of them is asked for."""
    from rnnstab.formats.torch import calling

    layers = [layer for block in blocks for layer in block.layers]

    @cache
    def confirm() -> None:
        calling.confirm(module, [layer.read() for layer in layers], both_ways=len(blocks) > 1)

    for layer in layers:
        layer.confirm = confirm
    for block in blocks:
        block.notes += [OWN_CODE] * bool(calling.own_code(module))
    return blocks


def _places(module: Any) -> state_dict.Places:
    """The weights that `module` would compute with in eval mode."""
    import torch

    from rnnstab.formats.torch.calling import borrowed

    whole = isinstance(module, torch.nn.RNNBase)
    places = state_dict.place_names(module.num_layers, module.bidirectional) if whole else [""]
    found: state_dict.Places = {place: {} for place in places}
    with borrowed(module):  # in training, reading a spectral norm would move its estimate
        hooked = dict(_hooked(module))
        for place in places:
            for name in ("weight_ih", "weight_hh", "weight_hr", "bias_ih", "bias_hh"):
                tensor = hooked.get(name + place, getattr(module, name + place, None))
                if tensor is not None:
                    found[place][name] = {"": _array(tensor)}
    return found


def _hooked(module: Any) -> Iterator[tuple[str, Any]]:
    """Weights that a hook sets before each call. The attribute is stale after an optimiser step."""
    for hook in module._forward_pre_hooks.values():
        if hasattr(hook, "apply_mask"):
            yield hook._tensor_name, hook.apply_mask(module)
        elif type(hook).__name__ == "WeightNorm":
            yield hook.name, hook.compute_weight(module)
        elif type(hook).__name__ == "SpectralNorm":
            yield hook.name, hook.compute_weight(module, do_power_iteration=False)


def _array(tensor: Any) -> files.Tensor:
    if tensor.is_meta:
        raise InputError("The module is on the meta device and has no weights. Load them first.")
    tensor = tensor.detach().cpu().to_dense()
    array: files.Tensor = (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    return array


def _flattened(node: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > files.MAX_DEPTH:
        raise InputError(f"The dict is nested past the limit of {files.MAX_DEPTH} levels.")
    if isinstance(node, Mapping):
        for key, child in node.items():
            yield from _flattened(child, f"{name}.{key}" if name else str(key), depth + 1)
    elif hasattr(node, "detach"):
        if not node.is_quantized:
            yield name or "W", _array(node)
    elif hasattr(node, "tocsr"):
        yield name, node
    elif isinstance(node, np.ndarray | np.generic | str | float | int):
        yield name, np.asarray(node)
    elif isinstance(node, list):
        try:
            yield name, np.array(node, dtype=float)
        except (TypeError, ValueError, RuntimeError):
            yield from _flattened(dict(enumerate(node)), name, depth)
