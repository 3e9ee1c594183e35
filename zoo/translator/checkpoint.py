"""T5, Flan-T5 and Marian as settings and tables over the translator."""

import json
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

import keras_attn as ka
from zoo.checkpoints import table
from zoo.checkpoints.repository import Repository
from zoo.checkpoints.table import Row
from zoo.checkpoints.tensors import Tensors, read_tensors
from zoo.checkpoints.tokenizers import added_tokens, read_tokenizer
from zoo.data.marian import MarianPieces
from zoo.errors import InputError, first_line
from zoo.translator.config import TranslatorConfig
from zoo.translator.model import Translator

ARCHITECTURES = {
    "t5": ("T5ForConditionalGeneration", "T5WithLMHeadModel"),
    "marian": ("MarianMTModel",),
}
_FINE_TUNING: dict[str, Any] = {"optimizer": "adam", "learning_rate": 1e-4, "warmup_steps": 100}
SHAPE = ("encoder_layers", "decoder_layers", "num_heads", "decoder_num_heads", "positions")
_SIDES = ("encoder", "decoder")


def load(repository: Repository, changes: dict[str, Any]) -> Translator:
    settings = repository.json("config.json")
    family = settings["model_type"]
    for name in settings.get("architectures") or ():
        if name not in ARCHITECTURES[family]:
            raise InputError(f"{name} is not supported; {ARCHITECTURES[family][0]} is.")
    generation = {**settings, **repository.json("generation_config.json", {})}
    shape = (_t5_config if family == "t5" else _marian_config)(settings)
    config = TranslatorConfig(**shape, **_token_ids(generation), **_FINE_TUNING)
    table.require_unchanged(config, config.replace(**changes), *SHAPE)

    tensors = read_tensors(repository)
    tokenizer: Any
    if family == "t5":
        config, tokenizer = _tidy_t5(tensors, config), read_tokenizer(repository, "T5Tokenizer")
        rows = list(_t5_rows(config))
    else:
        config, tokenizer = _tidy_marian(tensors, config), _marian_tokenizer(repository)
        rows = list(_marian_rows(config))
    table.check_names(rows, tensors)
    model = Translator(config.replace(**changes), tokenizer)
    table.assign(model, rows, tensors)
    return model


def _token_ids(generation: dict[str, Any]) -> dict[str, Any]:
    table.require_settings(generation, forced_bos_token_id=None)
    ends = np.ravel(generation.get("eos_token_id", 1)).tolist()
    banned = generation.get("bad_words_ids") or []
    if len(ends) != 1 or any(len(word) != 1 for word in banned):
        raise InputError("Several end tokens, and bad words of several tokens, are not supported.")
    pad_id, start_id = generation.get("pad_token_id", 0), generation.get("decoder_start_token_id")
    return {
        "pad_id": pad_id,
        "start_id": pad_id if start_id is None else start_id,
        "end_id": ends[0],
        "banned_ids": [word[0] for word in banned],
    }


def _t5_config(settings: dict[str, Any]) -> dict[str, Any]:
    gate, _, activation = settings.get("feed_forward_proj", "relu").rpartition("-")
    if gate and activation == "gelu":  # The published weights were trained with this one.
        activation = "gelu_new"
    tied = settings.get("tie_word_embeddings") is not False
    return {
        "vocab_size": settings["vocab_size"],
        "max_length": settings.get("n_positions", 512),
        "encoder_layers": settings["num_layers"],
        "decoder_layers": settings.get("num_decoder_layers") or settings["num_layers"],
        "dim": settings["d_model"],
        "num_heads": settings["num_heads"],
        "head_dim": settings["d_kv"],
        "ffn_dim": settings["d_ff"],
        "activation": settings.get("dense_act_fn", activation),
        "gated": bool(gate),
        "use_bias": False,
        "norm": "rms",
        "epsilon": settings.get("layer_norm_epsilon", 1e-6),
        "positions": "relative",
        "relative_buckets": settings.get("relative_attention_num_buckets", 32),
        "relative_max_distance": settings.get("relative_attention_max_distance", 128),
        "scale_embedding": False,
        "scale_attention": False,
        "scale_output": settings.get("scale_decoder_outputs", tied),
        "tie_output": tied,
        **dict.fromkeys(
            ("dropout", "attention_dropout", "ffn_dropout"), settings.get("dropout_rate", 0.1)
        ),
    }


def _tidy_t5(tensors: Tensors, config: TranslatorConfig) -> TranslatorConfig:
    # Early conversions hold a table for cross-attention that no implementation reads.
    tensors.pop("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight", None)
    table.drop_copies(tensors, {f"{side}.embed_tokens.weight": "shared.weight" for side in _SIDES})
    return _tie_if_same(tensors, "shared.weight", config)


def _t5_rows(config: TranslatorConfig) -> Iterator[Row]:
    yield Row("shared.weight", "embedding.table")
    if not config.tie_output:
        yield Row("lm_head.weight", "head.embedding.table")
    products = {"wi_0": "gate", "wi_1": "up"} if config.gated else {"wi": "up"}
    for side in _SIDES:
        yield Row(f"{side}.final_layer_norm.weight", f"{side}.final_norm.scale")
        yield Row(
            f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
            f"{side}.blocks.0.attention.sublayer.positions.table",
        )
        parts = {"attention": "SelfAttention", "cross_attention": "EncDecAttention"}
        for index in range(getattr(config, f"{side}_layers")):
            for place, part in enumerate([*list(parts)[: 1 + (side == "decoder")], "feed_forward"]):
                theirs, ours = (
                    f"{side}.block.{index}.layer.{place}",
                    f"{side}.blocks.{index}.{part}",
                )
                yield Row(f"{theirs}.layer_norm.weight", f"{ours}.norm.scale")
                if part in parts:
                    yield from table.attention(f"{theirs}.{parts[part]}", "q k v o", ours, False)
                    continue
                for a, b in {**products, "wo": "down"}.items():
                    yield from table.dense(
                        f"{theirs}.DenseReluDense.{a}", f"{ours}.sublayer.{b}", bias=False
                    )


def _marian_config(settings: dict[str, Any]) -> dict[str, Any]:
    table.require_settings(
        settings,
        share_encoder_decoder_embeddings=True,
        decoder_vocab_size=settings["vocab_size"],
        static_position_embeddings=True,
        normalize_before=False,
        normalize_embedding=False,
        add_final_layer_norm=False,
    )
    return {
        "vocab_size": settings["vocab_size"],
        "max_length": settings["max_position_embeddings"],
        "encoder_layers": settings["encoder_layers"],
        "decoder_layers": settings["decoder_layers"],
        "dim": settings["d_model"],
        "num_heads": settings["encoder_attention_heads"],
        "decoder_num_heads": settings["decoder_attention_heads"],
        "ffn_dim": settings["encoder_ffn_dim"],
        "decoder_ffn_dim": settings["decoder_ffn_dim"],
        "activation": settings.get("activation_function", "gelu"),
        "norm_first": False,
        "positions": "sinusoidal_split",
        "scale_embedding": settings.get("scale_embedding", False),
        "tie_output": settings.get("tie_word_embeddings", True),
        "output_bias": True,
        "dropout": settings.get("dropout", 0.1),
        "attention_dropout": settings.get("attention_dropout", 0.0),
        "ffn_dropout": settings.get("activation_dropout", 0.0),
    }


def _tidy_marian(tensors: Tensors, config: TranslatorConfig) -> TranslatorConfig:
    shared = "model.shared.weight"
    table.drop_copies(tensors, {f"model.{side}.embed_tokens.weight": shared for side in _SIDES})
    for name in (f"model.{side}.embed_positions.weight" for side in _SIDES):
        if name in tensors:
            stored = tensors.pop(name)().astype("float32")
            waves = ka.sinusoids(np.arange(len(stored)), config.dim, interleaved=False)
            if not np.allclose(stored, keras.ops.convert_to_numpy(waves), atol=1e-2):
                raise InputError(f"The checkpoint's {name} is not the sinusoidal table.")
    return _tie_if_same(tensors, shared, config)


def _marian_rows(config: TranslatorConfig) -> Iterator[Row]:
    yield Row("model.shared.weight", "embedding.table")
    yield Row("final_logits_bias", "head.bias")
    if not config.tie_output:
        yield Row("lm_head.weight", "head.embedding.table")
    parts = [("self_attn", "attention"), ("encoder_attn", "cross_attention")]
    for side in _SIDES:
        for index in range(getattr(config, f"{side}_layers")):
            theirs, ours = f"model.{side}.layers.{index}", f"{side}.blocks.{index}"
            for a, b in parts[: 1 + (side == "decoder")]:
                names = "q_proj k_proj v_proj out_proj"
                yield from table.attention(f"{theirs}.{a}", names, f"{ours}.{b}")
                yield from table.layer_norm(f"{theirs}.{a}_layer_norm", f"{ours}.{b}.norm")
            yield from table.dense(f"{theirs}.fc1", f"{ours}.feed_forward.sublayer.up")
            yield from table.dense(f"{theirs}.fc2", f"{ours}.feed_forward.sublayer.down")
            yield from table.layer_norm(f"{theirs}.final_layer_norm", f"{ours}.feed_forward.norm")


def _marian_tokenizer(repository: Repository) -> MarianPieces | None:
    if not any(map(repository.has, MarianPieces.FILES)):
        return None
    settings = repository.json("tokenizer_config.json", {})
    table.require_settings(settings, separate_vocabs=False)
    added = {token["content"]: i for i, token in added_tokens(repository, settings).items()}
    files = {name: repository.path(name).read_bytes() for name in MarianPieces.FILES}
    try:
        return MarianPieces({**files, "added_tokens.json": json.dumps(added).encode()})
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The tokenizer is damaged or cut off: {first_line(error)}") from None


def _tie_if_same(tensors: Tensors, shared: str, config: TranslatorConfig) -> TranslatorConfig:
    """The tensors decide: a config.json may call an output tied that is stored apart."""
    output = tensors.get("lm_head.weight")
    if output is None or not config.tie_output:
        return config
    if not np.array_equal(tensors.setdefault(shared, output)(), output()):
        return config.replace(tie_output=False)
    del tensors["lm_head.weight"]
    return config
