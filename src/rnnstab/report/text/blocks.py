"""The blocks inside a model, in words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rnnstab.phrases import at_most, counted, listing
from rnnstab.proofs import Status

if TYPE_CHECKING:
    from rnnstab.checking.composite import Part, Parts
    from rnnstab.checking.unmeasured import BlockReport

_MOST_LINES = 5  # past this, blocks with one outcome share a line


def meaning(parts: Parts) -> str:
    verdict = parts.verdict
    if verdict.status == Status.UNDECIDED:
        return f"Not proved either way: {verdict.reason}."
    return f"Proved: {verdict.reason}."


def block_lines(parts: Parts) -> Iterator[str]:
    alike: dict[object, list[Part]] = {}
    for number, part in enumerate(parts.loops):
        key = (part.status, part.remark) if len(parts.loops) > _MOST_LINES else number
        alike.setdefault(key, []).append(part)
    for first, *others in alike.values():
        names, copies = (
            listing((p.name for p in (first, *others)), 3),
            sum(p.copies for p in (first, *others)),
        )
        name = names + f" ({counted(copies, 'loop')})" * (copies > 1)
        if first.verdict is None:
            yield f"{name}: {first.remark}."
            continue
        rate = first.verdict.rate
        detail = (
            "" if others else f", at a rate of at most {at_most(rate)}" if rate and rate < 1 else ""
        )
        yield f"{name}: {first.status} {first.remark}{detail}."
    if parts.fresh:
        names = listing(parts.fresh, 1)
        yield f"Started afresh in every call, and so no part of the verdict: {names}."


def unmeasured(
    report: BlockReport,
) -> tuple[str, str, str, list[tuple[str, list[tuple[str, str]]]]]:
    """The status, scope, meaning and sections of a report that has no measurements."""
    verdict = report.verdict
    sections = {
        "": list(block_lines(report.parts)),
        "What next": verdict.advice,
        "What was read": report.notes,
    }
    rows = [(title, [("", line) for line in lines]) for title, lines in sections.items() if lines]
    return (
        str(verdict.status),
        f"for {verdict.box}{verdict.proviso}",
        meaning(report.parts),
        rows,
    )
