"""Stacks of blocks."""

import contextlib
from typing import Any

import keras

from keras_attn import recording
from keras_attn.backend.compiling import sizes_may_follow_values
from keras_attn.checks import Shape, Tensor, fraction, positive_int
from keras_attn.layers import real_rows
from keras_attn.layers.attention import MultiHeadAttention
from keras_attn.layers.blocks import RESIDUAL_SETTINGS, DecoderBlock, EncoderBlock, SequenceLayer
from keras_attn.layers.cache import Cache
from keras_attn.layers.feed_forward import FeedForward
from keras_attn.layers.padding import explicit_mask, given_mask, with_mask
from keras_attn.layers.parts import given, register, resolve_part, spec_like
from keras_attn.layers.residual import make_norm

_PARTS = ("attention", "cross_attention", "feed_forward")
_BLOCK_ARGUMENTS = (*_PARTS, *RESIDUAL_SETTINGS)
_BY_TOKEN = {FeedForward, keras.layers.LayerNormalization, keras.layers.RMSNormalization}


class Stack(SequenceLayer):
    """Blocks that are made from the same templates, and a last norm if theirs come first."""

    _block_class: Any

    def __init__(
        self,
        num_layers: int,
        num_heads: int | None = None,
        ffn_dim: int | None = None,
        **kwargs: Any,
    ) -> None:
        settings = {name: kwargs.pop(name) for name in _BLOCK_ARGUMENTS if name in kwargs}
        super().__init__(**kwargs)
        for name in settings.keys() & _PARTS:  # Once, so that all blocks share the positions.
            settings[name] = resolve_part(name, settings[name], {}, keras.Layer)
        count = positive_int("num_layers", num_layers)
        deepest = fraction("stochastic_depth", settings.pop("stochastic_depth", 0.0))
        self.blocks = [
            self._block_class(
                num_heads,
                ffn_dim,
                **settings,
                stochastic_depth=deepest * (index / (count - 1) if count > 1 else 1),
                dtype=self.dtype_policy,
                name=f"block_{index}",
            )
            for index in range(count)
        ]
        last = self.blocks[-1].feed_forward
        self.final_norm = make_norm(last.norm, self) if last.norm_first else None

    def _build(self, x_shape: Shape, *context_shape: Shape | None) -> None:
        for block in self.blocks:
            block.build(x_shape, *context_shape)
        if self.final_norm is not None:
            self.final_norm.build(x_shape)
        self._freeze_new_parts()

    def _finish(self, x: Tensor) -> Tensor:
        return x if self.final_norm is None else self.final_norm(x)

    def get_config(self) -> dict[str, Any]:
        if len({getattr(block.attention.sublayer, "num_hashes", 0) for block in self.blocks}) > 1:
            raise ValueError(
                "A stack is saved with one `num_hashes`. Give all its blocks the same."
            )
        settings = self.blocks[-1].settings()
        return {**super().get_config(), "num_layers": len(self.blocks), **settings}


@register
class Encoder(Stack):
    """`num_layers` encoder blocks on (batch, length, dim); returns the same shape.

    The other arguments, and those of a call, are `EncoderBlock`'s. With `norm_first`, the
    default, one more norm follows the last block. The blocks share the `positions` of the
    attention template, and nothing else. `stochastic_depth` rises evenly from 0 in the first
    block to its full value in the last.

    A call with `skip_padding=True` returns zeros at the padding. On a CPU without XLA, the dense
    layers then leave it out, if the blocks are of the default kinds of sublayer and norm.

    >>> encoder = ka.Encoder(num_layers=2, num_heads=2, ffn_dim=32)
    >>> tuple(encoder(np.ones((2, 5, 8), "float32")).shape)
    (2, 5, 8)
    """

    _block_class = EncoderBlock

    def build(self, input_shape: Shape) -> None:
        self._build(input_shape)

    def first_token(self, x: Tensor, **arguments: Any) -> Tensor:
        """`self(x, **arguments)[:, 0]`, without the last block's work on the other tokens."""
        return self(x, only_first=True, **arguments)[:, 0]

    def call(
        self,
        x: Tensor,
        *,
        padding_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        bias: Tensor | None = None,
        only_first: bool = False,
        skip_padding: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        others = given(segment_ids=segment_ids, attention_mask=attention_mask, bias=bias)
        mask, last = explicit_mask("padding_mask", x, padding_mask), self.blocks[-1]
        # Both shortcuts need to know what the sublayers do, and leave nothing to record.
        is_plain = type(last.attention.sublayer) is MultiHeadAttention and not recording.current()
        ends_short = only_first and is_plain and not others
        skips = skip_padding and mask is not None and is_plain and sizes_may_follow_values()
        skips = skips and {type(last.feed_forward.sublayer), type(last.attention.norm)} <= _BY_TOKEN
        with real_rows.only(mask) if skips else contextlib.nullcontext():
            for block in self.blocks[:-1] if ends_short else self.blocks:
                x = block(x, padding_mask=padding_mask, training=training, **others)
        x = last._first_token(x, mask, training) if ends_short else x
        x = self._finish(x[:, :1] if only_first else x)
        if not skip_padding or mask is None:
            return x
        mask = mask[:, :1] if only_first else mask
        return with_mask(keras.ops.where(mask[:, :, None], x, keras.ops.zeros((), x.dtype)), mask)

    def compute_output_spec(self, x: Tensor, *, only_first: bool = False, **kwargs: Any) -> Any:
        return (
            keras.KerasTensor((x.shape[0], 1, x.shape[2]), x.dtype) if only_first else spec_like(x)
        )


@register
class Decoder(Stack):
    """`num_layers` decoder blocks on (batch, length, dim); returns the same shape.

    The other arguments, and those of a call, are `DecoderBlock`'s. Without a `context` it is
    the body of a causal language model. Final norm and sharing are as in `Encoder`.

    >>> decoder = ka.Decoder(num_layers=2, num_heads=2, ffn_dim=32)
    >>> x = np.random.rand(1, 4, 8).astype("float32")
    >>> whole = decoder(x)
    >>> _, cache = decoder(x[:, :3], cache=decoder.init_cache(1, max_length=4), offset=0)
    >>> last, cache = decoder(x[:, 3:], cache=cache, offset=3)
    >>> bool(ops.max(ops.abs(last - whole[:, 3:])) < 1e-4)
    True
    """

    _block_class = DecoderBlock

    def build(self, x_shape: Shape, context_shape: Shape | None = None) -> None:
        self._build(x_shape, context_shape)

    def init_cache(self, batch_size: Tensor, max_length: Tensor | None) -> list[Cache]:
        """An empty cache for `max_length` tokens; see `MultiHeadAttention.init_cache`."""
        return [block.init_cache(batch_size, max_length) for block in self.blocks]

    def project_context(self, context: Tensor, context_mask: Tensor | None = None) -> list[Cache]:
        """The context, ready for many steps; see `MultiHeadAttention.project_context`."""
        return [block.project_context(context, context_mask) for block in self.blocks]

    def _with_one_mask(self, caches: list[Cache]) -> list[Cache]:
        """For caches, or projected contexts, that all come from one call of this stack.

        Their masks are equal. Given one tensor, a graph works out only once what follows from it.
        """
        parts = (part for block in self.blocks for part in (block.attention, block.cross_attention))
        kinds = {type(self), *(type(part.sublayer) for part in parts if part is not None)}
        if kinds != {Decoder, MultiHeadAttention} or not caches or "mask" not in caches[0]:
            return caches
        return [cache | {"mask": caches[0]["mask"]} for cache in caches]

    def call(
        self,
        x: Tensor,
        context: Tensor | list[Cache] | None = None,
        *,
        padding_mask: Tensor | None = None,
        context_mask: Tensor | None = None,
        segment_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        cross_attention_mask: Tensor | None = None,
        bias: Tensor | None = None,
        cache: list[Cache] | None = None,
        offset: Tensor | None = None,
        training: bool | None = None,
    ) -> Any:
        arguments = {
            "padding_mask": padding_mask,
            "context_mask": given_mask(context_mask),
            "segment_ids": segment_ids,
            "attention_mask": attention_mask,
            "cross_attention_mask": cross_attention_mask,
            "bias": bias,
            "offset": offset,
            "training": training,
        }
        contexts = context if isinstance(context, list) else [context] * len(self.blocks)
        caches = [None] * len(self.blocks) if cache is None else cache
        new_cache = []
        for block, block_context, block_cache in zip(self.blocks, contexts, caches, strict=True):
            x = block(x, block_context, cache=block_cache, **arguments)
            if cache is not None:
                x, block_cache = x
                new_cache.append(block_cache)
        return self._finish(x) if cache is None else (self._finish(x), new_cache)
