"""Live torch modules, and state dicts that are already in memory."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.arrays import named_arrays
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import UNKNOWN_WIRING, Model, left_out
from rnnstab.formats.common.options import Options
from rnnstab.formats.torch import state_dict


def read(source: Any, options: Options) -> Model:
    if not hasattr(source, "named_modules"):
        return named_arrays.read("arrays in memory", dict(_flattened(source, "", 0)), options)
    from torch import nn

    recurrent = {
        name: module
        for name, module in source.named_modules()
        if isinstance(module, nn.RNNBase | nn.RNNCellBase)
    }
    if options.weights is not None or not recurrent:
        return read(source.state_dict(), options)
    inside = {id(parameter) for module in recurrent.values() for parameter in module.parameters()}
    outside = (name for name, parameter in source.named_parameters() if id(parameter) not in inside)
    notes = left_out(
        name.rpartition(".")[0] or name
        for name in outside
        if name.rpartition(".")[0] != options.readout
    )
    blocks = []
    for name, module in recurrent.items():
        stock: list[Any] = [nn.RNN, nn.GRU, nn.LSTM, nn.RNNCell, nn.GRUCell, nn.LSTMCell]
        if all(type(module).forward is not cls.forward for cls in stock):
            raise InputError(
                f"{type(module).__name__} has a forward of its own, so its equations are unknown. "
                "If they are the stock ones, pass its state_dict()."
            )
        said = [UNKNOWN_WIRING] if name or isinstance(module, nn.RNNCellBase) else []
        own = dataclasses.replace(options, activation=getattr(module, "nonlinearity", None))
        places = _places(module)
        if options.readout is None:
            said += state_dict.readout_hint(dict(source.named_parameters()), places)
        blocks += state_dict.module_blocks(name, places, own, notes + said, [])
    if options.readout is not None:
        readout = state_dict.linear(dict(_flattened(source.state_dict(), "", 0)), options.readout)
        blocks = [dataclasses.replace(block, readout=readout) for block in blocks]
    return Model(f"a live {type(source).__name__} module", blocks, named_readout=True)


def _places(module: Any) -> dict[str, dict[str, state_dict.Parts]]:
    """The weights that `module` would compute with in eval mode. It is left as it was."""
    import torch

    places = [""]
    if isinstance(module, torch.nn.RNNBase):
        ends = ("", "_reverse") if module.bidirectional else ("",)
        places = [f"_l{k}{end}" for k in range(module.num_layers) for end in ends]
    modes = {part: part.training for part in module.modules()}
    try:
        module.eval()  # in training, reading a spectral norm would move its estimate
        with torch.no_grad():
            hooked = dict(_hooked(module))
            found: dict[str, dict[str, state_dict.Parts]] = {place: {} for place in places}
            for place in places:
                for name in ("weight_ih", "weight_hh", "weight_hr", "bias_ih", "bias_hh"):
                    tensor = hooked.get(name + place, getattr(module, name + place, None))
                    if tensor is not None:
                        found[place][name] = {"": _array(tensor)}
            return found
    finally:
        for part, training in modes.items():
            part.training = training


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
