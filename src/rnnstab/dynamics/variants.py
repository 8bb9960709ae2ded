"""A network with its recurrent weights scaled, or with another slope."""

import dataclasses

import numpy as np

from rnnstab.errors import InputError
from rnnstab.networks import (
    NARMA,
    NARX,
    Activation,
    Linear,
    Network,
    Pipelined,
    Stack,
    WilliamsZipser,
)


def with_scale(net: Network, scale: float) -> Network:
    """Input weights, biases and leaks stay as they are."""
    match net:
        case Stack():
            return net.replace(layers=[with_scale(layer, scale) for layer in net.layers])
        case NARMA():
            return net.replace(feedback=scale * net.feedback)
        case WilliamsZipser():
            return net.replace(W_by_delay=scale * net.W_by_delay)
        case Pipelined():
            return net.replace(W=net.W * np.where(np.arange(net.W.shape[1]) > net.taps, scale, 1.0))
        case NARX():
            links = [
                dataclasses.replace(link, W=scale * link.W) if link.source >= link.target else link
                for link in net.links
            ]
            return net.replace(links=links)
    return net.replace(W=scale * vars(net)["W"])


def with_slope(net: Network, slope: float) -> Network:
    """A gated cell's candidate gets the slope; its gates, and a NARX's linear layers, do not."""
    match net:
        case Stack():
            return net.replace(layers=[with_slope(layer, slope) for layer in net.layers])
        case NARX():
            own = [a if isinstance(a, Linear) else _sloped(a, slope) for a in net.activations]
            return net.replace(activations=own)
    return net.replace(activation=_sloped(vars(net)["activation"], slope))


def _sloped(activation: Activation, slope: float) -> Activation:
    name, own = type(activation).__name__, vars(activation).get("slope")
    if own is None or np.ptp(own) > 0:
        has = "has no slope to set" if own is None else "has a slope for each unit"
        raise InputError(f"This network's {name} {has}. Sweep the scale of its weights instead.")
    return dataclasses.replace(activation, slope=slope)  # type: ignore[call-arg]
