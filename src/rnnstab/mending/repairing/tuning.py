"""Lower the output error, while the watched orbits are made to attract and kept so."""

import numpy as np

from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.dynamics.measure.levels import decibels
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.mending import weights
from rnnstab.mending.descent import Adam
from rnnstab.mending.imitation import Imitation, size_of, tamed
from rnnstab.mending.repairing.orbits import Watch
from rnnstab.mending.template import Template
from rnnstab.networks import Network
from rnnstab.program.weights import entries
from rnnstab.proofs import Witness

STEPS_PER_LOOK = 8  # for so long, a mode's growth is taken to be linear in the weights
# The learning rate is this share of the noise in the weights that would cause the present error.
PACE, MOST_PACE, LEAST_LOSS = 0.15, 0.003, 1e-6
# How far a step may go for the modes' sake, as an RMS share. It grows while that is not enough.
LEAST_REACH, MOST_REACH, FARTHER = 3e-4, 0.01, 1.5
# A mode must still decay if each weight is off at random by this share. A witness shows that there
# is trouble which nobody watches, so each one widens it.
LEAST_MARGIN, MOST_MARGIN, WIDER = 0.004, 0.015, 1.04
LEAST_DECAY = 1e-7  # of growth a step, for a mode that the weights hardly move
CLOSE = 4.0  # margins, within which an orbit is looked at every time
PROBES, PROBE_SIZE = 16, 3e-4  # gradients at weights nearby, which show what the outputs feel
FAR = 0.5  # an RMS share of the weights whose change weighs as much as the error does
RIDGE = 1e-3  # lets inequalities that contradict each other share the loss


class Tuner:
    """`net`, as it is being changed."""

    def __init__(self, net: Network, inputs: Array, rng: np.random.Generator) -> None:
        self._net, self._template = net, Template(net.as_run)
        if not self._template.holds:
            raise InputError(
                "This cell's equations combine its weights before they use them, so it cannot be "
                "fitted. Store each array as the equations use it, or use stabilize."
            )
        self._imitation = Imitation(net.as_run, net.as_run, inputs)
        if not np.isfinite(self._imitation.spread):
            raise InputError(
                "The model's outputs overflow on these inputs, so there is nothing to keep. "
                "Use stabilize, or give data on which the model works."
            )
        self._vector, self._watch = weights.flatten(net), Watch()
        self._margin, self._reach, self._held_back, felt = LEAST_MARGIN, LEAST_REACH, False, 0.0
        self._home, self.loss = self._vector, 0.0
        # An array of zeros stays so: the file may have no such weights.
        arrays = map(entries, weights.named(net).values())
        self._adam = Adam(weights.shapes(net), [size_of(a) * a.any() for a in arrays])
        for count in range(PROBES):
            noise = PROBE_SIZE * self._adam.rates * rng.standard_normal(len(self._vector))
            felt += self._observe(self._vector + noise) / PROBES
            if count == PROBES // 2:
                self._adam.turn()
        self._sensitivity = max(felt / PROBE_SIZE**2, 1e-12)

    @property
    def network(self) -> Network:
        return weights.rebuild(self._net, self._vector)

    @property
    def error_db(self) -> float:
        """On the last few batches."""
        return float(decibels(np.array(self.loss), 1.0))

    def watch(self, witness: Witness, budget: Budget) -> None:
        self._watch.add(self._template.program(self._vector), witness, budget)
        self._margin = min(self._margin * WIDER, MOST_MARGIN)

    def shrink(self, factor: float) -> None:
        """Weaken all feedback."""
        self._vector = self._vector * np.where(weights.feeds_back(self._net), factor, 1.0)

    def return_to(self, net: Network) -> None:
        self._vector = weights.flatten(net)

    def wake(self) -> None:
        """Look at every orbit next time, safe or not."""
        self._watch.wake()

    def _observe(self, vector: Array) -> float:
        slope = self._imitation.slope(self._template.program(vector), self._net.output_program)
        sizes = np.where(self._adam.rates > 0, self._adam.rates, 1.0)
        homeward = self.loss * (vector - self._home) / (len(vector) * (FAR * sizes) ** 2)
        self._adam.observe(tamed(self._template.gathered(slope.weights)) + homeward)
        return float(np.fmin(slope.loss, 1.0))

    @quiet
    def advance(self, box: Box, budget: Budget, share: float = 1.0) -> bool:
        """Look at the orbits, and take some steps at `share` of the pace. True if none repelled."""
        excess, normals, calm = self._inequalities(box, budget)
        reach = self._reach * FARTHER if self._held_back and not calm else self._reach / FARTHER
        self._reach = min(max(reach, LEAST_REACH), MOST_REACH)
        self._adam.turn()
        ways, start = self._adam.uphill(normals), self._vector
        lengths = np.sqrt(np.maximum(np.vecdot(normals, ways), 1e-300))
        excess, normals, ways = (
            excess / lengths,
            normals / lengths[:, None],
            ways / lengths[:, None],
        )
        factor = np.linalg.cholesky(normals @ ways.T + RIDGE * np.eye(len(excess)))
        for _ in range(STEPS_PER_LOOK):
            if budget.expired:
                break
            self.loss += (self._observe(self._vector) - self.loss) / STEPS_PER_LOOK
            noise = ((self.loss + LEAST_LOSS) / self._sensitivity) ** 0.5
            pace = share * min(PACE * noise, MOST_PACE)
            vector = self._vector + pace * self._adam.move()
            over = excess + normals @ (vector - start)
            self._vector = vector - self._limited(_multipliers(factor, over) @ ways)
        return calm

    def _inequalities(self, box: Box, budget: Budget) -> tuple[Array, Array, bool]:
        """Each mode's growth past its margin, its gradient, and whether all modes decay."""
        excess, normals, calm = [], [], True
        for modes in self._watch.look(self._template.program(self._vector), box, budget):
            for growth, gradient, orbit in zip(*modes, strict=True):
                normal = self._template.gathered(gradient)
                margin = self._margin * float(np.linalg.norm(normal * self._vector)) + LEAST_DECAY
                if growth > -CLOSE * margin:
                    orbit.rests = 0
                if 1e-12 < np.linalg.norm(normal * self._adam.rates) < 1e12:
                    excess.append(growth + margin)
                    normals.append(normal)
                    calm &= bool(growth < 0)
        return np.array(excess), np.reshape(normals, (len(excess), len(self._vector))), calm

    def _limited(self, move: Array) -> Array:
        rates = self._adam.rates
        length = float(np.linalg.norm(move[rates > 0] / rates[rates > 0]))
        reach = self._reach * len(move) ** 0.5
        self._held_back = length > reach
        return move * (reach / length) if self._held_back else move


def _multipliers(factor: Array, over: Array) -> Array:
    """The least λ ≥ 0 with `K λ ≥ over`, in the norm of `K = factor factorᵀ`."""
    from scipy.linalg import solve_triangular
    from scipy.optimize import nnls

    if not (over > 0).any():
        return np.zeros(len(over))
    found: Array = nnls(
        factor.T, solve_triangular(factor, over, lower=True), maxiter=100 * len(over)
    )[0]
    return found
