"""The translator's layers, from its settings."""

from typing import Any

import keras

import keras_attn as ka
from zoo.configs.base import blockwise
from zoo.configs.language_model import LanguageModelConfig
from zoo.configs.translator import TranslatorConfig
from zoo.models.activations import activation
from zoo.models.backbone import TextBackbone


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class TranslatorBackbone(TextBackbone):
    """A `Translator`'s `backbone`, its encoder: from what `prepare` gives to (batch, length, dim).

    Args:
        config: The model's `TranslatorConfig`.

    >>> backbone = zoo.Translator(zoo.TranslatorConfig.of_size("tiny")).backbone
    >>> backbone(backbone.make_inputs()).shape
    (None, None, 64)
    """

    _CONFIG = TranslatorConfig

    def __init__(self, config: TranslatorConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.embedding = _embedding(config, self.dtype_policy)
        self.encoder = _encoder(config, self.dtype_policy)
        self.encoder_input = None
        if config.positions == "learned":
            self.encoder_input = StackInput(
                config, self.embedding, dtype=self.dtype_policy, name="encoder_input"
            )

    def _build(self) -> None:
        if not self.embedding.built:
            for layer in self._embeddings():
                layer.build((None, None))
            self.encoder.build((None, None, self._config.dim))
            halve_matmuls(self.encoder, dtype=self.dtype_policy)

    def _embeddings(self) -> list[keras.Layer]:
        return [x for x in (self.embedding, self.encoder_input) if x is not None]

    def _embedded(self, inputs: Any) -> Any:
        return self._embeddings()[-1](inputs["token_ids"])


class StackInput(keras.Layer):
    """The shared `embedding`, then one stack's own learned positions and norm.

    It has the attributes of a `ka.TokenEmbedding` that a `ka.Generator` reads.
    """

    left_padding = "count"
    _UNUSED_POSITIONS = 2  # In fairseq, and so in BART, positions start after the pad id.

    def __init__(
        self, config: TranslatorConfig, embedding: ka.TokenEmbedding, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs, autocast=False)
        self.embedding, self.logits, policy = embedding, embedding.logits, self.dtype_policy
        self.vocab_size, self.pad_id, self.max_length = (
            config.vocab_size,
            config.pad_id,
            config.max_length,
        )
        size = config.max_length + self._UNUSED_POSITIONS
        self.positions = ka.LearnedPositions(
            size, left_padding="count", dtype=policy, name="positions"
        )
        self.norm = keras.layers.LayerNormalization(
            epsilon=config.epsilon, dtype=policy, name="norm"
        )
        self.dropout = ka.Dropout(config.dropout, dtype=policy, name="dropout")

    def build(self, input_shape: Any = None) -> None:
        for layer in (self.positions, self.norm):
            layer.build((None, None, self.embedding.dim))

    def call(self, ids: Any, positions: Any = None, training: bool | None = None) -> Any:
        x = self.positions(self.embedding(ids), positions=positions, offset=self._UNUSED_POSITIONS)
        return self.dropout(self.norm(x), training=training)

    def compute_mask(self, ids: Any, mask: Any = None) -> Any:
        return ka.padding_mask(ids, self.pad_id)


def _embedding(config: TranslatorConfig, dtype: Any) -> ka.TokenEmbedding:
    positions = None
    if config.positions.startswith("sinusoidal"):
        interleaved = config.positions == "sinusoidal"
        positions = ka.SinusoidalPositions(interleaved=interleaved, left_padding="count")
    return ka.TokenEmbedding(
        config.vocab_size,
        config.dim,
        positions,
        scale=config.scale_embedding,
        pad_id=config.pad_id,
        left_padding="start" if config.start_id == config.pad_id else "skip",
        dropout=0.0 if config.positions == "learned" else config.dropout,  # `StackInput` has it.
        dtype=dtype,
        name="embedding",
    )


def _encoder(config: TranslatorConfig, dtype: Any) -> ka.Encoder:
    parts = _parts(config, config.num_heads, config.ffn_dim, bidirectional=True)
    return ka.Encoder(
        config.encoder_layers, **parts, dtype=_residual_dtype(config, dtype), name="encoder"
    )


def decoder(config: TranslatorConfig, dtype: Any) -> ka.Decoder:
    sizes = config.decoder_num_heads or config.num_heads, config.decoder_ffn_dim or config.ffn_dim
    parts = _parts(config, *sizes, bidirectional=False)
    return ka.Decoder(
        config.decoder_layers, **parts, dtype=_residual_dtype(config, dtype), name="decoder"
    )


class OutputHead(keras.Layer):
    """From the decoder's output to logits, through the input embedding or one of its own."""

    def __init__(
        self, config: TranslatorConfig | LanguageModelConfig, tied: ka.TokenEmbedding, **kwargs: Any
    ) -> None:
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


def halve_matmuls(*stacks: ka.Encoder | ka.Decoder, dtype: Any) -> None:
    """In stacks that were kept in float32, all matmuls but the feed-forward's last use float16."""
    for block in (x for stack in stacks if stack.dtype_policy != dtype for x in stack.blocks):
        feed_forward = block.feed_forward.sublayer
        layers = [feed_forward.up, feed_forward.gate]
        for wrapped in filter(None, (block.attention, getattr(block, "cross_attention", None))):
            attention = wrapped.sublayer
            layers += [attention, attention.query, attention.key, attention.value, attention.merge]
        for layer in filter(None, layers):
            layer.dtype_policy = "mixed_float16"


def _residual_dtype(config: TranslatorConfig, dtype: Any) -> Any:
    """Between RMS norms the residual stream grows past float16's largest number, as in T5."""
    return "float32" if config.norm == "rms" and dtype.compute_dtype == "float16" else dtype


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
