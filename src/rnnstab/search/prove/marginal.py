"""Search for exact weights in which a tanh or logistic layer has a gain of at most 1."""

import graphlib
import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from rnnstab.budget import Budget
from rnnstab.errors import InvalidProof
from rnnstab.intervals.rounding import quiet
from rnnstab.program.operations import Activate, Program
from rnnstab.proofs.small.marginal import Marginal, Row, exact_gains
from rnnstab.proofs.stable.gain import Gains
from rnnstab.proofs.stable.regions import Region

_LARGEST_DENSE = 512
_POWER_STEPS = 40
_EXACT_SECONDS = 5.0  # fractions can grow without bound during elimination


def marginal_metric(region: Region, budget: Budget) -> Marginal | None:
    """A checked proof of stability at rate 1. Each loop of the network gets a level of its own."""
    if not _has_only_sigmoids(region.program) or _gain_exceeds_one(Gains.on(region)):
        return None
    try:
        rows = exact_gains(region.program)
        levels, weights = [0] * len(rows), [1] * len(rows)
        for level, members in enumerate(_loops(rows)):
            place = {state: k for k, state in enumerate(members)}
            block = [{place[j]: g for j, g in rows[i].items() if j in place} for i in members]
            v = next((v for v in _candidates(block, budget) if _fits(block, v)), None)
            if v is None:
                return None
            denominator = math.lcm(*(entry.denominator for entry in v))
            for state, entry in zip(members, v, strict=True):
                levels[state], weights[state] = level, int(entry * denominator)
        metric = Marginal(tuple(levels), tuple(weights))
        metric.check(region, 1.0)
    except InvalidProof:
        return None
    return metric


def _has_only_sigmoids(program: Program) -> bool:
    return not program.gated and all(op.activation.curve.is_sigmoid for op in program.all(Activate))


@quiet
def _gain_exceeds_one(gains: Gains) -> bool:
    """Whether some set of states all grow by themselves, which spares the exact arithmetic."""
    x = np.ones(gains.program.state_size)
    for _ in range(_POWER_STEPS):
        image = gains(x[None])[0]
        growing = np.where(image > (1 + 1e-9) * x, x, 0.0)
        if growing.any() and (gains(growing[None])[0] >= (1 + 1e-9) * growing).all():
            return True
        x = (x + image) / (x + image).max()
    return not np.isfinite(x).all()


def _loops(rows: list[Row]) -> list[list[int]]:
    """The strongly connected sets of states, each after those that it depends on."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    columns, ends = [j for row in rows for j in row], np.cumsum([0, *map(len, rows)])
    graph = csr_array((np.ones(len(columns)), columns, ends), shape=(len(rows), len(rows)))
    count, labels = connected_components(graph, connection="strong")
    members: list[list[int]] = [[] for _ in range(count)]
    sources: dict[int, set[int]] = {label: set() for label in range(count)}
    for state, (label, row) in enumerate(zip(labels.tolist(), rows, strict=True)):
        members[label].append(state)
        sources[label] |= set(labels[list(row)].tolist()) - {label}
    return [members[label] for label in graphlib.TopologicalSorter(sources).static_order()]


def _fits(block: list[Row], v: list[Fraction]) -> bool:
    return all(
        own > 0 and sum(g * v[j] for j, g in row.items()) <= own
        for row, own in zip(block, v, strict=True)
    )


def _candidates(block: list[Row], budget: Budget) -> Iterator[list[Fraction]]:
    """Equal weights, then the rounded Perron vector, then the exact one."""
    yield [Fraction(1)] * len(block)
    if len(block) > _LARGEST_DENSE:
        return
    matrix = np.zeros((len(block), len(block)))
    for entries, row in zip(matrix, block, strict=True):
        entries[list(row)] = [float(min(gain, Fraction(2**500))) for gain in row.values()]
    values, vectors = np.linalg.eig(matrix)
    if values.real.max() > 1 + 1e-9:
        return
    perron = np.abs(vectors[:, values.real.argmax()]).tolist()
    if (least := min(perron)) > 0:
        yield [(Fraction(entry) / Fraction(least)).limit_denominator(10**6) for entry in perron]
    if exact := _solved(block, budget.at_most(_EXACT_SECONDS)):
        yield exact


def _solved(block: list[Row], budget: Budget) -> list[Fraction] | None:
    """The v with v[0] = 1 and `M v = v` in every later row, by Gaussian elimination."""
    rows = [dict(row) for row in block]
    for pivot in range(len(rows) - 1, 0, -1):
        rest = 1 - rows[pivot].pop(pivot, Fraction())
        if rest <= 0:
            return None
        rows[pivot] = {j: gain / rest for j, gain in rows[pivot].items()}
        for row in rows[1:pivot]:
            if budget.expired:
                return None
            if factor := row.pop(pivot, None):
                for j, gain in rows[pivot].items():
                    row[j] = row.get(j, 0) + factor * gain
    v = [Fraction(1)]
    for row in rows[1:]:
        v.append(sum((gain * v[j] for j, gain in row.items()), Fraction()))
    return v
