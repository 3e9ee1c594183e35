"""The attention weights of a whole model, with their tokens."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_attn import backend, recording
from keras_attn.checks import Tensor


@dataclasses.dataclass(frozen=True, eq=False)
class AttentionMap:
    """What one attention layer did with one example. Padding is left out.

    Attributes:
        kind: "encoder" (self-attention), "decoder" (causal self-attention) or "cross".
        layer: Its number among the layers of its kind, from 0.
        weights: (heads, queries, keys), in NumPy.
        queries, keys: The tokens that look, and those that are looked at.
        grid: For an image, its (rows, columns) of patches, which are the last tokens.
        name: The layer's path in the model.
    """

    kind: str
    layer: int
    weights: np.ndarray = dataclasses.field(repr=False)
    queries: list[str] = dataclasses.field(repr=False)
    keys: list[str] = dataclasses.field(repr=False)
    grid: tuple[int, int] | None = None
    name: str = ""


def attention_maps(
    model: keras.Layer,
    inputs: Any,
    tokens: Sequence[str] | None = None,
    target_tokens: Sequence[str] | None = None,
    *,
    row: int | None = None,
) -> list[AttentionMap]:
    """Runs a model once, and returns a map for each `MultiHeadAttention` in it, in order.

    Args:
        model: Any model or layer. It needs no changes, and other calls of it do no extra work.
        inputs: A batch, as for `model(inputs)`.
        tokens: A name for each position of the input, with or without the padding. By default,
            numbers, or the row and column of each patch.
        target_tokens: The same for the decoder's side of an encoder-decoder.
        row: The example to look at, if the batch has several.

    >>> model = keras.Sequential([ka.TokenEmbedding(9, 8), ka.Encoder(2, 4, 16)])
    >>> maps = ka.attention_maps(model, np.array([[5, 6, 0]]), ["hello", "world"])
    >>> len(maps), maps[0].weights.shape, maps[0].keys
    (2, (4, 2, 2), ['hello', 'world'])
    """
    if not model.built:  # Building calls the layers too, on placeholders.
        model(inputs)
    with recording.listening() as record, backend.eagerly():
        model(inputs, training=False)
    if not record.layers:
        raise ValueError(f"'{model.name}' ran no `keras_attn.MultiHeadAttention`.")
    has_source = any(found.kind != "decoder" for found in record.layers)
    if target_tokens is not None and {found.kind for found in record.layers} == {"encoder"}:
        raise ValueError(f"'{model.name}' has no decoder, so leave `target_tokens` out.")
    if not has_source and tokens is not None and target_tokens is not None:
        raise ValueError(f"'{model.name}' has only a decoder, so give `tokens` alone.")
    source = ("tokens", tokens)
    target = (
        source if not has_source and target_tokens is None else ("target_tokens", target_tokens)
    )
    grid = record.grids[0] if len(record.grids) == 1 else None

    maps: list[AttentionMap] = []
    for name, kind, tensor, query_mask, key_mask in record.layers:
        index = _row(row, tensor.shape[0])
        weights = ops.convert_to_numpy(ops.cast(tensor[index], "float32"))
        _, queries, keys = weights.shape
        looking, seen = _real(query_mask, index, queries), _real(key_mask, index, keys)
        is_image = grid is not None and keys == grid.class_token + grid.rows * grid.columns
        patches = grid if is_image and kind != "decoder" else None
        key_names = _names(*(target if kind == "decoder" else source), seen, patches)
        maps.append(
            AttentionMap(
                kind,
                sum(earlier.kind == kind for earlier in maps),
                weights[:, looking][:, :, seen],
                _names(*target, looking, None) if kind == "cross" else list(key_names),
                key_names,
                patches and (patches.rows, patches.columns),
                name,
            )
        )
    return maps


def _row(row: int | None, batch: int) -> int:
    if (row is None and batch != 1) or (row or 0) not in range(batch):
        raise ValueError(f"The batch has {batch} example(s). Choose one with `row`, from 0.")
    return row or 0


def _real(mask: Tensor | None, row: int, length: int) -> np.ndarray:
    return np.ones(length, bool) if mask is None else np.asarray(ops.convert_to_numpy(mask)[row])


def _names(
    argument: str, tokens: Sequence[str] | None, real: np.ndarray, grid: recording.Grid | None
) -> list[str]:
    if tokens is None and grid is not None:
        places = np.ndindex(grid.rows, grid.columns)
        tokens = ["[CLS]"] * grid.class_token + [f"{row},{column}" for row, column in places]
    names = [str(token) for token in (range(len(real)) if tokens is None else tokens)]
    if isinstance(tokens, str) or len(names) not in (real.sum(), len(real)):
        raise ValueError(
            f"`{argument}` must be a list with a name for each of {real.sum()} tokens."
        )
    return list(itertools.compress(names, real)) if len(names) == len(real) else names
