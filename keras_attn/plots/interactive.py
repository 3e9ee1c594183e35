"""The interactive view: one page that holds its own data, style and script."""

import base64
import dataclasses
import html
import json
import os
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import numpy as np

from keras_attn.maps import AttentionMap
from keras_attn.plots.canvas import as_maps

_MOST_WEIGHTS = 100_000_000
_ROW_PIXELS = 22  # As in the page.


@dataclasses.dataclass(frozen=True)
class AttentionView:
    """A page that shows itself in a notebook. `html` is all of it; it needs no network.

    In a notebook it is `height` pixels high.

    >>> maps = ka.attention_maps(ka.MultiHeadAttention(2), np.ones((1, 3, 8), "float32"))
    >>> "<script" in ka.plots.view(maps).html
    True
    """

    html: str = dataclasses.field(repr=False)
    height: int

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page as one file, at `path`.

        >>> ka.plots.view(maps).save("attention.html")  # doctest: +SKIP
        """
        Path(path).write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        # A frame keeps the page apart from the notebook, and from other views in it.
        return (
            f'<iframe title="Attention" sandbox="allow-scripts" srcdoc="{html.escape(self.html)}" '
            f'style="width:100%;height:{self.height}px;border:0"></iframe>'
        )


def view(maps: Sequence[AttentionMap], layer: int = 0, head: int | None = None) -> AttentionView:
    """A page on which to choose a layer and heads, and point at a token to see its lines.

    Args:
        maps: From `attention_maps`. The page stores each weight's square root in one byte.
        layer: The index in `maps` to show first.
        head: The one head to show first; by default all.

    >>> maps = ka.attention_maps(ka.Encoder(1, 2, 8), np.ones((1, 3, 8), "float32"))
    >>> ka.plots.view(maps).save("attention.html")  # doctest: +SKIP
    """
    maps = as_maps(maps)
    if layer not in range(-len(maps), len(maps)):
        raise ValueError(f"`layer` must be from 0 to {len(maps) - 1}, not {layer}.")
    if head is not None and head not in range(count := len(maps[layer].weights)):
        raise ValueError(f"`head` must be from 0 to {count - 1}, not {head}.")
    if (total := sum(one.weights.size for one in maps)) > _MOST_WEIGHTS:
        raise ValueError(
            f"{total:,} weights are more than a page can hold ({_MOST_WEIGHTS:,}). Use a shorter "
            "input, or some of the layers, as in `maps[:2]`."
        )
    layers = [
        {
            "title": f"{one.kind} {one.layer}",
            "heads": len(one.weights),
            "queries": one.queries,
            "keys": one.keys,
            "weights": _packed(one.weights),
        }
        for one in maps
    ]
    start = {"layer": int(layer) % len(maps), "head": None if head is None else int(head)}
    # With no "<" left in it, no text can end the script or open a comment.
    data = json.dumps({"layers": layers, **start}).replace("<", "\\u003c")
    page = resources.files(__package__).joinpath("view.html").read_text(encoding="utf-8")
    rows = max(max(one.weights.shape[1:]) for one in maps)
    return AttentionView(page.replace("{{data}}", data), min(900, 150 + _ROW_PIXELS * rows))


def _packed(weights: np.ndarray) -> str:
    """The root keeps the small weights of a long input apart from 0."""
    return base64.b64encode(np.rint(np.sqrt(weights) * 255).astype("u1").tobytes()).decode()
