"""Metrics over the real tokens. They do not depend on how the data is batched."""

from typing import Any

import keras
from keras import ops

from keras_attn.backend.kernels import argmax
from keras_attn.checks import Tensor, optional_token_id
from keras_attn.training.losses import cross_entropy, token_weights


class _TokenMean(keras.metrics.Mean):
    def __init__(self, pad_id: int | None, name: str, dtype: str | None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.pad_id = optional_token_id("pad_id", pad_id)

    def _values(self, labels: Tensor, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def update_state(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> None:
        logits = ops.cast(ops.convert_to_tensor(y_pred), "float32")
        labels, weights = token_weights(y_true, logits, self.pad_id, sample_weight)
        values = self._values(
            ops.reshape(labels, [-1]), ops.reshape(logits, (-1, ops.shape(logits)[-1]))
        )
        super().update_state(values, sample_weight=ops.reshape(weights, [-1]))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pad_id": self.pad_id}


@keras.saving.register_keras_serializable(package="keras_attn")
class TokenAccuracy(_TokenMean):
    """The share of real (batch, length) labels at which the (batch, length, vocab) logits peak.

    Args:
        pad_id: The label that does not count, or None.
        name, dtype: As for any Keras metric.

    >>> float(ka.TokenAccuracy()(np.array([[1, 2, 0]]), np.eye(3)[None, [1, 1, 1]]))
    0.5
    """

    def __init__(
        self, pad_id: int | None = 0, name: str = "accuracy", dtype: str | None = None
    ) -> None:
        super().__init__(pad_id, name, dtype)
        self._direction = "up"  # Tells `EarlyStopping` which way is better.

    def _values(self, labels: Tensor, logits: Tensor) -> Tensor:
        return ops.cast(ops.equal(argmax(logits), labels), "float32")


@keras.saving.register_keras_serializable(package="keras_attn")
class Perplexity(_TokenMean):
    """e to the mean cross-entropy of (batch, length, vocab) logits over the real labels.

    Args:
        pad_id: The label that does not count, or None.
        name, dtype: As for any Keras metric.

    >>> round(float(ka.Perplexity()(np.array([[1, 2, 0]]), np.zeros((1, 3, 4)))), 4)
    4.0
    """

    def __init__(
        self, pad_id: int | None = 0, name: str = "perplexity", dtype: str | None = None
    ) -> None:
        super().__init__(pad_id, name, dtype)
        self._direction = "down"

    def _values(self, labels: Tensor, logits: Tensor) -> Tensor:
        return cross_entropy(labels, logits)

    def result(self) -> Tensor:
        return ops.exp(super().result())
