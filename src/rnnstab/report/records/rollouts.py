"""A forecaster's rollouts as a record."""

from rnnstab.dynamics.measure.rollouts import Rollouts
from rnnstab.report.records.plain import Record, record


def rollouts_record(found: Rollouts) -> Record:
    endings = [record(ending, *ending._fields) for ending in found.endings]
    return record(found, "count", "input", span=record(found.span, "low", "high"), endings=endings)
