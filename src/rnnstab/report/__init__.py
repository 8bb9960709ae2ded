"""The whole check of a network, and its text, plots and pages."""
