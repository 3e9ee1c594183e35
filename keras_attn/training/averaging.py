"""Weight averaging."""

import os
from collections import deque
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from keras_attn.checks import positive_int


def average_weights(model: keras.Model, checkpoints: Iterable[str | os.PathLike[str]]) -> None:
    """Sets the weights of `model` to their mean over `.keras` or `.weights.h5` files.

    If a file cannot be read, the model keeps the weights that it had.

    Args:
        model: A built model.
        checkpoints: The paths of the files.

    >>> ka.average_weights(model, ["epoch_9.keras", "epoch_10.keras"])  # doctest: +SKIP
    """
    paths = [checkpoints] if isinstance(checkpoints, str | os.PathLike) else list(checkpoints)
    if not paths:
        raise ValueError("`checkpoints` is empty: there is nothing to average.")
    weights = model.get_weights()

    def read(path: Any) -> list[np.ndarray]:
        model.load_weights(path)
        return list(model.get_weights())

    try:
        weights = _mean(map(read, paths))
    finally:
        model.set_weights(weights)


class AverageWeights(keras.callbacks.Callback):
    """Ends `fit` with the mean of the weights after each of the `last` epochs, as the paper does.

    It keeps that many copies of the weights in memory; `average_weights` works from files.

    >>> model.fit(x, y, epochs=20, callbacks=[ka.AverageWeights(last=5)])  # doctest: +SKIP
    """

    def __init__(self, last: int = 5) -> None:
        super().__init__()
        self._snapshots: deque[list[np.ndarray]] = deque(maxlen=positive_int("last", last))

    def on_train_begin(self, logs: Any = None) -> None:
        self._snapshots.clear()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._snapshots.append([np.array(weight) for weight in self.model.get_weights()])

    def on_train_end(self, logs: Any = None) -> None:
        if self._snapshots:
            self.model.set_weights(_mean(self._snapshots))
        self._snapshots.clear()


def _mean(snapshots: Iterable[list[np.ndarray]]) -> list[np.ndarray]:
    """The running mean of each float weight. Counters and the like keep their last value."""
    means: list[np.ndarray] = []
    for count, snapshot in enumerate(snapshots, start=1):
        means = [
            new if new.dtype.kind in "iub" else mean + (new.astype("float64") - mean) / count
            for mean, new in zip(means or snapshot, snapshot, strict=True)
        ]
    return means
