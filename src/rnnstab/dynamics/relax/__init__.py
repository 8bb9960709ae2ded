"""Relax large batches of inputs to their equilibria."""
