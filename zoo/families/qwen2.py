"""Qwen2 and Qwen2.5 (Yang et al. 2024): Llama with biases on queries, keys and values."""

import itertools
from collections.abc import Mapping
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, normalizers, pre_tokenizers

from zoo.checkpoints.repository import Repository
from zoo.checkpoints.settings import Settings
from zoo.checkpoints.tokenizers import TokenizerClass, read_byte_pairs
from zoo.configs.language_model import LanguageModelConfig
from zoo.errors import InputError
from zoo.families.llama import Llama
from zoo.processors.subwords import END_OF_TEXT

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_FULL, _SLIDING = "full_attention", "sliding_attention"


class Qwen2Tokenizer(TokenizerClass):
    names = ("Qwen2Tokenizer",)
    vocabulary = "vocab.json"
    defaults = dict.fromkeys(("eos_token", "pad_token", "unk_token"), END_OF_TEXT)

    def build(self, repository: Repository, stored: Any, settings: Settings) -> Tokenizer:
        tokenizer = stored or read_byte_pairs(repository)
        as_bytes = pre_tokenizers.ByteLevel(
            add_prefix_space=bool(settings.get("add_prefix_space")), use_regex=False
        )
        words = pre_tokenizers.Split(Regex(_WORDS), "isolated")
        tokenizer.normalizer, tokenizer.decoder = normalizers.NFC(), decoders.ByteLevel()
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
        return tokenizer


class Qwen2(Llama):
    name = "qwen2"
    published = ()
    architectures = {"Qwen2ForCausalLM": "generate"}
    tokenizer = Qwen2Tokenizer()
    names: Mapping[str, str] = Llama.shape_names
    defaults: Mapping[str, Any] = {**Llama.defaults, "max_length": 32_768, "end_id": 151_643}
    parts: Mapping[str, Any] = {
        **Llama.shape_parts,
        "use_bias": True,
        "merge_bias": False,
        "ffn_bias": False,
    }

    def fields(self, settings: Settings, task: str) -> Settings:
        fields = super().fields(settings, task)
        if not settings.get("use_sliding_window"):
            return fields
        first, blocks = settings.get("max_window_layers", 28), range(fields["num_layers"])
        kinds = settings.get("layer_types") or [_FULL if i < first else _SLIDING for i in blocks]
        window = settings.get("sliding_window", 4096)
        return {**fields, "windows": [window * (kind == _SLIDING) for kind in kinds]}

    def settings(self, config: LanguageModelConfig) -> Settings:
        windows = [*itertools.islice(itertools.cycle(config.windows or [0]), config.num_layers)]
        if len(set(windows) - {0}) > 1:
            raise InputError(f"A {self.name} checkpoint has one size of window. Use `save`.")
        return {
            **super().settings(config),
            "use_sliding_window": any(windows),
            "sliding_window": max(windows) or None,
            "layer_types": [_SLIDING if window else _FULL for window in windows],
        }
