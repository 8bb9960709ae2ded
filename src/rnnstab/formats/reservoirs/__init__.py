"""reservoirpy's models, live or pickled."""
