"""`check` and its result."""
