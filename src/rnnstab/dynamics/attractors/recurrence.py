"""Recognise a run that keeps returning but never repeats: a circle, a torus or chaos."""

from fractions import Fraction

import numpy as np

from rnnstab.dynamics.attractors.floquet import leading_exponents
from rnnstab.dynamics.attractors.flow import Flow
from rnnstab.dynamics.attractors.traps import Cloud, Kind, Trap
from rnnstab.dynamics.measure.exponents import lyapunov_exponent
from rnnstab.dynamics.measure.oscillation import power_near, taper, tones
from rnnstab.intervals import Array

_STEADY = 1e-4  # of its radius: how far a settled run's mean and spread may still move
_FEWEST_ON_A_CIRCLE, _FEWEST_ON_A_TORUS, _FEWEST_IN_CHAOS = 128, 2048, 64  # periods of the input
_STEPS_FOR_AN_EXPONENT = 4096
_TONES = 6  # tried as a circle's rotation, since a harmonic may be stronger than it
_MOST_LOOPS = 8  # of the strongest tone in one turn, where the turn's own tone is too weak to show
_MOST_CURVES = 16
# Of a turn, that a short or a long run round a circle may leave unvisited. With a period near a
# small whole number it fills them in slowly.
_WIDEST_ARCS, _LONG_RUN = (1 / 48, 1 / 12), 4096
_SMOOTH = 0.05  # of the radius: the mean gap between states that are neighbours in phase
_LONGEST_RING = 40  # radii. A longer one zigzags across something that is thicker than a curve
_MOST_BANDS = 128
_CIRCLE_POINTS, _CLOUD_POINTS = 512, 2048
_KEPT_TURNS = 8  # enough to measure a frequency
_REACH = 0.02  # of the radius, beyond the cloud's own coarseness
_RHYTHMIC = 0.5  # of its power in one tone, with which chaos still has a period
_NEUTRAL_EXPONENT = 1e-3  # about what `leading_exponents` can resolve
_PUSH = 3.0  # reaches, from which a circle must pull a run back
# In logarithms. Over a regular run gaps grow or shrink by less; over a chaotic one they grow more.
_REGULAR_GROWTH, _CHAOTIC_GROWTH = 8.0, 16.0


def recurrent_trap(flow: Flow, path: Array, rng: np.random.Generator) -> Trap | None:
    """What the run is on, if this stretch of it shows that. `path` spans whole periods."""
    strobes = path[:: flow.period]
    if len(strobes) < _FEWEST_IN_CHAOS:
        return None
    cloud = Cloud.of(strobes, np.maximum(strobes.std(axis=0), 1.0))
    steady = len(strobes) >= _FEWEST_ON_A_CIRCLE and _is_steady(cloud)
    if steady and (curve := _closed_curves(cloud)):
        rotation, cloud, reach = curve
        period = 1 / rotation if rotation and flow.period == 1 else _own_period(flow, path)
        trap = Trap(Kind.CIRCLE, _last_turns(flow, path, period), period, cloud, reach)
        attracts = _pulls_back(flow, trap, path[-1], len(path) - 1)
        return trap if attracts else trap._replace(kind=Kind.CONTINUUM)
    if len(path) < _STEPS_FOR_AN_EXPONENT:
        return None
    steps = len(path) - 1
    run = lyapunov_exponent(
        flow.net, path[-1:], flow.feed, steps, skip=steps // 8, budget=flow.budget, rng=rng
    )
    if run.value is None or run.steps < steps:
        return None
    growth, (cloud, reach) = run.value * steps, _sampled(cloud, rng)
    if not cloud.distances(run.last[None])[0] <= reach:
        return None
    if growth > _CHAOTIC_GROWTH:
        period = _own_period(flow, path, least=_RHYTHMIC)
        return Trap(Kind.CHAOS, _last_turns(flow, path, period), period, cloud, reach, run.value)
    if steady and abs(growth) < _REGULAR_GROWTH and len(strobes) >= _FEWEST_ON_A_TORUS:
        # A second neutral direction tells a torus from a curve that is too tangled to line up.
        neutral = leading_exponents(flow.net, path[-1], flow.inputs) > -_NEUTRAL_EXPONENT
        kind, period = Kind.TORUS if neutral.sum() > 1 else Kind.CIRCLE, _own_period(flow, path)
        return Trap(kind, _last_turns(flow, path, period), period, cloud, reach)
    return None


def _last_turns(flow: Flow, path: Array, period: float | None) -> Array:
    """The end of the path, long enough to fill the attractor."""
    turns = int(_KEPT_TURNS * (period or 0))
    steps = flow.whole(max(turns, _CLOUD_POINTS, _FEWEST_IN_CHAOS * flow.period))
    return path[-1 - min(len(path) - 1, steps) : -1].copy()


def _is_steady(cloud: Cloud) -> bool:
    """Whether tapered means agree over the run, as they do only for regular, settled motion."""
    points, length, radius = cloud.points, len(cloud.points) // 2, cloud.radius
    weights, squares = taper(length), np.vecdot(points, points)
    spans = [slice(start, start + length) for start in (0, length // 2, length)]
    means = np.array([weights @ points[span] for span in spans])
    spreads = np.sqrt([weights @ squares[span] for span in spans])
    return bool(max(np.linalg.norm(np.ptp(means, axis=0)), np.ptp(spreads)) < _STEADY * radius)


def _closed_curves(cloud: Cloud) -> tuple[float | None, Cloud, float] | None:
    """The curve that the points lie on, sampled evenly, with its rotation and its reach.

    A run may also visit several curves in turn, as when a cycle starts to wobble. Then one of its
    tones is a fraction, and it has no one rotation.
    """
    rotations = tones(cloud.points, _TONES)
    # A fraction of a rotation that leaves gaps would hide them, by going round several times.
    whole = [rotation for rotation in rotations[:1] if _goes_round(cloud.points, rotation)]
    weak = [rotation / loops for rotation in whole for loops in range(2, _MOST_LOOPS + 1)]
    if found := _closed_curve(cloud.points, rotations + weak):
        return found[0], cloud._replace(points=found[1]), found[2]
    for rotation in rotations:
        fraction = Fraction(rotation).limit_denominator(_MOST_CURVES)
        count, length = fraction.denominator, len(cloud.points)
        if abs(fraction - rotation) * length < 0.01 and length >= count * _FEWEST_ON_A_CIRCLE:
            parts = (cloud.points[k::count] for k in range(count))
            curves = [c for part in parts if (c := _closed_curve(part, tones(part, _TONES)))]
            if len(curves) == count:
                _, points, reaches = zip(*curves, strict=True)
                return None, cloud._replace(points=np.vstack(points)), max(reaches)
    return None


def _closed_curve(points: Array, rotations: list[float]) -> tuple[float, Array, float] | None:
    """The first rotation in whose phase the points line up, with their curve and its reach."""
    radius = float(np.sqrt(points.var(axis=0).sum()))
    for rotation in rotations:
        if not _goes_round(points, rotation):
            continue
        order = np.argsort((rotation * np.arange(len(points))) % 1.0)
        ring = points[np.append(order, order[0])]
        # In a harmonic's phases several arcs interleave, so neighbours lie far apart.
        gaps = np.linalg.norm(np.diff(ring, axis=0), axis=1)
        if gaps.sum() > min(_LONGEST_RING, _SMOOTH * len(gaps)) * radius or gaps.max() > radius:
            continue
        lengths = np.append(0.0, np.cumsum(gaps))
        even = np.linspace(0, lengths[-1], _CIRCLE_POINTS, endpoint=False)
        places = np.interp(even, lengths, np.arange(len(ring)))
        below, share = places.astype(int), (places % 1)[:, None]
        curve = (1 - share) * ring[below] + share * ring[below + 1]
        coarseness = even[1] / 2 + gaps.max() ** 2 / (3 * radius)
        return rotation, curve, float(_REACH * radius + coarseness)
    return None


def _goes_round(points: Array, rotation: float) -> bool:
    """Whether the run visits all phases of the rotation, and does not keep to separate patches."""
    phases = np.sort((rotation * np.arange(len(points))) % 1.0)
    if np.diff(phases, append=phases[0] + 1).max() > _WIDEST_ARCS[len(points) > _LONG_RUN]:
        return False
    fraction = Fraction(rotation).limit_denominator(_MOST_BANDS)
    if abs(fraction - rotation) * len(points) * fraction.denominator > 0.5:
        return True
    patch = points[:: fraction.denominator]  # on a circle, this creeps one way
    travelled = np.linalg.norm(np.diff(patch, axis=0), axis=1).sum()
    slack = _STEADY * np.linalg.norm(points[1] - points[0])
    return bool(travelled <= 2 * np.linalg.norm(patch[-1] - patch[0]) + slack)


def _pulls_back(flow: Flow, trap: Trap, x: Array, steps: int) -> bool:
    """Whether a run that is pushed off the circle returns, as none of a linear oscillator does."""
    outward = x - trap.cloud.centre
    outward *= _PUSH * trap.reach / trap.cloud.radius
    pushed, span = np.array([x + outward, x - outward]), flow.whole(64)
    while span <= 2 * steps:
        pushed, _ = flow.advance(pushed, span)
        if (trap.remoteness(pushed) < 0.5).any():
            return True
        span *= 2
    return False


def _own_period(flow: Flow, path: Array, least: float = 0.0) -> float | None:
    """Of the strongest tone that is not a harmonic of the input, if it has `least` of the power."""
    by_phase = path[:-1].reshape(-1, flow.period, path.shape[1])
    own = (by_phase - by_phase.mean(axis=0)).reshape(-1, path.shape[1])
    found = tones(own, 1)
    return 1 / found[0] if found and (not least or power_near(own, found[0]) > least) else None


def _sampled(cloud: Cloud, rng: np.random.Generator) -> tuple[Cloud, float]:
    """Some of the points, and a reach within which the run's later states lie of its earlier."""
    chosen = np.sort(rng.permutation(len(cloud.points))[:_CLOUD_POINTS])
    earlier, later = np.array_split(cloud.points[chosen], 2)
    gaps = cloud._replace(points=earlier).distances(cloud.centre + cloud.scale * later)
    reach = 1.15 * gaps.max() + _REACH * cloud.radius
    return cloud._replace(points=cloud.points[chosen]), float(reach)
