"""Move a network to stable weights, or keep it there while it trains.

`passive` and `gates` write sets of stable weights as the images of free parameters. They are
written once, for any `Backend`: torch for training, and `tape` for mending without torch.
On a CPU, training runs the gates' tape compiled, through `replay`.
Nothing here is trusted: whatever is called stable has been through `proofs.verify`.
"""
