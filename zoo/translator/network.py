"""The translator's layers, from its settings."""

from typing import Any

import keras

import keras_attn as ka
from zoo.activations import activation
from zoo.config import blockwise
from zoo.translator.config import TranslatorConfig


def embedding(config: TranslatorConfig, dtype: Any) -> ka.TokenEmbedding:
    positions = None
    if config.positions.startswith("sinusoidal"):
        positions = ka.SinusoidalPositions(interleaved=config.positions == "sinusoidal")
    return ka.TokenEmbedding(
        config.vocab_size,
        config.dim,
        positions,
        scale=config.scale_embedding,
        pad_id=config.pad_id,
        dropout=config.dropout,
        dtype=dtype,
        name="embedding",
    )


def encoder(config: TranslatorConfig, dtype: Any) -> ka.Encoder:
    parts = _parts(config, config.num_heads, config.ffn_dim, bidirectional=True)
    return ka.Encoder(config.encoder_layers, **parts, dtype=dtype, name="encoder")


def decoder(config: TranslatorConfig, dtype: Any) -> ka.Decoder:
    sizes = config.decoder_num_heads or config.num_heads, config.decoder_ffn_dim or config.ffn_dim
    parts = _parts(config, *sizes, bidirectional=False)
    return ka.Decoder(config.decoder_layers, **parts, dtype=dtype, name="decoder")


class OutputHead(keras.Layer):
    """From the decoder's output to logits, through the embedding's table or one of its own."""

    def __init__(self, config: TranslatorConfig, tied: ka.TokenEmbedding, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self._config = config
        self.embedding: Any = tied if config.tie_output else None

    def build(self, input_shape: Any = None) -> None:
        config = self._config
        if self.embedding is None:
            self.embedding = ka.TokenEmbedding(
                config.vocab_size, config.dim, dtype=self.dtype_policy, name="untied"
            )
            self.embedding.build()
        if config.output_bias:
            self.bias = self.add_weight((config.vocab_size,), "zeros", autocast=False, name="bias")

    def call(self, hidden: Any) -> Any:
        config = self._config
        logits = self.embedding.logits(hidden * config.dim**-0.5 if config.scale_output else hidden)
        return logits + self.bias if config.output_bias else logits


def _parts(config: TranslatorConfig, heads: int, ffn_dim: int, bidirectional: bool) -> Any:
    positions: keras.Layer | None = None
    if config.positions == "rotary":
        positions = ka.RotaryPositions()
    elif config.positions == "relative":
        positions = ka.RelativeBias(
            config.relative_buckets, config.relative_max_distance, bidirectional
        )
    norms = {"layer": keras.layers.LayerNormalization, "rms": keras.layers.RMSNormalization}
    return {
        "attention": ka.MultiHeadAttention(
            heads,
            head_dim=config.head_dim,
            positions=positions,
            scale=None if config.scale_attention else 1.0,
            use_bias=config.use_bias,
            dropout=config.attention_dropout,
            blockwise=blockwise(config.max_length),
        ),
        "feed_forward": ka.FeedForward(
            ffn_dim,
            activation(config.activation),
            gated=config.gated,
            use_bias=config.use_bias,
            dropout=config.ffn_dropout,
        ),
        "norm": norms[config.norm](epsilon=config.epsilon),
        "norm_first": config.norm_first,
        "dropout": config.dropout,
    }
