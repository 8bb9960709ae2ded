"""Files and live objects to networks, and back."""
