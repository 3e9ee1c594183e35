"""DistilBERT (Sanh et al. 2019): BERT without segments, and with its pooler in the head."""

from collections.abc import Iterator

from zoo.checkpoints import table
from zoo.checkpoints.table import Row
from zoo.configs.bert import BertConfig
from zoo.families.bert import Bert, BertTokenizer
from zoo.families.shapes.encoder import WORDS, Encoder, architectures
from zoo.processors.subwords import BERT_TOKENS


class DistilBertTokenizer(BertTokenizer):
    names = ("DistilBertTokenizer",)
    defaults = BERT_TOKENS


class DistilBert(Encoder):
    name = "distilbert"
    published = (
        "distilbert/distilbert-base-cased-distilled-squad",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    )
    architectures = architectures("DistilBert")
    prefix = "distilbert."
    tokenizer = DistilBertTokenizer()
    names = {
        "vocab_size": "vocab_size",
        "num_positions": "max_position_embeddings",
        "pad_id": "pad_token_id",
        "num_layers": "n_layers",
        "dim": "dim",
        "num_heads": "n_heads",
        "ffn_dim": "hidden_dim",
        "activation": "activation",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
    }
    defaults = {"num_layers": 6}
    parts = {**Bert.parts, "num_segments": 0, "epsilon": 1e-12, "pooler_activation": "relu"}
    head_dropouts = {
        **dict.fromkeys(("classify", "choose"), "seq_classif_dropout"),
        "answer": "qa_dropout",
    }
    word_head = ("vocab_transform", "vocab_layer_norm", "vocab_projector.bias")
    copies = {"vocab_projector.weight": WORDS}

    def encoder(self, config: BertConfig) -> Iterator[Row]:
        block = (
            *table.attention("attention", "q_lin k_lin v_lin out_lin", "attention"),
            *table.layer_norm("sa_layer_norm", "attention.norm"),
            *table.dense("ffn.lin1", "feed_forward.sublayer.up"),
            *table.dense("ffn.lin2", "feed_forward.sublayer.down"),
            *table.layer_norm("output_layer_norm", "feed_forward.norm"),
        )
        return table.blocks("transformer.layer", "encoder", config.num_layers, block)

    def pooler_in_head(self, config: BertConfig) -> str | None:
        return "pre_classifier"
