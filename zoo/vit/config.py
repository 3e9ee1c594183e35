"""A ViT's settings, and its table of sizes."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from zoo.config import Config, Rate
from zoo.errors import InputError, positive_int

Size = tuple[int, ...]


def _size(layers: int, dim: int, heads: int, **more: Any) -> dict[str, Any]:
    return {"num_layers": layers, "dim": dim, "num_heads": heads, "ffn_dim": 4 * dim, **more}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ViTConfig(Config):
    """The shape of a ViT, its image preparation and its recipe. The defaults are ViT-B/16.

    `of_size` gives "micro" (for small images on a laptop), "tiny", "small", "base", "large" or
    "huge". A size in pixels is one side, or (height, width).

    Attributes:
        image_size: What images are prepared to.
        table_size: The image size that learned positions are stored for; by default the first.
        pooling: The class token, or the mean over the patches of a model without one.
        task: "classify" with `labels`, or "embed" for no head.
        pooler: Keeps a checkpoint's dense layer on the class token, which no task uses.
        resize_to: An image is resized to this, and its centre is cut out; one number is the
            shorter side. By default it is squeezed into `image_size`.
        rescale, mean, std: The model gets (pixel * rescale - mean) / std.
        shift, flip: Augmentation: the furthest shift, as a share of the side; and mirroring.
        freeze: Only the head is trained.

    >>> zoo.ViTConfig.of_size("small", image_size=96).image_size
    (96, 96)
    """

    _SIZES: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "micro": _size(4, 64, 2, ffn_dim=128, image_size=32, patch_size=4),
        "tiny": _size(12, 192, 3),
        "small": _size(12, 384, 6),
        "base": {},
        "large": _size(24, 1024, 16),
        "huge": _size(32, 1280, 16, patch_size=14),
    }

    image_size: Size = (224, 224)
    table_size: Size = ()
    patch_size: int = 16
    channels: Literal[1, 3] = 3
    num_layers: int = 12
    dim: int = 768
    num_heads: int = 12
    ffn_dim: int = 3072
    activation: str = "gelu"
    epsilon: float = 1e-6
    positions: Literal["learned", "sinusoidal"] = "learned"
    pooling: Literal["token", "mean"] = "token"
    dropout: Rate = 0.0
    attention_dropout: Rate = 0.0
    stochastic_depth: Rate = 0.0

    task: Literal["classify", "embed"] = "embed"
    labels: tuple[str, ...] = ()
    multi_label: bool = False
    pooler: bool = False

    resize_to: Size = ()
    resample: Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"] = "bilinear"
    rescale: float = 1 / 255
    mean: tuple[float, ...] = (0.5,)
    std: tuple[float, ...] = (0.5,)

    warmup_steps: int = 100
    batch_size: int = 32
    label_smoothing: Rate = 0.1
    shift: Rate = 0.05
    flip: bool = False
    freeze: bool = False

    def __post_init__(self) -> None:
        for name in ("image_size", "table_size", "resize_to", "mean", "std"):
            object.__setattr__(self, name, np.ravel(getattr(self, name)).tolist())
        object.__setattr__(self, "image_size", self.checked_size(self.image_size))
        if self.table_size:
            object.__setattr__(self, "table_size", self.checked_size(self.table_size))
        if self.labels:  # Labels are all that a classifier needs to be asked for.
            object.__setattr__(self, "task", "classify")
        super().__post_init__()
        self._warn_unless("task", "classify", "multi_label")
        self._warn_unless("positions", "learned", "table_size")
        if self.task == "classify" and len(set(self.labels)) != max(1, len(self.labels)):
            raise InputError("A classify head needs `labels`, which must all differ.")
        if {len(self.mean), len(self.std)} - {1, self.channels} or min(self.std) <= 0:
            raise InputError("`mean` and `std` need one value, or one for each channel; `std` > 0.")
        if len(self.resize_to) > 2 or np.less(self.resize_to or np.inf, self.image_size).any():
            raise InputError(f"`resize_to` must be no smaller than `image_size`: {self.resize_to}.")

    def checked_size(self, size: Any) -> Size:
        """(height, width), from that or from one side."""
        patch = positive_int("patch_size", self.patch_size)
        sides = [positive_int("image_size", side) for side in np.ravel(size).tolist()]
        if len(sides) not in (1, 2) or any(side % patch for side in sides):
            raise InputError(f"`image_size` must be one or two multiples of {patch}, not {size}.")
        return sides[0], sides[-1]

    def resized(self, size: Any) -> "ViTConfig":
        """The same model for another image size, with the same share of the image cut away."""
        size = self.checked_size(size)
        growth = np.divide(size, self.image_size)
        growth = growth if len(self.resize_to) == 2 else growth.max()
        return self.replace(
            image_size=size,
            table_size=(self.table_size or self.image_size) if self.positions == "learned" else (),
            resize_to=np.ceil(np.multiply(self.resize_to, growth) - 1e-9).astype(int),
        )
