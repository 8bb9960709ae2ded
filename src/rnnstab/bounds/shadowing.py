"""Follow a true run beside the computed one, until a regional certificate takes it over.

The gap obeys `e' = J e + d`, where J is the middle of the Jacobians over a thin tube around the
computed run, and d holds their spread and the step's rounding. Boxes would grow like a product of
|J|. But if `e eᵀ ⪯ s Q`, then by Cauchy-Schwarz the same holds after the step, for any g > 0 and

    Q' ⪰ g J Q Jᵀ + d dᵀ,        s' >= s / g + 1,        where  d dᵀ ⪯ diag(|d| Σ|d|).

That keeps the signs. By induction the true run is in the tube for as long as these bounds are.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rnnstab.bounds.local import LocalProof
from rnnstab.budget import Budget
from rnnstab.intervals import Array, Ball, Interval
from rnnstab.intervals.rounding import above, gamma, quiet
from rnnstab.networks import Network
from rnnstab.program.tight import enclose_jacobian, enclose_step

_STRETCH_ENTRIES, _LONGEST_STRETCH = 2**18, 256  # Jacobians held at once stay in the cache
_TRIES, _ROOM = 4, 3.0  # a tube is this much wider than the gap that it should hold
_FLOOR = 2.0**-400  # covers underflow, and keeps products clear of the slow subnormal numbers
_MEMORIES = 8.0  # after so many, a run that is still moving fades more slowly than its rest state


class Arrival(NamedTuple):
    """The run converges to the equilibrium. It is within tol of it from `steps` on, if known."""

    steps: int | None


class Destination(NamedTuple):
    """`rest` holds the equilibrium of the `proof`. Runs from within `trap` of its state, which is
    no more than its radius, stay within `tol` of that. `rate` is the linearised one."""

    proof: LocalProof
    rest: Interval
    tol: float
    trap: float
    rate: float


@quiet
def arrival(
    net: Network, start: Array, to: Destination, most: int, budget: Budget
) -> Arrival | None:
    """Prove, in about `most` steps, that the run from `start` gets there."""
    found, last_far, steps = None, -1, 0
    for boxes in enclosed_run(net, start, to.proof.input, 1.0 - to.rate):
        distances = (boxes - to.proof.state).magnitude.max(axis=1)
        found = Arrival(None) if (distances <= to.proof.radius).any() else found
        far = ~((boxes - to.rest).magnitude.max(axis=1) <= to.tol)
        last_far = max(last_far, int((steps + np.flatnonzero(far)).max(initial=-1)))
        if (trapped := distances < to.trap).any():
            return Arrival(min(last_far + 1, steps + int(trapped.argmax())))
        steps += len(distances)
        settled = to.trap == 0 or not far[-1]
        hopeless = found is not None and settled and not boxes[-1].radius.max() < to.trap
        if hopeless or steps > most or budget.expired:
            break
    return found


def enclosed_run(net: Network, start: Array, u: Array, fading: float) -> Iterator[Interval]:
    """Boxes around the exact run's states, stretch by stretch, until rounding has grown too much.

    `fading` is roughly the share of a gap that goes at each step. Only tightness depends on it.
    """
    size, inputs = net.state_size, Interval.of(u)
    longest = int(np.clip(_STRETCH_ENTRIES // size**2, 1, _LONGEST_STRETCH))
    x, gap, steps = start, _Gap(np.zeros((size, size)), 0.0, np.zeros(size)), 0
    yield Interval.of(start[None])
    while True:
        run = np.vstack([x, net.run(np.tile(u, (min(steps + 8, longest), 1)), x)])
        if not np.isfinite(run).all():
            return
        defects = (enclose_step(net.program, Interval.of(run[:-1]), inputs) - run[1:]).magnitude
        tube = _ROOM * (gap.bound + (size * len(run)) * defects.max(axis=0))
        growth = 1.0 + min(fading, _MEMORIES / (steps + _MEMORIES))
        for _ in range(_TRIES):
            J = enclose_jacobian(net.program, Interval.around(run[:-1], tube), inputs)
            gaps, after = _gaps(J, defects, gap, growth)
            if (gaps <= tube).all():
                break
            tube = np.maximum(tube, _ROOM * gaps.max(axis=0))
            if not np.isfinite(tube).all():
                return
        else:
            return
        x, gap, steps = run[-1], after, steps + len(gaps)
        yield Interval.around(run[1:], gaps)


class _Gap(NamedTuple):
    """`e eᵀ ⪯ s Q`, and `|e| <= bound`."""

    Q: Array
    s: float
    bound: Array


def _gaps(J: Ball, defects: Array, before: _Gap, growth: float) -> tuple[Array, _Gap]:
    """A bound on |e| after each step, and all that is known after the last."""
    (Q, s, bound), sizes, bounds = before, np.abs(J.middle), np.empty_like(defects)
    size, roots = len(Q), above(np.sqrt(np.diagonal(Q)), 1)
    for k, middle in enumerate(J.middle):
        d = J.radius[k] @ bound + defects[k]
        # Q is semidefinite, so J Q Jᵀ is off by at most some roundings of this vector's square.
        spread = sizes[k] @ roots
        added = d * d.sum() + (growth * gamma(2 * size + 3) * spread.sum()) * spread
        Q = middle @ Q @ middle.T
        Q = (0.5 * growth) * (Q + Q.T)
        Q.flat[:: size + 1] += above(added, 3 * size + 10) + _FLOOR
        roots, s = above(np.sqrt(np.diagonal(Q)), 1), (s / growth + 1.0) * (1.0 + gamma(2))
        bound = bounds[k] = above(roots * s**0.5, 4)
    return bounds, _Gap(Q, s, bound)
