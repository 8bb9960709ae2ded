"""Proofs for networks that are small, or exactly on the edge."""
