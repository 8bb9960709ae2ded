"""Certificates, witnesses and `verify`: the trusted part. It imports no search."""

from rnnstab.proofs.box import Box, input_box
from rnnstab.proofs.certificate import Certificate
from rnnstab.proofs.distances import error_bounds, forgetting_steps
from rnnstab.proofs.files import load_proof
from rnnstab.proofs.local import LocalProof
from rnnstab.proofs.orbits import enclose_equilibria
from rnnstab.proofs.proof import Claim, Status, verify
from rnnstab.proofs.witness import Witness

__all__ = [
    "Box",
    "Certificate",
    "Claim",
    "LocalProof",
    "Status",
    "Witness",
    "enclose_equilibria",
    "error_bounds",
    "forgetting_steps",
    "input_box",
    "load_proof",
    "verify",
]
