"""What a file of whole torch modules tells of them beyond their weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias


@dataclass
class StockLayer:
    """A module, with the attributes that the file shows.

    `kind` is its class in `torch.nn`, such as "ELU", or a dotted name for anyone else's class.
    """

    kind: str
    settings: dict[str, Any] = field(default_factory=dict)


# By their dotted names, and within a Sequential in its order.
StockLayers: TypeAlias = Mapping[str, StockLayer]


def nonlinearity(layers: StockLayers, prefix: str) -> str | None:
    """The activation of the plain RNN whose keys start with `prefix`, if the file tells it."""
    layer = layers.get(prefix.removesuffix("."))
    return layer.settings.get("nonlinearity") if layer else None
