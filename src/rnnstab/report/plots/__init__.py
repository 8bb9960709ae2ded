"""Results as pictures."""

SUFFIXES = (".png", ".svg", ".pdf")
MARK = "Drawn by rnnstab"  # in the metadata of every plot, so that a later run may replace it
