"""The soundness campaign: the prover and the refuter both run on networks made to confuse them.

A series is one seeded network with its recurrent weights scaled. Where the stability boundary is
known, the scales lie on both sides of it, as near as rounding allows. Elsewhere they bisect
towards the point where the prover stops succeeding, or the refuter starts.
"""

import math
from collections import Counter

import numpy as np
import recheck
import zoo

import rnnstab as rs
from rnnstab.arguments import input_box
from rnnstab.arrays import dense
from rnnstab.budget import UNLIMITED, Budget
from rnnstab.search.certify import Refuter
from rnnstab.search.local import neighbourhood
from rnnstab.search.prove.prover import Prover
from rnnstab.search.refute.constants import refute_at
from rnnstab.search.refute.search_space import SearchSpace

SERIES_LENGTH, MOST_UNITS = 10, 32  # one series in ten has more than 4 units a layer
_WEIGHTS = ("W", "U", "b", "A", "B", "s", "feedback", "W_by_delay")


def _ill_scaled(array, rng):
    return array * 10 ** (rng.uniform(-150, 150, array.shape) * (rng.random(array.shape) < 0.25))


def _rescaled_whole(array, rng):
    return array * 10 ** (rng.uniform(-150, 150) * (rng.random() < 0.4))


def _zero_rows(array, rng):
    return (array.T * (rng.random(len(array)) < 0.6)).T


def _reducible(array, rng):
    rows = np.arange(array.shape[-2])[:, None] % array.shape[-1] if array.ndim > 1 else 0
    return array * (np.arange(array.shape[-1]) >= rows)


def _saturated(array, rng):
    return array + (array.ndim == 1) * rng.choice([0, 0, 12, -12, 37, -37, 800, -800], array.shape)


DISTORTIONS = {
    "plain": lambda array, rng: array,
    "ill-scaled entries": _ill_scaled,
    "ill-scaled matrices": _rescaled_whole,
    "zero rows": _zero_rows,
    "reducible": _reducible,
    "saturated": _saturated,
}


def _distorted(net, distort, rng):
    if isinstance(net, rs.Stack):
        return rs.Stack([_distorted(layer, distort, rng) for layer in net.layers])
    if isinstance(net, rs.NARX):
        links = [rs.Link(k.target, k.source, k.delay, distort(k.W, rng)) for k in net.links]
        return net.replace(links=links, biases=[distort(bias, rng) for bias in net.biases])
    weights = {name: dense(getattr(net, name)) for name in _WEIGHTS if hasattr(net, name)}
    return net.replace(**{name: distort(w, rng) for name, w in weights.items() if w.size})


def planted(rng):
    """A function of the scale. Its networks are stable below 1 and unstable above, exactly.

    W is a signed permutation, an average of them, or a Jordan block, under a similarity of powers
    of two. So `|W|` has spectral radius 1, and the origin has a multiplier on the unit circle.
    """
    size, shape = int(rng.integers(1, 5)), rng.choice(["cycle", "average", "defective"])
    first, second = (np.eye(size)[rng.permutation(size)] for _ in range(2))
    W = {
        "cycle": first * rng.choice([-1, 1], size),
        "average": rng.choice([-0.5, 0.5]) * (first + second),
        "defective": rng.choice([-1, 1]) * np.eye(size) + 4 * np.eye(size, k=1),
    }[shape]
    powers = rng.integers(-1, 2, size) * rng.choice([0, 3, 30, 249])
    W = np.ldexp(W, powers[:, None] - powers)
    activation = rng.choice(["tanh", "tanh", "softsign", "hard_tanh", "linear"])
    cls, U = rng.choice([rs.Elman, rs.RateRNN]), rng.standard_normal((size, rng.integers(2)))
    leak = 0.25 if (W >= 0).all() and rng.random() < 0.5 else 1.0
    return lambda scale: cls(scale * W, U, activation=str(activation), leak=leak)


def _box(net, rng):
    ranges = [(-1, 1), (-1, 1), (0, 0.1), (-np.inf, np.inf), (-1e150, 1e150)]
    if rng.random() < 0.5:
        return input_box(net, rng.uniform(-1, 1, net.input_size) * rng.integers(2))
    return input_box(net, input_range=ranges[rng.integers(len(ranges))])


def examine(net, box, seed, counts, *, deep):
    """Whether it was proved, and whether refuted. `deep` adds the slow searches and Arb."""
    prover = Prover(net, box, 1.0, tighten=False)
    certificate = prover.attempt(Budget.lasting(2 if deep else 0.3), thorough=deep).certificate
    if certificate or deep:
        refuter = Refuter(net, box, seed, lambda _: None)
        found = refuter.quickly(UNLIMITED) or (deep and refuter.thoroughly(1, UNLIMITED))
    else:  # nothing is left to contradict, so one input will do
        found = refute_at(SearchSpace(net, box, seed), box.nearest_zero, UNLIMITED)
    counts.update(["networks", "proved" if certificate else "refuted" if found else "undecided"])
    counts["FAILED: proved and refuted"] += bool(certificate and found)
    if deep and found:
        counts["witnesses rechecked"] += 1
        counts["FAILED: witness in Arb"] += not recheck.witness_holds(net, found.witness)
    if deep and certificate:
        held = recheck.certificate_holds(net, certificate, np.random.default_rng(seed))
        counts["certificates rechecked"] += held is not None
        counts["FAILED: certificate in Arb"] += held is False
    if deep:
        _examine_near(net, box.nearest_zero, found, seed, counts)
    return bool(certificate), bool(found)


def _examine_near(net, u, found, seed, counts):
    """Prove what holds near a witness's equilibrium, which invites an error, or else near rest."""
    witness = found.witness if found and found.witness.period == 1 else None
    if witness is not None and witness.kind != "escape":
        state, u = witness.states[0], witness.inputs[0]
    else:
        state, witness = net.run(np.tile(u, (200, 1)))[-1], None
    near = neighbourhood(net, state, u, Budget(5).ending_in(0.5))
    if near is None or near.proof is None:
        return
    if witness is not None:
        covered = np.abs(witness.states - near.proof.state).max() < near.proof.radius
        counts["FAILED: a witness among a neighbourhood's starts"] += bool(covered)
    widest = near.search.widest(
        lambda size: (size, rs.Box(u - size, u + size)),
        near.proof.radius,
        1,
        Budget(5).ending_in(0.5),
    )
    if widest is not None:
        counts["regions rechecked"] += 1
        held = recheck.regional_holds(net, widest[1], np.random.default_rng(seed), steps=4)
        counts["FAILED: region in Arb"] += not held


def series(seed, deep_every=40):
    """The family's name, and the counts of what happened. Those that start FAILED must be zero."""
    rng, counts = np.random.default_rng(seed), Counter()

    def run(net, box, step):
        number = seed * SERIES_LENGTH + step
        return examine(net, box, seed, counts, deep=number * 7919 % 10007 % deep_every == 0)

    if seed % 4 == 0:
        make = planted(rng)
        for step in range(SERIES_LENGTH):
            scale = 1 + (-1) ** step * 10 ** -rng.uniform(1, 15.6)
            proved, refuted = run(net := make(scale), input_box(net), step)
            counts["FAILED: wrong side of the boundary"] += proved if scale > 1 else refuted
        return "planted boundary", counts

    family, kind = rng.choice(list(DISTORTIONS)), rng.choice(zoo.KINDS)
    units, inputs = (int(size) for size in rng.integers(1, (5, 3)))
    if seed % 10 == 1:
        units = int(rng.integers(5, MOST_UNITS + 1))
    low, high, box = 0.05, 12.0, None
    for step in range(SERIES_LENGTH):
        scale = math.sqrt(low * high)
        net = zoo.network(kind, seed, units, inputs, scale)
        net = _distorted(net, DISTORTIONS[family], np.random.default_rng(seed))
        box = box or _box(net, rng)
        proved, refuted = run(net, box, step)
        low, high = (scale, high) if (proved if seed % 2 else not refuted) else (low, scale)
    return str(family), counts
