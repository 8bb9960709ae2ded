"""Networks with known fixed points, and SciPy's way to find them."""

import numpy as np
from scipy.optimize import root


def planted(rank, units, seed=0):
    """A dense matrix of this rank, made of bistable populations: 3**rank equilibria under tanh."""
    rng = np.random.default_rng(seed)
    members = np.eye(rank)[np.arange(units) % rank] * rng.choice([-1, 1], (units, 1))
    left, right = (members + 0.1 * rng.standard_normal(members.shape) for _ in range(2))
    return 2.5 * rank / units * left @ right.T


def scipy_roots(net, starts, u=None):
    eye = np.eye(net.state_size)

    # A step of hybr's may overflow.
    def residual(x):
        return net.step(np.nan_to_num(x), u) - np.nan_to_num(x)

    def jacobian(x):
        return net.jacobian(np.nan_to_num(x), u) - eye

    with np.errstate(all="ignore"):
        results = [root(residual, x0, jac=jacobian, tol=1e-13) for x0 in starts]
    roots = np.reshape([r.x for r in results if np.abs(r.fun).max() < 1e-11], (-1, len(eye)))
    # Far outside a GRU's domain its gate rounds to 1, and every state seems fixed.
    return roots[((net.domain.low <= roots) & (roots <= net.domain.high)).all(axis=1)]


def lies_among(points, others, apart=1e-6):
    gaps = np.abs(points[:, None] - others).max(axis=2) / (1 + np.abs(points).max(axis=1))[:, None]
    return gaps.min(axis=1, initial=np.inf) < apart
