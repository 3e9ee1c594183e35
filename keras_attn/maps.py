"""The attention weights of a whole model, with their tokens."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_attn import recording
from keras_attn.backend.compiling import eagerly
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

    >>> (found,) = ka.attention_maps(ka.MultiHeadAttention(2), np.ones((1, 3, 8), "float32"))
    >>> found.kind, found.weights.shape
    ('encoder', (2, 3, 3))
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
    **arguments: Any,
) -> list[AttentionMap]:
    """Runs a model once, and returns a map for each `MultiHeadAttention` in it, in order.

    Args:
        model: Any model or layer. It needs no changes, and other calls of it do no extra work.
        inputs: A batch, as for `model(inputs)`.
        tokens: A name for each position of the input, with or without the padding. By default,
            numbers, or the row and column of each patch. A layer's second run has the defaults.
        target_tokens: The same for the decoder's side of an encoder-decoder.
        row: The example to look at, if the batch has several.
        **arguments: Others for the call, such as a decoder's `context`.

    >>> model = keras.Sequential([ka.TokenEmbedding(9, 8), ka.Encoder(2, 4, 16)])
    >>> maps = ka.attention_maps(model, np.array([[5, 6, 0]]), ["hello", "world"])
    >>> len(maps), maps[0].weights.shape, maps[0].keys
    (2, (4, 2, 2), ['hello', 'world'])
    """
    if not model.built:  # Building calls the layers too, on placeholders.
        model(inputs, **arguments)
    with recording.listening(model) as record, eagerly():
        model(inputs, training=False, **arguments)
    if not record.layers:
        raise ValueError(f"'{model.name}' ran no `keras_attn.MultiHeadAttention`.")
    kinds = [found.kind for found in record.layers]
    if target_tokens is not None and "cross" not in kinds:
        raise ValueError(f"'{model.name}' has no cross-attention, so give `tokens` alone.")
    grid = record.grids[0] if len(record.grids) == 1 else None

    maps: list[AttentionMap] = []
    for place, (layer, kind, tensor, query_mask, key_mask) in enumerate(record.layers):
        index = _row(row, tensor.shape[0])
        weights = ops.convert_to_numpy(ops.cast(tensor[index], "float32"))
        _, queries, keys = weights.shape
        looking, seen = _real(query_mask, index, queries), _real(key_mask, index, keys)
        is_image = grid is not None and keys == grid.class_token + grid.rows * grid.columns
        source, target = ("tokens", tokens), ("target_tokens", target_tokens)
        if any(earlier.layer is layer for earlier in record.layers[:place]):
            source, target = ("tokens", None), ("tokens", None)  # It may be on other text now.
        sees_source = kind == "cross" or not _is_on_target(record.layers, place)
        patches = grid if is_image and sees_source else None
        key_names = _names(*(source if sees_source else target), seen, patches)
        maps.append(
            AttentionMap(
                kind,
                kinds[:place].count(kind),
                weights[:, looking][:, :, seen],
                _names(*target, looking, None) if kind == "cross" else list(key_names),
                key_names,
                patches and (patches.rows, patches.columns),
                layer.path or layer.name,
            )
        )
    return maps


def _is_on_target(layers: list[recording.Attended], place: int) -> bool:
    """Whether a self-attention runs on the queries of cross-attention, and not on its keys."""
    crossings = [index for index, found in enumerate(layers) if found.kind == "cross"]
    if not crossings:
        return False
    own, cross = layers[place], layers[crossings[0]]
    _, _, target_length, source_length = cross.weights.shape
    if target_length != source_length:
        return bool(own.weights.shape[2] == target_length)
    leads_to_it = own.kind == "decoder" or _block_of(own.layer) == _block_of(cross.layer) != []
    return place > crossings[0] or (place == crossings[0] - 1 and leads_to_it)


def _block_of(layer: keras.Layer) -> list[str]:
    return (layer.path or "").split("/")[:-2]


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
    given: Any = range(len(real)) if tokens is None else tokens
    given = ops.convert_to_numpy(given) if ops.is_tensor(given) else given
    names = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in given]
    if isinstance(tokens, str) or len(names) not in (real.sum(), len(real)):
        raise ValueError(
            f"`{argument}` must be a list with a name for each of {real.sum()} tokens."
        )
    return list(itertools.compress(names, real)) if len(names) == len(real) else names
