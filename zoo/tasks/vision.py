"""All the tasks of an image encoder."""

from typing import Any

import numpy as np

from zoo.processors import pixels
from zoo.processors.images import as_images
from zoo.tasks.classify import ImageClassifier
from zoo.tasks.embed import ImageEmbedder


class ImageTasks(ImageClassifier, ImageEmbedder):
    @property
    def tasks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.config.task, "embed"]))

    @property
    def labels(self) -> list[str]:
        """The names of the head's outputs, in order."""
        return list(self.config.labels)

    def prepare(self, images: Any, image_size: Any = None) -> np.ndarray:
        """The `images` as a (batch, height, width, channels) input, resized and normalised.

        With another `image_size` than its own, the model resizes its position embedding.

        >>> model.prepare("dog.jpg", image_size=384).shape  # doctest: +SKIP
        (1, 384, 384, 3)
        """
        config = self.config if image_size is None else self.config.resized(image_size)
        fitted = pixels.fitted_batch(config, enumerate(as_images("images", images)[0]))
        return np.asarray(pixels.normalised(config, fitted))
