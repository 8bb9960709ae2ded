"""Searches for certificates."""
