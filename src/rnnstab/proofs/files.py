"""Save proofs and open them."""

import os

from rnnstab import storage
from rnnstab.bounds.gains import GainBound
from rnnstab.bounds.regional import RegionalCertificate
from rnnstab.box import Box
from rnnstab.errors import InputError, InvalidProof
from rnnstab.proofs.proof import Proof
from rnnstab.proofs.stable.certificate import METRICS, Certificate, Contraction
from rnnstab.proofs.unstable.witness import Witness

FORMAT_KIND, FORMAT_VERSION = "proof", 2
_PROOFS = (Certificate, Witness, GainBound, RegionalCertificate)
_CLASSES = {cls.__name__: cls for cls in (Box, Contraction, *_PROOFS, *METRICS)}


def save_proof(path: storage.PathLike, proof: Proof) -> None:
    storage.write(path, FORMAT_KIND, FORMAT_VERSION, proof)


def load_proof(path: storage.PathLike) -> Proof:
    """Open what `proof.save` wrote. It proves nothing until `verify` accepts it."""
    try:
        proof = storage.read(path, FORMAT_KIND, FORMAT_VERSION, _CLASSES)
    except InputError as error:
        if not os.path.isfile(path):
            raise
        raise InvalidProof(str(error)) from error
    if not isinstance(proof, _PROOFS):
        raise InvalidProof(f"{path} holds no proof.")
    return proof
