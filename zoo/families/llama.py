"""Llama (Touvron et al. 2023), with Llama 2 and 3, and SmolLM."""

from collections.abc import Iterator, Mapping
from typing import Any

from tokenizers import Tokenizer, decoders, pre_tokenizers

from zoo.checkpoints import table
from zoo.checkpoints.repository import Repository
from zoo.checkpoints.settings import Files, Settings
from zoo.checkpoints.table import Row
from zoo.checkpoints.tensors import Tensors
from zoo.checkpoints.tokenizers import TokenizerClass
from zoo.configs.language_model import LanguageModelConfig
from zoo.errors import InputError
from zoo.families.shapes.decoder import Decoder


class LlamaTokenizer(TokenizerClass):
    names = ("LlamaTokenizer",)
    defaults = {"bos_token": "<s>", "eos_token": "</s>"}

    def build(self, repository: Repository, stored: Any, settings: Settings) -> Tokenizer:
        """Other families name this class too, even for byte pairs. They keep their file's rules."""
        is_llama = repository.json("config.json").get("model_type") == "llama"
        if not is_llama or isinstance(stored.decoder, decoders.ByteLevel):
            return stored
        scheme = "always" if settings.get("legacy") else "first"
        scheme = scheme if settings.get("add_prefix_space", True) else "never"
        stored.normalizer = None
        stored.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        return stored


class Llama(Decoder):
    name = "llama"
    published: tuple[str, ...] = ("HuggingFaceTB/SmolLM2-135M-Instruct",)
    architectures = {"LlamaForCausalLM": "generate"}
    prefix = "model."
    words = "embed_tokens.weight"
    tokenizer: TokenizerClass = LlamaTokenizer()
    shape_names = {
        "vocab_size": "vocab_size",
        "max_length": "max_position_embeddings",
        "num_layers": "num_hidden_layers",
        "dim": "hidden_size",
        "num_heads": "num_attention_heads",
        "num_kv_heads": "num_key_value_heads",
        "head_dim": "head_dim",
        "ffn_dim": "intermediate_size",
        "activation": "hidden_act",
        "epsilon": "rms_norm_eps",
        "tie_output": "tie_word_embeddings",
        "attention_dropout": "attention_dropout",
    }
    names: Mapping[str, str] = {
        **shape_names,
        "use_bias": "attention_bias",
        "merge_bias": "attention_bias",
        "ffn_bias": "mlp_bias",
    }
    defaults: Mapping[str, Any] = {
        **dict.fromkeys(("use_bias", "merge_bias", "ffn_bias", "tie_output"), False),
        **dict.fromkeys(("dropout", "embedding_dropout"), 0.0),
        "max_length": 2048,
        "activation": "silu",
        "epsilon": 1e-6,
        "end_id": 2,
    }
    shape_parts = {"gated": True, "norm": "rms", "positions": "rotary", "query_key_norm": False}
    parts: Mapping[str, Any] = {**shape_parts, "windows": ()}
    required = {"partial_rotary_factor": 1.0, "rope_interleaved": False}

    def fields(self, settings: Settings, task: str) -> Settings:
        """`transformers` 5 has one dict for what were `rope_theta` and `rope_scaling`."""
        rotary = dict(settings.get("rope_scaling") or settings.get("rope_parameters") or {})
        base = rotary.pop("rope_theta", settings.get("rope_theta", 10_000.0))
        kind = rotary.get("rope_type", rotary.get("type", "default"))
        if rotary.pop("partial_rotary_factor", 1) != 1 or kind not in (
            "default",
            "linear",
            "llama3",
            "yarn",
        ):
            raise InputError(
                f"The rotary positions of this checkpoint are not supported: {kind}, {rotary}."
            )
        fields = super().fields(settings, task)
        if kind in ("llama3", "yarn"):
            rotary.setdefault("original_max_position_embeddings", fields["max_length"])
        return {
            **fields,
            "rotary_base": base,
            "rotary_scaling": None if kind == "default" else rotary,
        }

    def settings(self, config: LanguageModelConfig) -> Settings:
        scaling, base = config.rotary_scaling, {"rope_theta": config.rotary_base}
        return {
            **super().settings(config),
            **base,
            "head_dim": config.head_dim or config.dim // config.num_heads,
            "num_key_value_heads": config.num_kv_heads or config.num_heads,
            "rope_scaling": scaling and dict(scaling),
            "rope_parameters": {**(scaling or {"rope_type": "default"}), **base},
        }

    def backbone(self, config: LanguageModelConfig) -> Iterator[Row]:
        yield Row(self.words, "embedding.table")
        yield from table.blocks("layers", "decoder", config.num_layers, _block(config))
        yield Row("norm.weight", "decoder.final_norm.scale")

    def tidy(
        self, tensors: Tensors, config: LanguageModelConfig, files: Files
    ) -> LanguageModelConfig:
        for name in [name for name in tensors if name.endswith("rotary_emb.inv_freq")]:
            del tensors[name]
        return super().tidy(tensors, config, files)


def _block(config: LanguageModelConfig) -> Iterator[Row]:
    yield Row("input_layernorm.weight", "attention.norm.scale")
    for name in ("query", "key", "value"):
        ours = f"attention.sublayer.{name}"
        yield from table.dense(f"self_attn.{name[0]}_proj", ours, bias=config.use_bias)
        if config.query_key_norm and name != "value":
            yield Row(f"self_attn.{name[0]}_norm.weight", f"{ours}_norm.scale")
    yield from table.dense("self_attn.o_proj", "attention.sublayer.merge", bias=config.merge_bias)
    yield Row("post_attention_layernorm.weight", "feed_forward.norm.scale")
    for name in ("gate", "up", "down"):
        ours = f"feed_forward.sublayer.{name}"
        yield from table.dense(f"mlp.{name}_proj", ours, bias=config.ffn_bias)
