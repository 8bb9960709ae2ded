"""A box of a whole network's states that every run enters."""

from rnnstab.intervals import Interval
from rnnstab.networks import Network
from rnnstab.proofs.stable.regions import region_after


def absorbing_box(net: Network, inputs: Interval, rounds: int) -> Interval:
    """Each layer's nested box after so many rounds, under what the layer before puts out."""
    parts = []
    for layer in net.layers:
        region = region_after(layer, inputs, rounds)
        parts.append(region.states)
        inputs = region.outputs
    return Interval.concatenate(parts)
