"""Proofs that any two runs converge."""
