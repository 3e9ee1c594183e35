"""How a ViT is trained: its batches, augmentation, optimizer and loss."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

import keras_attn as ka
from zoo.config import recipe_optimizer
from zoo.data.batching import EMPTY, Batches, round_up
from zoo.data.labelled_images import LabelledImages
from zoo.errors import InputError
from zoo.labels import label_indices
from zoo.vit import preparation
from zoo.vit.config import ViTConfig


def from_nothing(data: LabelledImages, size: str, settings: dict[str, Any]) -> ViTConfig:
    """The micro size takes small images as they are, and has about 8 patches to a side."""
    chosen = {"optimizer": "muon", "learning_rate": 1e-3, "stochastic_depth": 0.1, "batch_size": 64}
    if size == "micro":
        own: Any = data.size if data.size and max(data.size) <= 64 else 64
        sides = np.ravel(settings.get("image_size", own))
        patch = settings.get("patch_size", 2 ** max(1, round(np.log2(max(1, max(sides)) / 8))))
        chosen |= {"patch_size": patch, "image_size": -(-sides // patch) * patch}
        chosen |= {"learning_rate": 5e-3, "batch_size": 128, "stochastic_depth": 0.0}
    chosen |= {"labels": data.labels, "channels": data.channels}
    return ViTConfig.of_size(size, **{**chosen, **settings})


def compile_arguments(config: ViTConfig, compute_dtype: str) -> dict[str, Any]:
    return {
        "optimizer": recipe_optimizer(config, compute_dtype, global_clipnorm=1.0),
        "loss": ka.TokenCrossentropy(config.label_smoothing, EMPTY) if config.labels else None,
        "metrics": [ka.TokenAccuracy(EMPTY)] if config.labels else None,
    }


def moved(config: ViTConfig, chance: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Shifts and mirrors. Whole pixels keep the images as sharp as those that come later."""
    sides, result = np.array(pixels.shape[1:3]), np.empty_like(pixels)
    for index, image in enumerate(pixels):
        shifts = np.rint(chance.uniform(-config.shift, config.shift, 2) * sides).astype(int)
        rows, columns = (
            (np.arange(side) + shift).clip(0, side - 1)
            for side, shift in zip(sides, shifts, strict=True)
        )
        is_mirrored = config.flip and chance.random() < 0.5
        result[index] = image[rows][:, columns[::-1] if is_mirrored else columns]
    return result


class ImageBatches(Batches):
    """Every image once an epoch. With fixed shapes, the last batch is filled with no label."""

    def __init__(
        self,
        config: ViTConfig,
        data: LabelledImages,
        moves: bool,
        augment: Callable[..., Any] | None,
        *,
        batch_size: int | None,
        seed: int | None,
        fixed_shapes: bool,
        devices: int,
    ) -> None:
        _refuse_mixing(augment)
        self._config, self._data, self._augment = config, data, augment
        self._size, self._moves = batch_size or config.batch_size, moves
        self._fixed_rows = round_up(self._size, devices) if fixed_shapes else 0
        indices = label_indices(config, data.labels, data.name)
        self._classes = np.array([indices[label] for label in data.targets], "int32")
        super().__init__(seed)

    def __len__(self) -> int:
        return -(-len(self._data) // self._size)

    def _arrange(self, chance: np.random.Generator | None) -> None:
        count = len(self._data)
        self._order = np.arange(count) if chance is None else chance.permutation(count)

    def _batch(self, index: int) -> Any:
        chosen = self._order[index * self._size :][: self._size]
        pixels = preparation.fitted_batch(self._config, ((i, self._data[i][0]) for i in chosen))
        pixels = moved(self._config, self._chance(index), pixels) if self._moves else pixels
        missing = (0, max(0, self._fixed_rows - len(chosen)))
        labels = np.pad(self._classes[chosen], missing, constant_values=EMPTY)
        return np.pad(pixels, (missing, (0, 0), (0, 0), (0, 0))), labels

    def _finish(self, pixels: Any, labels: Any) -> Any:
        if self._augment is not None:
            pixels = self._augment(pixels, training=True)
        if keras.backend.backend() != "tensorflow":
            pixels = keras.ops.convert_to_numpy(pixels)
        return preparation.normalised(self._config, pixels), labels

    def _shape(self, example: np.ndarray) -> tuple[int | None, ...]:
        return (None, *example.shape[1:])


def _refuse_mixing(augment: Any) -> None:
    if isinstance(augment, keras.layers.MixUp | keras.layers.CutMix):
        raise InputError(f"{type(augment).__name__} would mix the images, but not their labels.")
    if augment is not None and not callable(augment):
        raise InputError("`augment` must be one layer. Join several in a `keras.layers.Pipeline`.")
    for layer in getattr(augment, "layers", ()):
        _refuse_mixing(layer)
