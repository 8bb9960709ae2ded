"""Results for programs to read."""
