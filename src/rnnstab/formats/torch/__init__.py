"""PyTorch's files and live modules."""
