"""What a network does: fixed points, warm-up, exponents and sweeps."""
