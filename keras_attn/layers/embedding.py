"""Token ids to vectors, and vectors back to logits."""

from typing import Any, Literal

import keras
from keras import ops

from keras_attn.backend.guards import guard, is_compiling, is_traced, known_truth
from keras_attn.backend.kernels import matmul_transposed
from keras_attn.checks import Shape, Tensor, dtype_of, known, optional_token_id, positive_int
from keras_attn.layers.dropout import Dropout
from keras_attn.layers.lost_masks import expect_mask
from keras_attn.layers.offsets import StoresLeftPadding, skipping_left_padding
from keras_attn.layers.padding import with_mask
from keras_attn.layers.parts import (
    Composite,
    as_rows,
    register,
    resolve_part,
    serialize_shared_part,
)
from keras_attn.layers.positions import AbsolutePositions, LearnedPositions, SinusoidalPositions

_ROWS_DRAWN_AT_ONCE = 16_384  # A draw holds three copies, and the table may be half of a model.


@register
class TokenEmbedding(Composite, StoresLeftPadding):
    """Turns (batch, length) ids into (batch, length, dim) vectors that carry a padding mask.

    Args:
        vocab_size: The number of ids. Any other id is an error.
        dim: The size of each vector.
        positions: None, "sinusoidal", "learned", or any `AbsolutePositions`.
        max_length: The number of positions, with `positions="learned"`.
        scale: Multiply the vectors by sqrt(dim), as the paper does.
        pad_id: The id that is masked, or None for no mask.
        left_padding: What pad ids at the start of a row are. "skip": padding that takes no
            position, so `[0, 0, 5, 6]` and `[5, 6]` get the same vectors. "count": padding that
            takes positions. "start": a decoder's start token, as in T5, which is not masked.
        dropout: The rate, applied after the positions.

    Call arguments:
        positions: (batch, length) integers or floats that replace 0, 1, 2, ...
        offset: One integer or (batch,) of them, which is added to the positions. To go on from a
            left-padded prompt, give each row's number of tokens so far, without that padding.

    `logits` is the output projection, tied to the same weights. `zoo.WordVectors` makes an
    embedding that starts from GloVe, word2vec or fastText vectors.

    >>> embed = ka.TokenEmbedding(vocab_size=100, dim=8, positions="sinusoidal")
    >>> vectors = embed(np.array([[5, 6, 0]]))
    >>> tuple(vectors.shape), tuple(embed.logits(vectors).shape)
    ((1, 3, 8), (1, 3, 100))
    """

    def __init__(
        self,
        vocab_size: int,
        dim: int,
        positions: str | keras.Layer | None = None,
        *,
        max_length: int | None = None,
        scale: bool = True,
        pad_id: int | None = 0,
        left_padding: Literal["skip", "count", "start"] = "skip",
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        # Ids that arrive as floats must not be rounded to half precision.
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_masking = True
        self.vocab_size = positive_int("vocab_size", vocab_size)
        self.dim = positive_int("dim", dim)
        self.scale = bool(scale)
        self.pad_id = optional_token_id("pad_id", pad_id)
        if self.pad_id is not None and not 0 <= self.pad_id < self.vocab_size:
            raise ValueError(f"`pad_id` must be below `vocab_size`, or None, not {pad_id}.")
        if left_padding not in ("skip", "count", "start"):
            raise ValueError(
                f"`left_padding` must be 'skip', 'count' or 'start', not {left_padding!r}."
            )
        self.left_padding = left_padding
        self._starts_real: Tensor = True
        if (positions == "learned") != (max_length is not None):
            raise ValueError('`positions="learned"` and `max_length` go together: give both.')
        self.positions = resolve_part(
            "positions",
            positions,
            {
                "sinusoidal": SinusoidalPositions,
                "learned": lambda: LearnedPositions(positive_int("max_length", max_length)),
            },
            AbsolutePositions,
        )
        if self.positions is not None:
            self.positions.dtype_policy = self.dtype_policy
        self.dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")

    @property
    def max_length(self) -> int | None:
        """The longest input that the positions allow, or None if there is no limit."""
        return getattr(self.positions, "max_length", None)

    def build(self, input_shape: Shape | None = None) -> None:
        stddev = self.dim**-0.5 if self.scale else 0.02
        starts = range(0, self.vocab_size, _ROWS_DRAWN_AT_ONCE)
        draws = [keras.initializers.RandomNormal(stddev=stddev) for _ in starts]

        def in_parts(shape: Shape, dtype: str) -> Tensor:
            sizes = (min(_ROWS_DRAWN_AT_ONCE, self.vocab_size - start) for start in starts)
            return ops.concatenate(
                [draw((n, self.dim), dtype) for draw, n in zip(draws, sizes, strict=True)]
            )

        self.table = self.add_weight((self.vocab_size, self.dim), in_parts, name="table")
        if self.positions is not None and not self.positions.built:
            self.positions.build((None, None, self.dim))
        self._freeze_new_parts()

    def logits(self, hidden: Tensor) -> Tensor:
        """Scores every token: (..., dim) `hidden` gives (..., vocab_size), in float32 or wider.

        >>> embed = ka.TokenEmbedding(50, 8)
        >>> tuple(embed.logits(embed(np.array([[1, 2, 3]]))).shape)
        (1, 3, 50)
        """
        return self(hidden, reverse=True)

    def call(
        self,
        x: Tensor,
        positions: Tensor | None = None,
        offset: Tensor = 0,
        reverse: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        if reverse:
            return self._logits(x)
        if len(x.shape) != 2:
            raise ValueError(f"Token ids must have shape (batch, length), not {tuple(x.shape)}.")
        if dtype_of(x) in ("float16", "bfloat16"):
            raise ValueError(
                f"Token ids arrived as {dtype_of(x)}, which rounds them. Pass integers."
            )
        ids = ops.clip(ops.cast(x, "int32"), 0, self.vocab_size - 1)
        vectors = guard(
            ops.cast(ops.take(self.table, ids, axis=0), self._vector_dtype),
            ops.equal(ids, x),
            f"Token ids must be whole numbers from 0 to {self.vocab_size - 1}. Check that "
            "`vocab_size` matches the tokenizer.",
        )
        if self.scale:
            vectors = vectors * self.dim**0.5
        if self.positions is not None:
            positions = self._from_first_token(ids, offset) if positions is None else positions
            vectors = self.positions(vectors, positions=positions, offset=offset)
        elif positions is not None:
            raise ValueError("`positions` were passed, but this embedding was made without any.")
        vectors = self.dropout(vectors, training=training)
        if (mask := self.compute_mask(ids)) is not None:
            expect_mask(vectors, mask)
        return with_mask(vectors, mask)

    def _skips_left_padding(self) -> bool:
        return None not in (self.pad_id, self.positions) and self.left_padding == "skip"

    def _from_first_token(self, ids: Tensor, offset: Tensor) -> Tensor | None:
        """Positions that skip left padding, or None for the position layer's own 0, 1, 2, ..."""
        if not self._skips_left_padding():
            return None
        if self.max_length and (known(ids.shape[1]) or 0) > self.max_length:
            return None  # That layer refuses such a length before anything is compiled.
        real = ops.not_equal(ids, self.pad_id)
        is_shared = isinstance(offset, int) and not is_compiling()
        if is_shared and offset == 0:  # Not read yet, as most calls have no sequel.
            self._starts_real = is_traced(real) or ops.all(real[:, :1])
        elif is_shared and known_truth(self._starts_real, wait=True) is False:
            raise ValueError(
                "The last input from position 0 began with pad ids, which take no position, so one "
                "`offset` cannot serve all rows. Give a (batch,) `offset` of each row's tokens "
                'so far. Or make the embedding with `left_padding="count"`, or with "start" if the '
                "pad id is a start token."
            )
        return skipping_left_padding(real, offset)

    def _logits(self, x: Tensor) -> Tensor:
        """As one matmul, because a batched one would read all the weights once for each row."""
        rows, weights = (ops.cast(each, self._vector_dtype) for each in (as_rows(x), self.table))
        if len(x.shape) == 3 and x.shape[1] == 1:  # A decoding step: transpose its few rows.
            logits = ops.transpose(matmul_transposed(weights, rows))
        else:
            logits = matmul_transposed(rows, weights)
        logits = ops.cast(logits, self._logits_dtype)
        return ops.reshape(logits, (*ops.shape(x)[:-1], self.vocab_size))

    @property
    def compute_dtype(self) -> str:
        """Full precision, because `Sequential` casts its input, the ids, to this dtype."""
        return str(self.variable_dtype)

    @property
    def _vector_dtype(self) -> str:
        return str(self.dtype_policy.compute_dtype)

    @property
    def _logits_dtype(self) -> str:
        return "float64" if self._vector_dtype == "float64" else "float32"

    def compute_mask(self, x: Tensor, mask: Tensor | None = None) -> Tensor | None:
        if len(x.shape) != 2 or "int" not in dtype_of(x) or self.pad_id is None:
            return mask
        real = ops.not_equal(x, self.pad_id)
        if self.left_padding != "start":
            return real
        return ops.logical_or(real, ops.equal(ops.cumsum(ops.ones_like(x), axis=1), 1))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape, self.dim)

    def compute_output_spec(
        self, x: Tensor, *args: Any, reverse: bool = False, **kwargs: Any
    ) -> Tensor:
        if reverse:
            return keras.KerasTensor((*x.shape[:-1], self.vocab_size), self._logits_dtype)
        return keras.KerasTensor((*x.shape, self.dim), self._vector_dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "vocab_size": self.vocab_size,
            "dim": self.dim,
            "positions": serialize_shared_part(self.positions),
            "scale": self.scale,
            "pad_id": self.pad_id,
            "dropout": self.dropout.rate,
        }
