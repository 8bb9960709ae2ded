"""Alter each field of each kind of proof, and see that `verify` accepts only what is still true."""

import copy
import dataclasses
import functools
from collections import Counter

import numpy as np
import recheck

import rnnstab as rs

_SPIRAL = np.array([[0.3, -0.6], [0.6, 0.3]])
_SHEAR = np.array([[0.6, 0.7], [-0.7, -0.3]])
_NILPOTENT = np.array([[-1.5, 1.5], [-1.5, 1.5]])
_PULSED = np.array([[0.0, 0, 0, 0, -0.586, -0.683], [0.0, 0, 0, 0, 0.683, -0.586]]).T


def _pulsed(scale):
    return rs.GRU(scale * _PULSED, [[0], [0], [4], [-4], [0], [0]], [40, 40, 0, 0, 0, 0])


def _stack(weight):
    return rs.Stack([rs.Elman([[0.5]], [[0.1]]), rs.Elman([[weight]], [[1.0]])])


def _overshoot(weight):
    return rs.Lure([[-0.5]], [[2.0]], [[weight]], [1.5])


def _biased(scale):
    """Nested boxes leave it undecided at a scale of 1, and it has too many states for grids."""
    W = [[3, 6, 0, -7, 4], [2, 2, -2, -1, 4], [0, 4, 13, -5, -4], [-5, -3, 5, -1, -2]]
    W = np.array([*W, [-9, 2, 4, 7, 0]]) / 10
    return rs.Elman(scale * W, [-0.2, 0.5, 0.4, 0, 0.4], [0, 0.2, 1.6, -1, 0.1])


def _relu(weight, bias):
    return rs.Elman([[weight]], b=[bias], activation="relu")


# A network with this kind of proof, and one of its shape with the opposite verdict.
PAIRS = {
    "weighted max norm": (rs.Elman([[2.0]], [[1.0]], [3.5]), rs.Elman([[2.0]], [[1.0]], [1.0])),
    "quadratic certificate": (rs.Elman(_SHEAR), rs.Elman(3 * _SHEAR)),
    "stack": (_stack(0.9), _stack(1.1)),
    "subdivision of the line": (_overshoot(1.0), _overshoot(-1.0)),
    "subdivision, then": (rs.Elman(_NILPOTENT), rs.Elman(_NILPOTENT.T + 2 * np.eye(2))),
    "on relaxed ranges": (_biased(1.0), _biased(4.0)),
    "marginal gain test": (rs.Elman([[1.0]], [[1.0]]), rs.Elman([[1.0 + 2.0**-52]], [[1.0]])),
    "two orbits": (rs.Elman([[1.5]], [[1.0]]), rs.Elman([[0.9]], [[1.0]])),
    "repelling orbit": (rs.Elman(1.6 * _SPIRAL), rs.Elman(_SPIRAL)),
    "periodic": (_pulsed(1.0), _pulsed(0.5)),
    "escaping run": (_relu(1.5, 1.0), _relu(0.999, 1.0)),
    "neutral": (_relu(1.0, 0.0), _relu(1.0 - 2.0**-30, 0.0)),
    "drift": (_relu(1.0, 1.0), _relu(1.0 - 2.0**-30, 1.0)),
}
_NUMBERS = (np.nan, np.inf, -np.inf, 0.0, -1.0, 1.0, 1e-300, 1e300)
_FACTORS = (-1.0, 1e-3, 0.5, 1 - 1e-12, 1 + 1e-12, 2.0, 1e200)
_STRANGERS = (None, "two_orbits", "repelling", "escape", True, (), 10**400, 1j, np.zeros(0))


def _with(record, **changes):
    """Past any check in the constructor, as a hand-built object could be."""
    altered = copy.copy(record)
    vars(altered).update(changes)
    return altered


def alterations(value):
    yield from _STRANGERS
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            for other in alterations(getattr(value, field.name)):
                yield _with(value, **{field.name: other})
    elif isinstance(value, tuple):
        yield from (value[1:], value + value, value[::-1])
        for k, item in enumerate(value):
            yield from ((*value[:k], other, *value[k + 1 :]) for other in alterations(item))
    elif isinstance(value, np.ndarray):
        yield from (value[1:], value[None], value[::-1], value + 1, value - 3, value.astype(int))
        yield from (value[[0] * len(value)], np.concatenate([value, value]))
        yield from (value * factor for factor in _FACTORS)
        for number in _NUMBERS:
            yield np.full_like(value, number)
            yield np.where(np.arange(value.size).reshape(value.shape), value, number)
    elif isinstance(value, int | float):
        yield from (*_NUMBERS, value + 1, value - 1, *(value * factor for factor in _FACTORS))


def _constant_holds(net, proof):
    """Gaps between runs from near the corners and the middle of the region, without any input."""
    if proof.constant is None:
        return True
    states = np.concatenate([region.states.middle for region in proof.regions(net)])
    radii = np.concatenate([region.states.radius for region in proof.regions(net)])
    shares = np.random.default_rng(0).choice([-0.99, -1e-3, 0, 1e-3, 0.99], (40, 2, len(radii)))
    starts = np.where(np.isfinite(states), states, 0) + shares * np.fmin(radii, 9)
    starts = np.clip(starts, proof.region.low, proof.region.high)
    runs = np.vstack([starts[None], net.run(np.tile(proof.box.nearest_zero, (12, 1)), starts)])
    gaps = np.abs(runs[..., 0, :] - runs[..., 1, :]).max(axis=-1)
    allowed = proof.constant * float(proof.rate) ** np.arange(13.0)[:, None] * gaps[0]
    return bool((gaps <= allowed + 1e-14).all())


@functools.cache
def _ends(net, u):
    """Where a few runs end under the constant `u`, and the slowest rate there."""
    starts = np.array([-9.0, 0.0, 0.1, 9.0])[:, None].repeat(net.state_size, axis=1)
    ends = net.run(np.tile(u, (500, 1, 1)), starts)[-1]
    return ends, np.abs(np.linalg.eigvals(net.jacobian(ends, u))).max()


def _is_true(net, proof):
    if isinstance(proof, rs.Witness):
        return recheck.witness_holds(net, proof)
    inputs = np.clip(np.linspace(-10, 10, 41)[:, None], proof.box.low, proof.box.high)
    for u in np.unique(inputs, axis=0):
        ends, slowest = _ends(net, tuple(u))
        met = proof.rate == 1 or np.ptp(ends, axis=0).max() < 1e-9
        if not (met and slowest <= proof.rate and proof.region.holds(ends)):
            return False
    with np.errstate(all="ignore"):
        return _constant_holds(net, proof)


def _accepted(net, proof):
    try:
        return bool(rs.verify(net, proof))
    except rs.InvalidProof:
        return False


def tamper(name):
    """Counts of what `verify` did. Those that start FAILED must be zero."""
    (net, opposite), counts = PAIRS[name], Counter()
    proof = rs.certify(net).proof
    moved = _with(proof, network=opposite.fingerprint)
    with np.errstate(all="ignore"):
        altered, transplanted = list(alterations(proof)), [moved, *alterations(moved)]
    for candidate in altered:
        accepted = _accepted(net, candidate)
        counts["accepted, and still true" if accepted else "rejected"] += 1
        counts["FAILED: false claim accepted"] += accepted and not _is_true(net, candidate)
    for candidate in transplanted:
        accepted = _accepted(opposite, candidate)
        counts["accepted, and still true" if accepted else "rejected"] += 1
        counts["FAILED: false claim accepted"] += accepted and not _is_true(opposite, candidate)
    return counts


def _with_output(net, weight):
    return net.replace(readout=rs.Readout(rs.Dense(np.full((1, net.hidden_size), weight))))


# A network and a norm for each argument that bounds a gain.
GAINS = {
    "quadratic certificate, l2": (rs.Elman(_SHEAR, [1.0, 0.5]), "l2"),
    "quadratic certificate, peak": (rs.Elman(_SHEAR, [1.0, 0.5], activation="linear"), "peak"),
    "weighted max norm, peak": (rs.Elman(0.5 * np.abs(_SHEAR), [1.0, 0.1]), "peak"),
    "the certificate's rate, l2": (rs.Elman([[0.9]], [[1.0]], activation="linear"), "l2"),
}


def tamper_with_gain(name):
    """As `tamper`. The proof is also moved to a network whose gain is ten times as large."""
    (net, norm), counts = GAINS[name], Counter()
    net, louder = _with_output(net, 1.0), _with_output(net, 10.0)
    proof = rs.gain(net, norm).proof
    counts["FAILED: another argument"] += f"{proof.method}, {norm}" != name
    moved = _with(proof, readout=rs.gain(louder, norm).proof.readout)
    for subject, original in ((net, proof), (louder, moved)):
        least = {norm: rs.gain(subject, norm).lower for norm in ("l2", "peak")}
        with np.errstate(all="ignore"):
            # The certificate's own fields are tried by `tamper`.
            altered = list(alterations(_with(original, certificate=None)))
        for candidate in altered[len(_STRANGERS) :]:
            if candidate.certificate is None:
                candidate = _with(candidate, certificate=original.certificate)
            accepted = _accepted(subject, candidate)
            counts["accepted, and still true" if accepted else "rejected"] += 1
            if accepted:
                counts["FAILED: false claim accepted"] += candidate.upper < least[candidate.norm]
    return counts


def _region_is_true(net, proof):
    """Runs from the ends of its starts, under each end of its box, stay in its region and meet."""
    starts = proof.state + proof.radius * np.array([[-1.0], [1.0]])
    for u in (proof.box.low, proof.box.high):
        run = net.run(np.tile(u, (300, 1, 1)), starts)
        slowest = np.abs(net.jacobian(run, u)).max()
        if not (proof.region.holds(run) and np.ptp(run[-1]) < 1e-9 and slowest <= proof.rate):
            return False
    return recheck.regional_holds(net, proof, np.random.default_rng(0), steps=2)


def tamper_with_region():
    """As `tamper`, near one of two attractors. It is also moved to where that one is lost."""
    net, counts = rs.Elman([[2.0]], [[1.0]], reset_state=[1.0]), Counter()
    proof, shifted = rs.margin(net, time_limit=10).proof, net.replace(b=[-0.6])
    with np.errstate(all="ignore"):
        candidates = [(net, altered) for altered in alterations(proof)]
        candidates.append((shifted, _with(proof, network=shifted.fingerprint)))
        for subject, candidate in candidates:
            accepted = _accepted(subject, candidate)
            counts["accepted, and still true" if accepted else "rejected"] += 1
            false = accepted and not _region_is_true(subject, candidate)
            counts["FAILED: false claim accepted"] += false
    return counts
