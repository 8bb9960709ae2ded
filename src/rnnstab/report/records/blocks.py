"""The blocks inside a model, as records."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rnnstab.report.records.plain import RECORD_VERSION, Record, record
from rnnstab.report.records.verdicts import verdict_record

if TYPE_CHECKING:
    from rnnstab.checking.composite import Parts
    from rnnstab.checking.unmeasured import BlockReport
    from rnnstab.running.long_runs import Model
    from rnnstab.search import Verdict


def block_records(model: Model | None, verdict: Verdict, parts: Parts | None) -> list[Record]:
    """A witness for several layers is about them all, so no one of them gets a status."""
    if parts is None:
        layers = getattr(model, "layers", ()) if verdict.method != "measurement" else ()
        status = verdict.status if verdict.status == "stable" or len(layers) == 1 else None
        return [
            record(layer, "state_size", name=f"layer {k}", kind=type(layer).__name__, status=status)
            for k, layer in enumerate(layers, 1)
        ]
    loops = [
        (record(part, "status") if part.verdict is None else verdict_record(part.verdict, "box"))
        | record(part, "name", "remark", "copies", carried=True)
        | record(state_size=part.network and part.network.state_size)
        | record(kind=part.network and type(part.network).__name__)
        for part in parts.loops
    ]
    return loops + [record(name=name, status=None, carried=False) for name in parts.fresh]


def unmeasured_record(report: BlockReport) -> Record:
    return record(
        version=RECORD_VERSION,
        **verdict_record(report.verdict, "box"),
        blocks=block_records(None, report.verdict, report.parts),
        **record(report, "window", "notes"),
        next=report.verdict.advice,
        seconds=round(report.seconds, 3),
    )
