"""Position layers. Each attaches in one place: the embedding, queries and keys, or the scores."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_attn.backend.guards import guard, guard_whole, has_made_up_sizes
from keras_attn.backend.kernels import take_rows
from keras_attn.backend.shapes import size_of, with_rank
from keras_attn.checks import (
    Shape,
    Tensor,
    dtype_of,
    known,
    positive_int,
    require_sequence,
    require_shape,
    sequence_width,
)
from keras_attn.functional import positions as schemes
from keras_attn.layers.offsets import offset_by_row, shared_offset
from keras_attn.layers.parts import register, spec_like


def _require_addable(x: Tensor, added: Tensor, axis: int, axes: str) -> None:
    """Compares one axis, counted from the end. A size of 1 broadcasts, on either side."""
    expected: list[int | None] = [None] * len(x.shape)
    if len(added.shape) >= -axis and added.shape[axis] != 1:
        expected[axis] = added.shape[axis]
    require_shape("x", x, tuple(expected), axes, broadcast=True)


class _Positions(keras.Layer):
    """A layer that returns its input with positions worked in."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def compute_output_spec(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return spec_like(x)

    def _positions(self, x: Tensor, positions: Tensor | None, offset: Tensor) -> Tensor:
        """(batch or 1, length) integers for a tensor of shape (batch, length, ...)."""
        offset = offset_by_row(x, offset)
        if positions is None:
            return ops.arange(size_of(x, 1), dtype="int32")[None] + offset
        if "int" not in dtype_of(positions):
            raise ValueError(f"`positions` must be integers, not {dtype_of(positions)}.")
        require_shape("positions", positions, (x.shape[0], None), "(batch, length)", broadcast=True)
        require_shape("positions", positions, (None, x.shape[1]), "(batch, length)", False)
        return ops.cast(positions, "int32") + offset


class _Waves(_Positions):
    """The settings that the sinusoidal and the rotary scheme share."""

    def __init__(self, interleaved: bool, base: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not base > 0:
            raise ValueError(f"`base` must be above 0, not {base!r}.")
        self.interleaved, self.base = bool(interleaved), float(base)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "interleaved": self.interleaved, "base": self.base}


@register
class SinusoidalPositions(_Waves):
    """Adds the fixed sinusoidal encoding to (batch, length, dim), at any length.

    Args:
        interleaved: Sines and cosines alternate. If False, the sines fill the first half.
        base: The longest wavelength, over 2 pi.

    Call arguments: `positions`, (batch, length) integers that replace 0, 1, 2, ...; and `offset`,
    one integer or (batch,) of them, which is added to them.

    >>> tuple(ka.SinusoidalPositions()(np.zeros((2, 5, 8), "float32")).shape)
    (2, 5, 8)
    """

    def __init__(self, interleaved: bool = True, base: float = 10_000.0, **kwargs: Any) -> None:
        super().__init__(interleaved, base, **kwargs)

    def build(self, input_shape: Shape) -> None:
        if sequence_width("x", input_shape) % 2:
            raise ValueError(f"Sinusoidal positions need an even dim, not {input_shape[-1]}.")

    def call(self, x: Tensor, positions: Tensor | None = None, offset: Tensor = 0) -> Tensor:
        dim = sequence_width("x", tuple(x.shape))
        positions = self._positions(x, positions, offset)
        table = schemes.sinusoids(positions, dim, self.interleaved, self.base)
        return x + guard_whole(ops.cast(table, x.dtype), "offset", offset)


class _Tables(_Positions):
    """Trained vectors, for positions up to a limit."""

    max_length: int
    _limited_by = "max_length"

    def _look_up(self, positions: Tensor) -> Tensor:
        raise NotImplementedError

    def call(self, x: Tensor, positions: Tensor | None = None, offset: Tensor = 0) -> Tensor:
        x = with_rank(x, 3)
        require_sequence("x", x, None)
        too_long = (
            f"The input is too long for learned positions with `max_length={self.max_length}`. "
            f"Shorten it, raise `{self._limited_by}`, or use sinusoidal or rotary positions."
        )
        length = None if has_made_up_sizes(x) else known(x.shape[1])
        if positions is None and (length or 0) > self.max_length:
            raise ValueError(f"{too_long} Its length is {length}.")
        positions = self._positions(x, positions, offset)
        inside = ops.clip(positions, 0, self.max_length - 1)
        vectors = guard(self._look_up(inside), inside == positions, too_long)
        _require_addable(x, vectors, -1, "(batch, length, dim)")
        return x + guard_whole(vectors, "offset", offset)


@register
class LearnedPositions(_Tables):
    """Adds a trained vector for each position to (batch, length, dim).

    A position of `max_length` or more is an error. Call arguments: as `SinusoidalPositions`.

    >>> tuple(ka.LearnedPositions(max_length=16)(np.zeros((2, 5, 8), "float32")).shape)
    (2, 5, 8)
    """

    def __init__(self, max_length: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_length = positive_int("max_length", max_length)

    def build(self, input_shape: Shape) -> None:
        self.table = self.add_weight(
            name="table",
            shape=(self.max_length, sequence_width("x", input_shape)),
            initializer=keras.initializers.RandomNormal(stddev=0.02),
        )

    def _look_up(self, positions: Tensor) -> Tensor:
        return ops.take(self.table, positions, axis=0)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "max_length": self.max_length}


@register
class AxialPositions(_Tables):
    """Reformer's trained positions for long inputs: adds them to (batch, length, dim).

    Positions fill a grid row by row. Each axis has a small table, and a position's vector is
    those of its places side by side, so 65,536 positions need two tables of 256.

    Args:
        shape: The sides of the grid. A position past their product is an error.
        dims: Each axis's part of dim; by default equal parts.

    Call arguments: as `SinusoidalPositions`.

    >>> embed = ka.TokenEmbedding(100, 8, ka.AxialPositions((256, 256)))
    >>> tuple(embed(np.ones((1, 5000), "int32")).shape), embed.positions.count_params()
    ((1, 5000, 8), 2048)
    """

    _limited_by = "shape"

    def __init__(
        self, shape: Sequence[int], dims: Sequence[int] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if (
            np.ndim(shape) != 1
            or not len(shape)
            or np.shape(shape if dims is None else dims) != np.shape(shape)
        ):
            raise ValueError(f"`shape` and `dims` need a number for each axis: {shape}, {dims}.")
        self.shape = tuple(positive_int("shape", side) for side in shape)
        self.dims = None if dims is None else tuple(positive_int("dims", dim) for dim in dims)
        self.max_length = math.prod(self.shape)

    def build(self, input_shape: Shape) -> None:
        dim = sequence_width("x", input_shape)
        dims = self.dims or [len(part) for part in np.array_split(range(dim), len(self.shape))]
        if sum(dims) != dim or not all(dims):
            raise ValueError(f"`dims` must be positive and add up to the width, {dim}: {dims}.")
        self.tables = [
            self.add_weight(size, keras.initializers.RandomNormal(stddev=0.5), name=f"table_{axis}")
            for axis, size in enumerate(zip(self.shape, dims, strict=True))
        ]

    def _look_up(self, positions: Tensor) -> Tensor:
        parts = [
            ops.take(table, positions // math.prod(self.shape[axis + 1 :]) % self.shape[axis], 0)
            for axis, table in enumerate(self.tables)
        ]
        return ops.concatenate(parts, axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "shape": self.shape, "dims": self.dims}


@register
class RotaryPositions(_Waves):
    """Rotates queries or keys, (batch, length, heads, dim), so that scores depend on distance.

    Args:
        interleaved: Pairs are neighbouring features, as in RoFormer. If False, feature i pairs
            with feature i + dim / 2, as in GPT-NeoX and Llama.
        base: The longest wavelength, over 2 pi.

    Call arguments: as `SinusoidalPositions`.

    >>> layer = ka.MultiHeadAttention(2, positions=ka.RotaryPositions(base=500_000))
    >>> tuple(layer(np.zeros((2, 5, 8), "float32")).shape)
    (2, 5, 8)
    """

    def __init__(self, interleaved: bool = False, base: float = 10_000.0, **kwargs: Any) -> None:
        super().__init__(interleaved, base, **kwargs)

    def build(self, input_shape: Shape) -> None:
        self._check_shape(input_shape)

    def _check_shape(self, shape: Shape) -> None:
        if len(shape) != 4 or (shape[-1] or 1) % 2:
            raise ValueError(
                "Rotary positions need (batch, length, heads, dim) with an even dim, not "
                f"{tuple(shape)}. In attention, dim is `head_dim` or the width / `num_heads`."
            )

    def call(self, x: Tensor, positions: Tensor | None = None, offset: Tensor = 0) -> Tensor:
        return self.rotate(x, positions, offset)

    def rotate(self, x: Tensor, positions: Tensor | None = None, offset: Tensor = 0) -> Tensor:
        """As calling the layer, but in the dtype of `x`, whatever the layer's own."""
        self._check_shape(x.shape)
        positions = self._positions(x, positions, offset)
        x = guard_whole(x, "offset", offset)
        return schemes.rotate(x, positions[:, :, None], self.interleaved, self.base)


class ScoreBias(_Positions):
    """A layer that adds a function of distance to (batch, heads, queries, keys) scores."""

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 4 or input_shape[1] is None:
            raise ValueError(
                f"{type(self).__name__} takes scores of shape (batch, heads, queries, keys), not "
                f"{tuple(input_shape)}. Usually it is given to attention as `positions`."
            )
        self.num_heads = input_shape[1]

    def bias(self, queries: Tensor, keys: Tensor) -> Tensor:
        """The float32 (1, heads, queries, keys) bias for two vectors of positions."""
        raise NotImplementedError

    def call(self, x: Tensor, offset: Tensor = 0) -> Tensor:
        axes = "(batch, heads, queries, keys)"
        require_shape("x", x, (None,) * 4, axes, broadcast=False)
        _, _, queries, keys = ops.shape(x)
        bias = self.bias(ops.arange(queries) + shared_offset(offset), ops.arange(keys))
        _require_addable(x, bias, -3, axes)
        return x + guard_whole(ops.cast(bias, x.dtype), "offset", offset)


@register
class ALiBi(ScoreBias):
    """Lowers (batch, heads, queries, keys) scores in proportion to distance, at a slope per head.

    Call argument: `offset`, the position of the first query.

    >>> ops.convert_to_numpy(ka.ALiBi()(np.zeros((1, 8, 3, 3), "float32")))[0, 0, 2]
    array([-1. , -0.5,  0. ], dtype=float32)
    """

    def bias(self, queries: Tensor, keys: Tensor) -> Tensor:
        distance = ops.cast(ops.abs(keys[None, :] - queries[:, None]), "float32")
        return ops.multiply(distance, -schemes.alibi_slopes(self.num_heads)[None, :, None, None])


@register
class RelativeBias(ScoreBias):
    """T5's scheme: adds a trained number per head and distance to (batch, heads, queries, keys).

    Args:
        num_buckets: Near distances have a bucket each; far ones share.
        max_distance: From here on, all distances share the last bucket.
        bidirectional: Half the buckets are for later keys. T5's decoder has False.

    Call argument: `offset`, the position of the first query.

    >>> layer = ka.MultiHeadAttention(2, positions=ka.RelativeBias())
    >>> tuple(layer(np.zeros((2, 5, 8), "float32")).shape)
    (2, 5, 8)
    """

    def __init__(
        self,
        num_buckets: int = 32,
        max_distance: int = 128,
        bidirectional: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_buckets = positive_int("num_buckets", num_buckets)
        self.max_distance = positive_int("max_distance", max_distance)
        self.bidirectional = bool(bidirectional)
        exact = self.num_buckets // (4 if bidirectional else 2)
        if not 0 < exact < self.max_distance:
            raise ValueError(
                f"`num_buckets={num_buckets}` gives {exact} distances a bucket of their own. That "
                f"must be at least 1, and below `max_distance={max_distance}`."
            )

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.table = self.add_weight(
            name="table",
            shape=(self.num_buckets, self.num_heads),
            initializer=keras.initializers.RandomNormal(stddev=0.5),
            autocast=False,
        )

    def bias(self, queries: Tensor, keys: Tensor) -> Tensor:
        buckets = schemes.relative_buckets(
            keys - ops.expand_dims(queries, 1),
            self.num_buckets,
            self.max_distance,
            self.bidirectional,
        )
        table = ops.convert_to_tensor(self.table, "float32")
        return ops.expand_dims(ops.transpose(take_rows(table, buckets), (2, 0, 1)), 0)

    def get_config(self) -> dict[str, Any]:
        names = ("num_buckets", "max_distance", "bidirectional")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
