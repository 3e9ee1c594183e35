"""How a ViT is trained: its batches, augmentation, optimizer and loss."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

import keras_attn as ka
from zoo.config import recipe_optimizer
from zoo.data.batching import EMPTY, Batches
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


def compile_arguments(config: ViTConfig) -> dict[str, Any]:
    return {
        "optimizer": recipe_optimizer(config, global_clipnorm=1.0),
        "loss": ka.TokenCrossentropy(config.label_smoothing, EMPTY) if config.labels else None,
        "metrics": [ka.TokenAccuracy(EMPTY)] if config.labels else None,
    }


def augmentation(config: ViTConfig) -> Callable[[Any], Any] | None:
    layers = []
    if config.shift:
        # Whole pixels, so that training sees images as sharp as those that come later.
        shift = {"interpolation": "nearest", "fill_mode": "nearest", "dtype": "float32"}
        layers.append(keras.layers.RandomTranslation(config.shift, config.shift, **shift))
    if config.flip:
        layers.append(keras.layers.RandomFlip("horizontal", dtype="float32"))
    return keras.layers.Pipeline(layers) if layers else None


class ImageBatches(Batches):
    """Every image once an epoch. With fixed shapes, the last batch is filled with no label."""

    def __init__(
        self,
        config: ViTConfig,
        data: LabelledImages,
        augment: Callable[..., Any] | None,
        *,
        batch_size: int | None,
        seed: int | None,
        fixed_shapes: bool,
    ) -> None:
        _refuse_mixing(augment)
        self._config, self._data, self._augment = config, data, augment
        self._size, self._fixed_shapes = batch_size or config.batch_size, fixed_shapes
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
        missing = (0, self._size - len(chosen) if self._fixed_shapes else 0)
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
