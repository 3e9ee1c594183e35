"""Checks a GPU or TPU: results against the CPU's, and speed beside plain PyTorch."""
