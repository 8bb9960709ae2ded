"""A gain as a record."""

import numpy as np

from rnnstab.atomic import atomic_write
from rnnstab.dynamics.measure.gain import Gain
from rnnstab.report.records.plain import Record, record
from rnnstab.storage import PathLike


def gain_record(gain: Gain) -> Record:
    proof = gain.proof
    return record(
        gain,
        *("norm", "lower", "reason"),
        upper=proof and proof.upper,
        box=record(gain.box, "low", "high"),
        rate=proof and proof.certificate.rate,
        constant=proof and proof.certificate.constant,
        start=gain.start,
        assumptions=gain.assumptions,
        notes=gain.network.notes,
    )


def save_pair(path: PathLike, gain: Gain) -> None:
    """The start and the two inputs that attain the lower bound, as plain arrays."""
    with atomic_write(path) as stream:
        np.savez(stream, start=gain.start, inputs=gain.inputs, lower=gain.lower)
