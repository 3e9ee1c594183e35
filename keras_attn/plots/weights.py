"""Heat maps of attention weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_attn.maps import AttentionMap
from keras_attn.plots.canvas import (
    COLOURS,
    MOST_LABELS,
    as_maps,
    label_tokens,
    new_figure,
    of_kind,
    side_for,
)


def heads(layer: AttentionMap, columns: int = 4) -> Any:
    """A heat map for each head of one layer, such as `maps[0]`: queries down, keys across.

    The figure has up to `columns` of them in a row.

    >>> maps = ka.attention_maps(ka.Encoder(1, 2, 8), np.ones((1, 3, 8), "float32"))
    >>> ka.plots.heads(maps[0]).axes[1].get_title()
    'head 1'
    """
    one, *others = as_maps(layer)
    if others or columns < 1:
        raise ValueError("`heads` draws one layer, such as `maps[0]`, in 1 or more `columns`.")
    count = len(one.weights)
    columns = min(columns, count)
    rows = -(-count // columns)
    is_long = len(one.keys) > MOST_LABELS
    width, height = (min(side_for(tokens), 6) for tokens in (one.keys, one.queries))
    figure = new_figure(columns * width + 0.8, rows * height + 0.6)
    # Among many keys, most weights are so small that a few large ones would leave them white.
    top = np.percentile(one.weights, 99) if is_long else 0
    scale = {"vmin": 0, "vmax": top or one.weights.max()}
    for head, weights in enumerate(one.weights):
        axes = figure.add_subplot(rows, columns, head + 1)
        picture = axes.imshow(weights, COLOURS, **scale, aspect="auto")
        axes.set_title(f"head {head}", fontsize=10)
        label_tokens(axes, one.queries, one.keys)
    figure.colorbar(
        picture,
        ax=figure.axes,
        shrink=min(1, 1.2 / rows),
        label="weight",
        extend="max" if top else "neither",
    )
    figure.suptitle(f"{one.kind.capitalize()} attention, layer {one.layer}")
    return figure


def alignment(
    maps: Sequence[AttentionMap], layer: int | None = None, head: int | None = None
) -> Any:
    """The source tokens that each target token looks at, by cross-attention.

    Args:
        maps: Of an encoder-decoder.
        layer: One layer, from 0 or counted from the end; by default the mean of all.
        head: One head, from 0; by default the mean of all.

    >>> ka.plots.alignment(translator.attention_maps("A dog runs."))  # doctest: +SKIP
    """
    layers = of_kind(maps, "cross")
    if layer is not None:
        numbers = [one.layer for one in layers]
        chosen = [one for one in layers if layer in (one.layer, one.layer - max(numbers) - 1)]
        if not (layers := chosen):
            raise ValueError(f"`layer` must be one of {numbers}, not {layer}.")
    first, weights = layers[0], np.mean([one.weights.mean(axis=0) for one in layers], axis=0)
    if head is not None:
        if layer is None or head not in range(len(first.weights)):
            raise ValueError(f"`head` needs a `layer`, and a number below {len(first.weights)}.")
        weights = first.weights[head]
    figure = new_figure(1.3 * side_for(first.keys) + 1.2, 1.3 * side_for(first.queries))
    axes = figure.add_subplot(xlabel="source", ylabel="translation")
    figure.colorbar(axes.imshow(weights, COLOURS, vmin=0, aspect="auto"), label="weight")
    label_tokens(axes, first.queries, first.keys)
    return figure
