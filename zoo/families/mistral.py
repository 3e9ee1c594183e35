"""Mistral (Jiang et al. 2023): Llama with a sliding window."""

from zoo.checkpoints.settings import Files, Settings
from zoo.configs.language_model import LanguageModelConfig
from zoo.errors import InputError
from zoo.families.llama import Llama
from zoo.families.shapes.family import CONFIG


class Mistral(Llama):
    name = "mistral"
    published = ()
    architectures = {"MistralForCausalLM": "generate"}
    names = Llama.shape_names
    defaults = {**Llama.defaults, "max_length": 131_072, "num_kv_heads": 8}
    parts = {**Llama.shape_parts, **dict.fromkeys(("use_bias", "merge_bias", "ffn_bias"), False)}
    required = {**Llama.required, "layer_types": None}

    def configure(self, fields: Settings, files: Files) -> LanguageModelConfig:
        window = files[CONFIG].get("sliding_window", 4096)  # Here null is not the default.
        return super().configure({**fields, "windows": [window] if window else []}, files)

    def settings(self, config: LanguageModelConfig) -> Settings:
        if len(set(config.windows)) > 1:
            raise InputError("All blocks of a Mistral checkpoint have one window. Use `save`.")
        return {
            **super().settings(config),
            "sliding_window": max(config.windows, default=0) or None,
        }
