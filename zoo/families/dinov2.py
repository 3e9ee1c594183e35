"""DINOv2 (Oquab et al. 2024): a ViT with layer scale, whose head also reads the patches' mean."""

from collections.abc import Iterator

from zoo.checkpoints import table
from zoo.checkpoints.settings import Settings
from zoo.checkpoints.table import Row
from zoo.configs.vit import ViTConfig
from zoo.errors import InputError
from zoo.families.shapes.vision import ImageEncoder
from zoo.families.vit import PROJECTIONS, ViT


class Dinov2(ImageEncoder):
    name = "dinov2"
    published = ("facebook/dinov2-small",)
    architectures = {"Dinov2Model": "embed", "Dinov2ForImageClassification": "classify"}
    prefix = "dinov2."
    processors = {
        "Bit": {
            "size": 224,
            "default_to_square": False,
            "do_center_crop": True,
            "resample": 3,
            "image_mean": [0.48145466, 0.4578275, 0.40821073],
            "image_std": [0.26862954, 0.26130258, 0.27577711],
        },
        **ViT.processors,
    }
    names = {
        **{ours: name for ours, name in ViT.names.items() if ours != "ffn_dim"},
        "gated": "use_swiglu_ffn",
        "layer_scale": "layerscale_value",
        "mask_token": "use_mask_token",
        "stochastic_depth": "drop_path_rate",
    }
    defaults = {"patch_size": 14, "layer_scale": 1.0, "mask_token": True}
    parts = {"positions": "learned", "pooling": "token", "head_input": "token_and_mean"}

    def fields(self, settings: Settings, task: str) -> Settings:
        fields = super().fields(settings, task)
        gated, dim = fields.get("gated", False), fields.get("dim", ViTConfig.dim)
        fields["ffn_dim"] = _ffn_dim(dim, settings.get("mlp_ratio", 4), gated)
        return {**fields, "activation": "silu"} if gated else fields

    def settings(self, config: ViTConfig) -> Settings:
        """They resize the positions as we do, so the size written is that of the stored ones."""
        dim, (height, width) = config.dim, config.table_size or config.image_size
        ratios = [n for n in range(1, 17) if _ffn_dim(dim, n, config.gated) == config.ffn_dim]
        if not ratios or height != width or (config.gated and config.activation != "silu"):
            raise InputError(
                "A dinov2 checkpoint has square positions, an `ffn_dim` that follows from `dim`, "
                "and SiLU in a gated feed-forward. Use `save`."
            )
        return {**super().settings(config), "image_size": height, "mlp_ratio": ratios[0]}

    def block(self, config: ViTConfig) -> Iterator[Row]:
        yield from table.attention("attention", PROJECTIONS, "attention")
        for index, ours in enumerate(("attention", "feed_forward"), 1):
            yield from table.layer_norm(f"norm{index}", f"{ours}.norm")
            yield Row(f"layer_scale{index}.lambda1", f"{ours}.layer_scale.gamma")
        if config.gated:
            mlp = (*table.dense("weights_in", "gate", "up"), *table.dense("weights_out", "down"))
        else:
            mlp = (*table.dense("fc1", "up"), *table.dense("fc2", "down"))
        yield from table.within("mlp.", "feed_forward.sublayer.", mlp)

    def backbone(self, config: ViTConfig) -> Iterator[Row]:
        yield from super().backbone(config)
        if config.mask_token:
            yield Row("embeddings.mask_token", "mask_token", shape=(1, -1))


def _ffn_dim(dim: int, ratio: float, gated: bool) -> int:
    """A gated one has two thirds of the width, rounded up to a multiple of 8."""
    width = int(dim * ratio)
    return (int(width * 2 / 3) + 7) // 8 * 8 if gated else width
