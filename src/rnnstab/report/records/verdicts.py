"""A verdict as a record, alone or on a mended network."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rnnstab.proofs import Witness
from rnnstab.report.records.plain import Record, record

if TYPE_CHECKING:
    from rnnstab.mending.fidelity import Fidelity
    from rnnstab.mending.repairing.result import Repaired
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
    return (
        verdict_record(result.verdict)
        | own
        | record(held_out=_fidelity_record(result.fidelity), error_db=result.error_db)
    )


def repaired_record(result: Repaired) -> Record:
    found = {
        name: list(map(verdict_record, getattr(result, name))) for name in ("removed", "remaining")
    }
    clear_on = result.clear_on and record(result.clear_on, "low", "high")
    own = record(result, "complete", "stopped", "changed", **found, clear_on=clear_on)
    moves = record(result, "weight_change", "relative_weight_change", "warnings", "notes")
    return (
        own | record(error_db=result.error_db, held_out=_fidelity_record(result.fidelity)) | moves
    )


def _fidelity_record(fidelity: Fidelity) -> Record:
    return record(
        fidelity,
        "worst_db",
        "measured_on",
        by_knobs=[{"knobs": at, "error_db": db} for at, db in fidelity.by_knobs.items()],
        by_level=[{"peak_db": top, "error_db": db} for top, db in fidelity.by_level.items()],
    )
