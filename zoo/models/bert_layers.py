"""The encoder's backbone, and its heads."""

from collections.abc import Mapping
from typing import Any, ClassVar

import keras
from keras import ops

import keras_attn as ka
from zoo.configs.base import blockwise
from zoo.configs.bert import BertConfig
from zoo.models.activations import activation
from zoo.models.backbone import TextBackbone


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class BertBackbone(TextBackbone):
    """A `Bert`'s `backbone`: from the dict that `prepare` gives to (batch, length, dim).

    Args:
        config: The model's `BertConfig`.

    >>> backbone = zoo.Bert(zoo.BertConfig.of_size("tiny", vocab_size=50)).backbone
    >>> inputs = backbone.make_inputs()
    >>> keras.layers.GlobalAveragePooling1D()(backbone(inputs)).shape
    (None, 128)
    >>> len(backbone(inputs, hidden_states=True))
    3
    """

    _CONFIG = BertConfig
    _INPUTS: ClassVar[Mapping[str, str]] = {**TextBackbone._INPUTS, "segment_ids": "int32"}

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        dtype = self.dtype_policy
        plain: dict[str, Any] = {"dim": config.dim, "scale": False, "pad_id": None, "dtype": dtype}
        positions = None if config.rotary_base else _learned_positions(config, dtype)
        self.tokens = ka.TokenEmbedding(config.vocab_size, positions=positions, **plain)
        self.segments = None
        if config.num_segments:
            self.segments = ka.TokenEmbedding(config.num_segments, **plain)
        self.norm = _norm(config, dtype)
        self.dropout = ka.Dropout(config.dropout, dtype=dtype)
        self.encoder = ka.Encoder(config.num_layers, **_parts(config, dtype), name="encoder")
        self.decoder: Any = None
        if config.decoder_layers:
            self.decoder = TextDecoder(config, dtype=dtype, name="decoder")
        self.pooler: Any = None
        if config.pooler:
            kind = NormedDense if config.pooler_norm else _dense
            self.pooler = kind(config, config.pooler_activation, dtype=dtype, name="pooler")
            self.pooler.trainable = config.uses_pooler

    def _build(self) -> None:
        for layer in (*self._embeddings(), self.encoder, self.decoder, self.pooler):
            if layer is not None:
                layer.build((None, None, self._config.dim))

    def freeze(self, blocks: bool | int = True) -> None:
        super().freeze(blocks)
        if blocks is True and self.decoder is not None:
            self.decoder.trainable = False

    def _set_trainable(self, value: bool) -> None:
        super()._set_trainable(value)
        for weight in self.pooler.weights if self.pooler is not None else ():
            weight.trainable = value and self._config.uses_pooler

    def _embeddings(self) -> list[keras.Layer]:
        return [layer for layer in (self.tokens, self.segments, self.norm) if layer is not None]

    def _embedded(self, inputs: Any) -> Any:
        x = self._embed(inputs["token_ids"], inputs.get("segment_ids"), None)
        if self.pooler is not None and self.pooler.trainable_weights:
            x = x + 0 * self.pooler(x[:, :1])  # Or Keras would warn that it gets no gradient.
        return x

    @property
    def _num_states(self) -> int:
        return super()._num_states + (self.decoder is not None)

    def call(self, inputs: Any, stacked: bool = False, training: bool | None = None) -> Any:
        states = super().call(inputs, stacked)
        if self.decoder is None:
            return states
        encoded, mask = states[:, :, -1] if stacked else states, self.compute_mask(inputs)
        decoded = self.decoder(inputs["token_ids"], encoded, mask, tokens=self.tokens)
        return ops.concatenate([states, decoded[:, :, None]], axis=2) if stacked else decoded

    def encode(
        self,
        token_ids: Any,
        padding_mask: Any,
        segment_ids: Any = None,
        summary: bool = False,
        skip_padding: bool = False,
        sequence_ids: Any = None,
    ) -> Any:
        """The model's own way in, with its short cuts and its packed rows."""
        x = self._embed(token_ids, segment_ids, sequence_ids)
        masks = {"padding_mask": padding_mask, "segment_ids": sequence_ids}
        if summary and self._config.pooler_input == "first" and self.decoder is None:
            return self.encoder.first_token(x, **masks, skip_padding=skip_padding)
        hidden = self.encoder(x, **masks, skip_padding=skip_padding)
        if self.decoder is not None:
            hidden = self.decoder(token_ids, hidden, padding_mask, tokens=self.tokens)
        return self.summary(hidden, padding_mask) if summary else hidden

    def summary(self, hidden: Any, padding_mask: Any) -> Any:
        """The (batch, dim) vectors that the pooler reads."""
        if self._config.pooler_input == "first":
            return hidden[:, 0]
        if self._config.pooler_input == "last":
            places = ops.where(padding_mask, ops.arange(ops.shape(hidden)[1], dtype="int32"), 0)
            return at(hidden, ops.max(places, axis=1, keepdims=True))[:, 0]
        real = ops.expand_dims(ops.cast(padding_mask, "float32"), 2)
        total = ops.sum(ops.cast(hidden, "float32") * real, axis=1)
        return ops.cast(total / ops.maximum(ops.sum(real, axis=1), 1.0), self.compute_dtype)

    def _embed(self, token_ids: Any, segment_ids: Any, sequence_ids: Any) -> Any:
        config = self._config
        positions = None if sequence_ids is None else ka.segment_positions(sequence_ids)
        if config.position_ids == "after_pad_id":
            real = ops.cast(ops.not_equal(token_ids, config.pad_id), "int32")
            counts = ops.cumsum(real, axis=1) if positions is None else positions + 1
            positions = counts * real + config.pad_id
        # Rotary positions count only by their distances, which packing keeps.
        positions = None if config.rotary_base else positions
        offset = config.first_position if config.position_ids == "from_two" else 0
        x = self.tokens(token_ids, positions=positions, offset=offset)
        if self.segments is not None:
            x = x + self.segments(ops.zeros_like(token_ids) if segment_ids is None else segment_ids)
        return self.dropout(self.norm(x))


class TextDecoder(keras.Layer):
    """Reads the encoder's own text again, one place later, to (batch, length, dim)."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self._start_id, self._offset = config.start_id, config.first_position
        dtype = self.dtype_policy
        self.positions = _learned_positions(config, dtype)
        self.norm = _norm(config, dtype)
        self.dropout = ka.Dropout(config.dropout, dtype=dtype)
        self.body = ka.Decoder(config.decoder_layers, **_parts(config, dtype), name="body")

    def build(self, input_shape: Any) -> None:
        self.positions.build(input_shape)
        self.norm.build(input_shape)
        self.body.build(input_shape, input_shape)

    def call(self, ids: Any, encoded: Any, real: Any, *, tokens: ka.TokenEmbedding) -> Any:
        shifted = ops.concatenate([ops.zeros_like(ids[:, :1]) + self._start_id, ids[:, :-1]], 1)
        # A call of `tokens` would add the encoder's positions.
        x = self.positions(ops.take(tokens.table, shifted, axis=0), offset=self._offset)
        return self.body(self.dropout(self.norm(x)), encoded, padding_mask=real, context_mask=real)


class NormedDense(keras.Layer):
    """A dense layer, its activation and a norm, on (..., dim)."""

    def __init__(self, config: BertConfig, squash: str | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.project = _dense(config, squash, dtype=self.dtype_policy)
        self.norm = _norm(config, self.dtype_policy)

    def build(self, input_shape: Any) -> None:
        self.project.build(input_shape)
        self.norm.build(input_shape)

    def call(self, x: Any) -> Any:
        if len(x.shape) == 2:  # The norm is built for three axes.
            return self.norm(self.project(x[:, None]))[:, 0]
        return self.norm(self.project(x))


class LinearHead(keras.Layer):
    """Dropout and one projection, from (..., dim) to float32 (..., outputs)."""

    def __init__(self, outputs: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.dropout = ka.Dropout(dropout, dtype=self.dtype_policy)
        self.project = keras.layers.Dense(
            outputs,
            kernel_initializer=keras.initializers.RandomNormal(stddev=0.02),
            dtype=self.dtype_policy,
            name="output",
        )

    def build(self, input_shape: Any) -> None:
        self.project.build(input_shape)

    @property
    def bias(self) -> keras.Variable:
        return self.project.bias

    def call(self, x: Any) -> Any:
        return ops.cast(self.project(self.dropout(x)), "float32")


class WordHead(keras.Layer):
    """From (..., dim) to a logit for each token, tied to the token embedding."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.project: Any = None
        if not config.pooler_norm:  # Else the pooler does the work of these two.
            squash = config.word_activation or config.activation
            self.project = _dense(config, squash, dtype=self.dtype_policy)
            self.norm = _norm(config, self.dtype_policy)
        self.bias = self.add_weight((config.vocab_size,), "zeros", autocast=False, name="bias")

    def build(self, input_shape: Any) -> None:
        if self.project is not None:
            self.project.build(input_shape)
            self.norm.build(input_shape)

    def call(self, x: Any, *, tokens: ka.TokenEmbedding) -> Any:
        return tokens.logits(x if self.project is None else self.norm(self.project(x))) + self.bias


def at(hidden: Any, positions: Any) -> Any:
    """The (batch, n, dim) vectors at the (batch, n) positions of (batch, length, dim)."""
    batch, length, dim = ops.shape(hidden)
    places = positions + ops.arange(batch, dtype=positions.dtype)[:, None] * length
    return ops.take(ops.reshape(hidden, (-1, dim)), places, axis=0)


def projections(config: BertConfig) -> keras.Layer | None:
    """The dense layers after an embedding model's pooling, which is in float32."""
    layers = [
        keras.layers.Dense(units, activation(name), has_bias, dtype="float32")
        for units, name, has_bias in config.projections
    ]
    return keras.Sequential(layers, name="projections") if layers else None


def head(config: BertConfig, dtype: Any) -> keras.Layer | None:
    if config.task == "embed":
        return None
    if config.task == "fill":
        return WordHead(config, dtype=dtype, name="head")
    outputs = {"regress": 1, "choose": 1, "answer": 2}.get(config.task, len(config.labels))
    return LinearHead(outputs, config.head_dropout, dtype=dtype, name="head")


def _parts(config: BertConfig, dtype: Any) -> dict[str, Any]:
    """The arguments of a stack."""
    everywhere = _attention(config, None, config.rotary_base)
    nearby = _attention(config, config.window, config.local_rotary_base or config.rotary_base)
    attention: Any = everywhere
    if config.local_layers or config.norm_first:
        blocks = range(config.num_layers)
        attention = [nearby if index in config.local_layers else everywhere for index in blocks]
    if config.norm_first:  # The embeddings have just been through a norm.
        no_norm = keras.layers.Identity()
        attention[0] = ka.AddNorm(attention[0], norm=no_norm, dropout=config.dropout)
    return {
        "attention": attention,
        "feed_forward": ka.FeedForward(
            config.ffn_dim,
            activation(config.activation),
            gated=config.gated,
            use_bias=config.use_bias,
            dropout=config.ffn_dropout or 0.0,
        ),
        "norm": _norm(config, dtype),
        "norm_first": config.norm_first,
        "dropout": config.dropout,
        "dtype": dtype,
    }


def _attention(config: BertConfig, window: int | None, base: float | None) -> keras.Layer:
    bias = ka.RelativeBias(config.relative_buckets) if config.relative_buckets else None
    return ka.MultiHeadAttention(
        config.num_heads,
        window=window,
        positions=ka.RotaryPositions(base=base) if base else bias,
        use_bias=config.use_bias,
        dropout=config.attention_dropout,
        blockwise=blockwise(config.usable_positions),
    )


def _learned_positions(config: BertConfig, dtype: Any) -> keras.Layer:
    return ka.LearnedPositions(
        config.num_positions, left_padding="count", dtype=dtype, name="positions"
    )


def _dense(config: BertConfig, squash: str | None, **kwargs: Any) -> keras.Layer:
    return keras.layers.Dense(config.dim, activation(squash), config.use_bias, **kwargs)


def _norm(config: BertConfig, dtype: Any) -> keras.Layer:
    return keras.layers.LayerNormalization(
        epsilon=config.epsilon, center=config.use_bias, dtype=dtype
    )
