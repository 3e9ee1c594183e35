"""Reformer's attention, by locality-sensitive hashing."""

import itertools
import warnings
from collections import deque
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_attn.backend import kernels, randomness
from keras_attn.backend.guards import is_traced
from keras_attn.checks import (
    Shape,
    Tensor,
    optional_positive_int,
    positive_int,
    require_sequence,
    require_shape,
    sequence_width,
)
from keras_attn.functional import hashing
from keras_attn.functional.chunks import count_blocks, widened
from keras_attn.layers.dropout import Dropout, SavesSeed
from keras_attn.layers.padding import explicit_mask, given_mask, with_mask
from keras_attn.layers.parts import (
    Composite,
    as_rows,
    dense,
    head_size,
    input_width,
    register,
    spec_like,
)

_SETTINGS = (
    "num_heads",
    "num_hashes",
    "chunk_size",
    "num_buckets",
    "head_dim",
    "causal",
    "scale",
    "use_bias",
)
# A count that followed the length would let later tokens move earlier ones. So rounds of few
# buckets find the near tokens, and rounds of many reach far.
_CAUSAL_BUCKETS = (16, 64, 8, 256)


@register
class LSHAttention(SavesSeed, Composite):
    """Self-attention on (batch, length, dim) among tokens that hash alike; returns the same shape.

    Each round sorts the tokens by a random hash, and a token meets those in its chunk and the one
    before. It attends to all that it has met; to itself only if there is no other. The keys are the
    queries at unit length. Training draws new hashes at each call, and inference has fixed ones.

    Args:
        num_heads: The number of heads.
        num_hashes: The rounds. More come nearer to dense attention. No weight depends on it, so
            the attribute may be set after training; then `compile` the model again. In a loaded
            stack, set it on each `block.attention.sublayer`.
        chunk_size: The tokens in a chunk. An input of up to this length gets dense attention.
        num_buckets: Below 64, or a multiple of it up to 4,096. By default, about two for each
            chunk of a row's real tokens, or if `causal`, 16, 64, 8 and 256 in successive rounds.
        head_dim: The size of each head; dim / num_heads if not given.
        causal: In each round, a token meets the last `chunk_size` tokens before it in its own
            bucket, which reach about `num_buckets * chunk_size` places back.
        dropout: The rate on the attention weights.
        scale: Multiplies the scores. They need none by default, as the keys have unit length.
        use_bias: Whether the three projections have biases.

    Call arguments:
        padding_mask: Boolean (batch, length); by default the mask that Keras carries with `x`.
        return_buckets: Append the (batch, heads, num_hashes, length) buckets.
        buckets: Those of an earlier call, in place of new ones.

    Padding does not change a row's result, and under `causal` neither do later tokens. It takes no
    dense mask, bias, segments, context or cache, and has no weights to draw.

    >>> block = ka.EncoderBlock(ffn_dim=32, attention=ka.LSHAttention(num_heads=2, chunk_size=8))
    >>> tuple(block(np.ones((2, 50, 8), "float32")).shape)
    (2, 50, 8)
    """

    def __init__(
        self,
        num_heads: int,
        num_hashes: int = 4,
        *,
        chunk_size: int = 64,
        num_buckets: int | None = None,
        head_dim: int | None = None,
        causal: bool = False,
        dropout: float = 0.0,
        scale: float = 1.0,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self._was_traced = False
        self._copies: deque[LSHAttention] = deque()  # Keras would take a list for sublayers.
        self.num_heads, self.num_hashes = positive_int("num_heads", num_heads), num_hashes
        self.chunk_size = positive_int("chunk_size", chunk_size)
        self.num_buckets = optional_positive_int("num_buckets", num_buckets)
        if (self.num_buckets or 1) not in hashing.BUCKET_COUNTS:
            raise ValueError(
                f"`num_buckets` must be below 64, or a multiple of it up to 4,096: {num_buckets}."
            )
        self.head_dim = optional_positive_int("head_dim", head_dim)
        if not scale > 0:
            raise ValueError(f"`scale` must be above 0, not {scale}.")
        self.causal, self.scale, self.use_bias = bool(causal), float(scale), bool(use_bias)
        self.dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")
        self.seed_generator = keras.random.SeedGenerator()

    @property
    def num_hashes(self) -> int:
        return self._num_hashes

    @num_hashes.setter
    def num_hashes(self, rounds: int) -> None:
        self._num_hashes = positive_int("num_hashes", rounds)
        for copy in self._copies:  # This layer is then the template of a block or a stack.
            copy.num_hashes = rounds
        if self._was_traced:
            self._was_traced = False
            message = "What has been compiled keeps the old `num_hashes`. Call `compile` again."
            warnings.warn(message, stacklevel=2)

    def build(self, x_shape: Shape, context_shape: Shape | None = None) -> None:
        _refuse(context=context_shape)
        dim = sequence_width("x", x_shape)
        size = self._head_size = head_size(dim, self.num_heads, self.head_dim)
        self.query = dense(self, "query", dim, self.num_heads * size)
        self.value = dense(self, "value", dim, self.num_heads * size)
        self.merge = dense(self, "merge", self.num_heads * size, dim)
        self._freeze_new_parts()

    def init_cache(self, batch_size: Tensor, max_length: Tensor | None) -> None:
        _refuse(cache=True)

    def call(
        self,
        x: Tensor,
        context: None = None,
        padding_mask: Tensor | None = None,
        buckets: Tensor | None = None,
        return_buckets: bool = False,
        return_weights: bool | None = None,
        offset: None = None,
        training: bool | None = None,
        **others: Any,
    ) -> Any:
        _refuse(context=context, return_weights=return_weights, offset=offset, **others)
        require_sequence("x", x, input_width(self.query))
        if keras.backend.backend() != "torch" and is_traced(x):
            self._was_traced = True
        padding_mask = explicit_mask("padding_mask", x, padding_mask)
        (batch, length, dim), heads = ops.shape(x), self.num_heads
        padded = count_blocks(length, self.chunk_size) * self.chunk_size
        real = ops.ones((batch, length), "bool") if padding_mask is None else padding_mask
        x = ops.where(real[:, :, None], x, ops.zeros((), x.dtype))  # Padding may hold NaN.

        def project(layer: keras.Layer) -> Tensor:
            y = ops.reshape(layer(as_rows(x)), (batch, length, heads, self._head_size))
            y = ops.pad(widened(y), ((0, 0), (0, padded - length), (0, 0), (0, 0)))
            return ops.reshape(ops.swapaxes(y, 1, 2), (batch * heads, padded, self._head_size))

        q, v = project(self.query), project(self.value)
        real = ops.pad(real, ((0, 0), (0, padded - length)))
        real = ops.take(real, ops.arange(batch * heads) // heads, axis=0)
        shape = (batch, heads, self.num_hashes)
        if buckets is None:
            found = self._hash(ops.stop_gradient(q), real, training)
            buckets = ops.reshape(found, (*shape, padded))[..., :length]
        else:
            expected = (x.shape[0], heads, self.num_hashes, x.shape[1])
            require_shape("buckets", buckets, expected, "(batch, heads, num_hashes, length)", False)
            found = ops.pad(ops.cast(buckets, "int32"), ((0, 0),) * 3 + ((0, padded - length),))
            found = ops.reshape(found, (batch * heads, self.num_hashes, padded))

        def dropout(weights: Tensor) -> Tensor:
            return ops.cast(self.dropout(weights, training=True), weights.dtype)

        q, drop = q * self.scale, dropout if training and self.dropout.rate else None
        mixed = hashing.attend_in_buckets(q, v, real, found, self.chunk_size, self.causal, drop)
        if self.causal:
            mixed = hashing.with_dense_start(mixed, q, v, real, self.chunk_size, drop)
        mixed = ops.reshape(mixed, (batch, heads, padded, self._head_size))[:, :, :length]
        merged = ops.reshape(ops.swapaxes(mixed, 1, 2), (-1, heads * self._head_size))
        output = with_mask(ops.reshape(self.merge(merged), (batch, length, dim)), padding_mask)
        return (output, buckets) if return_buckets else output

    def _hash(self, q: Tensor, real: Tensor, training: bool | None) -> Tensor:
        shape = (self.num_hashes, 2, self._head_size, hashing.DIRECTIONS)
        if training:
            rotations = randomness.normal(shape, self.seed_generator)
        else:  # NumPy promises that this generator never changes, and saved models rely on it.
            fixed = np.random.RandomState(0).normal(size=shape)
            rotations = kernels.constant(fixed.astype("float32"), like=q)
        chunks = count_blocks(ops.sum(ops.cast(real, "int32"), axis=1), self.chunk_size)
        wanted = [2 * ops.maximum(chunks, 1)] * self.num_hashes
        if self.num_buckets or self.causal:
            counts = itertools.cycle([self.num_buckets] if self.num_buckets else _CAUSAL_BUCKETS)
            wanted = [ops.zeros_like(chunks) + next(counts) for _ in wanted]
        return hashing.hash_buckets(ops.cast(q, "float32"), rotations, wanted)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def compute_output_spec(
        self, x: Tensor, *args: Any, return_buckets: bool = False, **arguments: Any
    ) -> Any:
        known = ("padding_mask", "buckets", "training")
        _refuse(**{name: value for name, value in arguments.items() if name not in known})
        shape = (x.shape[0], self.num_heads, self.num_hashes, x.shape[1])
        return (spec_like(x), keras.KerasTensor(shape, "int32")) if return_buckets else spec_like(x)

    def get_config(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in _SETTINGS}
        return {**super().get_config(), **settings, "dropout": self.dropout.rate}


def _refuse(**arguments: Any) -> None:
    if arguments.get("mask") is not None:
        raise ValueError("Pass a (batch, length) mask as `padding_mask`, not as `mask`.")
    for name, value in arguments.items():
        if value is not False and given_mask(value) is not None:
            raise ValueError(
                f"`LSHAttention` takes no `{name}`: it is self-attention that sorts the whole "
                "input, and has no length-by-length array. `MultiHeadAttention` is exact, and also "
                "needs only linear memory."
            )
