"""Fixed points and sweeps for the terminal."""

import itertools
import math
from collections import Counter

import numpy as np

from rnnstab.dynamics.fixed_points.domains import Domains
from rnnstab.dynamics.fixed_points.result import FixedPoints, Kind
from rnnstab.dynamics.sweep import Station, Sweep
from rnnstab.phrases import counted, printable
from rnnstab.proofs import Box
from rnnstab.proofs.proof import proviso
from rnnstab.report.text.attractors import kinds_phrase
from rnnstab.report.text.layout import MOST_ROWS, located, place_name, table, wrap
from rnnstab.report.text.wording import under

_MOST_SLOW = 5
_PLURALS = {Kind.MARGINAL: "marginal", Kind.CONTINUUM: "continua", Kind.KINK: "on kinks"}
_SINGULARS = {Kind.KINK: "on a kink"}
_PROOFS = {"certificate": "a stability certificate", "subdivision": "subdivision"}


def census(kinds: Counter[Kind]) -> str:
    """Such as `2 attractors, 1 saddle`."""
    parts = [
        f"{count:,} {_SINGULARS.get(kind, kind) if count == 1 else _PLURALS.get(kind, f'{kind}s')}"
        for kind in Kind
        if (count := kinds[kind])
    ]
    return ", ".join(parts) or "none"


def points_text(name: str, found: FixedPoints, domains: Domains) -> str:
    net, kinds = found.network, found.kinds
    title = "fixed points" if Kind.CONTINUUM in kinds else counted(len(found), "fixed point")
    title += under(found.input[None]) + (f": {census(Counter(kinds))}" if len(found) else "")
    lines = [printable(f"{name}: {title}{proviso(found.assumptions)}"), *wrap(_proved(found))]
    order = sorted(
        range(len(found)), key=lambda k: (list(Kind).index(kinds[k]), -domains.shares[k])
    )
    header = [
        "#",
        "kind",
        "unstable modes",
        "max |λ|",
        "time constant",
        "period",
        "runs",
        place_name(net),
    ]
    rows = [_row(found, k, domains.shares[k]) for k in order[:MOST_ROWS]]
    if rows:
        lines += ["", *table([header, *rows])]
    if len(found) > len(rows):
        lines.append(f"  … and {len(found) - len(rows):,} more; --csv and --json list them all.")
    notes = [_legend(found, domains), *_cautions(found, domains), _slow(found)]
    return "\n".join([*lines, "", *(line for note in notes for line in wrap(note))])


def _proved(found: FixedPoints) -> str:
    verified, count = int(found.verified.sum()), len(found)
    if not count:
        return (
            "It is proved that there is none."
            if found.complete
            else "None was found, but there may be some."
        )
    every = "It is" if count == 1 else "Each is"
    first = f"{every} proved to exist." if verified == count else f"{verified:,} proved to exist."
    first = first if verified else f"{every} measured, not verified."
    if found.proof:
        return f"{first} There are no others: proved by {_PROOFS[found.proof]}."
    return f"{first} There may be others: the list is not proved complete."


def _row(found: FixedPoints, k: int, share: float) -> list[str]:
    net, state = found.network, found.states[k]
    kind, leading = found.kinds[k], found.eigenvalues[k, 0]
    constant, angle = float(found.time_constants[k, 0]), abs(float(np.angle(leading)))
    constant = constant if abs(constant) < 1e11 else math.inf
    figures = [
        str(found.unstable_modes[k]),
        f"{abs(leading):.{6 if abs(constant) > 500 else 4}f}",
        f"{constant:,.0f}" if 100 <= abs(constant) < 1e9 else f"{constant:.3g}",
        f"{2 * np.pi / angle:,.1f}" if angle * min(abs(constant), 1e6) > 0.3 else "",
    ]
    return [
        str(k),
        kind + ("" if found.verified[k] else " (unverified)"),
        *([""] * 4 if found.on_kink[k] else figures),
        f"{share:.1%}" if share or found.attracting[k] else "",
        located(net, net.output(state, found.input) if net.has_readout else state),
    ]


def _legend(found: FixedPoints, domains: Domains) -> str:
    if not len(found):
        return ""
    return (
        "Measured: the time constant and period, in steps, of the mode with the largest |λ| "
        f"(negative if it grows), and the share of {len(domains.ends):,} runs from random states "
        "that end at each point."
    )


def _cautions(found: FixedPoints, domains: Domains) -> list[str]:
    notes = []
    if domains.moving:
        notes.append(
            f"{domains.moving:.1%} of the runs had not settled after {domains.steps:,} steps: they "
            "may oscillate, be chaotic, grow or be slow. 'rnnstab attractors' tells which."
        )
    if domains.forwarded:
        notes.append(f"{counted(domains.forwarded, 'slow run')} had to be finished by long steps.")
    if domains.elsewhere:
        notes.append(f"{domains.elsewhere:.1%} of the runs stopped at a state that is not listed.")
    for k, members in enumerate(found.continua):
        if members is not None:
            notes.append(
                f"#{k} is a continuum, such as a line attractor: {counted(len(members), 'point')} "
                f"found on it, up to {np.ptp(members, axis=0).max():.3g} apart. Its row shows one."
            )
    if found.on_kink.any():
        notes.append("At a kink of the activation each side has its own eigenvalues.")
    return notes


def _slow(found: FixedPoints) -> str:
    speeds = np.sort(found.slow_residuals)
    if not len(speeds):
        return "No slow points found."
    listed = ", ".join(f"{speed:.2g}" for speed in speeds[:_MOST_SLOW])
    return (
        f"{counted(len(speeds), 'slow point')} (not fixed, but slower than all around), moving by "
        f"{listed}{', …' if len(speeds) > _MOST_SLOW else ''} a step."
    )


def sweep_text(name: str, result: Sweep) -> str:
    def summary(station: Station) -> tuple[str, ...]:
        if station.points is None:
            return station.status, printable(repr(station.error))[:60], "", ""
        complete = "yes" if station.points.complete else "no"
        return station.status, census(station.census), complete, _motion(station)

    rows = [[result.name, "verdict", "fixed points", "proved complete", "other ends", "period"]]
    for cells, grouped in itertools.groupby(result, summary):
        group = list(grouped)
        first, *rest = (f"{station.value:.12g}" for station in group)
        periods = {f"{a.period:.4g}": a.period for s in group for a in s.moving if a.period}
        low, high = (end(periods, key=periods.__getitem__, default="") for end in (min, max))
        span = low if low == high else f"{low} to {high}"
        rows.append([f"{first} to {rest[-1]}" if rest else first, *cells, span])
    title = f"{printable(name)}: {result.name} at {counted(len(result), 'value')}"
    note = f"Each row holds for the values tried, not for those between them. {_scope(result)}"
    return "\n".join([title, "", *table(rows), "", *wrap(note)])


def _motion(station: Station) -> str:
    """Where runs end, apart from fixed points."""
    found, parts = station.attractors, [kinds_phrase(station.moving)]
    if found is not None:
        parts += ["runs escape" * bool(found.escaped), "runs unsettled" * bool(found.unsettled)]
    return ", ".join(filter(None, parts))


def _scope(result: Sweep) -> str:
    verdict = next((station.verdict for station in result if station.verdict is not None), None)
    if verdict is None:
        return ""
    box, assumed = verdict.box, proviso(result.network.assumptions)
    if not result.network.input_size:
        return assumed and f"Verdicts are with no inputs{assumed}."
    if result.channel is None:
        return f"Verdicts are for {box}{assumed}."
    others = Box(*(np.delete(side, result.channel) for side in (box.low, box.high)))
    rest = f", and {others} on the rest" if len(others.low) else ""
    return f"Verdicts are for {result.name} held at the value{rest}{assumed}."
