"""Writing a SavedModel, whose graph goes from raw input to the answer."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from zoo.export.savedmodel import answerer, checks, encoder, tagger, translator, vit

# For each task, what makes its signatures, and what compares them with the model.
_TASKS: dict[str, tuple[Callable[..., Any], Callable[..., Iterator[checks.Comparison]]]] = {
    "translate": (translator.signatures, checks.translator),
    "tag": (tagger.signatures, checks.tagger),
    "answer": (answerer.signatures, checks.answerer),
    **dict.fromkeys(("classify", "regress", "embed"), (encoder.signatures, checks.encoder)),
}


def write(model: Any, folder: Path, options: dict[str, Any]) -> Iterator[checks.Comparison]:
    task, root = model.tasks[0], tf.Module()
    make, check = (vit.signatures, checks.vit) if model._HAS_IMAGES else _TASKS[task]
    root.weights = [variable.value for variable in model.weights]
    signatures = make(root, model, **options)
    if labels := getattr(model, "labels", None):
        signatures["labels"] = tf.function(lambda: {"labels": tf.constant(labels)}, [])
    try:
        tf.saved_model.save(root, str(folder), signatures)
    except tf.errors.OpError as error:
        reason = error.message.rpartition("; ")[2]
        raise OSError(f"Cannot write {folder.name}: {reason:.200}") from error
    return check(tf.saved_model.load(str(folder)), model, **options)
