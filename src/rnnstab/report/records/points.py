"""Fixed points and sweeps as records and as CSV."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from rnnstab.atomic import atomic_write
from rnnstab.dynamics.fixed_points.domains import Domains
from rnnstab.dynamics.fixed_points.result import FixedPoints
from rnnstab.dynamics.sweep import Station, Sweep
from rnnstab.errors import InputError
from rnnstab.report.records.attractors import summary_record
from rnnstab.report.records.plain import Record, record
from rnnstab.report.records.verdicts import verdict_record
from rnnstab.report.text.wording import unit_name
from rnnstab.storage import PathLike

FIGURES = ("point", "kind", "verified", "unstable_modes", "spectral_radius", "time_constant")


def points_record(found: FixedPoints) -> Record:
    net, constants, unstable = found.network, found.time_constants, found.unstable_modes
    points = [
        {
            "kind": found.kinds[k],
            "verified": found.verified[k],
            "attracting": found.attracting[k],
            "unstable_modes": unstable[k],
            "residual": found.residuals[k],
            "radius": found.radii[k].max(),
            "state": state,
            "output": net.output(state, found.input) if net.has_readout else None,
            "eigenvalues": found.eigenvalues[k],
            "time_constants": constants[k],
            "continuum": found.continua[k],
        }
        for k, state in enumerate(found.states)
    ]
    return record(found, "input", "complete", "proof", points=points)


def landscape_record(found: FixedPoints, domains: Domains) -> Record:
    """The points, with where runs from random states end, and the slow points."""
    listed = points_record(found)
    for point, share in zip(listed["points"], domains.shares.tolist(), strict=True):
        point["share"] = share
    runs = record(domains, "moving", "elsewhere", count=len(domains.ends))
    assumed = found.assumptions
    return listed | record(found, "slow_points", "slow_residuals", runs=runs, assumptions=assumed)


def station_record(result: Sweep, station: Station) -> Record:
    place = record(result, "parameter", "channel", value=station.value, status=station.status)
    if station.points is None or station.verdict is None:
        return place | {"error": repr(station.error)}
    listed = place | verdict_record(station.verdict) | points_record(station.points)
    if (found := station.attractors) is None:
        return listed
    runs = record(found, "escaped", "unsettled", count=len(found.ends))
    return listed | {"attractors": list(map(summary_record, found)), "runs": runs}


def write_csv(result: FixedPoints | Sweep, path: PathLike) -> None:
    """Write a row for each fixed point. A value of a sweep that has none gets a row too."""
    if not isinstance(result, FixedPoints | Sweep):
        raise InputError("write_csv takes the result of fixed_points or of sweep.")
    net = result.network
    header = [
        *FIGURES,
        "residual",
        *(f"output[{k}]" for k in range(net.output_size * net.has_readout)),
    ]
    header += [unit_name(net, entry) for entry in range(net.state_size)]
    if isinstance(result, Sweep):
        header = [result.name.replace(" ", "_"), "verdict", "rate", "complete", *header]
    dialect = "excel-tab" if str(path).lower().endswith(".tsv") else "excel"
    with atomic_write(path) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8", newline="", write_through=True)
        writer = csv.writer(text, dialect, lineterminator="\n")
        writer.writerow(header)
        rows = _sweep_rows(result) if isinstance(result, Sweep) else _point_rows(result)
        writer.writerows(row + [None] * (len(header) - len(row)) for row in rows)
        text.detach()


def _point_rows(found: FixedPoints) -> Iterator[list[Any]]:
    net, radii = found.network, abs(found.eigenvalues[:, 0])
    columns = (
        found.verified,
        found.unstable_modes,
        radii,
        found.time_constants[:, 0],
        found.residuals,
    )
    for k, state in enumerate(found.states):
        output = net.output(state, found.input).tolist() if net.has_readout else []
        yield [
            k,
            found.kinds[k],
            *(column[k].item() for column in columns),
            *output,
            *state.tolist(),
        ]


def _sweep_rows(result: Sweep) -> Iterator[list[Any]]:
    for station in result:
        lead: list[Any] = [station.value, station.status]
        rows = []
        if station.points is not None and station.verdict is not None:
            lead += [station.verdict.rate, station.points.complete]
            rows = list(_point_rows(station.points))
        yield from (lead + row for row in rows or [[]])
