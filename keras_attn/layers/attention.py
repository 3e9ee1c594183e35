"""Multi-head attention: self, causal and cross, with or without a cache."""

import inspect
from typing import Any

import keras
from keras import ops

from keras_attn import recording
from keras_attn.backend.guards import guard_whole
from keras_attn.backend.shapes import size_of, unflatten
from keras_attn.checks import (
    Shape,
    Tensor,
    dtype_of,
    optional_positive_int,
    positive_int,
    require_sequence,
    require_shape,
    sequence_width,
)
from keras_attn.functional.attention import scores_bias, scores_mask
from keras_attn.functional.masks import Sight
from keras_attn.functional.paths import Scoring, attend, attend_at_once
from keras_attn.layers import real_rows
from keras_attn.layers.cache import Cache, empty_cache, write_cache
from keras_attn.layers.dropout import Dropout
from keras_attn.layers.offsets import shared_offset
from keras_attn.layers.padding import explicit_mask, given_mask, with_mask
from keras_attn.layers.parts import (
    Composite,
    as_rows,
    dense,
    head_size,
    input_width,
    register,
    resolve_part,
    serialize_shared_part,
    spec_like,
)
from keras_attn.layers.positions import ALiBi, RelativeBias, RotaryPositions, ScoreBias

_POSITIONS = {"rotary": RotaryPositions, "alibi": ALiBi, "relative": RelativeBias}
_SETTINGS = (
    "num_heads",
    "num_kv_heads",
    "head_dim",
    "causal",
    "window",
    "scale",
    "use_bias",
    "blockwise",
)


@register
class MultiHeadAttention(Composite):
    """Attention from (batch, length, dim) to itself or to a context; returns the same shape.

    Args:
        num_heads: The number of query heads.
        num_kv_heads: Fewer key/value heads, for grouped-query attention. Divides `num_heads`.
        head_dim: The size of each head; dim / num_heads if not given.
        causal: A token sees only itself and those before it.
        window: A token sees only those less than `window` places away.
        positions: None, "rotary", "alibi", "relative", or a `RotaryPositions`, `ALiBi` or
            `RelativeBias`.
        dropout: The rate on the attention weights.
        scale: Multiplies the scores; 1 / sqrt(head_dim) if not given.
        use_bias: Whether the four projections have biases.
        blockwise: Whether to compute by blocks, in memory that is linear in the length. By default
            for long inputs, unless the call has a `bias` or returns the weights.

    Call arguments:
        context: (batch, context_length, context_dim) for cross-attention, or the result of
            `project_context`.
        padding_mask, context_mask: Boolean (batch, length) masks of `x` and `context`, True for
            real tokens. By default, the masks that Keras carries with those tensors.
        segment_ids: (batch, length) integers. A token sees only those with its own id.
        attention_mask: Boolean (batch, queries, keys) or (batch, heads, queries, keys).
        bias: Added to the scores: (batch, heads, queries, keys). Axes of size 1 broadcast.
        cache: From `init_cache`. The result is then `(output, new_cache)`, and the keys of
            `attention_mask` and `bias` are all the cache's slots.
        offset: The position of the first token of `x`. A cache requires it, as one integer.
            Self-attention without a cache also takes (batch,) of them.
        return_weights: Append the (batch, heads, queries, keys) weights, before dropout.

    >>> x, context = np.ones((2, 3, 8), "float32"), np.ones((2, 5, 8), "float32")
    >>> output, weights = ka.MultiHeadAttention(4)(x, context=context, return_weights=True)
    >>> tuple(output.shape), tuple(weights.shape)
    ((2, 3, 8), (2, 4, 3, 5))
    """

    def __init__(
        self,
        num_heads: int,
        *,
        num_kv_heads: int | None = None,
        head_dim: int | None = None,
        causal: bool = False,
        window: int | None = None,
        positions: str | keras.Layer | None = None,
        dropout: float = 0.0,
        scale: float | None = None,
        use_bias: bool = True,
        blockwise: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.num_heads = positive_int("num_heads", num_heads)
        self.num_kv_heads = optional_positive_int("num_kv_heads", num_kv_heads) or self.num_heads
        if self.num_heads % self.num_kv_heads:
            raise ValueError(f"`num_kv_heads={num_kv_heads}` must divide `num_heads={num_heads}`.")
        self.head_dim = optional_positive_int("head_dim", head_dim)
        self.causal = bool(causal)
        self.window = optional_positive_int("window", window)
        self.scale = None if scale is None else float(scale)
        self.use_bias = bool(use_bias)
        if blockwise not in (None, True, False):
            raise ValueError(f"`blockwise` must be True, False or None, not {blockwise!r}.")
        self.blockwise = None if blockwise is None else bool(blockwise)
        self.positions = resolve_part(
            "positions", positions, _POSITIONS, (RotaryPositions, ALiBi, RelativeBias)
        )
        self.dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")

    def build(self, x_shape: Shape, context_shape: Shape | None = None) -> None:
        dim = sequence_width("x", x_shape)
        context_dim = dim if context_shape is None else sequence_width("context", context_shape)
        size = self._head_size = head_size(dim, self.num_heads, self.head_dim)
        self.query = dense(self, "query", dim, self.num_heads * size)
        self.key = dense(self, "key", context_dim, self.num_kv_heads * size)
        self.value = dense(self, "value", context_dim, self.num_kv_heads * size)
        self.merge = dense(self, "merge", self.num_heads * size, dim)

        if isinstance(self.positions, RotaryPositions):
            self.positions.build((None, None, self.num_heads, size))
        elif self.positions is not None and not self.positions.built:
            self.positions.build((None, self.num_heads, None, None))
        elif self.positions is not None and self.positions.num_heads != self.num_heads:
            raise ValueError(
                f"`positions` already serves {self.positions.num_heads} heads, and this layer has "
                f"{self.num_heads}. Give it a {type(self.positions).__name__} of its own."
            )
        self._freeze_new_parts()

    def init_cache(self, batch_size: Tensor, max_length: Tensor | None) -> Cache:
        """An empty cache with slots for the keys and values of `max_length` tokens.

        With None it grows as it is written, which is faster, but changes shape: not for XLA.
        """
        self._require_built("init_cache")
        shape = (batch_size, self.num_kv_heads, max_length, self._head_size)
        return empty_cache(*shape, self.compute_dtype)

    def project_context(self, context: Tensor, context_mask: Tensor | None = None) -> Cache:
        """The keys and values of a context, to pass as `context` at every decoding step.

        `x` may then have several consecutive rows, such as beams, for each row of the context.
        """
        self._require_built("project_context")
        require_sequence("context", context, input_width(self.key))
        mask = explicit_mask("context_mask", context, context_mask)
        return self._keys_and_values(context, mask, offset=0)

    def call(
        self,
        x: Tensor,
        context: Tensor | Cache | None = None,
        padding_mask: Tensor | None = None,
        context_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        bias: Tensor | None = None,
        cache: Cache | None = None,
        offset: Tensor | None = None,
        return_weights: bool = False,
        training: bool | None = None,
        segment_ids: Tensor | None = None,
    ) -> Any:
        require_sequence("x", x, input_width(self.query))
        _check_combination(x, context, context_mask, cache, offset)
        is_plain = context is None and cache is None
        _check_segments(x, segment_ids, is_plain)
        if self.blockwise and (return_weights or bias is not None or isinstance(context, dict)):
            raise ValueError(
                "`blockwise=True` holds no scores, so it takes no `bias`, `return_weights` or "
                "projected context. Leave `blockwise` out, and the layer chooses for each call."
            )
        padding_mask = explicit_mask("padding_mask", x, padding_mask)
        start = ops.cast(0 if offset is None else offset, "int32")
        by_place = self.causal or self.window is not None or isinstance(self.positions, ScoreBias)
        first_query = 0  # Where only a rotation uses `offset`, each row may have its own.
        if cache is not None or (context is not None and by_place):
            start = first_query = shared_offset(start)
        if context is None:
            source = self._keys_and_values(x, padding_mask, start)
        elif isinstance(context, dict):
            source = context
        else:
            source = self.project_context(context, context_mask)
        if cache is not None:
            source = cache = write_cache(cache, source, start)

        queries = ops.arange(size_of(x, 1)) + first_query
        q = self._project(self.query, x, self.num_heads, start)
        if isinstance(context, dict):
            q, queries = self._beams_as_queries(q, queries, x, source)
        else:
            q = self._by_head(q, x, self.num_heads)

        shape = (q.shape[0], self.num_heads, q.shape[2], source["keys"].shape[2])
        hint = "`padding_mask`" if context is None else "`context_mask`"
        dense_mask = scores_mask("attention_mask", attention_mask, shape, hint)
        masks = source.get("mask"), segment_ids, segment_ids, dense_mask
        sight = Sight(queries, self.causal, self.window, *masks, from_zero=is_plain)
        if cache is not None and x.shape[1] == 1:  # Blocks that share a mask then share its uses.
            sight = sight._replace(keys=ops.arange(size_of(cache["mask"], 1)))
        scoring = Scoring(
            self._head_size**-0.5 if self.scale is None else self.scale,
            scores_bias(bias, shape),
            self.positions.bias if isinstance(self.positions, ScoreBias) else None,
            self.dropout.rate,
            self.dropout._draw_seed(training),
        )
        inputs = q, source["keys"], source["values"], sight, scoring
        if wants_weights := return_weights or recording.current() is not None:
            heads, weights = attend_at_once(*inputs)
        else:  # The positions of beams repeat, and those of a block must not.
            heads = attend(*inputs, False if isinstance(context, dict) else self.blockwise)
        by_token = heads if heads.shape[2] == 1 else ops.swapaxes(heads, 1, 2)
        merged = ops.reshape(by_token, (-1, self.num_heads * self._head_size))
        output = unflatten(real_rows.project(self.merge, merged), x, x.shape[-1])

        extras = [] if cache is None else [cache]
        if wants_weights:
            by_row = (*ops.shape(x)[:2], self.num_heads, size_of(weights, 3))
            weights = ops.swapaxes(ops.reshape(ops.swapaxes(weights, 1, 2), by_row), 1, 2)
            extras += [weights] if return_weights else []
            self._record(weights, context is not None, padding_mask, source.get("mask"))
        output = with_mask(guard_whole(output, "offset", offset), padding_mask)
        return (output, *extras) if extras else output

    def _record(self, weights: Tensor, is_cross: bool, *masks: Tensor | None) -> None:
        if (record := recording.current()) is not None:
            kind = "cross" if is_cross else "decoder" if self.causal else "encoder"
            record.layers.append(recording.Attended(self, kind, weights, *masks))

    def _keys_and_values(self, x: Tensor, mask: Tensor | None, offset: Tensor) -> Cache:
        heads = self.num_kv_heads
        source = {
            "keys": self._by_head(self._project(self.key, x, heads, offset), x, heads),
            "values": self._by_head(self._project(self.value, x, heads, offset=None), x, heads),
        }
        return source if mask is None else {**source, "mask": mask}

    def _project(self, layer: keras.Layer, x: Tensor, heads: int, offset: Tensor | None) -> Tensor:
        """The heads of each token in turn, rotated from `offset` on if positions are rotary."""
        rows = real_rows.project(layer, as_rows(x))
        if offset is not None and isinstance(self.positions, RotaryPositions):
            return self.positions.rotate(unflatten(rows, x, heads, self._head_size), offset=offset)
        return rows

    def _by_head(self, projected: Tensor, x: Tensor, heads: int) -> Tensor:
        """A projection of `x` as (batch, heads, length, size)."""
        if x.shape[1] == 1:
            return ops.reshape(projected, (-1, heads, 1, self._head_size))
        return ops.swapaxes(unflatten(projected, x, heads, self._head_size), 1, 2)

    def _beams_as_queries(
        self, projected: Tensor, positions: Tensor, x: Tensor, context: Cache
    ) -> tuple[Tensor, Tensor]:
        """The rows that share a context become one, so that the context is not repeated."""
        batch = size_of(context["keys"], 0)
        beams = size_of(x, 0) // batch
        q = ops.reshape(projected, (batch, beams * size_of(x, 1), self.num_heads, self._head_size))
        return ops.swapaxes(q, 1, 2), ops.tile(positions, [beams])

    def _require_built(self, method: str) -> None:
        if not self.built:
            raise ValueError(f"`{method}` needs a built layer. Call the layer on an input first.")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(self.call).bind(*args, **kwargs).arguments
        x, context, cache = arguments["x"], arguments.get("context"), arguments.get("cache")
        extras = [] if cache is None else [keras.tree.map_structure(spec_like, cache)]
        if arguments.get("return_weights"):
            source = cache or (x if context is None else context)
            num_keys = source["keys"].shape[2] if isinstance(source, dict) else source.shape[1]
            shape = (x.shape[0], self.num_heads, x.shape[1], num_keys)
            extras.append(keras.KerasTensor(shape, self.compute_dtype))
        return (spec_like(x), *extras) if extras else spec_like(x)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **{name: getattr(self, name) for name in _SETTINGS},
            "positions": serialize_shared_part(self.positions),
            "dropout": self.dropout.rate,
        }


def _check_combination(
    x: Tensor, context: Any, context_mask: Any, cache: Cache | None, offset: Any
) -> None:
    if cache is not None and offset is None:
        raise ValueError("With `cache`, pass `offset`: the number of tokens that it already holds.")
    if cache is not None and context is not None:
        raise ValueError(
            "`cache` is for self-attention. To compute the keys and values of a context once, "
            "pass `context=layer.project_context(context)`."
        )
    if context is not None and not isinstance(context, dict):
        require_shape("context", context, (x.shape[0], None, None), "(batch, length, dim)", False)
    elif given_mask(context_mask) is not None:
        raise ValueError(
            "`context_mask` needs a plain `context`. The mask of `x` is `padding_mask`, and "
            "that of a projected context goes to `project_context`."
        )


def _check_segments(x: Tensor, segment_ids: Tensor | None, is_plain: bool) -> None:
    if segment_ids is None:
        return
    if not is_plain:
        raise ValueError(
            "`segment_ids` is for self-attention without a cache. Otherwise pass "
            "`attention_mask=segment_mask(segment_ids, context_segment_ids)`."
        )
    if "int" not in dtype_of(segment_ids):
        raise ValueError(f"`segment_ids` must be integers, not {dtype_of(segment_ids)}.")
    require_shape("segment_ids", segment_ids, tuple(x.shape)[:2], "(batch, length)", False)
