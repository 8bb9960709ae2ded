"""Searches for witnesses."""
