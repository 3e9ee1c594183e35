"""The speech recogniser's layers, from its settings."""

from typing import Any

import keras
from keras import ops

import keras_attn as ka
from zoo.configs.base import blockwise
from zoo.configs.transcriber import TranscriberConfig
from zoo.errors import InputError
from zoo.models.activations import activation
from zoo.models.backbone import Backbone


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class TranscriberBackbone(Backbone):
    """A `Transcriber`'s encoder: from (batch, frames, mel_bins) to (batch, frames / 2, dim).

    Args:
        config: The model's `TranscriberConfig`.

    >>> backbone = zoo.TranscriberBackbone(zoo.TranscriberConfig(encoder_layers=1))
    >>> backbone(backbone.make_inputs()).shape
    (None, 1500, 384)
    """

    _CONFIG = TranscriberConfig

    def __init__(self, config: TranscriberConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        dtype = self.dtype_policy
        # Dense layers on three frames side by side: oneDNN's `Conv1D` is very slow for some shapes.
        self.convolutions = [
            keras.layers.Dense(config.dim, "gelu", dtype=dtype, name=f"conv_{x}") for x in (1, 2)
        ]
        self.positions = ka.LearnedPositions(config.audio_length, dtype=dtype, name="positions")
        self.dropout = ka.Dropout(config.dropout, dtype=dtype, name="dropout")
        parts = stack_parts(config, config.num_heads, config.ffn_dim, config.audio_length)
        self.encoder = ka.Encoder(config.encoder_layers, **parts, dtype=dtype, name="encoder")

    def make_inputs(self, prefix: str = "") -> keras.KerasTensor:
        """A `keras.Input` for the features that `prepare` gives. `prefix` goes before its name.

        >>> hidden = model.backbone(model.backbone.make_inputs())  # doctest: +SKIP
        """
        return keras.Input((self._config.frames, self._config.mel_bins), name=f"{prefix}features")

    def _build(self) -> None:
        if not self.encoder.built:
            self.convolutions[0].build((None, None, 3 * self._config.mel_bins))
            self.convolutions[1].build((None, None, 3 * self._config.dim))
            for layer in (self.positions, self.encoder):
                layer.build((None, None, self._config.dim))

    def _embeddings(self) -> list[keras.Layer]:
        return [*self.convolutions, self.positions]

    def _embedded(self, inputs: Any) -> Any:
        if len(inputs.shape) != 3 or inputs.shape[2] != self._config.mel_bins:
            raise InputError(
                f"Features are (batch, frames, {self._config.mel_bins}), as `prepare` gives them, "
                f"not {tuple(inputs.shape)}. Raw audio goes to `transcribe`."
            )
        for stride, convolution in enumerate(self.convolutions, 1):
            x = ops.pad(inputs, ((0, 0), (1, 1), (0, 0)))
            neighbours = [x[:, :-2:stride], x[:, 1:-1:stride], x[:, 2::stride]]
            inputs = convolution(ops.concatenate(neighbours, axis=2))
        return self.dropout(self.positions(inputs))

    def _rows_and_length(self, inputs: Any) -> tuple[int | None, int | None]:
        return inputs.shape[0], inputs.shape[1] and (inputs.shape[1] + 1) // 2


def stack_parts(config: TranscriberConfig, heads: int, ffn_dim: int, length: int) -> dict[str, Any]:
    return {
        "attention": ka.MultiHeadAttention(
            heads,
            use_bias=("query", "value", "merge"),
            dropout=config.attention_dropout,
            blockwise=blockwise(length),
        ),
        "feed_forward": ka.FeedForward(
            ffn_dim, activation(config.activation), dropout=config.ffn_dropout
        ),
        "norm": keras.layers.LayerNormalization(epsilon=1e-5),
        "dropout": config.dropout,
    }
