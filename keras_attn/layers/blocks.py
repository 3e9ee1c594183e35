"""The Transformer block: attention, optional cross-attention and feed-forward."""

from typing import Any, ClassVar

import keras

from keras_attn.backend.elementwise import normalize
from keras_attn.checks import Shape, Tensor, positive_int
from keras_attn.layers.attention import MultiHeadAttention
from keras_attn.layers.cache import Cache
from keras_attn.layers.feed_forward import FeedForward
from keras_attn.layers.padding import given_mask
from keras_attn.layers.parts import (
    Composite,
    copy_part,
    given,
    register,
    resolve_part,
    serialize_part,
    spec_like,
)
from keras_attn.layers.residual import AddNorm

RESIDUAL_SETTINGS = ("norm", "norm_first", "dropout", "stochastic_depth")


class SequenceLayer(Composite):
    """A layer that returns the shape and mask of its input, and the new cache if it gets one."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def compute_output_spec(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        output, cache = spec_like(x), kwargs.get("cache")
        return output if cache is None else (output, keras.tree.map_structure(spec_like, cache))


class _Block(SequenceLayer):
    _attention_changes: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        num_heads: int | None = None,
        ffn_dim: int | None = None,
        *,
        dropout: float = 0.0,
        stochastic_depth: float = 0.0,
        norm: str | keras.Layer = "layer",
        norm_first: bool = True,
        attention: keras.Layer | None = None,
        feed_forward: keras.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        attention = _part("attention", attention, "num_heads", num_heads, MultiHeadAttention)
        feed_forward = _part("feed_forward", feed_forward, "ffn_dim", ffn_dim, FeedForward)
        settings = {"norm": norm, "norm_first": norm_first, "dropout": dropout}
        settings["stochastic_depth"] = stochastic_depth
        self.attention = self._wrap("attention", attention, settings, **self._attention_changes)
        self.feed_forward = self._wrap("feed_forward", feed_forward, settings)

    def _wrap(
        self, name: str, template: keras.Layer, settings: dict[str, Any], **changes: Any
    ) -> AddNorm:
        sublayer = copy_part(name, template, self, **changes)
        return AddNorm(sublayer, **settings, dtype=self.dtype_policy, name=f"{name}_residual")

    def _residual_settings(self) -> dict[str, Any]:
        config = self.feed_forward.get_config()
        return {name: config[name] for name in RESIDUAL_SETTINGS}

    def settings(self) -> dict[str, Any]:
        """The constructor arguments that make another block like this one."""
        return {
            **self._residual_settings(),
            "attention": serialize_part(self.attention.sublayer),
            "feed_forward": serialize_part(self.feed_forward.sublayer),
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.settings()}


@register
class EncoderBlock(_Block):
    """Self-attention, then feed-forward, on (batch, length, dim); returns the same shape.

    Args:
        num_heads: Short for `attention=MultiHeadAttention(num_heads)`.
        ffn_dim: Short for `feed_forward=FeedForward(ffn_dim)`.
        dropout, stochastic_depth, norm, norm_first: As in `AddNorm`, around each sublayer.
        attention, feed_forward: Templates. The block makes its own copies, in its own dtype.

    Call arguments: `padding_mask`, `segment_ids`, `attention_mask` and `bias`, as in
    `MultiHeadAttention`.

    >>> block = ka.EncoderBlock(num_heads=2, feed_forward=ka.FeedForward(32, "gelu"))
    >>> tuple(block(np.ones((2, 5, 8), "float32")).shape)
    (2, 5, 8)
    """

    def build(self, input_shape: Shape) -> None:
        self.attention.build(input_shape)
        self.feed_forward.build(input_shape)
        self._freeze_new_parts()

    def call(
        self,
        x: Tensor,
        *,
        padding_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor:
        arguments = given(
            padding_mask=padding_mask,
            segment_ids=segment_ids,
            attention_mask=attention_mask,
            bias=bias,
        )
        x = self.attention(x, training=training, **arguments)
        return self.feed_forward(x, training=training)

    def _first_token(self, x: Tensor, mask: Tensor | None, training: bool | None) -> Tensor:
        """The (batch, 1, dim) start of the output: that token, with all tokens as its context."""
        x = self.attention._checked(x)
        context = normalize(self.attention.norm, x) if self.attention.norm_first else x
        first = self.attention(x[:, :1], context, training=training, **given(context_mask=mask))
        return self.feed_forward(first, training=training)


@register
class DecoderBlock(_Block):
    """Causal self-attention, cross-attention, then feed-forward, on (batch, length, dim).

    The block has cross-attention if its first call has a `context`. It takes the arguments of
    `EncoderBlock`, makes its copy of `attention` causal, and also takes:

    Args:
        cross_attention: A template. By default `attention` without its window and positions.

    Call arguments: those of `MultiHeadAttention` but `return_weights`. `attention_mask` and `bias`
    are for self-attention; `cross_attention_mask` is (batch, length, context_length).

    >>> x, context = np.ones((2, 3, 8), "float32"), np.ones((2, 5, 8), "float32")
    >>> tuple(ka.DecoderBlock(num_heads=2, ffn_dim=32)(x, context=context).shape)
    (2, 3, 8)
    """

    _attention_changes: ClassVar[dict[str, Any]] = {"causal": True}

    def __init__(
        self,
        num_heads: int | None = None,
        ffn_dim: int | None = None,
        *,
        cross_attention: keras.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_heads, ffn_dim, **kwargs)
        template = resolve_part("cross_attention", cross_attention, {}, keras.Layer)
        self.cross_attention = None if template is None else self._wrap_cross(template)

    def _wrap_cross(self, template: keras.Layer, **changes: Any) -> AddNorm:
        return self._wrap("cross_attention", template, self._residual_settings(), **changes)

    def build(self, x_shape: Shape, context_shape: Shape | None = None) -> None:
        if context_shape is not None and self.cross_attention is None:
            if not isinstance(self.attention.sublayer, MultiHeadAttention):
                raise ValueError(
                    f"{type(self.attention.sublayer).__name__} cannot attend to a `context`. Also "
                    "give `cross_attention=MultiHeadAttention(num_heads)`."
                )
            self.cross_attention = self._wrap_cross(
                self.attention.sublayer, causal=False, window=None, positions=None
            )
        self._check_context(context_shape)
        self.attention.build(x_shape)
        if self.cross_attention is not None:
            self.cross_attention.build(x_shape, context_shape)
        self.feed_forward.build(x_shape)
        self._freeze_new_parts()

    def init_cache(self, batch_size: Tensor, max_length: Tensor | None) -> Cache:
        """An empty cache for `max_length` tokens; see `MultiHeadAttention.init_cache`."""
        return self.attention.sublayer.init_cache(batch_size, max_length)

    def project_context(self, context: Tensor, context_mask: Tensor | None = None) -> Cache:
        """The context, ready for many steps; see `MultiHeadAttention.project_context`."""
        if self.cross_attention is None:
            raise ValueError("`project_context` needs a decoder that was built with a `context`.")
        return self.cross_attention.sublayer.project_context(context, context_mask)

    def call(
        self,
        x: Tensor,
        context: Tensor | Cache | None = None,
        *,
        padding_mask: Tensor | None = None,
        context_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        cross_attention_mask: Tensor | None = None,
        bias: Tensor | None = None,
        cache: Cache | None = None,
        offset: Tensor | None = None,
        training: bool | None = None,
    ) -> Any:
        self._check_context(context)
        own = given(
            padding_mask=padding_mask,
            segment_ids=segment_ids,
            attention_mask=attention_mask,
            bias=bias,
        )
        cross = given(context_mask=given_mask(context_mask), attention_mask=cross_attention_mask)
        x = self.attention(x, training=training, **own, **given(cache=cache, offset=offset))
        if cache is not None:
            x, cache = x
        if self.cross_attention is not None:
            if segment_ids is not None and cross_attention_mask is None:
                raise ValueError(
                    "With `segment_ids`, also say which part of the context each token sees: "
                    "`cross_attention_mask=segment_mask(segment_ids, context_segment_ids)`."
                )
            x = self.cross_attention(x, context, training=training, **cross, **given(offset=offset))
        elif cross:
            raise ValueError("`context_mask` and `cross_attention_mask` need a `context`.")
        x = self.feed_forward(x, training=training)
        return x if cache is None else (x, cache)

    def _check_context(self, context: Any) -> None:
        if context is None and self.cross_attention is not None:
            raise ValueError("This decoder has cross-attention, so every call needs a `context`.")
        if context is not None and self.cross_attention is None:
            raise ValueError(
                "This decoder was built without a `context`, so it has no cross-attention. "
                "Pass the context in its first call."
            )

    def settings(self) -> dict[str, Any]:
        cross = None if self.cross_attention is None else self.cross_attention.sublayer
        return {**super().settings(), "cross_attention": serialize_part(cross)}


def _part(name: str, part: Any, size_name: str, size: int | None, default: Any) -> keras.Layer:
    if (part is None) == (size is None):
        raise ValueError(f"Give exactly one of `{size_name}` and `{name}`.")
    if part is None:
        return default(positive_int(size_name, size))
    return resolve_part(name, part, {}, keras.Layer)
