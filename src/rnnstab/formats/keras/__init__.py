"""Keras's files and live models."""
