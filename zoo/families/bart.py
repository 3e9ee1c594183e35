"""BART (Lewis et al. 2020), and DistilBART."""

from collections.abc import Iterator

import numpy as np

from zoo.checkpoints import table
from zoo.checkpoints.settings import Files, Settings, require
from zoo.checkpoints.table import Row
from zoo.checkpoints.tensors import Tensors
from zoo.configs.bert import BertConfig
from zoo.configs.translator import TranslatorConfig
from zoo.families.roberta import Roberta, RobertaTokenizer
from zoo.families.shapes.encoder import Encoder
from zoo.families.shapes.family import CONFIG
from zoo.families.shapes.translator import BART_NAMES, SIDES, EncoderDecoder, bart_block

_AS_IN_ENCODER = {"num_heads": "decoder_attention_heads", "ffn_dim": "decoder_ffn_dim"}


class BartTokenizer(RobertaTokenizer):
    names = ("BartTokenizer",)


class Bart(EncoderDecoder):
    name = "bart"
    published = ("facebook/bart-large-cnn",)
    architectures = {"BartForConditionalGeneration": "translate", "BartModel": "translate"}
    prefix = "model."
    tokenizer = BartTokenizer()
    names = BART_NAMES
    defaults = {
        "activation": "gelu",
        "scale_embedding": False,
        "by_sentence": False,
        "max_length": 1024,
        "pad_id": 1,
        "end_id": 2,
    }
    parts = {
        "head_dim": None,
        "gated": False,
        "use_bias": True,
        "norm": "layer",
        "norm_first": False,
        "epsilon": 1e-5,
        "positions": "learned",
        "scale_attention": True,
        "scale_output": False,
        "output_bias": True,
    }
    required = {
        "normalize_before": False,
        "normalize_embedding": True,
        "add_final_layer_norm": False,
    }

    def backbone(self, config: TranslatorConfig) -> Iterator[Row]:
        yield Row("shared.weight", "embedding.table")
        for side, count in zip(SIDES, (config.encoder_layers, config.decoder_layers), strict=True):
            yield Row(f"{side}.embed_positions.weight", f"{side}_input.positions.table")
            yield from table.layer_norm(f"{side}.layernorm_embedding", f"{side}_input.norm")
            yield from table.blocks(f"{side}.layers", side, count, bart_block(side))

    def head(self, config: TranslatorConfig) -> Iterator[Row]:
        yield Row("final_logits_bias", "head.bias", shape=(1, -1))
        if not config.tie_output:
            yield Row("lm_head.weight", "head.embedding.table")

    def tidy(self, tensors: Tensors, config: TranslatorConfig, files: Files) -> TranslatorConfig:
        _drop_versions(tensors)
        # The published checkpoints leave this buffer out, as it is never trained there.
        tensors.setdefault("final_logits_bias", lambda: np.zeros((1, config.vocab_size), "float32"))
        return super().tidy(tensors, config, files)


class BartClassifier(Encoder):
    """Under a head it is a `zoo.Bert`: RoBERTa's encoder, and a decoder that reads the text too."""

    name = "bart-classifier"
    published = ("facebook/bart-large-mnli",)
    architectures = {"BartModel": "embed", "BartForSequenceClassification": "classify"}
    prefix, tokenizer = Bart.prefix, Bart.tokenizer
    names = {
        "num_layers": "encoder_layers",
        **{x: name for x, name in BART_NAMES.items() if x in BertConfig.__dataclass_fields__},
    }
    defaults = {
        **{"vocab_size": 50_265, "pad_id": 1, "start_id": 2, "decoder_layers": 12, "dim": 1024},
        **{"num_heads": 16, "ffn_dim": 4096, "attention_dropout": 0.0, "ffn_dropout": 0.0},
    }
    parts = {
        **{x: value for x, value in Roberta.parts.items() if x not in BART_NAMES},
        "num_segments": 0,
        "epsilon": 1e-5,
        "position_ids": "from_two",
        "pooler_input": "last",
    }
    required = {**Bart.required, "scale_embedding": False}
    head_dropouts = {"classify": "classifier_dropout"}
    copies = {f"{side}.embed_tokens.weight": "shared.weight" for side in SIDES}

    def fields(self, settings: Settings, task: str) -> Settings:
        fields = super().fields({"classifier_dropout": 0.0, **settings}, task)
        require(CONFIG, settings, **{name: fields[x] for x, name in _AS_IN_ENCODER.items()})
        fields["num_positions"] = fields.pop("max_length", 1024) + 2
        return fields

    def settings(self, config: BertConfig) -> Settings:
        return super().settings(config) | {
            **{name: getattr(config, x) for x, name in _AS_IN_ENCODER.items()},
            "model_type": Bart.name,
            "max_position_embeddings": config.usable_positions,
        }

    def backbone(self, config: BertConfig) -> Iterator[Row]:
        yield Row("shared.weight", "backbone.tokens.table")
        for side, count, positions, norm, stack in (
            ("encoder", config.num_layers, "tokens.positions", "norm", "encoder"),
            ("decoder", config.decoder_layers, "decoder.positions", "decoder.norm", "decoder.body"),
        ):
            yield Row(f"{side}.embed_positions.weight", f"backbone.{positions}.table")
            yield from table.layer_norm(f"{side}.layernorm_embedding", f"backbone.{norm}")
            yield from table.blocks(f"{side}.layers", f"backbone.{stack}", count, bart_block(side))

    def pooler_in_head(self, config: BertConfig) -> str | None:
        return "classification_head.dense"

    def classifier(self, config: BertConfig) -> str:
        return "classification_head.out_proj"

    def tidy(self, tensors: Tensors, config: BertConfig, files: Files) -> BertConfig:
        _drop_versions(tensors)
        return super().tidy(tensors, config, files)


def _drop_versions(tensors: Tensors) -> None:
    for side in SIDES:
        tensors.pop(f"{side}.version", None)  # A number that fairseq kept there.
