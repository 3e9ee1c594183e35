"""Qwen3 (Yang et al. 2025): Qwen2 with norms on queries and keys, in place of their biases."""

from zoo.families.llama import Llama
from zoo.families.qwen2 import Qwen2


class Qwen3(Qwen2):
    name = "qwen3"
    published = ()
    architectures = {"Qwen3ForCausalLM": "generate"}
    names = {**Llama.shape_names, "use_bias": "attention_bias", "merge_bias": "attention_bias"}
    defaults = {**Qwen2.defaults, "head_dim": 128}
    parts = {**Llama.shape_parts, "query_key_norm": True, "ffn_bias": False}
