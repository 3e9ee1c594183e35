"""RoBERTa (Liu et al. 2019): BERT with byte pairs, other positions and other heads."""

from collections.abc import Iterator
from typing import Any

from tokenizers import Tokenizer, decoders, pre_tokenizers, processors

from zoo.checkpoints.repository import Repository
from zoo.checkpoints.settings import Settings
from zoo.checkpoints.table import Row
from zoo.checkpoints.tokenizers import TokenizerClass, read_byte_pairs
from zoo.configs.bert import BertConfig
from zoo.families.bert import Bert
from zoo.families.shapes.encoder import WORDS, Encoder, architectures


class RobertaTokenizer(TokenizerClass):
    names = ("RobertaTokenizer",)
    vocabulary = "vocab.json"
    defaults = {
        **dict.fromkeys(("bos_token", "cls_token"), "<s>"),
        **dict.fromkeys(("eos_token", "sep_token"), "</s>"),
        "pad_token": "<pad>",
        "unk_token": "<unk>",
        "mask_token": "<mask>",
    }

    def build(self, repository: Repository, stored: Any, settings: Settings) -> Tokenizer:
        tokenizer = stored or read_byte_pairs(repository)
        space = bool(settings.get("add_prefix_space"))
        tokenizer.normalizer = tokenizer.model.dropout = None
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=space)
        tokenizer.decoder = decoders.ByteLevel()
        return framed(tokenizer, settings["cls_token"], settings["sep_token"], space)


class Roberta(Encoder):
    name = "roberta"
    published = ("FacebookAI/roberta-base",)
    architectures = architectures("Roberta")
    prefix = "roberta."
    tokenizer: TokenizerClass = RobertaTokenizer()
    names = Bert.names
    defaults = {"vocab_size": 50_265, "pad_id": 1}
    parts = {
        **Bert.parts,
        "position_ids": "after_pad_id",
        "pooler_dropout": True,
        "word_activation": "gelu",
    }
    head_dropouts = {
        **dict.fromkeys(("classify", "tag"), "classifier_dropout"),
        "answer": None,
    }
    word_head = ("lm_head.dense", "lm_head.layer_norm", "lm_head.bias")
    copies = {"lm_head.decoder.weight": WORDS, "lm_head.decoder.bias": "lm_head.bias"}

    def encoder(self, config: BertConfig) -> Iterator[Row]:
        return Bert().encoder(config)

    def pooler_in_head(self, config: BertConfig) -> str | None:
        return "classifier.dense" if config.task in ("classify", "regress") else None

    def classifier(self, config: BertConfig) -> str:
        return "classifier.out_proj" if self.pooler_in_head(config) else super().classifier(config)


def framed(tokenizer: Any, first: str, last: str, add_prefix_space: bool = False) -> Tokenizer:
    """A pair has two of the `last` token between its texts, and no segments."""
    sep, cls = ((token, tokenizer.token_to_id(token)) for token in (last, first))
    tokenizer.post_processor = processors.RobertaProcessing(sep, cls, True, add_prefix_space)
    return tokenizer
