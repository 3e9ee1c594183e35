"""Masks. All are boolean, and True means visible."""

from typing import NamedTuple

from keras import ops

from keras_attn.checks import Tensor, dtype_of, optional_positive_int, positive_int, working_dtype


def padding_mask(token_ids: Tensor, pad_id: int = 0) -> Tensor:
    """Marks the real tokens: a (batch, length) mask, True where `token_ids` are not `pad_id`.

    >>> ops.convert_to_numpy(ka.padding_mask(np.array([[5, 6, 0]])))
    array([[ True,  True, False]])
    """
    return ops.not_equal(token_ids, pad_id)


def causal_mask(length: Tensor) -> Tensor:
    """The look-ahead mask, (1, length, length): a token sees itself and those before it.

    Layers derive this themselves from `causal=True`; use it for pictures and for mixing masks.

    >>> ops.convert_to_numpy(ka.causal_mask(2))
    array([[[ True, False],
            [ True,  True]]])
    """
    positions = ops.arange(length)
    return position_mask(positions, positions, causal=True, window=None)


def window_mask(length: Tensor, window: int, causal: bool = False) -> Tensor:
    """A sliding window, (1, length, length): a token sees those less than `window` places away.

    With `causal`, it sees none after itself.

    >>> ops.convert_to_numpy(ka.window_mask(4, window=2))[0, 1]
    array([ True,  True,  True, False])
    """
    positions = ops.arange(length)
    return position_mask(positions, positions, causal, positive_int("window", window))


def segment_mask(segment_ids: Tensor, context_segment_ids: Tensor | None = None) -> Tensor:
    """Keeps packed sequences apart: a token sees only those with its own segment id.

    (batch, length) ids give a (batch, length, length) mask. With the (batch, context_length)
    ids of a packed context, the mask is (batch, length, context_length).

    Args:
        segment_ids: The sequence that each query belongs to.
        context_segment_ids: The same for the keys, if they are another tensor's.

    >>> ops.convert_to_numpy(ka.segment_mask(np.array([[1, 1, 2]])))[0, 0]
    array([ True,  True, False])
    """
    keys = segment_ids if context_segment_ids is None else context_segment_ids
    return ops.equal(ops.expand_dims(segment_ids, 2), ops.expand_dims(keys, 1))


class MaskParts(NamedTuple):
    """What each query may see, in a form that need not be as large as the scores."""

    queries: Tensor  # (queries,) positions, where the first key is at 0
    causal: bool = False
    window: int | None = None
    real_keys: Tensor | None = None  # (batch, keys)
    query_segments: Tensor | None = None  # (batch, queries)
    key_segments: Tensor | None = None  # (batch, keys)
    dense: Tensor | None = None  # (batch, heads, queries, keys), of which any may be 1
    from_zero: bool = False  # The queries are known to be at 0, 1, 2, ...

    def combined(self, keys: Tensor) -> Tensor | None:
        """All of it as one 4-D mask, for keys at these positions; None if nothing is hidden."""
        by_position = position_mask(self.queries, keys, self.causal, self.window)
        packed = self.query_segments is not None
        return all_of(
            None if self.real_keys is None else ops.expand_dims(self.real_keys, (1, 2)),
            None if by_position is None else ops.expand_dims(by_position, 0),
            segment_mask(self.query_segments, self.key_segments)[:, None] if packed else None,
            self.dense,
        )

    def of_first(self, count: Tensor) -> "MaskParts":
        """For the first `count` queries alone."""
        return self._replace(
            queries=self.queries[:count],
            query_segments=None if self.query_segments is None else self.query_segments[:, :count],
            dense=None if self.dense is None else self.dense[:, :, :count],
        )


def position_mask(queries: Tensor, keys: Tensor, causal: bool, window: int | None) -> Tensor | None:
    """The (1, queries, keys) mask for two vectors of positions, or None if nothing is hidden."""
    window = optional_positive_int("window", window)
    if not causal and window is None:
        return None
    distance = ops.reshape(queries, (1, -1, 1)) - keys
    return all_of(
        distance >= 0 if causal else None, None if window is None else ops.abs(distance) < window
    )


def all_of(*masks: Tensor | None) -> Tensor | None:
    """What is visible in every mask that is not None."""
    combined = None
    for mask in masks:
        if mask is not None:
            combined = mask if combined is None else ops.logical_and(combined, mask)
    return combined


def without_garbage(x: Tensor, real: Tensor) -> Tensor:
    """Zeroes the NaNs, and what would overflow, where `real`, which broadcasts, is False.

    A weight of 0 does not hide them, in the output or in a gradient. Other padding stays, as a
    masked token is still a query, whose output may be in use.
    """
    limit = 2.0**11 if dtype_of(x) == "float16" else 1e12
    return ops.where(ops.logical_or(real, ops.abs(x) < limit), x, ops.zeros((), x.dtype))


def bias_without_garbage(bias: Tensor, real: Tensor) -> Tensor:
    """The same for a bias, in which minus infinity is no garbage."""
    bias = ops.cast(bias, working_dtype(bias))
    return ops.where(ops.logical_or(real, bias < 1e12), bias, ops.zeros((), bias.dtype))
