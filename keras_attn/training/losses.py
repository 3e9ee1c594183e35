"""Cross-entropy over the real tokens."""

from typing import Any

import keras
from keras import ops

from keras_attn.backend.gradients import with_gradient
from keras_attn.backend.guards import guard, guard_whole
from keras_attn.backend.kernels import will_be_fused
from keras_attn.checks import Tensor, fraction, optional_token_id, require_shape


def token_weights(
    labels: Tensor, logits: Tensor, pad_id: int | None, sample_weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Returns labels that are safe to look up, and each one's float32 weight: 0 for padding."""
    given, labels = labels, ops.cast(ops.convert_to_tensor(labels), "int32")
    if len(labels.shape) == len(logits.shape) and labels.shape[-1] == 1:
        labels = labels[..., 0]
    require_shape("y_true", labels, tuple(logits.shape)[:-1], "(batch, length) of ids", False)
    real = ops.ones_like(labels, "bool") if pad_id is None else ops.not_equal(labels, pad_id)
    known = ops.clip(labels, 0, ops.shape(logits)[-1] - 1)
    last = logits.shape[-1] - 1 if logits.shape[-1] else "the last logit"
    weights = guard(
        guard_whole(ops.cast(real, "float32"), "y_true", given),
        ops.logical_or(ops.equal(known, labels), ops.logical_not(real)),
        f"Labels must be ids from 0 to {last}, or `pad_id={pad_id}`.",
    )
    if sample_weight is not None:
        sample_weight = ops.cast(ops.convert_to_tensor(sample_weight), "float32")
        per_row = len(sample_weight.shape) < len(weights.shape)
        weights = weights * (ops.expand_dims(sample_weight, -1) if per_row else sample_weight)
    return known, weights


def cross_entropy(labels: Tensor, logits: Tensor, smoothing: float = 0.0) -> Tensor:
    """The loss of each of (tokens,) labels under (tokens, vocab) logits.

    The logits are a training step's largest tensor by far. Unless a compiler fuses the passes over
    them, the gradient is written out, as `probs - targets`, which needs several times fewer.
    """
    vocab_size = logits.shape[-1] or ops.cast(ops.shape(logits)[-1], "float32")

    def loss(logits: Tensor, log_total: Tensor, target: Tensor) -> Tensor:
        if smoothing:
            target = (1 - smoothing) * target + smoothing * ops.mean(logits, axis=-1)
        # A padding label may have a logit of -inf, which its weight of 0 would turn into NaN.
        return log_total - ops.maximum(target, -1e30)

    if will_be_fused(logits):
        is_label = ops.equal(labels[:, None], ops.arange(ops.shape(logits)[-1]))
        target = ops.sum(ops.where(is_label, logits, ops.zeros((), logits.dtype)), axis=-1)
        return loss(logits, ops.logsumexp(logits, axis=-1), target)

    def loss_and_gradient(logits: Tensor) -> tuple[Tensor, Any]:
        probs = ops.softmax(logits)
        log_total = ops.max(logits, axis=-1) - ops.log(ops.max(probs, axis=-1))
        target = ops.take_along_axis(logits, labels[:, None], axis=1)[:, 0]

        def gradient(upstream: Tensor) -> list[Tensor]:
            spread = (probs - smoothing / vocab_size) * upstream[:, None]
            cells = ops.stack([ops.arange(ops.shape(labels)[0]), labels], axis=1)
            return [ops.scatter_update(spread, cells, (smoothing - 1) * upstream, reduction="add")]

        return loss(logits, log_total, target), gradient

    return with_gradient(loss_and_gradient, logits)


@keras.saving.register_keras_serializable(package="keras_attn")
class TokenCrossentropy(keras.losses.Loss):
    """The mean cross-entropy of (batch, length, vocab) logits over the real (batch, length) labels.

    Args:
        label_smoothing: The share of each label's probability that is spread over all tokens.
        pad_id: The label that does not count, or None. It alone decides: a Keras mask on the
            logits describes the inputs, not the labels.
        name: As for any Keras loss.

    A `sample_weight` of shape (batch,) or (batch, length) makes it a weighted mean.

    >>> loss = ka.TokenCrossentropy()
    >>> round(float(loss(np.array([[1, 2, 0]]), np.zeros((1, 3, 4)))), 4)  # ln 4
    1.3863
    """

    def __init__(
        self, label_smoothing: float = 0.0, pad_id: int | None = 0, name: str = "token_crossentropy"
    ) -> None:
        super().__init__(name=name, reduction="mean_with_sample_weight", dtype="float32")
        self.label_smoothing = fraction("label_smoothing", label_smoothing)
        self.pad_id = optional_token_id("pad_id", pad_id)

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> Any:
        logits = ops.cast(ops.convert_to_tensor(y_pred), "float32")
        labels, weights = token_weights(y_true, logits, self.pad_id, sample_weight)
        # The reshape also sheds the Keras mask.
        flat_logits = ops.reshape(logits, (-1, ops.shape(logits)[-1]))
        return super().__call__(ops.reshape(labels, (-1,)), flat_logits, ops.reshape(weights, [-1]))

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return cross_entropy(ops.cast(y_true, "int32"), y_pred, self.label_smoothing)

    def get_config(self) -> dict[str, Any]:
        return {"label_smoothing": self.label_smoothing, "pad_id": self.pad_id, "name": self.name}
