"""What a verified certificate proves about the distance to an equilibrium.

In its region a layer contracts by `rate`, so a state that moves by r in one step is within
`r / (1 - rate)` of the equilibrium. A later layer gets the earlier one's error as an interval.
"""

import numpy as np
from numpy.typing import ArrayLike

from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import above, down, quiet
from rnnstab.networks import Network
from rnnstab.program.evaluation import enclose_step
from rnnstab.proofs.stable.certificate import Certificate
from rnnstab.proofs.stable.metric import Norm
from rnnstab.proofs.stable.regions import Region, layer_inputs

_MOST_ENTRY_STEPS = 500
_MOST_ENTRIES = 2**21  # of a run that is followed rigorously


class _Layer:
    def __init__(self, region: Region, metric: Norm, rate: float, span: slice) -> None:
        self.region, self.metric, self.rate, self.span = region, metric, rate, span
        self.reach = metric.reach()

    def inside(self, states: Array) -> Array:
        """The layer's part of the states, moved into its region."""
        box = self.region.states
        return np.minimum(np.maximum(states[..., self.span], box.low), box.high)

    def defects(self, before: Array, after: Array, inputs: Interval) -> Array:
        """How far, in the metric, a step from `before` can land from `after`."""
        moved = enclose_step(self.region.program, Interval.of(before), inputs) - after
        lengths: Array = self.metric.length(moved.magnitude)
        return lengths

    def summed(self, defects: Array) -> Array:
        """The error that such a defect at every step adds up to."""
        return above(defects / down(np.array(1.0 - self.rate)), 1)

    def around(self, states: Array, errors: Array) -> Interval:
        box = Interval.around(states, above(errors[..., None] * self.reach, 1))
        return box.meet(self.region.states)


def _layers(net: Network, certificate: Certificate) -> list[_Layer]:
    """Empty unless every layer contracts in a norm."""
    norms = [p.metric.norm for p in certificate.layers if p.metric.norm and p.rate < 1]
    if certificate.network != net.fingerprint or len(norms) < len(certificate.layers):
        return []
    rates = [proof.rate for proof in certificate.layers]
    return list(map(_Layer, certificate.regions(net), norms, rates, net.spans))


def _equilibria(net: Network, layers: list[_Layer], states: Array, inputs: Interval) -> Interval:
    boxes: list[Interval] = []
    for layer in layers:
        near, received = layer.inside(states), layer_inputs(net, boxes, inputs)
        boxes.append(layer.around(near, layer.summed(layer.defects(near, near, received))))
    return Interval.concatenate(boxes)


@quiet
def error_bounds(net: Network, certificate: Certificate, states: Array, inputs: Array) -> Array:
    """For each row, a bound on the max-norm distance from the state to that input's equilibrium.

    It is inf where the certificate, which must have been verified, says nothing.
    """
    inputs = np.broadcast_to(inputs, (len(states), net.input_size))
    covered = Interval.of(inputs).within(certificate.box.interval).all(axis=1)
    rows = np.flatnonzero(covered & np.isfinite(states).all(axis=1))
    bounds, layers = np.full(len(states), np.inf), _layers(net, certificate)
    if layers:
        # Small batches stay in the processor's cache.
        for part in np.array_split(rows, 1 + len(rows) * net.state_size // 2**14):
            boxes = _equilibria(net, layers, states[part], Interval.of(inputs[part]))
            bounds[part] = (boxes - states[part]).magnitude.max(axis=1)
    return bounds


@quiet
def forgetting_steps(
    net: Network,
    certificate: Certificate,
    x0: ArrayLike,
    tol: float,
    input: ArrayLike | None = None,
) -> int | None:
    """A proved number of steps after which the run from `x0` stays within `tol` of its equilibrium.

    The input is constant: by default the point of the certificate's box nearest zero. The bound
    follows the run itself, so it is nearly always the true number. None means that the
    certificate, which must have been verified, gave no bound in reasonable time.
    """
    u = certificate.box.nearest_zero if input is None else net.as_inputs(input)
    layers = _layers(net, certificate)
    if not layers or not certificate.box.holds(u):
        return None
    region = Interval.concatenate([layer.region.states for layer in layers])
    early = [Interval.of(net.as_states(x0))]
    while not early[-1].within(region).all():
        if len(early) > _MOST_ENTRY_STEPS or not early[-1].is_bounded:
            return None
        early.append(enclose_step(net.program, early[-1], Interval.of(u)))
    entry = early.pop()
    run = entry.middle[None]
    while run.size < _MOST_ENTRIES and np.isfinite(run[-1]).all():
        run = np.vstack([run, net.run(np.tile(u, (max(len(run) // 2, 32), 1)), run[-1])])
        moved = np.abs(run[-1] - run[-2]).max()
        stalled = moved <= 2.0**-50 * np.abs(run[-1]).max()
        if not (stalled or moved < 1e-3 * tol * (1.0 - certificate.rate)):
            continue
        rest = _equilibria(net, layers, run[-1], Interval.of(u))
        later = _follow(net, layers, entry, run, u)
        distances = [(box - rest).magnitude.max() for box in early]
        far = ~(np.concatenate([distances, (later - rest).magnitude.max(axis=1)]) <= tol)
        if not far[-1]:
            return int(np.flatnonzero(far).max(initial=-1)) + 1
        if stalled:
            break
    return None


def _follow(net: Network, layers: list[_Layer], entry: Interval, run: Array, u: Array) -> Interval:
    """Boxes around the computed run that hold the true one. The last holds all later steps."""
    inputs, following = Interval.of(np.tile(u, (len(run), 1))), np.r_[1 : len(run), len(run) - 1]
    boxes: list[Interval] = []
    for layer in layers:
        near = layer.inside(run)
        received = layer_inputs(net, [box[following] for box in boxes], inputs)
        defects = layer.defects(near, near[following], received)
        errors = [layer.metric.length((entry[layer.span] - near[0]).magnitude)]
        for defect in defects[:-1].tolist():
            errors.append(above(layer.rate * errors[-1] + defect, 2))
        errors[-1] = np.maximum(errors[-1], layer.summed(defects[-1]))
        boxes.append(layer.around(near, np.array(errors)))
    return Interval.concatenate(boxes)
