"""Keras layers, from embeddings to whole stacks."""
