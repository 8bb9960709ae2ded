"""Recognise a run that repeats exactly, or soon will: a point or a cycle."""

import numpy as np

from rnnstab.dynamics.attractors.floquet import period_map
from rnnstab.dynamics.attractors.flow import Flow
from rnnstab.dynamics.attractors.traps import Cloud, Kind, Trap
from rnnstab.intervals import Array
from rnnstab.search.equilibria import orbits_from, solve_periodic
from rnnstab.solvers.spectra import powers_die_out, spectral_radius

MOST_LAGS = 1024  # periods of the input in one cycle; a longer one is taken for a circle
_MOST_GUESSED_LAGS = 256
_CLOSED = 1e-9  # a run that returns this near, for its size, repeats
# A run round a circle that returns this near, for its width and lag, is all but locked.
_LOCKING = 0.02
_NEUTRAL = 1e-6  # a multiplier this near the unit circle neither attracts nor repels
_CAPTURE = 1e-4
_GUESS_WORK = 2**30  # steps times states³, for Newton's method on a guessed period
_NEWTON_STEPS = 12


def returning_lag(flow: Flow, strobes: Array, *, guess: bool) -> tuple[int, bool] | None:
    """The periods of the input after which the run returns, and whether it does so to rounding.

    `strobes` are its states a period apart. With `guess`, a run that merely closes in counts too.
    """
    back = strobes[-2 : -2 - min(MOST_LAGS, len(strobes) // 2) : -1]
    gaps = (np.abs(back - strobes[-1]) / _units(strobes[-1])).max(axis=1)
    lags = np.arange(1, len(gaps) + 1)
    if (gaps <= _CLOSED).any():
        return int(lags[gaps <= _CLOSED][0]), True
    near = guess & (gaps <= _LOCKING * gaps.max() / lags)
    affordable = _GUESS_WORK // (flow.period * flow.net.state_size**3)
    near &= lags <= min(max(affordable, 1), _MOST_GUESSED_LAGS)
    return (int(lags[near][0]), False) if near.any() else None


def orbit_near(flow: Flow, x: Array, lag: int, closed: bool) -> Array | None:
    """The states of an orbit that repeats within `lag` periods, by Newton's method from `x`."""
    program, inputs = flow.net.program, flow.feed(0, lag * flow.period)
    if flow.budget.affords_eigenvalues(len(x), len(inputs) / 4):
        tol = 1e-12 * _units(x).max()
        roots = solve_periodic(
            program, x[None], inputs, tol=tol, max_steps=_NEWTON_STEPS, budget=flow.budget
        )
        # Along a continuum Newton's method may slide far, where the run itself stays.
        if not closed or np.abs(roots.points[0] - x).max() < _CAPTURE:
            x, closed = roots.points[0], closed or bool(roots.converged[0])
    domain = flow.net.domain
    if not closed or np.abs(x - np.clip(x, domain.low, domain.high)).max() > _CAPTURE:
        return None
    orbit: Array = orbits_from(program, x[None], inputs)[0]
    gaps = np.abs(orbit[flow.period :: flow.period] - x) / _units(x)
    least = 1 + int(np.append(gaps.max(axis=1)[:-1] <= 100 * _CLOSED, True).argmax())
    return orbit[: least * flow.period]


def pull(flow: Flow, orbit: Array) -> int:
    """1 if the orbit's multipliers say that it attracts, -1 if it repels, and 0 if neither."""
    if not flow.budget.affords_eigenvalues(flow.net.state_size, len(orbit) / 20):
        return 1  # without them the orbit is one that a run has come to
    matrix = period_map(flow.net, orbit, flow.inputs)
    radius = 0.0 if powers_die_out(matrix, squarings=10) else spectral_radius(matrix)
    return int(radius < 1 - _NEUTRAL) - int(radius > 1 + _NEUTRAL)


def orbit_trap(flow: Flow, orbit: Array) -> Trap:
    still = (np.ptp(orbit, axis=0) <= _CLOSED * _units(orbit[0])).all()
    cloud = Cloud.of(orbit[:: flow.period], _units(orbit[0]))
    reach = _CAPTURE * np.sqrt(orbit.shape[1])
    return Trap(Kind.POINT if still else Kind.CYCLE, orbit, len(orbit), cloud, float(reach))


def _units(x: Array) -> Array:
    return np.maximum(np.abs(x), 1.0)
