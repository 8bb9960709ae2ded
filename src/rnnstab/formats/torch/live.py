"""Live torch modules, and state dicts that are already in memory."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.arrays import named_arrays
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import OWN_CODE, UNKNOWN_WIRING, Block, Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.torch import chains, state_dict
from rnnstab.formats.torch.contents import dotted
from rnnstab.formats.torch.stock_layers import StockLayer
from rnnstab.program.arithmetics import BFLOAT16, FLOAT16


def read(source: Any, options: Options) -> Model:
    if not hasattr(source, "named_modules"):
        return named_arrays.read("arrays in memory", dict(_flattened(source, "", 0)), options)
    import torch

    tensors = {k: v for k, v in source.state_dict().items() if not torch.nn.parameter.is_lazy(v)}
    for name, module in source.named_modules(remove_duplicate=False):
        if isinstance(bias := vars(module).get("bias"), torch.Tensor):  # no parameter, but used
            tensors[dotted(name, "bias")] = bias
    # The rest of a model may be large, so only what is read is converted.
    readout = tuple(f"{name}." for name in (options.readout, *(options.chain or ())) if name)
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
    # A named readout or chain says how the layers run, whatever the module's code does.
    bare = options.weights or (options.activation and not (modules or stock))
    traced = not (scripted or readout or bare) and _has_forward(source)
    if options.weights is not None or scripted or not (modules or stock or traced):
        return read(tensors, options)
    others = [key for key in others if not key.startswith(tuple(stock))]
    by_prefix, seen = {}, set()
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
        by_prefix[prefix] = found
    layers = {
        name: StockLayer(_kind(module), vars(module))
        for name, module in source.named_modules(remove_duplicate=False)
    }
    model = chains.model_of(
        f"a live {type(source).__name__} module", by_prefix, tensors, layers, options
    )
    if traced and not ("" in by_prefix and _is_stock(by_prefix[""])):
        from rnnstab.formats.torch import exporting

        model.whole = partial(exporting.read_whole, source, options)
    return model


def _has_forward(module: Any) -> bool:
    """Whether it has code around or in place of torch's recurrent layers."""
    import torch

    from rnnstab.formats.torch.calling import has_own_forward

    lacking = getattr(module.forward, "__func__", None) is torch.nn.Module.forward
    return not lacking and has_own_forward(module)


def _is_stock(blocks: list[Block]) -> bool:
    try:
        blocks[0].layers[0].confirm()
    except InputError:
        return False
    return True


def _kind(module: Any) -> str:
    from rnnstab.formats.torch.calling import has_hooks

    kind = type(module)
    own = kind.__module__.startswith("torch.nn.modules") and not has_hooks(module)
    return kind.__name__ if own else f"{kind.__module__}.{kind.__name__}"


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
    stored = {name: tensor.dtype for name, tensor in module.named_parameters()}
    with borrowed(module):  # in training, reading a spectral norm would move its estimate
        hooked = dict(_hooked(module))
        for place in places:
            for name in ("weight_ih", "weight_hh", "weight_hr", "bias_ih", "bias_hh"):
                tensor = hooked.get(name + place, getattr(module, name + place, None))
                if tensor is not None:
                    own = tensor.to(stored.get(name + place, tensor.dtype))  # it is lent in float32
                    found[place][name] = {"": _array(own)}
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
    stored = str(tensor.dtype).removeprefix("torch.")
    return array.astype(files.dtype_named(stored)) if stored in (FLOAT16, BFLOAT16) else array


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
