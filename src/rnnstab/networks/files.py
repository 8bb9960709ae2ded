"""Save networks and open them. A file names classes and holds no code."""

from rnnstab import networks, storage
from rnnstab.box import Box
from rnnstab.encoding import digest
from rnnstab.errors import InputError
from rnnstab.networks.base import SHARED_FIELDS, Network
from rnnstab.networks.traced import Traced
from rnnstab.program.operations import Activate, Affine, Blend, Program, Value

FORMAT_KIND, FORMAT_VERSION = "network", 2

_PUBLIC = (getattr(networks, name) for name in networks.__all__)
_CLASSES: dict[str, type] = {
    kind.__name__: kind
    for kind in (Box, Program, Affine, Activate, Blend, Value, *_PUBLIC)
    if isinstance(kind, type)
}


def save(path: storage.PathLike, net: Network) -> None:
    storage.write(path, FORMAT_KIND, FORMAT_VERSION, _storable(net))


def _storable(net: Network) -> Network:
    """A cell that was defined outside the package is stored with its equations."""
    if isinstance(net, networks.ClosedLoop):
        return net.replace(plant=_storable(net.plant))
    if net.layers != (net,):
        return net.with_layers([_storable(layer) for layer in net.layers])
    if type(net) in _CLASSES.values():
        return net
    traced = Traced.of(net)
    if digest(traced.output_program) != digest(net.output_program):
        raise InputError(
            f"A file cannot hold the output equations of a {type(net).__name__}. Put its output "
            "first in its state, or give it a readout."
        )
    return traced


def load(path: storage.PathLike) -> Network:
    # Format 1 held such a cell by the name of its class alone.
    net = storage.read(path, FORMAT_KIND, FORMAT_VERSION, _defined(Network) | _CLASSES)
    if not isinstance(net, Network):
        raise InputError("the file holds no network.")
    layers = [_restored(layer) for layer in net.layers]
    return net if layers == list(net.layers) else net.with_layers(layers)


def _defined(base: type[object]) -> dict[str, type]:
    """The subclasses that this process has defined, by name."""
    found: dict[str, type] = {}
    for subclass in base.__subclasses__():
        found |= {subclass.__name__: subclass, **_defined(subclass)}
    return found


def _restored(layer: Network) -> Network:
    """The object that a cell was traced from, if its class is here and has the same equations."""
    if not isinstance(layer, Traced) or layer.origin is None:
        return layer
    name, fields = layer.origin
    try:
        shared = {field: getattr(layer, field) for field in SHARED_FIELDS}
        cell: Network = _defined(Network)[name](**fields, **shared)
    except (KeyError, TypeError, ValueError, AttributeError):
        return layer
    return cell if digest(cell.program) == digest(layer.program) else layer
