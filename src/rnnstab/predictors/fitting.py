"""Batch training by Levenberg-Marquardt, on the Jacobian that the sensitivity recursion gives.

The cost is a Gaussian posterior's. Each kind of weight, and each tap, has a prior whose variance is
estimated along the way (MacKay's evidence rule), so short series need no settings of their own. The
curvature at the end is the covariance from which the Kalman filter goes on. The feedback is reached
through `contraction.squashed`, so no step can leave the bound.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import threadpool_limits

from rnnstab.intervals import Array
from rnnstab.predictors import contraction, running, scaling
from rnnstab.predictors.layout import Memory, Plan, allocate, feedback_columns, zeros
from rnnstab.predictors.loop import Batch
from rnnstab.predictors.updates import LEAST_NOISE

_FIRST_ESTIMATE = 3  # iterations before the residuals say anything about the priors
_WASHOUT = 60  # samples, past the taps, in which the state still shows its start
_CURVATURE = 3.0
_WORTH_THREADS = 10**9  # products in one curvature
_TRIALS = 12
_RIDGES = (1e-11, 1e-8, 1e-4)  # shares of the diagonal; the first is the size of rounding
_SETTLED = 0.1  # a fall in the cost, twice a log-probability, that is too small to go on for
_PROBE = 0.1  # the share of a step at which its curvature is measured
_CAUTION = 4.0  # samples that each well-determined weight is taken to use up


class Linearisation(NamedTuple):
    errors: Array
    curvature: Array  # JᵀJ
    chain: Array  # the derivative of the feedback in its free parameters


class Descent:
    """One run of Levenberg-Marquardt, from given weights."""

    def __init__(self, plan: Plan, batch: Batch, weights: Array, jacobian: Array) -> None:
        # With frozen weights a pipeline's modules are delayed copies of one network.
        self.plan = plan._replace(modules=1)
        self.memory, self.batch, self.jacobian = allocate(self.plan), batch, jacobian
        self.unknown = np.isnan(batch.targets)
        self.count = int((~self.unknown).sum())
        kinds = running.weight_kinds(plan).ravel()
        fed_back = kinds == running.FEEDBACK
        others = np.flatnonzero(~fed_back & (kinds != running.FIXED))
        self.free = np.concatenate([others, np.flatnonzero(fed_back)])
        self.fed_back = slice(len(others), None)
        self.kinds = kinds[self.free]
        self.groups = self.kinds * plan.width + np.minimum(self.free % plan.width, plan.window + 1)
        self.point = weights.ravel()[self.free]
        if plan.rate:
            feedback = weights[: plan.neurons, feedback_columns(plan)]
            self.point[self.fed_back] = contraction.unsquashed(plan, feedback).ravel()
        self.precision = running.SPREADS[self.kinds] ** -2.0
        self.damping, self.iterations, self.stalls = 1.0, 0, 0
        self.here = self._linearise()
        self.noise = max(float(0.1 * self.here.errors @ self.here.errors / self.count), LEAST_NOISE)

    @property
    def settled(self) -> bool:
        return self.stalls >= 3

    def _feedback(self, point: Array) -> Array:
        return point[self.fed_back].reshape(self.plan.neurons, -1)

    def weights(self, point: Array) -> Array:
        values, weights = point.copy(), np.zeros(self.plan.size)
        if self.plan.rate:
            values[self.fed_back] = contraction.squashed(self.plan, self._feedback(point)).ravel()
        weights[self.free] = values
        return weights.reshape(-1, self.plan.width)

    def _errors(self, point: Array, jacobian: Array = running.NO_BATCH.windows) -> Array:
        self.memory.weights[:] = self.weights(point)
        outputs = running.replay(self.plan, self.memory, self.batch.windows, jacobian)
        return np.where(self.unknown, 0.0, self.batch.targets - outputs)

    def _linearise(self) -> Linearisation:
        errors = self._errors(self.point, self.jacobian)
        self.jacobian[self.unknown] = 0.0
        curvature = (self.jacobian.T @ self.jacobian).take(self.free, 0).take(self.free, 1)
        chain = np.zeros((0, 0))
        if self.plan.rate:
            chain = contraction.squashed_slopes(self.plan, self._feedback(self.point))
        return Linearisation(errors, self._transformed(curvature, chain.T), chain)

    def _transformed(self, matrix: Array, chain: Array) -> Array:
        matrix[self.fed_back] = chain @ matrix[self.fed_back]
        matrix[:, self.fed_back] = matrix[:, self.fed_back] @ chain.T
        return matrix

    def _pulled(self, errors: Array) -> Array:
        """`Jᵀ errors / noise`, in the free parameters."""
        result: Array = (errors @ self.jacobian)[self.free] / self.noise
        result[self.fed_back] = result[self.fed_back] @ self.here.chain
        return result

    def _pushed(self, step: Array) -> Array:
        """`J step`."""
        change = np.zeros(self.plan.size)
        change[self.free] = step
        change[self.free[self.fed_back]] = self.here.chain @ step[self.fed_back]
        return self.jacobian @ change

    def _cost(self, point: Array, errors: Array) -> float:
        return float(errors @ errors / self.noise + self.precision @ point**2)

    def _root(self, damping: float = 0.0) -> Array:
        """The Hessian's lower Cholesky factor. A ridge keeps it definite if there is no noise."""
        for ridge in _RIDGES:
            hessian = self.here.curvature / self.noise
            diagonal = hessian.diagonal() * (1 + ridge) + self.precision + damping / self.noise
            np.fill_diagonal(hessian, diagonal)
            root, failed = lapack.dpotrf(hessian.T, lower=True, overwrite_a=True)
            if not failed:
                return np.asarray(root)
        return np.diag(np.sqrt(np.abs(diagonal)))

    def _inverse_root(self) -> Array:
        """R, where `RᵀR` is the Hessian's inverse."""
        return np.asarray(lapack.dtrtri(self._root(), lower=True, overwrite_c=True)[0])

    def iterate(self) -> None:
        """Take one step, with geodesic acceleration (Transtrum and Sethna)."""
        errors, point = self.here.errors, self.point
        cost, slope = self._cost(point, errors), self._pulled(errors) - self.precision * point
        fall = 0.0
        for _ in range(_TRIALS):
            root = self._root(self.damping)
            velocity = lapack.dpotrs(root, slope, lower=True)[0]
            change = (errors - self._errors(point + _PROBE * velocity)) / _PROBE
            bend = self._pulled(2 / _PROBE * (change - self._pushed(velocity)))
            acceleration = -lapack.dpotrs(root, bend, lower=True)[0]
            if not np.linalg.norm(acceleration) <= np.linalg.norm(velocity):
                self.damping *= 2.0
                continue
            trial = point + velocity + acceleration / 2
            fall = cost - self._cost(trial, self._errors(trial))
            if fall > 0:
                self.point, self.damping = trial, self.damping / 3
                self.here = self._linearise()
                break
            self.damping *= 4.0
        self.iterations += 1
        self.stalls = 0 if fall > _SETTLED else self.stalls + 1
        if self.iterations >= _FIRST_ESTIMATE:
            self._estimate_priors()

    def _estimate_priors(self) -> None:
        root = self._inverse_root()
        determined = np.clip(1 - self.precision * np.einsum("ij,ij->j", root, root), 0, 1)
        spare = max(self.count - _CAUTION * determined.sum(), self.count / 10)
        self.noise = max(float(self.here.errors @ self.here.errors / spare), LEAST_NOISE)
        # A kind's estimate starts from its default, and a tap's from its kind's.
        variance = running.SPREADS[self.kinds] ** 2
        for groups in (self.kinds, self.groups):
            counts, squares = (np.bincount(groups, x)[groups] for x in (determined, self.point**2))
            variance = (squares + variance) / (counts + 1)
        self.precision = 1 / variance

    def hand_over(self, plan: Plan, memory: Memory) -> None:
        """Give `memory` these weights, the state they lead to, and how sure they are."""
        # A weight that moves by d leaves an error of about d² that the filter cannot foresee.
        self.precision += _CURVATURE / np.sqrt(self.noise)
        root = self._inverse_root()
        covariance = self._transformed(root.T @ root, self.here.chain)
        memory.covariance[:] = 0.0
        memory.covariance[np.ix_(self.free, self.free)] = (covariance + covariance.T) / 2
        memory.status["noise"] = memory.status["usual_noise"] = self.noise
        memory.status["age"] = np.inf
        memory.weights[:] = self.weights(self.point)
        windows = memory.windows.copy()
        running.replay(plan, memory, self.batch.windows, self.jacobian)
        memory.windows[:] = windows


def fit(
    plan: Plan,
    memory: Memory,
    columns: list[Array],
    iterations: int,
    progress: running.Progress | None,
) -> int:
    """Train a fresh `memory` on a batch, and return the number of iterations taken."""
    weights, count = memory.weights.copy(), len(columns[0])
    if plan.scaling:
        scaling.preset(memory, np.column_stack(columns))
    # An online pass fills the gaps, sets spikes aside and trains the linear parts.
    batch = Batch(zeros(count, plan.width), zeros(count))
    memory.status["pause"] = plan.taps + min(_WASHOUT, count // 40)
    running.run(plan, memory, columns, batch=batch, progress=progress)
    if np.isnan(batch.targets).all():
        return 0
    # NumPy and SciPy each bring a pool of threads, and used in turn they hold each other up.
    with threadpool_limits(1 if count * plan.size**2 < _WORTH_THREADS else None, "blas"):
        descent = Descent(plan, batch, weights, zeros(count, plan.size))
        while descent.iterations < iterations and not descent.settled:
            if progress:
                progress(f"Fitting: iteration {descent.iterations + 1} of at most {iterations}")
            descent.iterate()
        descent.hand_over(plan, memory)
    return descent.iterations
