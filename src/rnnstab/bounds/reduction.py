"""Few coordinates for the equilibria of a network whose one activation sees a low-rank loop.

If the rest of a step is affine, the equilibria are the solutions of `v = M φ(v) + c`, where v is
the activation's argument. For any thin L and R, write `M = L R + E` and `κ = R φ(v)`. Then

    κ = R φ(L κ + c + η),  with η = E φ(v).

The remainder E is enclosed, not dropped. Below, norms are max norms and ℓ bounds the slope of φ.
"""

from dataclasses import dataclass, replace

import numpy as np

from rnnstab.bounds.completeness import batches, halves, stacked
from rnnstab.budget import Budget
from rnnstab.intervals import Array, Ball, Interval
from rnnstab.intervals.rounding import above, quiet
from rnnstab.networks import Activation, Network
from rnnstab.program.differentials import Block, Blocks, differentiate
from rnnstab.program.evaluation import enclose, enclosed_result
from rnnstab.program.operations import FIRST_RESULT, INPUT, Activate, Affine, Program, Value

_MOST_UNITS = 4096
_MOST_DIRECTIONS = 2**15
_BEND = 40.0  # past this argument, an unbounded activation is all but straight


@dataclass(frozen=True, eq=False)
class Feedback:
    """At an equilibrium, with `y = (φ(v), 1)`: the state is `states @ y` and v is `drive @ y`."""

    net: Network
    u: Array
    register: int
    activation: Activation
    states: Ball
    drive: Ball


@quiet
def feedback(net: Network, u: Array) -> Feedback | None:
    """None unless a step is affine but for one activation, whose values determine the state."""
    program, size, inputs = net.program, net.state_size, net.input_size
    bends = [(k, op) for k, op in enumerate(program.operations) if isinstance(op, Activate)]
    if len(bends) != 1 or program.gated:
        return None
    (index, bend), operations = bends[0], list(program.operations)
    if bend.size > _MOST_UNITS:
        return None
    # With the activation's values as further inputs, the step and v are affine.
    values = Value(INPUT, inputs, inputs + bend.size)
    operations[index] = Affine(bend.size, ((np.ones(bend.size), values),), None)
    outputs = (*program.outputs, bend.argument)
    cut = replace(program, input_size=values.stop, operations=tuple(operations), outputs=outputs)
    whole = _affine_form(cut, np.concatenate([u, np.zeros(bend.size)]))
    given = slice(size + inputs, None)
    states = _solve(-whole[:size, :size] + np.eye(size), whole[:size, given])
    if states is None:
        return None
    drive = whole[size:, :size] @ states + whole[size:, given]
    if not np.isfinite(drive.magnitude).all():
        return None
    return Feedback(net, u, FIRST_RESULT + index, bend.activation, states, drive)


def _affine_form(program: Program, u: Array) -> Ball:
    """The derivatives in the state and in the input, then the value at the zero state and `u`."""
    size, algebra = program.state_size, Blocks(rigorous=True)
    registers = enclose(program, Interval.of(np.zeros(size)), Interval.of(u))
    parts = differentiate(program, registers, algebra, [Block(size, 0)], [Block(len(u), size)])
    whole: Ball = algebra.assemble(parts, [len(v) for v in program.outputs], size + len(u) + 1)
    whole[:, -1] = Ball.of(enclosed_result(program, registers))
    return whole


def _solve(matrix: Ball, right: Ball) -> Ball | None:
    """X solves `X = Y right + (I - Y matrix) X`, which bounds it if that is a contraction."""
    try:
        Y = np.linalg.inv(matrix.middle).astype(np.float64)
    except np.linalg.LinAlgError:
        return None
    defect, guess = max_norm(Y @ matrix - np.eye(len(Y))), Y @ right
    if not defect < 0.5:
        return None
    return Ball(guess.middle, above(guess.radius + 2 * defect * guess.magnitude.max(axis=0), 2))


def row_sums(matrix: Ball | Array) -> Array:
    return above(Ball.of(matrix).magnitude.sum(axis=1), matrix.shape[1])


def max_norm(matrix: Ball | Array) -> Array:
    return np.asarray(row_sums(matrix).max())


class Reduced:
    """The coordinates κ, for `completeness.cover`."""

    @quiet
    def __init__(self, loop: Feedback, L: Array, R: Array) -> None:
        self.loop, self.activation, self.L, self.R = loop, loop.activation, L, R
        self.units, self.weights = len(L), np.linalg.norm(L, axis=0) + 1e-300
        offset = loop.drive[:, -1]
        self.offset = Interval.around(offset.middle, offset.radius)
        self.steepest = self.activation.enclose_slope(Interval.everything(len(L))).magnitude.max()
        self.remainder = max_norm(loop.drive[:, :-1] - Ball.of(L) @ R)
        self.usable = bool(above(self.steepest * self.remainder, 1) < 0.5)  # so 1 / (1 - ℓ |E|) < 2
        # |φ(v)| <= base + growth |κ|, from |φ(v)| <= |φ(c)| + ℓ |L| |κ| + ℓ |E| |φ(v)|.
        self.base = 2 * self.activation.enclose(self.offset).magnitude.max()
        self.growth = above(2 * self.steepest * max_norm(L), 2)
        # Two equilibria have |Δv| <= 2 |L| |Δκ|, so η adds at most this times |Δκ| to each Δκ.
        self.coupling = above(self.steepest * self.remainder * self.growth * row_sums(R), 3)[
            :, None
        ]
        self.products = (R[:, None, :] * L.T).reshape(-1, len(L))

    def _arguments(self, points: Interval, boxes: Interval) -> Interval:
        size = above(self.base + self.growth * boxes.magnitude.max(axis=1, keepdims=True), 2)
        extra = above(self.remainder * np.minimum(size, np.abs(self.activation.range).max()), 1)
        return points.transformed(self.L) + (self.offset + Interval(-extra, extra))

    def image(self, points: Interval, boxes: Interval) -> Interval:
        return self.activation.enclose(self._arguments(points, boxes)).transformed(self.R)

    def slopes(self, boxes: Interval) -> Ball:
        # `transformed` allows for the one rounding in each of the products.
        flat = self.activation.enclose_slope(self._arguments(boxes, boxes)).transformed(
            self.products
        )
        shape = (-1, len(self.R), len(self.R))
        return Ball(
            flat.middle.reshape(shape), above(flat.radius.reshape(shape) + self.coupling, 1)
        )

    def locate(self, states: Interval) -> Interval:
        loop = self.loop
        values = enclose(loop.net.program, states, Interval.of(loop.u))[loop.register]
        shape = (len(states.low), self.units)
        low, high = np.broadcast_to(values.low, shape), np.broadcast_to(values.high, shape)
        return Interval(low, high).transformed(self.R)

    def lift(self, points: Array) -> Array:
        states = self.loop.states.middle
        return (
            self.activation(points @ self.L.T + self.offset.middle) @ states[:, :-1].T
            + states[:, -1]
        )

    def region(self, budget: Budget) -> Interval | None:
        if not self.usable:
            return None
        box = self.activation.enclose(Interval.everything(self.units)).transformed(self.R)
        return box if box.is_bounded else self._region_by_directions(budget)

    def _region_by_directions(self, budget: Budget) -> Interval | None:
        """Far out, φ is two rays h, give or take a constant. So if `z = R h(L z)` is clearly false
        on the surface of the unit cube, no equilibrium lies beyond some distance."""
        bend = np.full(self.units, _BEND)
        rising = self.activation.enclose_slope(Interval(bend, bend + np.inf))
        falling = self.activation.enclose_slope(Interval(-bend - np.inf, -bend))
        # |φ(L κ + c + η) - h(L κ)| <= constant + ℓ |E| growth |κ|
        shift = _BEND + self.offset.magnitude.max() + self.remainder * self.base
        constant = above(
            self.activation.enclose(Interval(-bend, bend)).magnitude.max() + self.steepest * shift,
            6,
        )
        far = 1e4 * (1.0 + constant) * max_norm(self.R)
        slack = above(constant / far + self.steepest * self.remainder * self.growth, 3)
        eye = np.eye(len(self.R))
        faces = stacked([Interval(2 * eye - 1, eye * 0 + 1), Interval(eye * 0 - 1, 1 - 2 * eye)])
        for _ in range(60):
            left = []
            for z in batches(faces, self.units):
                if budget.expired:
                    return None
                w = z.transformed(self.L)
                up = Interval(np.maximum(w.low, 0.0), np.maximum(w.high, 0.0))
                down = Interval(np.minimum(w.low, 0.0), np.minimum(w.high, 0.0))
                image = (rising * up + falling * down + Interval(-slack, slack)).transformed(self.R)
                left.append(z[~image.apart_from(z).any(axis=1)])
            faces = halves(stacked(left), self.weights)
            if not len(faces.low):
                box = Interval(np.full(len(eye), -far), np.full(len(eye), far))
                return box if box.is_bounded else None
            if len(faces.low) > _MOST_DIRECTIONS:
                break
        return None
