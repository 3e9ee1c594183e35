"""BERT (Devlin et al. 2019)."""

from collections.abc import Iterator
from typing import Any

from tokenizers import Tokenizer, models

from zoo.checkpoints import table
from zoo.checkpoints.repository import Repository
from zoo.checkpoints.settings import Files, Settings
from zoo.checkpoints.table import Row
from zoo.checkpoints.tensors import Tensors
from zoo.checkpoints.tokenizers import TokenizerClass, read_word_pieces
from zoo.configs.bert import BertConfig
from zoo.families.shapes.encoder import WORDS, Encoder, architectures
from zoo.processors.subwords import BERT_TOKENS, with_bert_rules


class BertTokenizer(TokenizerClass):
    names: tuple[str, ...] = (
        "BertTokenizer",
        "ElectraTokenizer",
        "MobileBertTokenizer",
        "SqueezeBertTokenizer",
    )
    vocabulary = "vocab.txt"
    defaults = {
        **BERT_TOKENS,
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
    }

    def build(self, repository: Repository, stored: Any, settings: Settings) -> Tokenizer:
        tokenizer = stored or read_word_pieces(repository, settings)
        is_wordpiece = isinstance(tokenizer.model, models.WordPiece)
        return with_bert_rules(tokenizer, settings) if is_wordpiece else tokenizer


class Bert(Encoder):
    name = "bert"
    published = (
        "google-bert/bert-base-uncased",
        "dslim/bert-base-NER",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "sentence-transformers/all-MiniLM-L6-v2",
    )
    architectures = {**architectures("Bert"), "BertForPreTraining": "fill"}
    prefix = "bert."
    tokenizer = BertTokenizer()
    names = {
        "vocab_size": "vocab_size",
        "num_positions": "max_position_embeddings",
        "num_segments": "type_vocab_size",
        "pad_id": "pad_token_id",
        "num_layers": "num_hidden_layers",
        "dim": "hidden_size",
        "num_heads": "num_attention_heads",
        "ffn_dim": "intermediate_size",
        "activation": "hidden_act",
        "epsilon": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
    }
    parts = {
        "position_ids": "from_zero",
        "relative_buckets": None,
        "pooler_activation": "tanh",
        "pooler_dropout": False,
        "word_activation": None,
        "pooler_input": "first",
        "pooler_norm": False,
        "ffn_dropout": None,
        "norm_first": False,
        "rotary_base": None,
        "local_layers": (),
        "decoder_layers": 0,
    }
    head_dropouts = {
        **dict.fromkeys(("classify", "choose", "tag"), "classifier_dropout"),
        "answer": None,
    }
    word_head = (
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions.bias",
    )
    copies = {
        "cls.predictions.decoder.weight": WORDS,
        "cls.predictions.decoder.bias": "cls.predictions.bias",
    }

    def encoder(self, config: BertConfig) -> Iterator[Row]:
        return encoder(config, "self.query self.key self.value output.dense", "output.LayerNorm")

    def head(self, config: BertConfig) -> Iterator[Row]:
        yield from super().head(config)
        if config.next_sentence:
            yield from table.dense("cls.seq_relationship", "next_head.project")

    def tidy(self, tensors: Tensors, config: BertConfig, files: Files) -> BertConfig:
        config = super().tidy(tensors, config, files)
        if config.task == "fill" and "cls.seq_relationship.weight" in tensors:
            return config.replace(pooler=True, next_sentence=True)
        return config

    def architecture(self, config: BertConfig) -> str:
        return "BertForPreTraining" if config.next_sentence else super().architecture(config)

    def recognises(self, settings: Settings) -> bool:
        stored = (settings.get("architectures") or [""])[0]
        return stored.startswith("Bert") if stored else settings.get("type_vocab_size") == 2


def encoder(config: BertConfig, projections: str, attention_norm: str) -> Iterator[Row]:
    """BERT's blocks. Its descendants have other names inside the attention."""
    block = (
        *table.attention("attention", projections, "attention"),
        *table.layer_norm(f"attention.{attention_norm}", "attention.norm"),
        *table.dense("intermediate.dense", "feed_forward.sublayer.up"),
        *table.dense("output.dense", "feed_forward.sublayer.down"),
        *table.layer_norm("output.LayerNorm", "feed_forward.norm"),
    )
    return table.blocks("encoder.layer", "encoder", config.num_layers, block)
