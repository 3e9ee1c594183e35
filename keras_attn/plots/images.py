"""Attention over a photo."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_attn.maps import AttentionMap
from keras_attn.plots.canvas import as_array, new_figure, of_kind


def rollout(maps: Sequence[AttentionMap], image: Any) -> Any:
    """A photo beside the patches that the output draws on, through all layers.

    This is the rollout of Abnar and Zuidema (2020): the product of each layer's mean attention,
    half of which is taken to be the residual connection. It starts from the class token if there
    is one, and else from all patches.

    Args:
        maps: Of a model with a `PatchEmbedding`.
        image: What the model saw, after any cropping, at any scale: a Pillow image, or
            (height, width[, channels]) as uint8 or as floats from 0 to 1.

    >>> ka.plots.rollout(vit.attention_maps("dog.jpg"), vit.read_image("dog.jpg"))  # doctest: +SKIP
    """
    share, pixels = rollout_weights(maps), _pixels(image)
    height, width = pixels.shape[:2]
    figure = new_figure(9, np.clip(4 * height / width, 1.5, 8) + 0.4)
    plain, lit = figure.subplots(1, 2)
    for axes, title in ((plain, "image"), (lit, "attention rollout")):
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    plain.imshow(pixels)
    lit.imshow(pixels.mean(axis=2), "gray", vmin=0, vmax=1)
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    glow = lit.imshow(share, "inferno", vmin=0, alpha=0.65, extent=extent, interpolation="bicubic")
    figure.colorbar(glow, shrink=0.8, label="a patch's share")
    return figure


def rollout_weights(maps: Sequence[AttentionMap]) -> np.ndarray:
    """(rows, columns): each patch's share in the output."""
    layers = [one for one in of_kind(maps, "encoder") if one.grid is not None]
    if not layers or (grid := layers[0].grid) is None:
        raise ValueError(
            "Rollout needs the maps of a model whose tokens are those of one `PatchEmbedding`."
        )
    tokens, patches = len(layers[0].keys), grid[0] * grid[1]
    share = np.eye(tokens)[0] if tokens > patches else np.full(tokens, 1 / tokens)
    for one in reversed(layers):
        share = (share + share @ one.weights.mean(axis=0)) / 2
    return share[-patches:].reshape(grid)


def _pixels(image: Any) -> np.ndarray:
    values = as_array(image.convert("RGB") if hasattr(image, "convert") else image)
    is_image = values.ndim == 2 or (values.ndim == 3 and values.shape[2] in (1, 3))
    if is_image and values.dtype == np.uint8:
        values = values / 255
    if not is_image or values.dtype.kind != "f" or not 0 <= values.min() <= values.max() <= 1:
        raise ValueError(
            "`image` must be a Pillow image, or (height, width[, 1 or 3]) as uint8 or as floats "
            "from 0 to 1: the photo itself, not its path or the model's normalised input."
        )
    return np.broadcast_to(np.atleast_3d(values), (*values.shape[:2], 3))
