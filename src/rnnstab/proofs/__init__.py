"""Certificates, witnesses and `verify`: the trusted part. It imports no search."""

from rnnstab.box import Box
from rnnstab.proofs.proof import Claim, Status, verify
from rnnstab.proofs.stable.certificate import Certificate
from rnnstab.proofs.unstable.witness import Witness

__all__ = [
    "Box",
    "Certificate",
    "Claim",
    "Status",
    "Witness",
    "verify",
]
