"""Attractors for the terminal."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from rnnstab.dynamics.attractors.result import Attractor, Attractors
from rnnstab.dynamics.attractors.traps import Kind
from rnnstab.dynamics.measure.oscillation import taper
from rnnstab.intervals import Array
from rnnstab.phrases import counted, printable
from rnnstab.proofs.proof import proviso
from rnnstab.report.text.layout import MOST_ROWS, located, place_name, table, wrap
from rnnstab.report.text.wording import under, unit_name

_NAMES = {
    Kind.POINT: ("point", "points"),
    Kind.CYCLE: ("cycle", "cycles"),
    Kind.CIRCLE: ("invariant circle", "invariant circles"),
    Kind.TORUS: ("torus", "tori"),
    Kind.CHAOS: ("chaotic attractor", "chaotic attractors"),
    Kind.CONTINUUM: ("continuum", "continua"),
}
_MEANINGS = {
    Kind.CIRCLE: "A circle is an oscillation whose period is not a whole number of steps, so it "
    "never repeats exactly. Its multiplier along itself is 1; the next is shown.",
    Kind.TORUS: "A torus has several frequencies of its own; the period is the strongest one's.",
    Kind.CHAOS: "In chaos the logarithm of a small gap grows by the exponent each step. A very "
    "long chaotic transient looks the same.",
    Kind.CONTINUUM: "The continuum holds every run that rests or repeats without pulling its "
    "neighbours in, as on a line attractor.",
}


def kinds_phrase(attractors: Iterable[Attractor]) -> str:
    """Such as `1 point, 2 invariant circles`."""
    counts = Counter(attractor.kind for attractor in attractors)
    return ", ".join(f"{counts[k]:,} {_NAMES[k][counts[k] > 1]}" for k in Kind if counts[k])


def period_phrase(attractor: Attractor) -> str:
    if attractor.period is None or not attractor.moves:
        return ""
    return f"{attractor.period:,.{0 if attractor.repeats else 2}f}"


def attractors_text(name: str, found: Attractors) -> str:
    net, listed = found.network, [*found, *found.unreached]
    title = f"{counted(len(listed), 'attractor')} found{under(found.input)}"
    title += f": {kinds_phrase(listed)}" if listed else ""
    title += ", with the fast tanh of NAM's plug-in" * found.fast_tanh
    lines = [printable(f"{name}: {title}{proviso(net.assumptions)}")]
    header = ["#", "kind", "period", "frequency", "swing", "runs", "max |multiplier|", "exponent"]
    header += ["standing", place_name(net)]
    if rows := [_row(k, attractor) for k, attractor in enumerate(listed[:MOST_ROWS])]:
        lines += ["", *table([header, *rows])]
    if len(listed) > len(rows):
        lines.append(f"  … and {len(listed) - len(rows):,} more; --json lists them all.")
    return "\n".join([*lines, "", *(line for note in _notes(found) for line in wrap(note))])


def _row(number: int, attractor: Attractor) -> list[str]:
    net, kind, frequency = attractor.network, attractor.kind, attractor.frequency
    pulls = [] if kind in (Kind.CHAOS, Kind.TORUS) else np.abs(attractor.multipliers)
    pulls = pulls[1:] if kind == Kind.CIRCLE else pulls
    places = attractor.outputs if net.has_readout else attractor.states
    return [
        str(number),
        kind,
        period_phrase(attractor),
        f"{frequency * net.sample_rate:,.5g} Hz" if frequency and net.sample_rate else "",
        f"{attractor.swing:.4g}" if attractor.moves else "",
        f"{attractor.share:.1%}",
        f"{pulls[0]:.{6 if pulls[0] > 0.998 else 3}g}" if len(pulls) else "",
        f"{attractor.exponents[0]:.3g}" if kind == Kind.CHAOS else "",
        "proved" if attractor.proved else "measured",
        located(net, _centre(places, kind)),
    ]


def _centre(places: Array, kind: Kind) -> Array:
    if kind not in (Kind.CIRCLE, Kind.TORUS, Kind.CHAOS):
        return np.asarray(places.mean(axis=0))
    # A stretch of a run ends part-way through a turn, and its mean is good to a few digits only.
    mean = taper(len(places)) @ places
    return np.where(np.abs(mean) < 1e-3 * np.ptp(places, axis=0), 0.0, mean)


def _notes(found: Attractors) -> list[str]:
    listed = [*found, *found.unreached][:MOST_ROWS]
    runs = f"Measured on {counted(len(found.ends), 'run')} from random states; there may be others."
    notes = [runs]
    if any(attractor.moves for attractor in listed):
        notes[0] += " The period is in steps, and the swing is the output's, from peak to peak."
        notes[0] += " The last column is for the mean over the attractor."
    if any(attractor.proved for attractor in listed):
        notes.append("Proved: it exists, with this period, and attracts all that is near it.")
    notes += [words for kind, words in _MEANINGS.items() if any(a.kind == kind for a in listed)]
    if found.unreached:
        how = "by joining the input at another phase, or " * (len(found.input) > 1)
        notes.append(f"Those that no run reached were found {how}by Newton's method.")
    if found.growing is not None:
        entry = unit_name(found.network, found.growing)
        notes.append(
            f"{found.escaped:.1%} of the runs escaped, most of them as {entry} kept growing."
        )
    if found.unsettled:
        cure = "--time-limit" if found.out_of_time else "--max-steps"
        notes.append(
            f"{found.unsettled:.1%} of the runs had not settled after {found.steps:,} steps. "
            f"Raise {cure} to follow them further."
        )
    return notes
