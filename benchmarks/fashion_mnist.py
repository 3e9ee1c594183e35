"""Writes Debian's `dataset-fashion-mnist` as train.npz and test.npz, for `keras-attn train vit`.

python benchmarks/fashion_mnist.py FOLDER
"""

import gzip
import sys
from pathlib import Path

import numpy as np

SOURCE = Path("/usr/share/datasets/fashion-mnist")
NAMES = ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]


def read(name: str, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((SOURCE / name).read_bytes()), np.uint8, offset=header)


def load_data() -> list[tuple[np.ndarray, np.ndarray]]:
    """The training and the test set, as `keras.datasets.fashion_mnist` gives them."""
    return [
        (
            read(f"{stem}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28),
            read(f"{stem}-labels-idx1-ubyte.gz", 8),
        )
        for stem in ("train", "t10k")
    ]


if __name__ == "__main__":
    for split, (images, labels) in zip(("train", "test"), load_data(), strict=True):
        np.savez(Path(sys.argv[1], split), images=images, labels=labels, names=NAMES)
