"""Scaled dot-product attention."""

from typing import Any

import keras
from keras import ops

from keras_attn.checks import Shape, Tensor, boolean_mask, dtype_of, require_shape
from keras_attn.functional.masks import all_of, position_mask

# Both are finite, so that a row with nothing to see has no NaN; a hidden key loses to any bias.
_HIDDEN_SCORE = -1e38
_LOWEST_BIAS = -1e30


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    causal: bool = False,
    *,
    window: int | None = None,
    scale: float | None = None,
    return_weights: bool = False,
) -> Any:
    """Computes softmax(q k' * scale + bias) v over the visible keys.

    Args:
        q: (batch, queries, heads, dim).
        k: (batch, keys, kv_heads, dim). Each of the `kv_heads` serves a run of query heads.
        v: (batch, keys, kv_heads, value_dim).
        mask: Boolean, True for visible: (batch, queries, keys) or (batch, heads, queries, keys).
            Any axis may have size 1. A query that sees no key gets zeros.
        bias: Added to the scores: (batch, heads, queries, keys). Any axis may have size 1.
        causal: Query i sees keys 0 to i.
        window: Query i sees the keys less than `window` places from i.
        scale: 1 / sqrt(dim) if not given.
        return_weights: Also return the (batch, heads, queries, keys) weights.

    Returns:
        (batch, queries, heads, value_dim).

    >>> q, kv = np.ones((2, 3, 4, 8), "float32"), np.ones((2, 5, 4, 8), "float32")
    >>> tuple(ka.attention(q, kv, kv).shape)
    (2, 3, 4, 8)
    """
    tensors = (q, k, v, mask, bias)
    if any(keras.backend.is_keras_tensor(x) for x in tensors):
        raise ValueError(
            "`attention` needs real tensors, not `keras.Input`s. In a Functional model, use "
            "`MultiHeadAttention`, or call this function inside a layer."
        )
    q, k, v = (ops.convert_to_tensor(x) for x in (q, k, v))
    _check_inputs(q, k, v)
    scores_shape = (q.shape[0], q.shape[2], q.shape[1], k.shape[1])
    queries, keys = ops.arange(ops.shape(q)[1]), ops.arange(ops.shape(k)[1])
    mask = all_of(
        scores_mask("mask", mask, scores_shape, padding_hint="`mask[:, None, :]`"),
        position_mask(queries, keys, causal, window),
    )
    q, k, v = (ops.swapaxes(x, 1, 2) for x in (q, k, v))
    weights = attention_weights(q, k, mask, scores_bias(bias, scores_shape), scale)
    output = ops.swapaxes(mix_values(weights, v), 1, 2)
    return (output, weights) if return_weights else output


def attention_weights(
    q: Tensor, k: Tensor, mask: Tensor | None, bias: Tensor | None, scale: float | None
) -> Tensor:
    """(batch, heads, queries, dim) and (batch, kv_heads, keys, dim) give the weights."""
    dtype = dtype_of(q)
    if dtype == "float16":  # A product past 65,504 would be infinite.
        q, k = ops.cast(q, "float32"), ops.cast(k, "float32")
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = _grouped_product(q if scale == 1 else q * scale, ops.swapaxes(k, 2, 3))
    if dtype == "bfloat16":
        scores = ops.cast(scores, "float32")
    if bias is not None:
        scores = scores + ops.maximum(ops.cast(bias, scores.dtype), _LOWEST_BIAS)
    if mask is None:
        return ops.cast(softmax(scores), dtype)
    weights = softmax(scores + ops.cast(ops.logical_not(mask), scores.dtype) * _HIDDEN_SCORE)
    return ops.cast(weights, dtype) * ops.cast(ops.any(mask, axis=-1, keepdims=True), dtype)


def softmax(x: Tensor) -> Tensor:
    """Over the last axis. A size of 1 is a sequence of one token, not a mistake to warn about."""
    return ops.exp(ops.log_softmax(x)) if x.shape[-1] == 1 else ops.softmax(x)


def mix_values(weights: Tensor, v: Tensor) -> Tensor:
    """(batch, heads, queries, keys) and (batch, kv_heads, keys, dim) give each query's sum."""
    return _grouped_product(weights, v)


def scores_mask(name: str, mask: Tensor | None, shape: Shape, padding_hint: str) -> Tensor | None:
    """Checks a user's mask against the shape of the scores, and gives it a heads axis."""
    if mask is None:
        return None
    mask = boolean_mask(name, mask)
    if len(mask.shape) == 2:
        raise ValueError(
            f"`{name}` must be (batch, queries, keys) or (batch, heads, queries, keys), not "
            f"{tuple(mask.shape)}. Pass a (batch, length) padding mask as {padding_hint}, and one "
            f"(queries, keys) mask for the whole batch as `{name}[None]`."
        )
    if len(mask.shape) == 3:
        require_shape(name, mask, (shape[0], *shape[2:]), "(batch, queries, keys)", broadcast=True)
        return ops.expand_dims(mask, 1)
    require_shape(name, mask, shape, "(batch, heads, queries, keys)", broadcast=True)
    return mask


def scores_bias(bias: Tensor | None, shape: Shape) -> Tensor | None:
    """Checks a user's bias against the shape of the scores."""
    if bias is None:
        return None
    bias = ops.convert_to_tensor(bias)
    if "float" not in dtype_of(bias):
        raise ValueError(
            f"`bias` is added to the scores and must be float, not {dtype_of(bias)}. "
            "To hide keys, pass a boolean mask instead."
        )
    require_shape("bias", bias, shape, "(batch, heads, queries, keys)", broadcast=True)
    return bias


def _grouped_product(per_head: Tensor, shared: Tensor) -> Tensor:
    """A product in which the heads that share keys become extra rows, so that nothing is copied."""
    batch, heads, rows, inner = ops.shape(per_head)
    groups = shared.shape[1]
    if groups == heads:
        return ops.matmul(per_head, shared)
    stacked = ops.reshape(per_head, (batch, groups, heads // groups * rows, inner))
    return ops.reshape(ops.matmul(stacked, shared), (batch, heads, rows, ops.shape(shared)[3]))


def _check_inputs(q: Tensor, k: Tensor, v: Tensor) -> None:
    axes = "(batch, length, heads, dim)"
    if len(q.shape) != 4 or None in tuple(q.shape)[2:]:
        raise ValueError(f"`q` must have shape {axes}, not {tuple(q.shape)}.")
    require_shape("k", k, (q.shape[0], None, None, q.shape[3]), axes, broadcast=False)
    require_shape("v", v, (*k.shape[:3], None), axes, broadcast=False)
    if q.shape[2] % k.shape[2]:
        raise ValueError(f"The {k.shape[2]} heads of `k` must divide the {q.shape[2]} of `q`.")
    if len({dtype_of(x) for x in (q, k, v)}) > 1 or "float" not in dtype_of(q):
        found = ", ".join(dtype_of(x) for x in (q, k, v))
        raise ValueError(f"`q`, `k` and `v` must have one float dtype, not {found}.")
