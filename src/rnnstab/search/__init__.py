"""Heuristic searches for what the verifier might accept."""
