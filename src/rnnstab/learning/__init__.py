"""Predictors, mending and constrained training."""
