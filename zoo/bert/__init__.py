"""BERT-style encoders and their task heads."""
