"""Proofs that some runs do not converge."""
