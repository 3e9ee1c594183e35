"""The `keras-attn` command. It parses, calls the zoo and prints; nothing here is for import.

It is a package of its own so that `--help` and mistyped paths answer without loading Keras.
"""
