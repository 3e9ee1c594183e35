"""ModernBERT (Warner et al. 2024): rotary positions, local attention, gates and no biases."""

from collections.abc import Iterator, Sequence
from typing import Any

from zoo.checkpoints import table
from zoo.checkpoints.settings import Files, Settings, require
from zoo.checkpoints.table import Row
from zoo.checkpoints.tensors import Tensors
from zoo.checkpoints.tokenizers import TokenizerClass
from zoo.configs.bert import BertConfig
from zoo.errors import InputError
from zoo.families.shapes.encoder import Encoder, architectures
from zoo.families.shapes.family import CONFIG

_WORDS, _POOLER = "embeddings.tok_embeddings.weight", "head.dense.weight"
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"
# For each kind of block: our field, its name in `transformers` 4, and its default.
_BASES = {
    _GLOBAL: ("rotary_base", "global_rope_theta", 160_000.0),
    _LOCAL: ("local_rotary_base", "local_rope_theta", 10_000.0),
}
_POOLINGS = {"cls": "first", "mean": "mean"}


class ModernBert(Encoder):
    name = "modernbert"
    published = ("answerdotai/ModernBERT-base",)
    architectures = architectures("ModernBert")
    prefix = "model."
    tokenizer = TokenizerClass()
    names = {
        "vocab_size": "vocab_size",
        "num_positions": "max_position_embeddings",
        "pad_id": "pad_token_id",
        "num_layers": "num_hidden_layers",
        "dim": "hidden_size",
        "num_heads": "num_attention_heads",
        "ffn_dim": "intermediate_size",
        "activation": "hidden_activation",
        "pooler_activation": "classifier_activation",
        "epsilon": "norm_eps",
        "dropout": "embedding_dropout",
        "attention_dropout": "attention_dropout",
        "ffn_dropout": "mlp_dropout",
    }
    defaults = {
        "vocab_size": 50_368,
        "num_positions": 8192,
        "pad_id": 50_283,
        "num_layers": 22,
        "ffn_dim": 1152,
        "pooler_activation": "gelu",
        "epsilon": 1e-5,
        **dict.fromkeys(("dropout", "attention_dropout", "ffn_dropout"), 0.0),
    }
    parts = {
        "num_segments": 0,
        "position_ids": "from_zero",
        "relative_buckets": None,
        "gated": True,
        "use_bias": False,
        "norm_first": True,
        "pooler_norm": True,
        "pooler_dropout": False,
    }
    required = {
        **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False),
        "is_causal": False,
        "rope_scaling": {},
    }
    head_dropouts = dict.fromkeys(("classify", "choose", "tag", "answer"), "classifier_dropout")
    word_head = ("decoder.bias",)
    copies = {"decoder.weight": _WORDS}

    def fields(self, settings: Settings, task: str) -> Settings:
        fields = super().fields({"classifier_dropout": 0.0, **settings}, task)
        for kind, (ours, old_name, default) in _BASES.items():
            rotary = settings.get("rope_parameters", {}).get(kind) or {}
            require(CONFIG, rotary, rope_type="default", type="default")
            fields[ours] = rotary.get("rope_theta", settings.get(old_name, default))
        every, count = settings.get("global_attn_every_n_layers", 3), fields["num_layers"]
        kinds = settings.get("layer_types") or _kinds(count, [i for i in range(count) if i % every])
        if len(kinds) != count or not set(kinds) <= _BASES.keys():
            raise InputError(f"layer_types, in {CONFIG}, must be {count} of {', '.join(_BASES)}.")
        if (pooling := settings.get("classifier_pooling", "cls")) not in _POOLINGS:
            raise InputError(f"classifier_pooling, in {CONFIG}, is cls or mean, not {pooling!r}.")
        return fields | {
            "local_layers": [index for index, kind in enumerate(kinds) if kind == _LOCAL],
            "window": settings.get("local_attention", 128) // 2 + 1,  # Theirs spans both sides.
            "pooler_input": _POOLINGS[pooling],
        }

    def settings(self, config: BertConfig) -> Settings:
        """In the spellings of both `transformers` 4 and 5."""
        settings: Settings = super().settings(config) | {
            "layer_types": _kinds(config.num_layers, config.local_layers),
            "local_attention": 2 * ((config.window or 1) - 1),
            "classifier_pooling": {x: name for name, x in _POOLINGS.items()}[config.pooler_input],
            "rope_parameters": {},
        }
        for kind, (ours, old_name, _) in _BASES.items():
            base = settings[old_name] = getattr(config, ours) or config.rotary_base
            settings["rope_parameters"][kind] = {"rope_type": "default", "rope_theta": base}
        return settings

    def backbone(self, config: BertConfig) -> Iterator[Row]:
        yield Row(_WORDS, "backbone.tokens.table")
        yield Row("embeddings.norm.weight", "backbone.norm.gamma")
        attention, gated = "attention.sublayer.", "feed_forward.sublayer."
        projections = (attention + name for name in ("query", "key", "value"))
        block = (
            Row("attn_norm.weight", "attention.norm.gamma"),
            *table.dense("attn.Wqkv", *projections, bias=False),
            *table.dense("attn.Wo", attention + "merge", bias=False),
            Row("mlp_norm.weight", "feed_forward.norm.gamma"),
            *table.dense("mlp.Wi", gated + "gate", gated + "up", bias=False),
            *table.dense("mlp.Wo", gated + "down", bias=False),
        )
        _no_first_norm, *rows = table.blocks("layers", "backbone.encoder", config.num_layers, block)
        yield from rows
        yield Row("final_norm.weight", "backbone.encoder.final_norm.gamma")

    def classifier(self, config: BertConfig) -> str:
        return "classifier"

    def head(self, config: BertConfig) -> Iterator[Row]:
        if config.pooler:
            yield from table.dense("head.dense", "backbone.pooler.project", bias=False)
            yield Row("head.norm.weight", "backbone.pooler.norm.gamma")
        yield from super().head(config)

    def headless(self, tensors: Tensors, config: BertConfig) -> Tensors:
        """What they call the head is our pooler. It is pretrained, and serves any new head."""
        pooler = {name: tensors[name] for name in tensors if name.startswith("head.")}
        return super().headless(tensors, config) | pooler

    def tidy(self, tensors: Tensors, config: BertConfig, files: Files) -> BertConfig:
        config = super().tidy(tensors, config, files)
        return config.replace(pooler=config.uses_pooler or _POOLER in tensors)

    def extract(self, model: Any, prefix: str) -> Tensors:
        """Their bare model has no place for the pooler, which `embed` never reads."""
        tensors, is_bare = super().extract(model, prefix), model.config.task == "embed"
        return {x: tensors[x] for x in tensors if not (is_bare and x.startswith("head."))}


def _kinds(count: int, local: Sequence[int]) -> list[str]:
    return [_LOCAL if index in local else _GLOBAL for index in range(count)]
