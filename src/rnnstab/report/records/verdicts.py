"""A verdict as a record, alone or on a mended network."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rnnstab.proofs import Witness
from rnnstab.report.records.plain import Record, record

if TYPE_CHECKING:
    from rnnstab.mending.stabilize import Mended
    from rnnstab.search import Verdict


def verdict_record(verdict: Verdict, box_key: str = "input_range") -> Record:
    proof = verdict.proof
    witness = record(proof, "kind", "inputs", "states") if isinstance(proof, Witness) else None
    box = {box_key: record(verdict.box, "low", "high")}
    own = record(verdict, "status", "rate", "method", "reason", "assumptions", **box)
    return own | record(constant=getattr(proof, "constant", None), witness=witness)


def mended_record(result: Mended) -> Record:
    moves = ("weight_change", "relative_weight_change", "output_change", "relative_output_change")
    own = record(result, "changed", *moves, "measured_on", "warnings")
    return verdict_record(result.verdict) | own
