"""Two ways to an equilibrium in fewer steps. Both sum the powers of a batch's mean Jacobian.

They have the network's equilibria, but not its basins. `MeanNewton` suits any network and
doubles the cost of a step. `Folded` suits Elman and rate networks and adds nothing to it: their
equilibria solve `v = W φ(v) + c`, and with mean slopes d and `M = (I - W d)⁻¹ W` that is

    v = M t + c,  t = φ(v) - d (v - c),

where only the slopes' differences from their mean still feed back.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from rnnstab.dynamics.plans import Plan, Precision, correction_plan, step_plan
from rnnstab.intervals import Array
from rnnstab.networks import Elman, RateRNN
from rnnstab.program import evaluation
from rnnstab.program.differentials import jacobian
from rnnstab.program.operations import Activate, Program

_JACOBIANS = 8  # that are averaged


class Route(NamedTuple):
    """Iterate `plan` from `start`, moving by `residual @ inverse` if given; then `finish`."""

    plan: Plan
    start: Any
    finish: Callable[[Any], Any] = lambda x: x
    inverse: Any = None


class Plain:
    """Plain iteration, in single precision."""

    def __init__(self, program: Program) -> None:
        self.program, self.single = program, Precision(np.float32)

    def approach(self, x: Array, u: Array) -> Route:
        """From x to its equilibrium."""
        return Route(step_plan(self.program, u, self.single), x.astype(np.float32))

    def correction(self, registers: Sequence[Array], r: Array) -> Route:
        """To what the linearised step adds to a state that has these registers and residual."""
        return Route(correction_plan(self.program, registers, r, self.single), r.astype(np.float32))


class MeanNewton(Plain):
    def __init__(self, program: Program, x: Array, u: Array) -> None:
        super().__init__(program)
        rows = range(min(len(x), _JACOBIANS))
        total: Any = sum(jacobian(program, x[row], u[row]) for row in rows)
        self.mean = total / len(rows)
        self.matrix = np.linalg.inv(np.eye(x.shape[1]) - self.mean.T).astype(np.float32)

    def approach(self, x: Array, u: Array) -> Route:
        return super().approach(x, u)._replace(inverse=self.matrix)

    def correction(self, registers: Sequence[Array], r: Array) -> Route:
        return super().correction(registers, r)._replace(inverse=self.matrix)


class Folded(Plain):
    """`program` is the network's own, with inputs that are already multiplied by U."""

    def __init__(self, net: Elman | RateRNN, program: Program, x: Array, u: Array) -> None:
        super().__init__(program)
        self.net, self.is_rate = net, isinstance(net, RateRNN)
        self.argument = program.all(Activate)[0].argument
        slopes = self._slopes(evaluation.evaluate(program, x, u)).mean(axis=0)
        self.slopes, self.leak = slopes.astype(np.float32), np.asarray(net.leak, np.float32)
        W, eye = net.W.astype(np.float32), np.eye(len(slopes), dtype=np.float32)
        loop = W * self.slopes
        # A rate network's Jacobian has `W d`, and an Elman network's `d W`, with the same spectrum.
        self.mean = eye + np.reshape(self.leak, (-1, 1)) * (loop - eye)
        self.matrix = np.linalg.inv(eye - loop) @ W

    def _slopes(self, registers: Sequence[Array]) -> Any:
        return self.net.activation.derivative(self.argument.read(registers).astype(np.float32))

    def approach(self, x: Array, u: Array) -> Route:
        net, plan = self.net, Plan(self.single)
        c = (u + net.b if u.shape[1] else np.broadcast_to(net.b, x.shape)).astype(np.float32)
        z = plan.map(self.matrix, 0)
        rates = plan.activate(net.activation, plan.add([z, c]))
        plan.finish([plan.add([rates, plan.scale(-self.slopes, z)])])

        def finish(t: Any) -> Any:
            v = plan.map(self.matrix, t) + c
            return v if self.is_rate else net.activation(v)

        x = x.astype(np.float32)
        v = x if self.is_rate else x @ net.W.T.astype(np.float32) + c if x.any() else c
        first = net.activation(v) - self.slopes * (v - c)
        return Route(plan, first.astype(np.float32, copy=False), finish)

    def correction(self, registers: Sequence[Array], r: Array) -> Route:
        plan, slopes = Plan(self.single), self._slopes(registers).astype(np.float32, copy=False)
        gap = r.astype(np.float32) / self.leak
        first = slopes * gap if self.is_rate else gap
        plan.finish([plan.add([plan.scale(slopes - self.slopes, plan.map(self.matrix, 0)), first])])

        def finish(t: Any) -> Any:
            z = plan.map(self.matrix, t)
            return gap + (z if self.is_rate else slopes * z)

        return Route(plan, first, finish)


def can_fold(net: Any) -> TypeGuard[Elman | RateRNN]:
    """A subclass may have other equations."""
    return type(net) in (Elman, RateRNN) and isinstance(net.W, np.ndarray)


def plainly_contracts(net: Elman | RateRNN) -> bool:
    """Whether the steepest slope times the 2-norm of W is below 1, by a clear margin."""
    scaled = (net.W * np.max(net.activation.slope_bound)).astype(np.float32)
    room = np.diag(np.full(len(scaled), 0.999, np.float32)) - scaled.T @ scaled
    try:
        return bool(np.isfinite(np.linalg.cholesky(room)).all())
    except np.linalg.LinAlgError:
        return False
