"""Attractors as records."""

from rnnstab.dynamics.attractors.result import Attractor, Attractors
from rnnstab.report.records.plain import Record, record


def summary_record(attractor: Attractor) -> Record:
    """The figures that cost nothing more to give."""
    return record(attractor, "kind", "period", "frequency", "swing", "share")


def attractors_record(found: Attractors) -> Record:
    return record(
        found,
        "input",
        "fast_tanh",
        attractors=[_whole(attractor) for attractor in found],
        unreached=[_whole(attractor) for attractor in found.unreached],
        runs=record(
            found, "escaped", "growing", "unsettled", "steps", "out_of_time", count=len(found.ends)
        ),
        assumptions=found.network.assumptions,
    )


def _whole(attractor: Attractor) -> Record:
    radius = None if attractor.radii is None else attractor.radii.max()
    outputs = attractor.outputs if attractor.network.has_readout else None
    names = ("proved", "multipliers", "exponents", "states")
    return summary_record(attractor) | record(attractor, *names, radius=radius, outputs=outputs)
