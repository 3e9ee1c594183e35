"""The Vision Transformer (Dosovitskiy et al. 2021), with the DeiT models that have its shape."""

from collections.abc import Iterator
from typing import Any

import keras

from zoo.checkpoints import table
from zoo.checkpoints.settings import Files, Settings
from zoo.checkpoints.table import Row
from zoo.checkpoints.tensors import Tensors
from zoo.configs.vit import ViTConfig
from zoo.families.shapes.vision import POSITIONS, ImageEncoder

PROJECTIONS = "attention.query attention.key attention.value output.dense"

_HALVES = {"image_mean": 0.5, "image_std": 0.5}


class ViT(ImageEncoder):
    name = "vit"
    published = ("google/vit-base-patch16-224",)
    architectures = {"ViTModel": "embed", "ViTForImageClassification": "classify"}
    prefix = "vit."
    processors = {
        "ViT": {**_HALVES, "size": 224, "resample": 2},
        "DeiT": {**_HALVES, "size": 256, "resample": 3, "do_center_crop": True},
    }
    names = {
        "image_size": "image_size",
        "patch_size": "patch_size",
        "channels": "num_channels",
        "num_layers": "num_hidden_layers",
        "dim": "hidden_size",
        "num_heads": "num_attention_heads",
        "ffn_dim": "intermediate_size",
        "activation": "hidden_act",
        "epsilon": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
    }
    module_names = (
        *ImageEncoder.module_names,
        (r"encoder\.layer\.", "layers."),
        (r"intermediate\.dense$", "mlp.fc1"),
        (r"output\.dense$", "mlp.fc2"),
    )
    defaults = {"epsilon": 1e-12}
    parts = {"pooling": "token", "head_input": "pooled", "layer_scale": None, "gated": False}

    def settings(self, config: ViTConfig) -> Settings:
        height, width = config.image_size
        size = height if height == width else [height, width]
        return {**super().settings(config), "image_size": size}

    def block(self, config: ViTConfig) -> Iterator[Row]:
        yield from table.attention("attention", PROJECTIONS, "attention")
        yield from table.layer_norm("layernorm_before", "attention.norm")
        yield from table.dense("intermediate.dense", "feed_forward.sublayer.up")
        yield from table.dense("output.dense", "feed_forward.sublayer.down")
        yield from table.layer_norm("layernorm_after", "feed_forward.norm")

    def backbone(self, config: ViTConfig) -> Iterator[Row]:
        yield from super().backbone(config)
        if config.pooler:
            yield from table.dense("pooler.dense", "pooler")

    def tidy(self, tensors: Tensors, config: ViTConfig, files: Files) -> ViTConfig:
        return config.replace(pooler="pooler.dense.weight" in tensors)

    def extract(self, model: Any, prefix: str) -> Tensors:
        """Their positions are always learned, and serve one image size."""
        config = model.config
        grid = (side // config.patch_size for side in config.image_size)
        positions = keras.ops.convert_to_numpy(model.patches.position_embedding(*grid))
        return {**super().extract(model, prefix), prefix + POSITIONS: lambda: positions}
