"""Reads and writes Hugging Face checkpoints by a table. Nothing here knows a model."""
