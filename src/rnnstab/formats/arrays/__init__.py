"""Models held as plain arrays: NumPy, MATLAB, pyrenn and reservoirpy."""
