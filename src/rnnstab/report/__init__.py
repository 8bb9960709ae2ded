"""Results as text, records, plots and pages."""
