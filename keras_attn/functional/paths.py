"""Three ways to the same attention, and the choice among them: at once, fused, or by blocks.

Queries are (batch, heads, queries, dim); keys and values are (batch, kv_heads, keys, dim).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from keras_attn.backend import fused, gradients, kernels, loops, one_graph
from keras_attn.backend.shapes import size_of
from keras_attn.checks import Tensor, known, working_dtype
from keras_attn.functional import blockwise
from keras_attn.functional.masks import Sight
from keras_attn.functional.scores import attention_weights, grouped_product


class Scoring(NamedTuple):
    scale: float
    bias: Tensor | None = None
    by_position: Callable[[Tensor, Tensor], Tensor] | None = None  # A bias by distance alone.
    dropout: float = 0.0
    seed: Tensor | None = None  # None for no dropout.


def attend(
    q: Tensor, k: Tensor, v: Tensor, sight: Sight, scoring: Scoring, by_blocks: bool | None = None
) -> Tensor:
    """(batch, heads, queries, dim), by the way that suits the length unless `by_blocks` says."""
    is_long = _is_long(q, k) if by_blocks is None else by_blocks
    if scoring.bias is not None:  # Its gradient would be as large as the scores.
        is_long = False
    if not by_blocks and (heads := _attend_fused(q, k, v, sight, scoring, is_long)) is not None:
        return heads
    if is_long is False:
        return attend_at_once(q, k, v, sight, scoring)[0]
    if is_long is not True:
        return _attend_either_way(q, k, v, sight, scoring, is_long)
    plan, distances = _plan(q, k, sight, scoring)

    def by_block(*inputs: Tensor) -> tuple[Tensor, gradients.Pullback]:
        results = blockwise.forward(plan, *inputs)
        return results[0], lambda upstream: _backward(plan, *inputs, *results, upstream)

    return gradients.with_gradient(by_block, q, k, v, distances)


def attend_at_once(
    q: Tensor, k: Tensor, v: Tensor, sight: Sight, scoring: Scoring
) -> tuple[Tensor, Tensor]:
    """Also returns the (batch, heads, queries, keys) weights, before dropout."""
    keys, bias = ops.arange(size_of(k, 2)) if sight.keys is None else sight.keys, scoring.bias
    if scoring.by_position is not None:
        by_position = scoring.by_position(sight.queries, keys)
        bias = by_position if bias is None else by_position + ops.cast(bias, "float32")
    kept = weights = attention_weights(q, k, sight.mask(keys), bias, scoring.scale)
    if scoring.seed is not None:
        kept = kernels.dropout(weights, scoring.dropout, scoring.seed)
    return grouped_product(kept, v), weights


def _backward(plan: blockwise.Plan, *tensors: Tensor) -> tuple[Tensor, ...]:
    refusal = "Attention by blocks has no second derivative. Give the layer `blockwise=False`."
    return gradients.final(blockwise.backward(plan, *tensors), [*tensors[:4], tensors[-1]], refusal)


def _is_long(q: Tensor, k: Tensor) -> Any:
    """A bool, or a tensor if only the running graph knows."""
    size, lengths = blockwise.block_size(), (q.shape[2], k.shape[2])
    if any(length is not None and (known(length) or 0) < size for length in lengths):
        return False
    queries, keys = size_of(q, 2), size_of(k, 2)
    if isinstance(queries, int) and isinstance(keys, int):
        return queries * keys >= (4 * size) ** 2
    scores = ops.cast(queries, "float32") * ops.cast(keys, "float32")
    return ops.logical_and(ops.minimum(queries, keys) >= size, scores >= (4 * size) ** 2)


def _attend_fused(
    q: Tensor, k: Tensor, v: Tensor, sight: Sight, scoring: Scoring, is_long: bool
) -> Tensor | None:
    """None where the kernel does not apply. It would draw dropout from a seed that is not ours."""
    extras = (scoring.bias, scoring.by_position, scoring.seed)
    if not fused.has_fused_attention(q) or any(extra is not None for extra in extras):
        return None
    others = (sight.window, sight.real_keys, sight.query_segments, sight.dense)
    if all(part is None for part in others) and (sight.from_zero or not sight.causal):
        return fused.fused_attention(q, k, v, None, sight.causal, scoring.scale)
    if is_long:  # The kernel's mask is as large as the scores.
        return None
    mask = sight.mask(ops.arange(k.shape[2]))
    sees = ops.any(mask, axis=-1, keepdims=True)
    mask = ops.logical_or(mask, ops.logical_not(sees))
    heads = fused.fused_attention(q, k, v, mask, False, scoring.scale)
    return None if heads is None else heads * ops.cast(sees, heads.dtype)


def _attend_either_way(
    q: Tensor, k: Tensor, v: Tensor, sight: Sight, scoring: Scoring, is_long: Tensor
) -> Tensor:
    """For a graph of unknown length. The plain path always runs, on no queries if they are many.

    A branch around both paths would keep all their tensors for its gradient, which XLA cannot do
    for unknown shapes, and which slows short inputs down.
    """
    one_graph.announce_branch(is_long)
    plan, distances = _plan(q, k, sight, scoring)
    total = size_of(q, 2)
    count = ops.where(is_long, 0, total)
    few, biases = sight.of_first(count), []
    if scoring.by_position is not None:
        biases = [scoring.by_position(few.queries, ops.arange(size_of(k, 2)))]

    def plain(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
        return attend_at_once(q, k, v, few, scoring._replace(bias=bias, by_position=None))[0]

    def whole(x: Tensor) -> Tensor:
        return ops.pad(x, ((0, 0), (0, 0), (0, total - count), (0, 0)))

    def either(*given: Tensor) -> tuple[Tensor, gradients.Pullback]:
        inputs, (q, k, v, distances, *biases) = given[:4], given
        short, pullback = gradients.vjp(plain, q[:, :, :count], k, v, *biases, reusable=True)
        heads, log_totals = ops.cond(
            is_long,
            lambda: blockwise.forward(plan, *inputs),
            lambda: (whole(short), ops.zeros((*ops.shape(q)[:3], 1), distances.dtype)),
        )

        def gradient(upstream: Tensor) -> list[Tensor]:
            of_q, of_k, of_v, *of_biases = pullback(upstream[:, :, :count])
            found = ops.cond(
                is_long,
                lambda: _backward(plan, *inputs, heads, log_totals, upstream),
                lambda: (whole(of_q), of_k, of_v, ops.zeros_like(distances)),
            )
            return [*loops.like(inputs, found), *of_biases]

        heads.set_shape((*q.shape[:3], v.shape[3]))
        return heads, gradient

    return gradients.with_gradient(either, q, k, v, distances, *biases)


def _plan(q: Tensor, k: Tensor, sight: Sight, scoring: Scoring) -> tuple[blockwise.Plan, Tensor]:
    """Also the bias for each distance, which is an input of its own because it has a gradient."""
    has_bias, size = scoring.by_position is not None, blockwise.block_size()
    size *= 2 if sight.window is None or sight.window > size else 1
    plan = blockwise.Plan(sight, size, scoring.scale, has_bias, scoring.dropout, scoring.seed)
    dtype = working_dtype(q)
    if scoring.by_position is None:
        return plan, ops.zeros((1, 1, 1), dtype)
    bias = scoring.by_position(sight.queries[:1], blockwise.biased_keys(q, k, size))
    return plan, ops.cast(ops.reshape(ops.transpose(bias[0, :, 0]), (-1, size, q.shape[1])), dtype)
