"""T5 (Raffel et al. 2020), with T5 1.1 and Flan-T5."""

from collections.abc import Iterator
from typing import Any

from tokenizers import Tokenizer, processors

from zoo.checkpoints import table
from zoo.checkpoints.repository import Repository
from zoo.checkpoints.settings import Files, Settings
from zoo.checkpoints.table import Row
from zoo.checkpoints.tensors import Tensors
from zoo.checkpoints.tokenizers import TokenizerClass, read_sentencepiece, with_sentencepiece_rules
from zoo.configs.translator import TranslatorConfig
from zoo.families.shapes.translator import SIDES, TOKEN_NAMES, EncoderDecoder


class T5Tokenizer(TokenizerClass):
    names = ("T5Tokenizer",)
    vocabulary = "spiece.model"
    defaults = {"eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}

    def build(self, repository: Repository, stored: Any, settings: Settings) -> Tokenizer:
        tokenizer, end = stored, settings["eos_token"]
        if tokenizer is None:
            extra = [f"<extra_id_{i}>" for i in reversed(range(settings.get("extra_ids", 100)))]
            more = [(token, 0.0) for token in extra]
            tokenizer = read_sentencepiece(
                repository, self.vocabulary, settings, lambda pieces: pieces + more
            )
            tokenizer.add_special_tokens(extra)
        tokenizer.post_processor = processors.TemplateProcessing(
            single=["$A", end],
            pair=["$A", end, "$B", end],
            special_tokens=[(end, tokenizer.token_to_id(end))],
        )
        return with_sentencepiece_rules(tokenizer)


class T5(EncoderDecoder):
    name = "t5"
    published = ("google-t5/t5-small", "google/flan-t5-small")
    architectures = {"T5ForConditionalGeneration": "translate", "T5WithLMHeadModel": "translate"}
    tokenizer = T5Tokenizer()
    names = {
        **TOKEN_NAMES,
        "vocab_size": "vocab_size",
        "max_length": "n_positions",
        "encoder_layers": "num_layers",
        "decoder_layers": "num_decoder_layers",
        "dim": "d_model",
        "num_heads": "num_heads",
        "head_dim": "d_kv",
        "ffn_dim": "d_ff",
        "activation": "dense_act_fn",
        "epsilon": "layer_norm_epsilon",
        "relative_buckets": "relative_attention_num_buckets",
        "relative_max_distance": "relative_attention_max_distance",
        "tie_output": "tie_word_embeddings",
        "scale_output": "scale_decoder_outputs",
        "dropout": "dropout_rate",
    }
    defaults = {"max_length": 512, "epsilon": 1e-6, "pad_id": 0, "end_id": 1, "by_sentence": None}
    parts = {
        "decoder_num_heads": None,
        "decoder_ffn_dim": None,
        "use_bias": False,
        "norm": "rms",
        "norm_first": True,
        "positions": "relative",
        "scale_embedding": False,
        "scale_attention": False,
        "output_bias": False,
    }

    def fields(self, settings: Settings, task: str) -> Settings:
        gate, _, activation = settings.get("feed_forward_proj", "relu").rpartition("-")
        implied = {
            "decoder_layers": settings["num_layers"],
            "gated": bool(gate),
            # The published "gated-gelu" weights were trained with the approximation.
            "activation": "gelu_new" if gate and activation == "gelu" else activation,
            "scale_output": settings.get("tie_word_embeddings", True),
            **dict.fromkeys(
                ("attention_dropout", "ffn_dropout"), settings.get("dropout_rate", 0.1)
            ),
        }
        return implied | super().fields(settings, task)

    def settings(self, config: TranslatorConfig) -> Settings:
        activation = config.activation.replace("gelu_new", "gelu")  # `dense_act_fn` tells which.
        return {
            **super().settings(config),
            "feed_forward_proj": "gated-" * config.gated + activation,
        }

    def backbone(self, config: TranslatorConfig) -> Iterator[Row]:
        yield Row("shared.weight", "embedding.table")
        for side, count in zip(SIDES, (config.encoder_layers, config.decoder_layers), strict=True):
            yield from table.blocks(f"{side}.block", side, count, _block(side, config.gated))
            yield Row(f"{side}.final_layer_norm.weight", f"{side}.final_norm.scale")
            yield Row(
                f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
                f"{side}.blocks.0.attention.sublayer.positions.table",
            )

    def head(self, config: TranslatorConfig) -> Iterator[Row]:
        if not config.tie_output:
            yield Row("lm_head.weight", "head.embedding.table")

    def tidy(self, tensors: Tensors, config: TranslatorConfig, files: Files) -> TranslatorConfig:
        # Early conversions hold a bias for cross-attention that no implementation reads.
        tensors.pop("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight", None)
        return super().tidy(tensors, config, files)


def _block(side: str, gated: bool) -> Iterator[Row]:
    yield from table.attention("layer.0.SelfAttention", "q k v o", "attention", bias=False)
    yield Row("layer.0.layer_norm.weight", "attention.norm.scale")
    if side == "decoder":
        yield from table.attention("layer.1.EncDecAttention", "q k v o", "cross_attention", False)
        yield Row("layer.1.layer_norm.weight", "cross_attention.norm.scale")
    last = "layer.2" if side == "decoder" else "layer.1"
    inputs = {"wi_0": "gate", "wi_1": "up"} if gated else {"wi": "up"}
    for theirs, ours in {**inputs, "wo": "down"}.items():
        name = f"{last}.DenseReluDense.{theirs}"
        yield from table.dense(name, f"feed_forward.sublayer.{ours}", bias=False)
    yield Row(f"{last}.layer_norm.weight", "feed_forward.norm.scale")
