"""Multi-head attention: self, causal and cross, with or without a cache."""

from collections.abc import Collection
from typing import Any

import keras
from keras import ops

from keras_attn.backend.guards import guard_whole
from keras_attn.checks import (
    Shape,
    Tensor,
    optional_positive_int,
    positive_int,
    require_sequence,
    sequence_width,
)
from keras_attn.functional.attention import scores_bias, scores_mask
from keras_attn.functional.masks import MaskParts, bias_without_garbage, without_garbage
from keras_attn.functional.paths import Scoring, attend, attend_at_once
from keras_attn.functional.scores import masked_softmax
from keras_attn.layers import parts
from keras_attn.layers.cache import Cache, empty_cache, with_slots, write_cache
from keras_attn.layers.dropout import Dropout
from keras_attn.layers.offsets import offset_by_row, shared_offset
from keras_attn.layers.padding import explicit_mask, with_mask
from keras_attn.layers.positions import QueryKeyPositions, RotaryPositions
from keras_attn.layers.score_biases import ALiBi, RelativeBias, ScoreBias
from keras_attn.layers.sequence import SELF_MASKS, Masks, SequenceLayer

_POSITIONS = {"rotary": RotaryPositions, "alibi": ALiBi, "relative": RelativeBias}
_PROJECTIONS = ("query", "key", "value", "merge")
_SETTINGS = ("num_heads", "num_kv_heads", "head_dim", "causal", "window", "scale", "blockwise")


@parts.register
class MultiHeadAttention(SequenceLayer):
    """Attention from (batch, length, dim) to itself or to a context; returns the same shape.

    Args:
        num_heads: The number of query heads.
        num_kv_heads: Fewer key/value heads, for grouped-query attention. Divides `num_heads`.
        head_dim: The size of each head; dim / num_heads if not given.
        causal: A token sees only itself and those before it.
        window: A token sees only those less than `window` places away.
        positions: None, "rotary", "alibi", "relative", or any `QueryKeyPositions` or `ScoreBias`.
        query_key_norm: "layer", "rms" or a norm to copy, for each head of the queries and keys.
        dropout: The rate on the attention weights.
        scale: Multiplies the scores; 1 / sqrt(head_dim) if not given.
        use_bias: Whether the projections have biases, or the names of those that do, among
            "query", "key", "value" and "merge", which is the output's.
        blockwise: Whether to compute by blocks, in memory that is linear in the length. By default
            for long inputs, unless the call has a `bias` or returns the weights.

    Call arguments:
        context: (batch, context_length, context_dim) for cross-attention, or the result of
            `project_context`.
        cache: From `init_cache`. The result is then `(output, new_cache)`, and the keys of
            `attention_mask` and `bias` are all the cache's slots.
        offset: The position of the first token of `x`. A cache requires it, as one integer.
            Self-attention without a cache also takes (batch,) of them.
        return_weights: Append the (batch, heads, queries, keys) weights, before dropout.

    Masks and positions, by name. Blocks pass them on as one value, `masks`:
        padding_mask, context_mask: Boolean (batch, length) masks of `x` and `context`, True for
            real tokens. By default, the masks that Keras carries with those tensors.
        segment_ids: (batch, length) integers. A token sees only those with its own id.
        attention_mask: Boolean (batch, queries, keys) or (batch, heads, queries, keys).
        bias: Added to the scores: (batch, heads, queries, keys). Axes of size 1 broadcast.
        positions: (batch, length) integers or floats, such as timestamps, for the layer's position
            scheme. `causal` and `window` still count tokens, and `offset` the cache's slots.

    A query that sees no key gets weights of 0. NaN or infinity in what `padding_mask` or
    `context_mask` hides, or `attention_mask` hides from every query, reaches no real output and no
    gradient. In a `tf.function`, unknown sizes of masks and positions are not compared with `x`'s.

    `positions` are float32, so one past 2**24 is an error, as is one that arrives in half
    precision; a subclassed layer of yours that passes them on needs `autocast=False`. A bias by
    such positions holds all the scores, and the relative bias drops each distance's fraction.

    >>> x, context = np.ones((2, 3, 8), "float32"), np.ones((2, 5, 8), "float32")
    >>> output, weights = ka.MultiHeadAttention(4)(x, context=context, return_weights=True)
    >>> tuple(output.shape), tuple(weights.shape)
    ((2, 3, 8), (2, 4, 3, 5))
    """

    _mask_arguments = (*SELF_MASKS, "context_mask")

    def __init__(
        self,
        num_heads: int,
        *,
        num_kv_heads: int | None = None,
        head_dim: int | None = None,
        causal: bool = False,
        window: int | None = None,
        positions: str | keras.Layer | None = None,
        query_key_norm: str | keras.Layer | None = None,
        dropout: float = 0.0,
        scale: float | None = None,
        use_bias: bool | Collection[str] = True,
        blockwise: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = positive_int("num_heads", num_heads)
        self.num_kv_heads = optional_positive_int("num_kv_heads", num_kv_heads) or self.num_heads
        if self.num_heads % self.num_kv_heads:
            raise ValueError(f"`num_kv_heads={num_kv_heads}` must divide `num_heads={num_heads}`.")
        self.head_dim = optional_positive_int("head_dim", head_dim)
        self.causal = bool(causal)
        self.window = optional_positive_int("window", window)
        self.scale = None if scale is None else float(scale)
        if isinstance(use_bias, Collection) and not set(use_bias) <= set(_PROJECTIONS):
            raise ValueError(f"`use_bias` is a bool or a list among {_PROJECTIONS}: {use_bias!r}.")
        self.use_bias = tuple(use_bias) if isinstance(use_bias, Collection) else bool(use_bias)
        if blockwise not in (None, True, False):
            raise ValueError(f"`blockwise` must be True, False or None, not {blockwise!r}.")
        self.blockwise = None if blockwise is None else bool(blockwise)
        kinds = (QueryKeyPositions, ScoreBias)
        self.positions = parts.resolve_part("positions", positions, _POSITIONS, kinds)
        self.dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")
        self.query_norm, self.key_norm = (
            None if query_key_norm is None else parts.make_norm(query_key_norm, self, name)
            for name in ("query_norm", "key_norm")
        )

    def build(self, x_shape: Shape, context_shape: Shape | None = None) -> None:
        dim = sequence_width("x", x_shape)
        context_dim = dim if context_shape is None else sequence_width("context", context_shape)
        size = self._head_size = parts.head_size(dim, self.num_heads, self.head_dim)
        self.query = self._dense("query", dim, self.num_heads * size)
        self.key = self._dense("key", context_dim, self.num_kv_heads * size)
        self.value = self._dense("value", context_dim, self.num_kv_heads * size)
        self.merge = self._dense("merge", self.num_heads * size, dim)
        for norm, heads in ((self.query_norm, self.num_heads), (self.key_norm, self.num_kv_heads)):
            if norm is not None:
                norm(keras.KerasTensor((None, None, heads, size), self.compute_dtype))
        if self.positions is not None:
            self.positions.build_for_heads(self.num_heads, size)
        self._freeze_new_parts()

    def _dense(self, name: str, inputs: int, outputs: int) -> keras.Layer:
        use_bias = self.use_bias if isinstance(self.use_bias, bool) else name in self.use_bias
        return parts.dense(self, name, inputs, outputs, use_bias)

    def init_cache(self, batch_size: Tensor, max_length: Tensor | None) -> Cache:
        """An empty cache for the keys and values of `batch_size` rows of `max_length` tokens.

        With a `max_length` of None it grows as it is written, which is faster, but changes shape:
        not for XLA.

        >>> layer, x = ka.MultiHeadAttention(2, causal=True), np.ones((1, 3, 8), "float32")
        >>> layer.build(x.shape)
        >>> output, cache = layer(x, cache=layer.init_cache(1, max_length=9), offset=0)
        >>> output, cache = layer(x[:, :1], cache=cache, offset=3)
        """
        self._require_built("init_cache")
        shape = (batch_size, self.num_kv_heads, max_length, self._head_size)
        return empty_cache(*shape, self.compute_dtype)

    def resize_cache(self, cache: Cache, max_length: int) -> Cache:
        """The `cache` with `max_length` slots: its first ones, and then empty ones.

        >>> layer = ka.MultiHeadAttention(2, causal=True)
        >>> layer.build((None, None, 8))
        >>> longer = layer.resize_cache(layer.init_cache(1, 4), 16)
        """
        return with_slots(cache, max_length)

    def project_context(self, context: Tensor, context_mask: Tensor | None = None) -> Cache:
        """The keys and values of a context, to pass as `context` at every decoding step.

        `x` may then have several consecutive rows, such as beams, for each row of the context.

        Args:
            context: (batch, context_length, context_dim).
            context_mask: (batch, context_length), True for real tokens.

        >>> layer, x = ka.MultiHeadAttention(2), np.ones((1, 3, 8), "float32")
        >>> layer.build(x.shape, x.shape)
        >>> tuple(layer(x[:, :1], context=layer.project_context(x)).shape)
        (1, 1, 8)
        """
        self._require_built("project_context")
        require_sequence("context", context, parts.input_width(self.key))
        mask = explicit_mask("context_mask", context, context_mask)
        context = ops.cast(context, self.compute_dtype)
        context = context if mask is None else without_garbage(context, ops.expand_dims(mask, 2))
        return self._keys_and_values(context, Masks(mask), 0)

    def probabilities(self, scores: Tensor, mask: Tensor | None) -> Tensor:
        """Turns float32 (batch, heads, queries, keys) scores into weights, by a softmax.

        A subclass may use another rule. Its weights must be 0 where `mask`, which broadcasts
        against the scores, is False. The layer then always holds all the scores.

        >>> class Sharper(ka.MultiHeadAttention):
        ...     def probabilities(self, scores, mask):
        ...         return super().probabilities(2 * scores, mask)
        >>> tuple(Sharper(2)(np.ones((1, 3, 8), "float32")).shape)
        (1, 3, 8)
        """
        return masked_softmax(scores, mask)

    def call(
        self,
        x: Tensor,
        context: Tensor | Cache | None = None,
        *,
        masks: Masks | None = None,
        cache: Cache | None = None,
        offset: Tensor | None = None,
        return_weights: bool = False,
        training: bool | None = None,
        **named_masks: Tensor,
    ) -> Any:
        require_sequence("x", x, parts.input_width(self.query))
        x, context, masks = self._read_inputs(x, context, masks, named_masks, cache)
        self._check_combination(context, masks, cache, offset)
        self._check_blockwise(context, masks, return_weights)
        step: dict[str, Any] = {"cache": cache, "offset": offset, "training": training}
        output, source, weights = self._attend(
            x, context, masks, with_weights=return_weights, **step
        )
        output = with_mask(guard_whole(output, "offset", offset), masks.real_tokens)
        extras = ([] if cache is None else [source]) + ([weights] if return_weights else [])
        return (output, *extras) if extras else output

    def _attend(
        self,
        x: Tensor,
        context: Tensor | Cache | None,
        masks: Masks,
        *,
        cache: Cache | None,
        offset: Tensor | None,
        with_weights: bool,
        training: bool | None,
    ) -> tuple[Tensor, Cache, Tensor | None]:
        """The output, the keys and values that were attended to, and the weights if asked for."""
        start = ops.cast(0 if offset is None else offset, "int32")
        first_query = 0  # Where only a rotation uses `offset`, each row may have its own.
        by_place = self.causal or self.window is not None or isinstance(self.positions, ScoreBias)
        if cache is not None or (context is not None and by_place):
            start = first_query = shared_offset(start)

        if context is None:
            source = self._keys_and_values(x, masks, start)
        elif isinstance(context, dict):
            source = context
        else:
            require_sequence("context", context, parts.input_width(self.key))
            source = self._keys_and_values(context, Masks(masks.context_mask), 0)
        if cache is not None:
            source = write_cache(cache, source, start)

        q = self._heads(self.query, self.query_norm, x, masks)
        if isinstance(self.positions, QueryKeyPositions):
            q = self.positions.transform(q, _positions(q, masks, start))
        batch, length = ops.shape(q)[:2]
        queries = ops.arange(length) + first_query
        if isinstance(context, dict):  # Rows that share a context become one, so it is not copied.
            contexts = ops.shape(source["keys"])[0]
            q = ops.reshape(q, (contexts, batch // contexts * length, *q.shape[2:]))
            queries = ops.tile(queries, [batch // contexts])

        is_plain = context is None and cache is None
        mask = self._mask(q, source, masks, queries)._replace(from_zero=is_plain)
        scoring = self._scoring(q, source, masks, queries, training)
        inputs = ops.swapaxes(q, 1, 2), source["keys"], source["values"], mask, scoring
        if with_weights or self._has_own_probabilities:
            heads, weights = attend_at_once(*inputs, self.probabilities)
            by_row = (batch, length, self.num_heads, ops.shape(weights)[3])
            weights = ops.swapaxes(ops.reshape(ops.swapaxes(weights, 1, 2), by_row), 1, 2)
        else:  # The positions of beams repeat, and those of a block must not.
            by_blocks = False if isinstance(context, dict) else self.blockwise
            heads, weights = attend(*inputs, by_blocks), None

        merged = ops.reshape(ops.swapaxes(heads, 1, 2), (-1, self.num_heads * self._head_size))
        merged = merged if masks.packing is None else masks.packing.pack(merged)[0]
        return ops.reshape(self.merge(merged), ops.shape(x)), source, weights

    def _heads(
        self, projection: keras.Layer, norm: keras.Layer | None, x: Tensor, masks: Masks
    ) -> Tensor:
        """A projection of `x` as (batch, length, heads, size)."""
        rows = projection(parts.as_rows(x))
        if masks.packing is not None:
            rows = x = masks.packing.unpack(rows)
        shape = (*ops.shape(x)[:2], rows.shape[-1] // self._head_size, self._head_size)
        return ops.reshape(rows, shape) if norm is None else norm(ops.reshape(rows, shape))

    def _keys_and_values(self, x: Tensor, masks: Masks, start: Tensor) -> Cache:
        k, v = (
            self._heads(self.key, self.key_norm, x, masks),
            self._heads(self.value, None, x, masks),
        )
        if isinstance(self.positions, QueryKeyPositions):
            k = self.positions.transform_keys(k, _positions(k, masks, start))
        return parts.given(
            keys=ops.swapaxes(k, 1, 2),
            values=ops.swapaxes(v, 1, 2),
            mask=masks.padding_mask,
            positions=masks.positions if isinstance(self.positions, ScoreBias) else None,
        )

    def _mask(self, q: Tensor, source: Cache, masks: Masks, queries: Tensor) -> MaskParts:
        shape, segments = _scores_shape(q, source), masks.segment_ids
        dense = scores_mask("attention_mask", masks.attention_mask, shape, "`padding_mask`")
        real = source.get("mask")
        return MaskParts(queries, self.causal, self.window, real, segments, segments, dense)

    def _scoring(
        self, q: Tensor, source: Cache, masks: Masks, queries: Tensor, training: bool | None
    ) -> Scoring:
        bias, by_distance = scores_bias(masks.bias, _scores_shape(q, source)), None
        if bias is not None and "mask" in source:
            bias = bias_without_garbage(bias, ops.expand_dims(source["mask"], (1, 2)))
        if bias is not None and masks.padding_mask is not None:
            real = ops.reshape(masks.padding_mask, (-1, 1, ops.shape(queries)[0], 1))
            bias = bias_without_garbage(bias, real)
        if isinstance(scheme := self.positions, ScoreBias):
            if masks.positions is not None:
                added = scheme.checked_bias(masks.positions, source["positions"])
            elif not scheme.by_distance:
                added = scheme.shared_bias(queries, ops.arange(ops.shape(source["keys"])[2]))
            else:
                added, by_distance = None, scheme.shared_bias
            if added is not None:
                bias = added if bias is None else added + ops.cast(bias, "float32")
        scale = self._head_size**-0.5 if self.scale is None else self.scale
        return Scoring(
            scale, bias, by_distance, self.dropout.rate, self.dropout.next_seed(training)
        )

    @property
    def _has_own_probabilities(self) -> bool:
        return type(self).probabilities is not MultiHeadAttention.probabilities

    def _check_blockwise(self, context: Any, masks: Masks, return_weights: bool) -> None:
        has_bias = masks.bias is not None
        if isinstance(self.positions, ScoreBias):
            has_bias |= masks.positions is not None or not self.positions.by_distance
        is_dense = has_bias or return_weights or self._has_own_probabilities
        if self.blockwise and (is_dense or isinstance(context, dict)):
            raise ValueError(
                "`blockwise=True` holds no scores, so it takes no `return_weights`, projected "
                "context or `probabilities` of your own, and no bias but by distance in tokens. "
                "Leave `blockwise` out, and the layer chooses for each call."
            )

    def _check_combination(self, context: Any, masks: Masks, cache: Any, offset: Any) -> None:
        if cache is not None and offset is None:
            raise ValueError("With `cache`, pass `offset`: the number of tokens that it holds.")
        if cache is not None and context is not None:
            raise ValueError(
                "`cache` is for self-attention. To compute the keys and values of a context once, "
                "pass `context=layer.project_context(context)`."
            )
        if masks.context_mask is not None and (context is None or isinstance(context, dict)):
            raise ValueError(
                "`context_mask` needs a plain `context`. The mask of `x` is `padding_mask`, and "
                "that of a projected context goes to `project_context`."
            )
        if masks.segment_ids is not None and (context is not None or cache is not None):
            raise ValueError(
                "`segment_ids` is for self-attention without a cache. Otherwise pass "
                "`attention_mask=segment_mask(segment_ids, context_segment_ids)`."
            )
        if masks.positions is not None and (self.positions is None or context is not None):
            raise ValueError(
                "`positions` is for self-attention with a position scheme, such as "
                '`MultiHeadAttention(..., positions="rotary")`. Others go to the embedding.'
            )
        if masks.positions is not None and offset is not None and cache is None:
            raise ValueError("Without a cache, pass `positions` or `offset`, not both.")

    def _require_built(self, method: str) -> None:
        if not self.built:
            raise ValueError(f"`{method}` needs a built layer. Call the layer on an input first.")

    def compute_output_spec(self, x: Tensor, context: Any = None, **arguments: Any) -> Any:
        result = super().compute_output_spec(x, **arguments)
        if not arguments.get("return_weights"):
            return result
        source = arguments.get("cache") or (x if context is None else context)
        num_keys = source["keys"].shape[2] if isinstance(source, dict) else source.shape[1]
        shape = (x.shape[0], self.num_heads, x.shape[1], num_keys)
        weights = keras.KerasTensor(shape, self.compute_dtype)
        return (*result, weights) if isinstance(result, tuple) else (result, weights)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **{name: getattr(self, name) for name in _SETTINGS},
            "use_bias": self.use_bias if isinstance(self.use_bias, bool) else [*self.use_bias],
            "positions": parts.serialize_shared_part(self.positions),
            "query_key_norm": parts.serialize_part(self.query_norm),
            "dropout": self.dropout.rate,
        }


def _positions(x: Tensor, masks: Masks, start: Tensor) -> Tensor:
    if masks.positions is not None:
        return masks.positions
    return ops.arange(ops.shape(x)[1], dtype="int32")[None] + offset_by_row(x, start)


def _scores_shape(q: Tensor, source: Cache) -> Shape:
    return (q.shape[0], q.shape[2], q.shape[1], source["keys"].shape[2])
