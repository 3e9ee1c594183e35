"""The best few of a whole vocabulary."""

import math

from keras import ops

from keras_attn.backend.kernels import take_rows
from keras_attn.checks import Tensor

_FEW = 1024  # Up to here, one stage is as fast.


def largest(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` largest values in each row of (rows, n), best first, and their int32 indices.

    They lie in the `k` groups with the largest maxima, and a maximum costs far less than a rank.
    """
    size = x.shape[1] or 1
    width = max(each for each in range(1, math.isqrt(size) + 1) if size % each == 0)
    if size <= _FEW or width < 8 or k > size // width // 4:
        values, indices = ops.top_k(x, k)
        return values, ops.cast(indices, "int32")
    groups = ops.reshape(x, (-1, size // width, width))
    chosen = ops.cast(ops.top_k(ops.max(groups, axis=2), k)[1], "int32")
    values, places = ops.top_k(ops.reshape(pick(groups, chosen), (-1, k * width)), k)
    places = ops.cast(places, "int32")
    return values, pick(chosen, places // width) * width + places % width


def likeliest(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """As `largest`, with the log-probabilities of those tokens in place of their logits."""
    values, tokens = largest(logits, k)
    top = values[:, :1]
    return values - top - ops.log(ops.sum(ops.exp(logits - top), axis=1, keepdims=True)), tokens


def pick(x: Tensor, indices: Tensor) -> Tensor:
    """Takes the (batch, k) `indices` from each row of (batch, n, ...), giving (batch, k, ...)."""
    batch, count, *rest = ops.shape(x)
    flat = ops.reshape(x, (batch * count, *rest))
    return take_rows(flat, ops.cast(indices, "int32") + ops.arange(batch)[:, None] * count)
