"""Token ids to vectors, and vectors back to logits."""

from typing import Any

import keras
from keras import ops

from keras_attn.backend.guards import guard
from keras_attn.backend.products import product_with_table
from keras_attn.checks import Shape, Tensor, dtype_of, optional_token_id, positive_int
from keras_attn.layers.dropout import Dropout
from keras_attn.layers.padding import with_mask
from keras_attn.layers.parts import Composite, register, resolve_part, serialize_shared_part
from keras_attn.layers.positions import AxialPositions, LearnedPositions, SinusoidalPositions


@register
class TokenEmbedding(Composite):
    """Turns (batch, length) ids into (batch, length, dim) vectors that carry a padding mask.

    Args:
        vocab_size: The number of ids. An id outside the table is an error.
        dim: The size of each vector.
        positions: None, "sinusoidal", "learned", or a `SinusoidalPositions`, `LearnedPositions`
            or `AxialPositions`.
        max_length: The size of the table, with `positions="learned"`.
        scale: Multiply the vectors by sqrt(dim), as the paper does.
        pad_id: The id that is masked, or None for no mask.
        dropout: The rate, applied after the positions.

    Call arguments: `positions`, (batch, length) integers that replace 0, 1, 2, ...; and `offset`,
    one integer or (batch,) of them, which is added to them. `logits` is the output projection, tied
    to the same table. `zoo.WordVectors` makes one that starts from GloVe, word2vec or fastText
    vectors.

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
        if (positions == "learned") != (max_length is not None):
            raise ValueError('`positions="learned"` and `max_length` go together: give both.')
        self.positions = resolve_part(
            "positions",
            positions,
            {
                "sinusoidal": SinusoidalPositions,
                "learned": lambda: LearnedPositions(positive_int("max_length", max_length)),
            },
            (SinusoidalPositions, LearnedPositions, AxialPositions),
        )
        if self.positions is not None:
            self.positions.dtype_policy = self.dtype_policy
        self.dropout = Dropout(dropout, dtype=self.dtype_policy, name="dropout")

    @property
    def max_length(self) -> int | None:
        """The longest input that the positions allow, or None if there is no limit."""
        return getattr(self.positions, "max_length", None)

    def build(self, input_shape: Shape | None = None) -> None:
        self.table = self.add_weight(
            name="table",
            shape=(self.vocab_size, self.dim),
            initializer=keras.initializers.RandomNormal(
                stddev=self.dim**-0.5 if self.scale else 0.02
            ),
        )
        if self.positions is not None and not self.positions.built:
            self.positions.build((None, None, self.dim))
        self._freeze_new_parts()

    def logits(self, hidden: Tensor) -> Tensor:
        """Scores every token: (..., dim) gives (..., vocab_size), in float32 or wider."""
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
            hidden, table = (ops.cast(each, self._vector_dtype) for each in (x, self.table))
            return ops.cast(product_with_table(hidden, table), self._logits_dtype)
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
            vectors = self.positions(vectors, positions=positions, offset=offset)
        elif positions is not None:
            raise ValueError("`positions` were passed, but this embedding was made without any.")
        vectors = self.dropout(vectors, training=training)
        return with_mask(vectors, None if self.pad_id is None else ops.not_equal(ids, self.pad_id))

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
        holds_ids = len(x.shape) == 2 and "int" in dtype_of(x)
        return ops.not_equal(x, self.pad_id) if holds_ids and self.pad_id is not None else mask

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
