"""The Vision Transformer: patches, the shared encoder, and a linear head."""

from collections.abc import Callable
from typing import Any, Self

import keras
import numpy as np
from keras import ops

import keras_attn as ka
from zoo import families
from zoo.configs.vit import ViTConfig
from zoo.data.labelled_images import LabelledImages
from zoo.data.splits import Weighted
from zoo.errors import InputError, positive_int, report
from zoo.files import PathLike
from zoo.models.base import ZooModel
from zoo.models.running import finite
from zoo.models.vit_layers import UNPREPARED, ViTBackbone
from zoo.processors import pixels as preparation
from zoo.processors.grouping import chunks
from zoo.processors.images import as_images
from zoo.tasks.engines import Output
from zoo.tasks.examples import image_corpus, is_raw
from zoo.tasks.vision import ImageTasks
from zoo.training import head_start, recipes
from zoo.training.batching import Batches, Layout, Prepared
from zoo.training.image_batches import ImageBatches


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class ViT(ZooModel, ImageTasks):
    """An image classifier with its labels and preparation, made by `zoo.load` or `from_corpus`.

    Called on prepared (batch, height, width, channels) pixels, of any size that the patches
    divide, it returns (batch, labels) logits; without a head, (batch, tokens, dim).

    An image for a task method is a path, a Pillow image or a (height, width[, channels]) array. A
    list gives a list in the same order, and one image gives one result.

    Args:
        config: The model's settings.

    >>> model = zoo.ViT(zoo.ViTConfig.of_size("micro", labels=["cat", "dog"]))
    >>> tuple(model(model.prepare([np.zeros((50, 70, 3), "uint8")])).shape)
    (1, 2)
    """

    _CONFIG = ViTConfig
    _CORPORA = (LabelledImages,)
    _HAS_IMAGES = True

    def __init__(self, config: ViTConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        dtype = self.dtype_policy
        self._share_as_backbone(backbone := ViTBackbone(config, dtype=dtype))
        self.patches, self.encoder = backbone.patches, backbone.encoder
        self.pooler = self.head = None
        if config.pooler:
            self.pooler = keras.layers.Dense(config.dim, "tanh", trainable=False, name="pooler")
        if config.mask_token:
            shape = (config.dim,)
            self.mask_token = self.add_weight(shape, "zeros", trainable=False, name="mask_token")
        if config.labels:
            zeros = {"kernel_initializer": "zeros", "dtype": dtype}
            self.head = keras.layers.Dense(len(config.labels), **zeros, name="output")
        self.build()
        backbone.build()
        backbone.freeze(config.freeze)
        self._predict = ka.InferenceFunction(lambda x: self(self._sized(x)), [self])
        self._embed = ka.InferenceFunction(lambda x: self._features(self._sized(x)), [self])
        self._before_head = ka.InferenceFunction(lambda x: self._head_input(self._sized(x)), [self])

    @classmethod
    def from_corpus(cls, corpus: LabelledImages, size: str = "micro", **settings: Any) -> "ViT":
        """An untrained classifier for the labels and channels of `corpus`.

        Args:
            corpus: The training images.
            size: "micro", "tiny", "small", "base", "large" or "huge".
            **settings: Any field of `ViTConfig`.

        >>> zoo.ViT.from_corpus(zoo.LabelledImages.from_folder("flowers/"))  # doctest: +SKIP
        """
        if not isinstance(corpus, LabelledImages) or len(corpus.labels) < 2:
            raise InputError("`corpus` must be a `zoo.LabelledImages` with two or more classes.")
        return cls(recipes.new_vit(corpus, size, settings))

    def build(self, input_shape: Any = None) -> None:
        if not self.patches.built:
            self.patches.build((None, None, None, self.config.channels))
            self.encoder.build((None, None, self.config.dim))
            if self.pooler is not None:
                self.pooler.build((None, self.config.dim))
            if self.head is not None:
                vectors = 1 if self.config.head_input == "pooled" else 2
                self.head.build((None, vectors * self.config.dim))

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        self._require_prepared(inputs)
        return super().__call__(inputs, *args, **kwargs)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if not ops.is_tensor(inputs) or "float" not in keras.backend.standardize_dtype(
            inputs.dtype
        ):
            raise InputError(UNPREPARED)
        if self.head is None:
            return self.encoder(self.patches(inputs))
        return ops.cast(self.head(self._head_input(inputs)), "float32")

    def _head_input(self, pixels: Any) -> Any:
        if self.config.head_input == "pooled":
            return self._features(pixels)
        hidden = self.encoder(self.patches(pixels))
        return ops.concatenate([hidden[:, 0], ops.mean(hidden[:, 1:], axis=1)], axis=1)

    def _sized(self, pixels: Any) -> Any:
        """With the size known to the graph, positions are not resized at every call."""
        return ops.reshape(pixels, (-1, *self.config.image_size, self.config.channels))

    def _features(self, pixels: Any) -> Any:
        if self.config.pooling == "token":
            return self.encoder.first_token(self.patches(pixels))
        return ops.mean(self.encoder(self.patches(pixels)), axis=1)

    def read_image(self, image: Any) -> np.ndarray:
        """One image as the model sees it, before normalising: uint8 (height, width, channels).

        An image is turned upright by its EXIF data, and transparency is laid on white. CMYK is
        converted by its colour profile, and an animation gives its first frame.

        An array of `uint8` stays as it is, and floats from 0 to 1 are scaled by 255. Other numbers
        up to 255 stay if they are whole and go above 1, or reach 16. A 16-bit image is read from 0
        to 65,535; one that stays under 16,384 may hold 8 to 14 bits, and is an error unless its
        file says how many. Any other range is ambiguous, and an error.

        >>> zoo.load("google/vit-base-patch16-224").read_image(np.zeros((30, 40, 3), "uint8")).shape
        (224, 224, 3)
        """
        return preparation.fitted(self.config, image, "`image`")

    def attention_maps(self, image: Any) -> list[ka.AttentionMap]:
        """Every layer's attention for one image; a patch is named by its row and column.

        >>> image = model.read_image("dog.jpg")  # doctest: +SKIP
        >>> ka.plots.rollout(model.attention_maps(image), image)  # doctest: +SKIP
        """
        if not as_images("image", image)[1]:
            raise InputError("`attention_maps` takes one image.")
        return ka.attention_maps(self, self.prepare(image))

    def batches(
        self,
        corpus: LabelledImages,
        shuffle: bool = True,
        batch_size: int | None = None,
        augment: Callable[..., Any] | None = None,
    ) -> Any:
        """`corpus` as prepared (pixels, labels) batches: on TensorFlow, a `tf.data.Dataset`.

        `augment` is one of Keras's augmentation layers, or a `keras.layers.Pipeline` of them. It
        gets pixels from 0 to 255. `fit` on a corpus uses the config's `shift` and `flip`.

        `shuffle=False` keeps the order, and `batch_size` is by default the config's. MixUp and
        CutMix, which need mixed labels, are refused.

        >>> model.fit(model.batches(data, augment=keras.layers.RandAugment()))  # doctest: +SKIP
        """
        layout = self._layout(shuffle, batch_size, in_order=not shuffle)
        return ImageBatches(self.config, corpus, layout, moves=False, augment=augment).for_fit()

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """As in Keras, where `x` may be images too. An array of floats is prepared pixels.

        >>> model.predict(["dog.jpg", "cat.png"]).shape  # doctest: +SKIP
        (2, 1000)
        """
        self._require_prepared_data(x)
        return super().predict(x, *args, **kwargs)

    def add_tokens(self, tokens: Any) -> int:
        """A ViT has none."""
        raise InputError("A ViT reads images, and has no tokens to add to.")

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes a checkpoint folder that `transformers`, and `zoo.load`, read.

        >>> model.save_pretrained("checkpoint/")  # doctest: +SKIP
        """
        families.of_config(self.config).write(self, folder)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        settings = config["config"]
        if settings.get("positions") == "sinusoidal":  # A file may hold a size that nobody chose.
            settings = {**settings, "table_size": ()}
        return super().from_config({**config, "config": settings})

    def _run(self, output: Output, pixels: np.ndarray) -> np.ndarray:
        return self._padded(self._predict if output == "logits" else self._embed, pixels)

    def _padded(self, function: ka.InferenceFunction, pixels: np.ndarray) -> np.ndarray:
        padded = np.resize(pixels, (function.padded_size(len(pixels)), *pixels.shape[1:]))
        return finite(function(padded)[: len(pixels)])

    def _require(self, task: str) -> None:
        if self.head is None:
            raise InputError(f"{self._cannot(task)} For a head, give `labels` to `zoo.load`.")
        if self._head_is_untrained:
            report("The classify head is new and has not been trained, so its results are void.")

    @property
    def _head_is_untrained(self) -> bool:
        return self.head is not None and not self.head.kernel.numpy().any()

    @property
    def _takes_head_start(self) -> bool:
        is_ours = type(self).call is ViT.call and self.config.new_head and self._head_is_untrained
        return is_ours and any(weight.trainable for weight in self._head_weights)

    def _head_features(self, items: list[Any]) -> tuple[np.ndarray]:
        found = [self._padded(self._before_head, self.prepare(some)) for some in chunks(items, 32)]
        return (np.concatenate(found).astype("float32"),)

    def _started_head(
        self, features: np.ndarray, solve: head_start.Solve
    ) -> list[tuple[keras.Layer, head_start.Linear]]:
        return [(self.head, solve(features))]

    @property
    def _head_weights(self) -> list[keras.Variable]:
        return [] if self.head is None else list(self.head.weights)

    def _as_corpus(self, x: Any, y: Any) -> LabelledImages:
        return image_corpus(self.config, x, y)

    def _predicted(self, x: Any, batch_size: int | None, **kwargs: Any) -> Any:
        size = self.config.batch_size if batch_size is None else batch_size
        if self.head is None:
            return self.embed(x, batch_size=size)
        images = Prepared(as_images("x", x)[0], self.prepare, positive_int("batch_size", size))
        return self.predict(images, **kwargs)

    def _examples(self, x: Any, y: Any = None, sample_weight: Any = None) -> Weighted | None:
        self._require_prepared_data(x)
        return super()._examples(x, y, sample_weight)

    def _require_prepared_data(self, x: Any) -> None:
        if hasattr(x, "element_spec") or isinstance(x, keras.utils.PyDataset):
            self._require_prepared(keras.tree.flatten(next(iter(x), [None]))[0])
        elif not is_raw(x, has_images=True):
            self._require_prepared(x)

    def _require_prepared(self, pixels: Any) -> None:
        """Looks at values where there are any: not while a graph is being traced."""
        if isinstance(pixels, np.ndarray) or type(pixels).__name__ in _WITH_VALUES:
            some = ops.convert_to_numpy(pixels[:64])
            white = preparation.normalised(self.config, 255.0).max()
            if some.dtype.kind in "iub" or some.max(initial=0) > 8 * max(1, white):
                raise InputError(UNPREPARED)

    def _batches(self, corpus: LabelledImages, layout: Layout, training: bool) -> Batches:
        return ImageBatches(self.config, corpus, layout, moves=training)

    def _recipe(self, config: ViTConfig) -> dict[str, Any]:
        return recipes.for_vit(config, self.compute_dtype)


_WITH_VALUES = ("EagerTensor", "ArrayImpl")  # TensorFlow's and JAX's.
