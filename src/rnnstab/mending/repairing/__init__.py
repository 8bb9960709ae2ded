"""Remove what the refuter finds, at the least cost in the outputs. Nothing here proves anything."""
