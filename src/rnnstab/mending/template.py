"""Where a network's weights lie in its program, so that a fit need not rebuild the network."""

import numpy as np

from rnnstab.intervals import Array
from rnnstab.mending import weights
from rnnstab.networks import Network
from rnnstab.program.operations import Program
from rnnstab.program.weights import weight_vector, with_weight_vector

# Probes lie from this to twice this: never zero, which a program leaves out, and exact in binary.
PROBE = 0.25


class Template:
    """Each of the program's weights as `offset + gain * w`, for one weight w of the network.

    That is found by building the network with a few probes for its weights. It `holds` unless the
    cell's equations add weights together or take some other function of them.
    """

    def __init__(self, net: Network) -> None:
        self.net = net
        size = self._size = len(weights.flatten(net))

        def built(shares: Array) -> Program:
            return weights.rebuild(net, PROBE * (1 + shares)).program

        self._program = built(np.zeros(size))
        first = weight_vector(self._program)
        rise = weight_vector(built(np.ones(size))) - first
        marks = (weight_vector(built(np.arange(size) / size)) - first) / np.where(rise, rise, 1.0)
        self._places = np.clip(np.rint(marks * size), 0, size - 1).astype(np.intp)
        self._offsets, self._gains = first - rise, rise / PROBE
        trial = np.random.default_rng(0).random(size)
        self.holds = np.allclose(self._spread(PROBE * (1 + trial)), weight_vector(built(trial)))

    def _spread(self, vector: Array) -> Array:
        return self._offsets + self._gains * vector[self._places]

    def program(self, vector: Array) -> Program:
        """The program of the network whose weights are `vector`."""
        return with_weight_vector(self._program, self._spread(vector))

    def gathered(self, gradient: Array) -> Array:
        """From gradients in the program's weights to those in the network's."""
        if gradient.ndim > 1:
            return np.reshape([self.gathered(row) for row in gradient], (len(gradient), self._size))
        return np.bincount(self._places, self._gains * gradient, self._size).astype(float)
