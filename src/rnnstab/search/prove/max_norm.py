"""Search for the weights of a max norm in which a layer contracts."""

import numpy as np

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.proofs.stable.gain import Gains, MaxNorm
from rnnstab.proofs.stable.regions import Region

_LARGEST_DENSE = 2_000  # states, up to which inverse iteration follows the cheap power steps
_DENSE_STEPS = 40
_FLOORS, _LONGEST_LINE = (1e-2, 1e-4, 1e-7), 256


def max_norm_metric(
    region: Region, target: float, *, tighten: bool, budget: Budget
) -> tuple[float, MaxNorm]:
    """The best weights found, and the rate to claim for them. It may be past `target`."""
    rate, weights = best_weights(Gains.on(region), target, tighten=tighten, budget=budget)
    if rate < target:  # leave room for another machine's rounding
        rate = min(rate * (1 + 1e-9), 0.5 * (rate + target))
    return rate, MaxNorm(weights)


@quiet
def best_weights(
    gains: Gains, target: float, *, tighten: bool, budget: Budget
) -> tuple[float, Array]:
    """Weights near the Perron vector, and their rate.

    The least and greatest growth of the entries bracket the best rate, so the search ends as soon
    as it is known to be past `target`, or is known well enough.
    """
    size = gains.program.state_size
    cheap_steps = 12 + size // 8 if size <= _LARGEST_DENSE else 2_000
    weights = best = np.ones(size)
    upper, stalls = np.inf, 0
    for step in range(cheap_steps + (_DENSE_STEPS if size <= _LARGEST_DENSE else 0)):
        ratios = np.fmin(gains(weights[None])[0] / weights, np.inf)
        lower, current = ratios.min(), ratios.max()
        slack = _tolerance(current, target, tighten)
        stalls = stalls + 1 if step > cheap_steps and current > upper - 0.1 * slack else 0
        if current < upper:
            upper, best = current, weights
        hopeless = lower >= target and current < 1.5 * lower
        if hopeless or current - lower <= slack or stalls == 3 or current == np.inf:
            break
        if budget.expired:
            break
        if step < cheap_steps:
            # Half steps in the logs cope with cycles and with any range of sizes.
            weights = weights * np.sqrt(np.maximum(ratios / current, 1e-200))
        else:
            weights = weights * _noda_step(gains, weights, current)
        weights = np.maximum(weights / weights.max(), 1e-250)
    if upper >= target:
        return float(upper), best
    # Even weights turn a small residual into a small error bound.
    allowed = min(upper + _tolerance(upper, target, tighten), 0.5 * (upper + target))
    for floor in _FLOORS:
        if best.min() < floor and (rate := gains.rate(np.maximum(best, floor))) <= allowed:
            return rate, np.maximum(best, floor)
    # Along a delay line that nothing feeds back to, each weight must be above the one before.
    for floor in _FLOORS if best.min() < _FLOORS[-1] else ():
        weights = np.maximum(best, floor)
        for _ in range(min(size, _LONGEST_LINE)):
            after = gains(weights[None])[0]
            if (after <= allowed * weights).all():
                return gains.rate(weights), weights
            weights = np.maximum(weights, after / (0.5 * (upper + allowed)))
            if weights.max() > 1 / floor or budget.expired:
                break
    return gains.rate(best), best


def _tolerance(rate: float, target: float, tighten: bool) -> float:
    return (1e-4 if tighten else 0.03) * min(rate, abs(target - rate))


def _noda_step(gains: Gains, weights: Array, rate: float) -> Array:
    """Inverse iteration shifted to the present rate, as factors on the weights."""
    worst = gains(np.vstack([weights, np.diag(weights)]))[1:].T / weights[:, None]
    ones: Array = np.ones(len(worst))
    try:
        factors = np.linalg.solve(rate * (1 + 1e-13) * np.eye(len(worst)) - worst, ones)
    except np.linalg.LinAlgError:
        return ones
    return np.where((factors > 0).all() and np.isfinite(factors).all(), factors, ones)
