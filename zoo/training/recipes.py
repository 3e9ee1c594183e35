"""The optimizer, loss and metrics with which each shape of model trains by default."""

import math
from typing import Any, Literal

import keras
import numpy as np

import keras_attn as ka
from zoo.configs.bert import BertConfig
from zoo.configs.language_model import LanguageModelConfig
from zoo.configs.translator import TranslatorConfig
from zoo.configs.vit import ViTConfig
from zoo.data.labelled_images import LabelledImages
from zoo.processors.rows import EMPTY
from zoo.training.losses import EmbeddingLoss, SpanLoss
from zoo.training.optimizers import recipe_optimizer

Trained = Literal["all", "lora", "head"]

# For a model of BERT-base's size. They were chosen on held-out training data.
_RATE, _RATE_FOR_VECTORS, _RATE_FOR_IMAGES, _LORA_FACTOR = 5e-5, 2.5e-5, 2e-5, 8
_HEAD_ALONE_RATE = 1e-3


def learning_rate(config: Any, trained: Trained, examples: float = math.inf) -> float:
    """The config's; or else one that is higher for a narrower or shallower backbone.

    With few `examples`, a high one undoes more of a fitted head, or of an embedding, than it adds.
    """
    if config.learning_rate is not None:
        return float(config.learning_rate)
    if trained == "head":
        return _HEAD_ALONE_RATE
    rate = _RATE_FOR_VECTORS if config.task == "embed" else _RATE
    rate = _RATE_FOR_IMAGES if isinstance(config, ViTConfig) else rate
    smallness = (768 / config.dim) ** 1.5 * (12 / config.depth) ** 0.5
    limit = np.clip(examples / 500, 1, 16) ** 0.5
    return float(rate * min(smallness, limit) * (_LORA_FACTOR if trained == "lora" else 1))


def for_translator(config: TranslatorConfig, compute_dtype: str) -> dict[str, Any]:
    return {
        "optimizer": recipe_optimizer(config, compute_dtype, beta_2=0.98, epsilon=1e-9),
        "loss": ka.TokenCrossentropy(config.label_smoothing, config.pad_id),
        "metrics": [ka.TokenAccuracy(config.pad_id), ka.Perplexity(config.pad_id)],
    }


def for_language_model(config: LanguageModelConfig, compute_dtype: str) -> dict[str, Any]:
    return {
        "optimizer": recipe_optimizer(config, compute_dtype, global_clipnorm=1.0),
        "loss": ka.TokenCrossentropy(pad_id=EMPTY),
        "metrics": [ka.Perplexity(EMPTY)],
    }


def for_vit(config: ViTConfig, compute_dtype: str) -> dict[str, Any]:
    optimizer = recipe_optimizer(config, compute_dtype, global_clipnorm=1.0)
    if config.multi_label or not config.labels:
        loss = _each_label() if config.labels else None
        return {"optimizer": optimizer, "loss": loss, "metrics": None}
    loss = ka.TokenCrossentropy(config.label_smoothing, EMPTY)
    return {"optimizer": optimizer, "loss": loss, "metrics": [ka.TokenAccuracy(EMPTY)]}


def new_vit(data: LabelledImages, size: str, settings: dict[str, Any]) -> ViTConfig:
    """The micro size takes small images as they are, and has about 8 patches to a side."""
    chosen = {"optimizer": "muon", "learning_rate": 1e-3, "stochastic_depth": 0.1, "batch_size": 64}
    if size == "micro":
        own: Any = data.size if data.size and max(data.size) <= 64 else 64
        sides = np.ravel(settings.get("image_size", own))
        patch = settings.get("patch_size", 2 ** max(1, round(np.log2(max(1, max(sides)) / 8))))
        chosen |= {"patch_size": patch, "image_size": -(-sides // patch) * patch}
        chosen |= {"learning_rate": 5e-3, "batch_size": 128, "stochastic_depth": 0.0}
    chosen |= {"labels": data.labels, "multi_label": data.multi_label, "channels": data.channels}
    return ViTConfig.of_size(size, **{**chosen, **settings})


def for_bert(config: BertConfig, compute_dtype: str) -> dict[str, Any]:
    optimizer = recipe_optimizer(config, compute_dtype, epsilon=1e-6, global_clipnorm=1.0)
    loss: Any = ka.TokenCrossentropy(pad_id=EMPTY)
    metrics: Any = [ka.TokenAccuracy(EMPTY)]
    if config.task == "embed":
        loss, metrics = EmbeddingLoss(cosine=config.similarity != "dot" or config.normalize), None
    elif config.task == "classify" and config.multi_label:
        loss, metrics = _each_label(), None
    elif config.task == "regress" or (config.task == "classify" and len(config.labels) == 1):
        loss, metrics = keras.losses.MeanSquaredError("mean_with_sample_weight"), None
    elif config.task == "answer":
        loss, metrics = SpanLoss("span_loss", "mean_with_sample_weight"), None
    elif config.task == "fill":
        outputs = ("word", "next") if config.next_sentence else ("word",)
        loss = {name: ka.TokenCrossentropy(pad_id=EMPTY) for name in outputs}
        metrics = {name: [ka.TokenAccuracy(EMPTY)] for name in outputs}
    return {"optimizer": optimizer, "loss": loss, "metrics": metrics}


def _each_label() -> keras.losses.Loss:
    return keras.losses.BinaryCrossentropy(from_logits=True, reduction="mean_with_sample_weight")
