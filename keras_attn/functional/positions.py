"""Position schemes as functions of positions. Angles are always float32."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from keras_attn.backend.kernels import constant, take_rows
from keras_attn.checks import Tensor, known, positive_int
from keras_attn.functional.frequencies import frequencies


def sinusoids(
    positions: Tensor, dim: int, interleaved: bool = True, base: float = 10_000.0
) -> Tensor:
    """The sinusoidal encoding: positions of shape (...) give float32 (..., dim).

    Sines and cosines alternate, as in the paper, or with `interleaved=False` all the sines
    come first, as in Marian.

    The wavelengths run from 2π to 2π times `base`.

    >>> ops.convert_to_numpy(ka.sinusoids(np.array([0]), dim=4))
    array([[0., 1., 0., 1.]], dtype=float32)
    """
    angles = _angles(positions, frequencies(positive_int("dim", dim), base)[0])
    return _join_pairs(ops.sin(angles), ops.cos(angles), interleaved)


def rotate(
    x: Tensor, positions: Tensor, interleaved: bool, base: float, scaling: Mapping[str, Any] | None
) -> Tensor:
    """Rotates pairs of features of (..., dim) by `positions`, which broadcasts against (...)."""
    speeds, gain = frequencies(x.shape[-1], base, scaling)
    angles = _angles(positions, speeds)
    sin, cos = ops.sin(angles) * gain, ops.cos(angles) * gain
    wide, half = ops.cast(x, "float32"), x.shape[-1] // 2
    # Each feature meets its partner in place, which is faster than taking the pairs apart.
    pairs = ops.reshape(wide, (-1, 2, 1) if interleaved else (-1, 2, half))
    partners = ops.reshape(ops.flip(pairs, 1), ops.shape(wide))
    rotated = wide * _join_pairs(cos, cos, interleaved)
    rotated = rotated + partners * _join_pairs(-sin, sin, interleaved)
    return ops.cast(rotated, x.dtype)


def segment_positions(segment_ids: Tensor) -> Tensor:
    """Positions that restart with each of the `segment_ids`. Both are (batch, length).

    >>> ops.convert_to_numpy(ka.segment_positions(np.array([[1, 1, 1, 2, 2]])))
    array([[0, 1, 2, 0, 1]], dtype=int32)
    """
    changes = ops.not_equal(segment_ids, ops.roll(segment_ids, 1, axis=1))
    index = ops.cumsum(ops.ones_like(changes, "int32"), axis=1) - 1
    first = ops.where(changes, index, 0)
    # A running maximum, by doubling.
    columns = ops.arange(ops.shape(first)[1])
    for power in range((known(first.shape[1]) or 2**30).bit_length()):
        first = ops.maximum(first, ops.take(first, ops.maximum(columns - 2**power, 0), axis=1))
    return ops.cast(index - first, "int32")


def alibi_slopes(num_heads: int) -> np.ndarray:
    """A geometric series; heads past a power of two take every other slope of the next one."""
    whole = 2 ** int(math.log2(num_heads))
    exponents = np.concatenate([np.arange(whole) + 1.0, np.arange(num_heads - whole) + 0.5])
    return (2.0 ** (-8.0 * exponents / whole)).astype("float32")


def relative_buckets(
    relative: Tensor, num_buckets: int, max_distance: int, bidirectional: bool
) -> Tensor:
    """T5's bucket for each key position minus query position: exact nearby, logarithmic afar."""
    per_side = num_buckets // 2 if bidirectional else num_buckets
    exact = per_side // 2
    # Looked up: float32 logarithms would round differently on each backend.
    distances = np.arange(max_distance + 1)
    growth = np.log(np.maximum(distances, exact) / exact) / np.log(max_distance / exact)
    far = np.minimum(exact + (growth * (per_side - exact) + 1e-9).astype(int), per_side - 1)
    by_distance = np.where(distances < exact, distances, far).astype("int32")

    distance = ops.abs(relative) if bidirectional else ops.maximum(-relative, 0)
    buckets = take_rows(constant(by_distance, distance), ops.minimum(distance, max_distance))
    return buckets + ops.cast(relative > 0, "int32") * per_side if bidirectional else buckets


def _angles(positions: Tensor, speeds: np.ndarray) -> Tensor:
    positions = ops.expand_dims(ops.cast(positions, "float32"), -1)
    return ops.multiply(positions, constant(speeds, positions))


def _join_pairs(first: Tensor, second: Tensor, interleaved: bool) -> Tensor:
    if not interleaved:
        return ops.concatenate([first, second], axis=-1)
    *leading, half = ops.shape(first)
    return ops.reshape(ops.stack([first, second], axis=-1), (*leading, 2 * half))
