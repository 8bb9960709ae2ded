"""Find, verify and classify the equilibria under a constant input."""
