"""Search over a step function. Nothing here imports a layer."""
