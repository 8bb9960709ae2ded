"""A file of named arrays is a torch state dict if its names say so, and else bare matrices."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import IO, Any

from rnnstab.formats.arrays import bare
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.torch import chains, state_dict
from rnnstab.formats.torch.stock_layers import StockLayers


def read(
    origin: str,
    tensors: Mapping[str, Any],
    options: Options,
    dump: Callable[[IO[bytes]], object] | None = None,
    stock: StockLayers | None = None,
) -> Model:
    stock = stock or {}
    if options.weights is None and (
        modules := state_dict.blocks_by_module(tensors, options, stock)
    ):
        return replace(chains.model_of(origin, modules, tensors, stock, options), dump=dump)
    return Model(origin, [bare.block(tensors, options)], dump, named_arrays=True)
