"""What `transformers` calls our settings and weights. Loading and export share these tables."""

from collections.abc import Iterator

from zoo.checkpoints import table
from zoo.checkpoints.table import Row
from zoo.vit.config import ViTConfig

PREFIX = "vit."
POSITIONS = "embeddings.position_embeddings"
ARCHITECTURES = {"classify": "ViTForImageClassification", "embed": "ViTModel"}
SETTINGS = {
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


def rows(config: ViTConfig, prefix: str = "") -> list[Row]:
    """The whole model. `prefix` goes before the names of the backbone's tensors."""
    backbone = [row._replace(theirs=prefix + row.theirs) for row in _backbone(config)]
    return backbone + (table.dense("classifier", "head") if config.labels else [])


def _backbone(config: ViTConfig) -> Iterator[Row]:
    yield Row("embeddings.patch_embeddings.projection.weight", "patches.kernel", (2, 3, 1, 0))
    yield Row("embeddings.patch_embeddings.projection.bias", "patches.bias")
    if config.pooling == "token":
        yield Row("embeddings.cls_token", "patches.token")
    if config.positions == "learned":
        yield Row(POSITIONS, "patches.table")
    for index in range(config.num_layers):
        theirs, ours = f"encoder.layer.{index}", f"encoder.blocks.{index}"
        projections = "attention.query attention.key attention.value output.dense"
        yield from table.attention(f"{theirs}.attention", projections, f"{ours}.attention")
        yield from table.layer_norm(f"{theirs}.layernorm_before", f"{ours}.attention.norm")
        yield from table.layer_norm(f"{theirs}.layernorm_after", f"{ours}.feed_forward.norm")
        yield from table.dense(f"{theirs}.intermediate.dense", f"{ours}.feed_forward.sublayer.up")
        yield from table.dense(f"{theirs}.output.dense", f"{ours}.feed_forward.sublayer.down")
    yield from table.layer_norm("layernorm", "encoder.final_norm")
    if config.pooler:
        yield from table.dense("pooler.dense", "pooler")
