"""One step of a network as a straight-line program, and every way of reading it."""
