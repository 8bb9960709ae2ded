"""Lower the output error, while the watched orbits are made to attract and kept so."""

import numpy as np

from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.dynamics.measure.levels import decibels
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.mending import weights
from rnnstab.mending.axes import Axes
from rnnstab.mending.behaviour import Reference
from rnnstab.mending.imitation import SKETCH_LANES, Imitation, size_of
from rnnstab.mending.repairing.curvature import Curvature, rows_kept
from rnnstab.mending.repairing.orbits import NEAR, Watch
from rnnstab.mending.template import Template
from rnnstab.networks import Network
from rnnstab.program.weights import entries
from rnnstab.proofs import Witness
from rnnstab.search.refute.population import Lead

STEPS_PER_LOOK = 4  # for so long, a mode's growth is taken to be linear in the weights
PACE = 0.15  # the share of a batch's error that one step may mend
SKETCHES, SKETCHING_LOOKS = 3, 2  # so many new ones, every so many looks
OUTLIER = 100.0  # times the usual length of a row
AVERAGED_STEPS, LEAST_LOSS = 12, 1e-6  # of the running error
# How far a step may go for the modes' sake, as an RMS share. It grows while that is not enough.
LEAST_REACH, MOST_REACH, FARTHER = 1e-3, 0.01, 1.5
# A mode must still decay if each weight is off at random by this share. Trouble comes in families,
# which a wide margin ends at once, so it widens for as long as the error is below the aim.
LEAST_MARGIN, FIRST_MARGIN, MOST_MARGIN, WIDER = 0.003, 0.005, 0.03, 1.05
AIM_DB, SLACK_DB = -36.0, 4.0
STERNER, MOST_OFFENCES = 1.4, 4  # for an orbit's own margin, each time that it repels again
LEAST_DECAY, MOST_DECAY = 1e-7, -0.7 * NEAR  # of growth a step, that is asked of a mode
CLOSE = 4.0  # margins, within which an orbit is looked at every time
RIDGE = 1e-3  # lets inequalities that contradict each other share the loss


class Tuner:
    """`net`, as it is being changed."""

    def __init__(
        self, net: Network, inputs: Array, wanted: Reference | None, rng: np.random.Generator
    ) -> None:
        self._net, self._template = net, Template(net.as_run)
        if not self._template.holds:
            raise InputError(
                "This cell's equations combine its weights before they use them, so it cannot be "
                "fitted. Store each array as the equations use it, or use stabilize."
            )
        self._imitation = Imitation(net.as_run, net.as_run, inputs, wanted)
        if not np.isfinite(self._imitation.spread):
            raise InputError(
                "The model's outputs overflow on these inputs, so there is nothing to keep. "
                "Use stabilize, or give data on which the model works."
            )
        self._vector, self._watch, self._rng = weights.flatten(net), Watch(), rng
        self._margin, self._reach, self._held_back = FIRST_MARGIN, LEAST_REACH, False
        self.loss, self._looks = LEAST_LOSS, 0
        # An array of zeros stays so: the file may have no such weights.
        arrays = map(entries, weights.named(net).values())
        axes = Axes(weights.shapes(net), [size_of(a) * a.any() for a in arrays])
        first = -(-rows_kept(len(self._vector)) // (2 * SKETCH_LANES))
        self._sizes, self._curvature = axes.rates, Curvature(axes, self._sketched(first))

    @property
    def network(self) -> Network:
        return weights.rebuild(self._net, self._vector)

    @property
    def error_db(self) -> float:
        """On the last few batches."""
        return float(decibels(np.array(self.loss), 1.0))

    def watch(self, witness: Witness, budget: Budget) -> None:
        self._watch.add(self._template.program(self._vector), witness, budget)

    def follow_up(self, leads: list[Lead], box: Box, budget: Budget) -> bool:
        """True if an orbit of theirs repels."""
        return self._watch.follow_up(self._template.program(self._vector), leads, box, budget)

    def shrink(self, factor: float) -> None:
        """Weaken all feedback."""
        self._vector = self._vector * np.where(weights.feeds_back(self._net), factor, 1.0)

    def wake(self) -> None:
        """Look at every orbit next time, safe or not."""
        self._watch.wake()

    def _sketched(self, count: int) -> Array:
        programs = self._template.program(self._vector), self._net.output_program
        rows = np.vstack([self._imitation.sketch(*programs, self._rng) for _ in range(count)])
        return _bounded(self._template.gathered(rows))

    def _step(self) -> Array:
        programs = self._template.program(self._vector), self._net.output_program
        slope = self._imitation.slope(*programs, by_piece=True)
        # As a geometric mean, since the original's own faults make a few batches far worse.
        loss = float(np.fmin(slope.losses.sum(), 1.0)) + LEAST_LOSS
        self.loss *= (loss / self.loss) ** (1 / AVERAGED_STEPS)
        # Each piece's gradient is its miss times a row of the Gauss-Newton matrix.
        misses = np.sqrt(np.fmin(slope.losses * len(slope.losses), 1e6)) + 1e-30
        rows = self._template.gathered(slope.weights) * (len(misses) / misses[:, None])
        return self._curvature.step(_bounded(rows), np.minimum(misses, 1.0), PACE)

    @quiet
    def advance(self, box: Box, budget: Budget, share: float = 1.0) -> bool:
        """Look at the orbits, and take some steps at `share` of the pace. True if none repelled."""
        self._looks += 1
        if self._looks % SKETCHING_LOOKS == 0:
            self._curvature.update(self._sketched(SKETCHES))
        excess, normals, calm = self._inequalities(box, budget)
        self._adapt(calm)
        ways, start = self._curvature.uphill(normals), self._vector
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
            step = share * self._step()
            step *= min(1.0, MOST_REACH / (self._length(step) + 1e-300))
            over = excess + normals @ (self._vector + step - start)
            pull, reach = _multipliers(factor, over) @ ways, self._reach + self._length(step)
            self._held_back = (length := self._length(pull)) > reach
            self._vector = self._vector + step - pull * (reach / max(length, reach))
        return calm

    def _adapt(self, calm: bool) -> None:
        if self.error_db > AIM_DB + SLACK_DB:
            self._margin = max(self._margin / WIDER, LEAST_MARGIN)
        elif self.error_db < AIM_DB and not calm:
            self._margin = min(self._margin * WIDER, MOST_MARGIN)
        reach = self._reach * FARTHER if self._held_back and not calm else self._reach / FARTHER
        self._reach = min(max(reach, LEAST_REACH), MOST_REACH)

    def _inequalities(self, box: Box, budget: Budget) -> tuple[Array, Array, bool]:
        """Each mode's growth past its margin, its gradient, and whether all modes decay."""
        excess, normals, calm = [], [], True
        for modes in self._watch.look(self._template.program(self._vector), box, budget):
            for growth, gradient, orbit in zip(*modes, strict=True):
                normal = self._template.gathered(gradient)
                share = self._margin * STERNER ** min(orbit.offences, MOST_OFFENCES)
                margin = share * float(np.linalg.norm(normal * self._vector))
                margin = min(margin, MOST_DECAY) + LEAST_DECAY
                orbit.safety = -growth / margin
                if growth > -CLOSE * margin:
                    orbit.rests = 0
                if 1e-12 < np.linalg.norm(normal * self._sizes) < 1e12:
                    excess.append(growth + margin)
                    normals.append(normal)
                    calm &= bool(growth < 0)
        return np.array(excess), np.reshape(normals, (len(excess), len(self._vector))), calm

    def _length(self, move: Array) -> float:
        """As an RMS share of the weights' sizes."""
        moving = self._sizes > 0
        return float(np.linalg.norm(move[moving] / self._sizes[moving]) / len(move) ** 0.5)


def _bounded(rows: Array) -> Array:
    """A piece on which runs part has a gradient that is huge, and says nothing."""
    rows = np.nan_to_num(rows, posinf=0.0, neginf=0.0)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    usual = np.median(lengths[lengths > 0]) if lengths.any() else 0.0
    bounded: Array = rows * np.minimum(OUTLIER * usual / (lengths + 1e-300), 1.0)
    return bounded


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
