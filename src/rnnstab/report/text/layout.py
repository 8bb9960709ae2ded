"""What the listings of fixed points, attractors and sweeps share."""

import textwrap
from collections.abc import Sequence

import numpy as np

from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.phrases import printable
from rnnstab.report.text.wording import values

MOST_ROWS = 40
_WIDTH = 100
_SPELT_OUT = 4  # states, up to which a place is given entry by entry


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first row is the header. Empty columns are left out."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return [("  " + "  ".join(row)).rstrip() for row in zip(*padded, strict=True)]


def wrap(sentences: str) -> list[str]:
    return textwrap.wrap(printable(sentences), _WIDTH)


def place_name(net: Network) -> str:
    """What `located` gives."""
    if net.has_readout:
        return "output"
    return "state" if net.state_size <= _SPELT_OUT else "norm of the state"


def located(net: Network, place: Array) -> str:
    """An output, or for a network with no readout a state."""
    if not net.has_readout and net.state_size > _SPELT_OUT:
        place = np.array([np.linalg.norm(place)])
    return values(np.round(place, 10), 3)
