"""The ViT's backbone."""

from typing import Any

import keras

import keras_attn as ka
from zoo.configs.vit import ViTConfig
from zoo.errors import InputError
from zoo.models.activations import activation
from zoo.models.backbone import Backbone

UNPREPARED = (
    "A ViT is called on the normalised floats that `prepare` makes. Raw images go to `classify`, "
    "`embed` or `fit`."
)


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class ViTBackbone(Backbone):
    """A `ViT`'s `backbone`: from the pixels that `prepare` gives to (batch, tokens, dim).

    The class token, if there is one, comes before the patches.

    Args:
        config: The model's `ViTConfig`.

    >>> backbone = zoo.ViT(zoo.ViTConfig.of_size("micro")).backbone
    >>> backbone(backbone.make_inputs()).shape
    (None, 65, 64)
    """

    _CONFIG = ViTConfig

    def __init__(self, config: ViTConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        dtype, is_learned = self.dtype_policy, config.positions == "learned"
        self.patches = ka.PatchEmbedding(
            config.patch_size,
            config.dim,
            config.positions,
            class_token=config.pooling == "token",
            image_size=(config.table_size or config.image_size) if is_learned else None,
            dropout=config.dropout,
            dtype=dtype,
            name="patches",
        )
        self.encoder = ka.Encoder(
            config.num_layers,
            attention=ka.MultiHeadAttention(config.num_heads, dropout=config.attention_dropout),
            feed_forward=ka.FeedForward(
                config.ffn_dim, activation(config.activation), gated=config.gated
            ),
            norm=keras.layers.LayerNormalization(epsilon=config.epsilon),
            dropout=config.dropout,
            stochastic_depth=config.stochastic_depth,
            layer_scale=config.layer_scale,
            dtype=dtype,
            name="encoder",
        )

    def make_inputs(self, prefix: str = "") -> keras.KerasTensor:
        """A `keras.Input` for the pixels that `prepare` gives. `prefix` goes before its name.

        >>> hidden = model.backbone(model.backbone.make_inputs())  # doctest: +SKIP
        """
        return keras.Input(
            (*self._config.image_size, self._config.channels), name=f"{prefix}pixels"
        )

    def _build(self) -> None:
        if not self.patches.built:
            self.patches.build((None, None, None, self._config.channels))
            self.encoder.build((None, None, self._config.dim))

    def _embeddings(self) -> list[keras.Layer]:
        return [self.patches]

    def _embedded(self, inputs: Any) -> Any:
        if "float" not in keras.backend.standardize_dtype(inputs.dtype):
            raise InputError(UNPREPARED)
        return self.patches(inputs)

    def _rows_and_length(self, inputs: Any) -> tuple[int | None, int | None]:
        return inputs.shape[0], self.patches.compute_output_spec(inputs).shape[1]
