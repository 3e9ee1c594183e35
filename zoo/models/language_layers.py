"""A language model's layers, from its settings."""

from typing import Any

import keras
from keras import ops

import keras_attn as ka
from zoo.configs.base import blockwise
from zoo.configs.language_model import LanguageModelConfig
from zoo.models.activations import activation
from zoo.models.backbone import TextBackbone


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class LanguageModelBackbone(TextBackbone):
    """A `LanguageModel` without its logits: from what `prepare` gives to (batch, length, dim).

    Args:
        config: The model's `LanguageModelConfig`.

    >>> backbone = zoo.LanguageModel(zoo.LanguageModelConfig.of_size("tiny")).backbone
    >>> backbone(backbone.make_inputs()).shape
    (None, None, 64)
    """

    _CONFIG = LanguageModelConfig

    def __init__(self, config: LanguageModelConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.embedding = ka.TokenEmbedding(
            config.vocab_size,
            config.dim,
            ka.LearnedPositions(config.max_length) if config.positions == "learned" else None,
            scale=False,
            pad_id=None,
            dropout=config.embedding_dropout,
            dtype=self.dtype_policy,
            name="embedding",
        )
        self.encoder: Any = _decoder(config, self.dtype_policy)  # The stack of any backbone.

    def _build(self) -> None:
        if not self.embedding.built:
            self.embedding.build((None, None))
            self.encoder.build((None, None, self._config.dim))

    def _embeddings(self) -> list[keras.Layer]:
        return [self.embedding]

    def _embedded(self, inputs: Any) -> Any:
        """Learned positions skip the padding, and restart with each packed text."""
        positions = None
        if self.embedding.positions is not None and "segment_ids" in inputs:
            segments = inputs["segment_ids"]  # The padding, 0, may be longer than any text.
            positions = ka.segment_positions(segments) * ops.cast(segments > 0, "int32")
        elif self.embedding.positions is not None and "padding_mask" in inputs:
            counts = ops.cumsum(ops.cast(inputs["padding_mask"], "int32"), axis=1)
            positions = ops.maximum(counts - 1, 0)
        return self.embedding(inputs["token_ids"], positions=positions)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """No id is padding in itself."""
        return ops.cast(inputs["padding_mask"], "bool") if "padding_mask" in inputs else None


def _decoder(config: LanguageModelConfig, dtype: Any) -> ka.Decoder:
    kinds = {"layer": keras.layers.LayerNormalization, "rms": keras.layers.RMSNormalization}
    norm, rotary = kinds[config.norm](epsilon=config.epsilon), None
    if config.positions == "rotary":
        rotary = ka.RotaryPositions(base=config.rotary_base, scaling=config.rotary_scaling)
    attentions = [
        ka.MultiHeadAttention(
            config.num_heads,
            num_kv_heads=config.num_kv_heads,
            head_dim=config.head_dim,
            window=window or None,
            positions=rotary,
            query_key_norm=norm if config.query_key_norm else None,
            use_bias=[*("query", "key", "value") * config.use_bias, *["merge"] * config.merge_bias],
            dropout=config.attention_dropout,
            blockwise=blockwise(config.max_length),
        )
        for window in config.windows or [0]
    ]
    return ka.Decoder(
        config.num_layers,
        attention=attentions,
        feed_forward=ka.FeedForward(
            config.ffn_dim,
            activation(config.activation),
            gated=config.gated,
            use_bias=config.ffn_bias,
        ),
        norm=norm,
        dropout=config.dropout,
        dtype=dtype,
        name="decoder",
    )
