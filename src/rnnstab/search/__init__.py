"""Searches for proofs. They may be heuristic, since `verify` checks whatever they find."""

from rnnstab.search.certify import certify
from rnnstab.search.local import prove_local
from rnnstab.search.prove.prover import Attempt
from rnnstab.search.verdict import Verdict

__all__ = ["Attempt", "Verdict", "certify", "prove_local"]
