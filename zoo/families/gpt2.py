"""GPT-2 (Radford et al. 2019), and DistilGPT2."""

import re
from collections.abc import Iterator
from typing import Any

from tokenizers import Tokenizer

from zoo.checkpoints import table
from zoo.checkpoints.repository import Repository
from zoo.checkpoints.settings import Files, Settings
from zoo.checkpoints.table import Row
from zoo.checkpoints.tensors import Tensors
from zoo.checkpoints.tokenizers import TokenizerClass, read_byte_pairs
from zoo.configs.language_model import LanguageModelConfig
from zoo.families.shapes.decoder import Decoder
from zoo.processors.subwords import END_OF_TEXT, with_byte_rules


class GPT2Tokenizer(TokenizerClass):
    names = ("GPT2Tokenizer",)
    vocabulary = "vocab.json"
    defaults = dict.fromkeys(("bos_token", "eos_token", "unk_token"), END_OF_TEXT)

    def build(self, repository: Repository, stored: Any, settings: Settings) -> Tokenizer:
        tokenizer = stored or read_byte_pairs(repository)
        return with_byte_rules(tokenizer, bool(settings.get("add_prefix_space")))


class GPT2(Decoder):
    name = "gpt2"
    published = ("distilbert/distilgpt2", "openai-community/gpt2")
    architectures = {"GPT2LMHeadModel": "generate"}
    prefix = "transformer."
    words = "wte.weight"
    tokenizer = GPT2Tokenizer()
    names = {
        "vocab_size": "vocab_size",
        "max_length": "n_positions",
        "num_layers": "n_layer",
        "dim": "n_embd",
        "num_heads": "n_head",
        "ffn_dim": "n_inner",
        "activation": "activation_function",
        "epsilon": "layer_norm_epsilon",
        "tie_output": "tie_word_embeddings",
        "dropout": "resid_pdrop",
        "embedding_dropout": "embd_pdrop",
        "attention_dropout": "attn_pdrop",
    }
    defaults = {
        "vocab_size": 50_257,
        "max_length": 1024,
        "attention_dropout": 0.1,
        "end_id": 50_256,
    }
    parts = {
        **dict.fromkeys(("num_kv_heads", "head_dim")),
        **dict.fromkeys(("use_bias", "merge_bias", "ffn_bias"), True),
        **dict.fromkeys(("gated", "query_key_norm"), False),
        "windows": (),
        "norm": "layer",
        "positions": "learned",
    }
    required = {
        "add_cross_attention": False,
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
    }

    def fields(self, settings: Settings, task: str) -> Settings:
        return {"ffn_dim": 4 * settings["n_embd"], **super().fields(settings, task)}

    def backbone(self, config: LanguageModelConfig) -> Iterator[Row]:
        yield Row(self.words, "embedding.table")
        yield Row("wpe.weight", "embedding.positions.table")
        yield from table.blocks("h", "decoder", config.num_layers, _block())
        yield from table.layer_norm("ln_f", "decoder.final_norm")

    def tidy(
        self, tensors: Tensors, config: LanguageModelConfig, files: Files
    ) -> LanguageModelConfig:
        for name in [*tensors]:
            if re.fullmatch(r"h\.\d+\.attn\.(masked_)?bias", name):  # The causal mask.
                del tensors[name]
        return super().tidy(tensors, config, files)


def _block() -> Iterator[Row]:
    yield from table.layer_norm("ln_1", "attention.norm")
    yield from table.layer_norm("ln_2", "feed_forward.norm")
    for theirs, ours in {
        "attn.c_attn": [f"attention.sublayer.{name}" for name in ("query", "key", "value")],
        "attn.c_proj": ["attention.sublayer.merge"],
        "mlp.c_fc": ["feed_forward.sublayer.up"],
        "mlp.c_proj": ["feed_forward.sublayer.down"],
    }.items():
        # Unlike PyTorch's other dense layers, these are not transposed.
        yield Row(f"{theirs}.weight", tuple(f"{path}.kernel" for path in ours))
        yield Row(f"{theirs}.bias", tuple(f"{path}.bias" for path in ours))
