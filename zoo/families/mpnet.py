"""MPNet (Song et al. 2020): RoBERTa with word pieces, no segments, and a relative position bias."""

from collections.abc import Iterator
from typing import Any

from tokenizers import Tokenizer

from zoo.checkpoints.repository import Repository
from zoo.checkpoints.settings import Settings
from zoo.checkpoints.table import Row
from zoo.configs.bert import BertConfig
from zoo.families import bert
from zoo.families.roberta import Roberta, RobertaTokenizer, framed
from zoo.families.shapes.encoder import architectures


class MPNetTokenizer(bert.BertTokenizer):
    names = ("MPNetTokenizer",)
    defaults = {**RobertaTokenizer.defaults, "unk_token": "[UNK]"}

    def build(self, repository: Repository, stored: Any, settings: Settings) -> Tokenizer:
        tokenizer = super().build(repository, stored, settings)
        return framed(tokenizer, settings["cls_token"], settings["sep_token"])


class MPNet(Roberta):
    name = "mpnet"
    published = ("sentence-transformers/all-mpnet-base-v2",)
    architectures = architectures("MPNet")
    prefix = "mpnet."
    tokenizer = MPNetTokenizer()
    names = {ours: name for ours, name in Roberta.names.items() if ours != "num_segments"}
    defaults = {"vocab_size": 30_527}
    parts = {**Roberta.parts, "num_segments": 0, "pad_id": 1, "relative_buckets": 32}
    # Their code has these two numbers built in, whatever the config says.
    required = {**Roberta.required, "pad_token_id": 1, "relative_attention_num_buckets": 32}
    head_dropouts = {"answer": None}

    def encoder(self, config: BertConfig) -> Iterator[Row]:
        yield from bert.encoder(config, "attn.q attn.k attn.v attn.o", "LayerNorm")
        shared = "encoder.blocks.0.attention.sublayer.positions.table"
        yield Row("encoder.relative_attention_bias.weight", shared)
