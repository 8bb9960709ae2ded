"""Plain numerics, which know nothing of networks."""
