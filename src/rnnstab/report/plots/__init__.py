"""Results as pictures."""

MARK = "Drawn by rnnstab"  # in the metadata of every plot, so that a later run may replace it
