"""The verdict on a model that is no network, from those on the loops inside it.

It is stable if every loop is proved to contract on the range that reaches it, and each passes on
its differences with a bounded gain. It is unstable if one loop has a witness on features that
the model's own inputs produce. A loop holds every path from its states back to them.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.checking.features import Player, probes
from rnnstab.formats.common.whole import Whole
from rnnstab.graphs.flow import Unmodelled
from rnnstab.graphs.ranges import Reach, reaches
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.phrases import at_most, counted, listing
from rnnstab.proofs import Certificate, Status, Witness
from rnnstab.proofs.stable.gain import Gains
from rnnstab.search import Verdict
from rnnstab.search.certify import certified, certified_with_both, decide, refuted
from rnnstab.search.prove.prover import Prover
from rnnstab.search.refute.driven import refute_under

METHOD = "its blocks"
_PROVING_SHARE = 0.4  # of the budget; the rest goes to witnesses


@dataclass(frozen=True, eq=False)
class Part:
    """A loop inside a model, or `copies` of them with the same weights.

    `verdict` is about `network` on its own inputs. Both are None if the loop fits no program.
    `remark` says what the verdict is on, or why there is none. `played` is the period of the
    model's own input that gave a witness its features.
    """

    name: str
    remark: str
    network: Network | None = None
    verdict: Verdict | None = None
    copies: int = 1
    played: Array | None = None

    @property
    def status(self) -> Status:
        return Status.UNDECIDED if self.verdict is None else self.verdict.status


@dataclass(frozen=True, eq=False)
class Parts:
    """A model's verdict and its loops'. `fresh` names blocks that start afresh in every call."""

    verdict: Verdict
    loops: tuple[Part, ...] = ()
    fresh: tuple[str, ...] = ()

    @property
    def proofs(self) -> list[Certificate | Witness]:
        """What the model's verdict rests on."""
        verdicts = [self.verdict, *(part.verdict for part in self.loops)]
        deciding = (v.proof for v in verdicts if v is not None and v.status == self.verdict.status)
        return [proof for proof in deciding if proof is not None]


@dataclass(frozen=True)
class Question:
    box: Box
    rest_input: Array
    data: Array | None
    seed: int
    tell: Callable[[str], None]


def withheld(
    question: Question, cause: str, blocks: Mapping[str, Network], budget: Budget
) -> Parts:
    """No verdict on the model, and one on each block that says that it is taken alone."""
    parts = []
    for number, (name, net) in enumerate(blocks.items()):
        share, remark = (
            budget.part(1 / (len(blocks) - number)),
            f"taken alone, for {net.input_range}",
        )
        verdict = decide(
            net, net.input_range, share, tighten=False, seed=question.seed, tell=question.tell
        )
        parts.append(Part(name, remark, net, verdict))
    advice = ("--layer NAME checks and measures one block alone.",) * bool(blocks)
    verdict = Verdict(
        Status.UNDECIDED,
        question.box,
        METHOD,
        f"no proof would be about the whole model, since {cause}",
        advice=advice,
    )
    return Parts(verdict, tuple(parts))


def decide_whole(whole: Whole, question: Question, budget: Budget) -> Parts:
    if whole.backwards and (decided := _run_forwards(whole, question, budget)):
        return decided
    wiring, box = whole.wiring, question.box
    groups = _grouped(reaches(wiring, box.interval))
    parts = []
    for number, group in enumerate(groups):
        question.tell(f"Proving {group[0].layer.name} ({number + 1} of {len(groups)})")
        parts.append(_proved(group, budget.part(_PROVING_SHARE / (len(groups) - number))))
    fresh = tuple(dict.fromkeys(node.name for node in wiring.fresh))
    gap = next(_gaps(groups, parts), None)
    if gap is None:
        return Parts(_stable(box, parts, whole), tuple(parts), fresh)
    if found := _witness(whole, groups, parts, question, budget):
        number, parts[number] = found
        part = parts[number]
        assert part.verdict is not None
        finding = _finding(part.verdict)
        reason = f"{part.remark}, {part.name} {finding}"
        verdict = Verdict(
            Status.UNSTABLE, box, part.verdict.method, reason, assumptions=whole.assumptions
        )
        return Parts(verdict, tuple(parts), fresh)
    reason = f"{gap}; no witness was found on features that the model's inputs produce"
    advice = ("Give typical inputs with --data: pieces of them are tried as witnesses.",) * (
        question.data is None
    )
    verdict = Verdict(
        Status.UNDECIDED, box, METHOD, reason, advice=advice, assumptions=whole.assumptions
    )
    return Parts(verdict, tuple(parts), fresh)


def _run_forwards(whole: Whole, question: Question, budget: Budget) -> Parts | None:
    """The way a layer reads time changes neither its ranges nor its runs under a constant."""
    try:
        net = whole.network().replace(assumptions=whole.assumptions)
    except Unmodelled:
        return None
    verdict = decide(
        net, question.box, budget, tighten=False, seed=question.seed, tell=question.tell
    )
    if isinstance(verdict.proof, Witness) and verdict.proof.period > 1:
        return None
    return None if verdict.proof is None else Parts(verdict)


def _grouped(found: Sequence[Reach]) -> list[list[Reach]]:
    groups: dict[object, list[Reach]] = {}
    for reach in found:
        net = reach.cell and reach.cell.network
        key = (net.fingerprint, net.reset_state.tobytes()) if net else reach.layer.name
        groups.setdefault(key, []).append(reach)
    return list(groups.values())


def _proved(group: list[Reach], budget: Budget) -> Part:
    (first, *_), copies = group, len(group)
    if first.cell is None:
        remark = f"its state passes through {listing(first.layer.obstacles)}, which no proof covers"
        return Part(first.layer.name, remark, copies=copies)
    low, high = (
        np.array([getattr(reach.inputs, end) for reach in group]) for end in ("low", "high")
    )
    net, box = first.cell.network, Box(low.min(axis=0), high.max(axis=0))
    exact = attempt = Prover(net, box, 1.0, tighten=False).attempt(budget, thorough=True)
    if exact.certificate is not None and net.as_run is not net:
        attempt = Prover(net.as_run, box, 1.0, tighten=False).attempt(budget, thorough=True)
    if attempt is exact and exact.certificate is not None:
        verdict = certified(box, exact)
    elif exact.certificate is not None and attempt.certificate is not None:
        verdict = certified_with_both(net, exact.certificate, attempt.certificate)
    else:
        nearest = attempt.nearest if np.isfinite(attempt.nearest) else None
        reason = "no test bounds its gain" if nearest is None else f"its best rate is {nearest:.4g}"
        verdict = Verdict(Status.UNDECIDED, box, attempt.method, reason, nearest=nearest)
    return Part(first.layer.name, "on the range that reaches it", net, verdict, copies)


def _gaps(groups: list[list[Reach]], parts: list[Part]) -> Iterator[str]:
    """Each reason why the loops' proofs are not one of the model."""
    in_series = any(reach.follows for group in groups for reach in group)
    for group, part in zip(groups, parts, strict=True):
        proof = part.verdict.proof if part.verdict is not None else None
        if part.network is None:
            yield f"{part.name} is not covered: {part.remark}"
        elif not isinstance(proof, Certificate):
            yield f"{part.name} is not proved stable {part.remark}"
        elif causes := [reach.break_in for reach in group if reach.break_in]:
            yield f"{causes[0]} in front of {part.name} can keep runs apart"
        elif proof.fast_tanh is not None and any(reach.follows for reach in group):
            yield f"the range that reaches {part.name} is known only for exact tanh"
        elif in_series and proof.rate >= 1:
            yield f"{part.name} has no geometric rate, which blocks in series need"
        elif any(reach.follows for reach in group):
            (region,), net = proof.regions(part.network), part.network
            spread = Gains.on(region)(np.zeros((1, net.state_size)), np.ones((1, net.input_size)))
            if not np.isfinite(spread).all():
                yield f"the gain from the input of {part.name} has no bound"


def _stable(box: Box, parts: list[Part], whole: Whole) -> Verdict:
    rates = [part.verdict.rate or 0.0 for part in parts if part.verdict is not None]
    reason = "it carries nothing but delay lines, so any two runs meet"
    if parts:
        loops = counted(sum(part.copies for part in parts), "loop")
        slowest = f", the slowest at a rate of at most {at_most(max(rates))}" * (max(rates) < 1)
        reason = f"any two runs converge in its {loops}, on the range that reaches each{slowest}"
    return Verdict(Status.STABLE, box, METHOD, reason, assumptions=whole.assumptions)


def _witness(
    whole: Whole, groups: list[list[Reach]], parts: list[Part], question: Question, budget: Budget
) -> tuple[int, Part] | None:
    """The first loop that is refuted under one of the probes, and its part."""
    cells = [
        (number, reach.cell)
        for number, group in enumerate(groups)
        for reach in group
        if reach.cell is not None and parts[number].status != Status.STABLE
    ]
    if not cells or (player := Player.of(whole, [cell.inputs for _, cell in cells])) is None:
        return None
    rng = np.random.default_rng(question.seed)
    for words, cycle in probes(question.box, question.rest_input, question.data, rng):
        if budget.expired or (whole.backwards and len(cycle) > 1):
            break
        question.tell(f"Looking for a witness under {words}")
        tried = dict[int, int]()
        for (number, cell), features in zip(cells, player.features(cycle, budget), strict=True):
            # Copies of a loop see much the same features, so a few stand for all.
            if features is None or budget.expired or tried.get(number, 0) >= 2:
                continue
            tried[number] = tried.get(number, 0) + 1
            # Features that came through another loop are those of exact curves.
            net, follows = cell.network, any(reach.follows for reach in groups[number])
            subjects = dict.fromkeys((net,) if follows else (net.as_run, net))
            attempts = (refute_under(own, features, question.seed, budget) for own in subjects)
            if found := next(filter(None, attempts), None):
                remark = f"under {words}, on the features that {player.source} gave it"
                verdict = refuted(found.witness.span, found)
                return number, dataclasses.replace(
                    parts[number], remark=remark, verdict=verdict, played=cycle
                )
    return None


def _finding(verdict: Verdict) -> str:
    witness = verdict.proof
    assert isinstance(witness, Witness)
    orbit = "equilibria" if witness.period == 1 else "periodic orbits"
    return {
        "two_orbits": f"has two {orbit}",
        "repelling": "has an orbit that repels nearby runs",
        "escape": "has a run that grows without bound",
    }[witness.kind]
