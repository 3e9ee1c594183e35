"""The encoder-decoder translator."""
