"""From a model's graph of tensor operations to a network, or to its loops and what reaches them.

A reader runs the model once on `Symbols`, which records a `Flow`. If the model takes a sequence,
`rolling` finds the one step that repeats along it. That step is the model's `Wiring`.
"""
