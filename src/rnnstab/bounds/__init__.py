"""Proved claims other than verdicts: neighbourhoods, distances and complete lists of equilibria."""
