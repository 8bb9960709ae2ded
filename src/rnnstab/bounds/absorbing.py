"""A box of a whole network's states that every run enters."""

from rnnstab.intervals import Interval
from rnnstab.networks import Network
from rnnstab.proofs.stable.regions import layer_regions


def absorbing_box(net: Network, inputs: Interval, rounds: int) -> Interval:
    """Each layer's nested box after so many rounds, under what reaches it from those before."""
    regions = layer_regions(net, inputs, [rounds] * len(net.layers))
    return Interval.concatenate([region.states for region in regions])
