"""How each head is trained and scored."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras

import keras_attn as ka
from zoo.bert import answering, pretraining, sequences, tagging
from zoo.bert.config import BertConfig
from zoo.config import recipe_optimizer
from zoo.data.batching import EMPTY
from zoo.data.documents import Documents
from zoo.data.labelled import LabelledTexts, MultipleChoice
from zoo.data.questions import Questions
from zoo.data.tagged import TaggedSentences
from zoo.errors import InputError


class Training(NamedTuple):
    data: type
    batches: Callable[..., Any]
    score: Callable[..., dict[str, float]]


_TEXTS = Training(LabelledTexts, sequences.text_batches, sequences.score_texts)
TRAINING = {
    "embed": _TEXTS,
    "classify": _TEXTS,
    "regress": _TEXTS,
    "choose": Training(MultipleChoice, sequences.choice_batches, sequences.score_choices),
    "tag": Training(TaggedSentences, tagging.batches, tagging.score),
    "answer": Training(Questions, answering.batches, answering.score),
    "fill": Training(Documents, pretraining.batches, pretraining.score),
}


def compile_arguments(config: BertConfig, compute_dtype: str) -> dict[str, Any]:
    optimizer = recipe_optimizer(config, compute_dtype, epsilon=1e-6, global_clipnorm=1.0)
    loss: Any = ka.TokenCrossentropy(pad_id=EMPTY)
    metrics: Any = [ka.TokenAccuracy(EMPTY)]
    if config.task == "embed":
        loss = metrics = None
    elif config.task == "regress" or (config.task == "classify" and len(config.labels) == 1):
        loss, metrics = keras.losses.MeanSquaredError("mean_with_sample_weight"), None
    elif config.task == "answer":
        loss, metrics = answering.SpanLoss("span_loss", "mean_with_sample_weight"), None
    elif config.task == "fill":
        outputs = ("word", "next") if config.next_sentence else ("word",)
        loss = {name: ka.TokenCrossentropy(pad_id=EMPTY) for name in outputs}
        metrics = {name: [ka.TokenAccuracy(EMPTY)] for name in outputs}
    return {"optimizer": optimizer, "loss": loss, "metrics": metrics}


def training_for(config: BertConfig, data: Any) -> Training:
    training = TRAINING[config.task]
    if not isinstance(data, training.data):
        raise InputError(
            f"A model with the task {config.task} takes zoo.{training.data.__name__}, not "
            f"{type(data).__name__}. For another head, give `task` to `zoo.load`."
        )
    return training
