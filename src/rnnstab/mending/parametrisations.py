"""Free parameters for one layer's weights: whatever their values, the layer is stable."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rnnstab.intervals import Array, Interval
from rnnstab.mending import gates, weights
from rnnstab.mending.descent import adam
from rnnstab.mending.gates import Drive, GateSet
from rnnstab.mending.passive import PassiveSet
from rnnstab.mending.tape import NUMPY, Node, Parameters, gradients, leaves
from rnnstab.networks import GRU, LSTM, NARMA, Elman, Network, RateRNN, WilliamsZipser
from rnnstab.program.weights import entries

MAX_PROJECTED_STATES = 2048  # a projection costs some fifty dense products of this size
MARGIN = 0.04  # of the gap between the rate and 1, kept for rounding and for the proof
# Adam on a gated layer's thresholds. All but the biases are logarithms, so these are shares.
SHRINK_STEPS, SHRINK_RATES = 250, {"rows": 0.1, "log_scales": 0.03, "U": 0.03, "b": 0.05}
FIRST_LOG_THRESHOLD = -0.5  # against a row's root mean square; it zeroes about half of the row


def inner_rate(rate: float, margin: float = MARGIN) -> float:
    """The rate to build for, so that `rate` can be proved."""
    return rate - margin * min(rate, 1 - rate)


class Parametrisation(ABC):
    layer: Network

    @abstractmethod
    def nearest(self) -> Parameters:
        """The parameters of the stable weights nearest to the layer's."""

    @abstractmethod
    def vector(self, nodes: Mapping[str, Node]) -> Node:
        """The weights, in the order of `weights.flatten`."""

    def build(self, parameters: Parameters) -> Network:
        return weights.rebuild(self.layer, self.vector(leaves(parameters)).value)

    @property
    def for_descent(self) -> "Parametrisation":
        """The same set, with parameters that suit a long fit."""
        return self

    def scales(self, parameters: Parameters) -> Array | None:
        """The scale of each activation's output in the circle criterion, where it is known."""
        return None

    def _free(self, *skipped: str) -> Parameters:
        """The other weights. An array of zeros stays so: the model may have no such weights."""
        found = weights.named(self.layer)
        flat = {name: entries(a) for name, a in found.items() if name not in skipped}
        return {name: values for name, values in flat.items() if values.any()}

    def _joined(self, nodes: Mapping[str, Node]) -> Node:
        parts = [
            nodes[name].reshape(-1) if name in nodes else Node(entries(array))
            for name, array in weights.named(self.layer).items()
        ]
        vector: Node = NUMPY.concatenate(parts)
        return vector


@dataclass(frozen=True, eq=False)
class PassiveParametrisation(Parametrisation):
    layer: Network
    stable: PassiveSet

    @property
    def _name(self) -> str:
        return self.layer.feedback_weights[0]

    def nearest(self) -> Parameters:
        W = np.reshape(getattr(self.layer, self._name), (-1, self.stable.units))
        return self.stable.nearest(W) | self._free(self._name)

    def vector(self, nodes: Mapping[str, Node]) -> Node:
        W = self.stable.matrix(NUMPY, nodes["factors"], nodes["log_scales"])
        return self._joined({**nodes, self._name: W})

    def scales(self, parameters: Parameters) -> Array | None:
        d: Array = self.stable.scales(NUMPY, Node(parameters["log_scales"])).value
        return d / self.stable.slope if self.stable.activation_first else d


@dataclass(frozen=True, eq=False)
class GateParametrisation(Parametrisation):
    layer: GRU | LSTM
    stable: GateSet
    inputs: Interval

    @cached_property
    def _biased(self) -> bool:
        return bool(self.layer.b.any()) or self.stable.ceiling <= 0

    @property
    def for_descent(self) -> Parametrisation:
        return RootParametrisation(self.layer, self)

    def _drive(self, U: Node, b: Node) -> Drive:
        low, high = self.inputs.low, self.inputs.high
        return gates.drive(U, b, Node((low + high) / 2), Node((high - low) / 2))

    def _held_down(self, nodes: Mapping[str, Node]) -> tuple[Node, Node]:
        U = nodes.get("U", Node(self.layer.U)).reshape(*self.layer.U.shape)
        b = nodes.get("b", Node(self.layer.b))
        if self._biased:
            return U, b + self.stable.bias_shift(NUMPY, self._drive(U, b))
        return U * self.stable.input_scales(NUMPY, self._drive(U, b))[:, None], b

    def vector(self, nodes: Mapping[str, Node]) -> Node:
        U, b = self._held_down(nodes)
        extras = {name: nodes.get(name, old) for name, old in GateSet.extras(self.layer).items()}
        W = nodes["W"].reshape(*self.layer.W.shape)
        W = self.stable.recurrent(NUMPY, W, nodes["log_scales"], self._drive(U, b), **extras)
        return self._joined({**nodes, "W": W, "U": U, "b": b})

    def nearest(self) -> Parameters:
        given = self._drive(*self._held_down({}))
        scales = self.stable.natural_scales(self.layer, given)
        start = self._free() | {"W": self.layer.W.ravel(), "log_scales": scales}
        if np.array_equal(self.vector(leaves(start)).value, weights.flatten(self.layer)):
            return start
        found = self._shrunk(start | {"log_scales": np.zeros_like(scales)})
        # The result is its own image, and is the better start for anything that follows.
        mended = weights.named(self.build(found))
        return found | {name: mended[name].ravel() for name in found if name in mended}

    def _shrunk(self, start: Parameters) -> Parameters:
        """Approach the layer's weights by a threshold for each row of W.

        A bound on row sums is met at least cost by soft thresholds, so these few numbers are
        enough. Of the other weights only the keep gate's move: shutting another gate by its bias
        would be a small change of weights, and the end of the model.
        """
        W, target = self.layer.W, weights.flatten(self.layer)
        sizes, signs, keep = Node(np.abs(W)), np.sign(W), self.stable.keep_rows
        typical = np.sqrt(np.mean(W * W, axis=1, keepdims=True))

        def parameters(moves: Mapping[str, Node]) -> dict[str, Node]:
            nodes = leaves(start) | {"log_scales": moves["log_scales"]}
            thresholds = moves["rows"].exp() * typical
            if getattr(self.layer, "projection", None) is None:
                thresholds = thresholds * moves["log_scales"].exp()
            nodes["W"] = ((sizes - thresholds).clamp(min=0.0) * signs).reshape(-1)
            if "U" in start:
                rows = (moves["U"] * keep).exp()[:, None]
                nodes["U"] = (rows * self.layer.U).reshape(-1)
            if self._biased:
                nodes["b"] = moves["b"] * keep + self.layer.b
            return nodes

        def distance(moves: Parameters) -> tuple[float, Parameters]:
            nodes = leaves(moves)
            vector = self.vector(parameters(nodes))
            gap = vector.value - target
            return float(gap @ gap) / 2, gradients(vector, gap, nodes)

        first = {name: np.zeros(len(W)) for name in ("U", "b")}
        first["rows"] = np.full((len(W), 1), FIRST_LOG_THRESHOLD)
        first["log_scales"] = start["log_scales"]
        moves = adam(distance, first, steps=SHRINK_STEPS, rates=SHRINK_RATES)
        return {name: node.value for name, node in parameters(leaves(moves)).items()}


@dataclass(frozen=True, eq=False)
class RootParametrisation(Parametrisation):
    """`plain`, by way of `GateSet.from_roots`."""

    layer: GRU | LSTM
    plain: GateParametrisation

    def nearest(self) -> Parameters:
        found = self.plain.nearest()
        W = found["W"].reshape(self.layer.W.shape)
        roots, paced = self.plain.stable.to_roots(W, found["log_scales"])
        return found | {"W": roots.ravel(), "log_scales": paced}

    def vector(self, nodes: Mapping[str, Node]) -> Node:
        W, log_scales = self.plain.stable.from_roots(nodes["W"], nodes["log_scales"])
        return self.plain.vector({**nodes, "W": W, "log_scales": log_scales})


@dataclass(frozen=True, eq=False)
class OpenParametrisation(Parametrisation):
    """Only the weights outside the loops move. Unlike the others, this promises nothing."""

    layer: Network

    @cached_property
    def _movable(self) -> Array:
        movable: Array = ~weights.feeds_back(self.layer) & (weights.flatten(self.layer) != 0)
        return movable

    def nearest(self) -> Parameters:
        return {"all": weights.flatten(self.layer)}

    def vector(self, nodes: Mapping[str, Node]) -> Node:
        return nodes["all"] * self._movable + weights.flatten(self.layer) * (1 - self._movable)


def parametrise(layer: Network, inputs: Interval, rate: float) -> Parametrisation | None:
    """Weights that contract faster than `rate` on `inputs`, if the kind has such a method."""
    rate = inner_rate(rate)
    if layer.state_size > MAX_PROJECTED_STATES:
        return None
    if isinstance(layer, GRU | LSTM):
        usable = inputs.is_bounded and gates.is_covered(layer)
        return GateParametrisation(layer, GateSet(layer, rate), inputs) if usable else None
    if not isinstance(layer, Elman | RateRNN | NARMA | WilliamsZipser):
        return None
    least, slope = layer.activation.slope_range
    if np.min(least) < 0:  # a passive set is for slopes from 0 up
        return None
    if isinstance(layer, NARMA | WilliamsZipser):
        delays = len(layer.feedback if isinstance(layer, NARMA) else layer.W_by_delay)
        stable = PassiveSet(layer.hidden_size, rate, delays, slope=slope)
        return PassiveParametrisation(layer, stable)
    # A projection would fill in a sparse matrix.
    if not isinstance(layer.W, np.ndarray) or rate <= 1 - np.min(layer.leak):
        return None
    stable = PassiveSet(layer.state_size, rate, 1, layer.leak, slope, isinstance(layer, RateRNN))
    return PassiveParametrisation(layer, stable)
