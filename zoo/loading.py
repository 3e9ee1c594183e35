"""`zoo.load`. It imports Keras only for what needs it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zoo.engines import folder
from zoo.errors import importing_keras
from zoo.files import PathLike


def load(
    name: PathLike,
    task: str | None = None,
    labels: Sequence[str] | None = None,
    *,
    revision: str | None = None,
    offline: bool = False,
    dtype: str | None = None,
    lora_rank: int | None = None,
    lora_alpha: float | None = None,
    lora_layers: Sequence[str] | None = None,
    base: PathLike | None = None,
    **settings: Any,
) -> Any:
    """Loads a model, with its tokenizer and labels. No code in it is run.

    The result is a `Bert`, `ViT`, `Translator`, `LanguageModel` or `Transcriber`, or an export with
    the same task methods. With TensorFlow on a CPU, a task method works on two batches at once, and
    needs the memory for both.

    Args:
        name: A `.keras` file, a name on the hub, or the folder of a checkpoint, an adapter or an
            export. An export opens without Keras, and takes only `settings`.
        task: The head of an encoder, BART or ViT: "classify", "regress", "choose", "tag", "answer",
            "fill" or "embed". Unless the checkpoint has that very head, it is new and untrained.
        labels: The label names of a new "classify" or "tag" head.
        revision: A branch, tag or commit on the hub.
        offline: Use only the cache, as does HF_HUB_OFFLINE=1.
        dtype: A policy such as "mixed_bfloat16". By default a `.keras` file has its own, and a
            checkpoint Keras's global one. "bfloat16" keeps weights in half the memory.
        lora_rank: Train only the head, and factors of this rank beside the chosen layers.
        lora_alpha: The factors' product is scaled by `lora_alpha / lora_rank`; by default by 1.
        lora_layers: By default "query", "key", "value" and "merge", which are attention's. The
            feed-forward networks have "up", "down" and perhaps "gate".
        base: For an adapter, the checkpoint that it adapts, in place of the one that it names.
        **settings: Fields of the model's config to change, such as `max_length`, `multi_label`,
            `freeze` or `prefix`. `dropout` sets every layer's rate that is not given itself. An
            export takes those of its task methods, and the number of `threads`.

    >>> zoo.load("distilbert/distilbert-base-uncased").fill("A [MASK] barks.")  # doctest: +SKIP
    >>> zoo.load("google-bert/bert-base-uncased", "classify", ["no", "yes"])  # doctest: +SKIP
    """
    arguments: dict[str, Any] = dict(task=task, labels=labels, revision=revision, dtype=dtype)
    arguments |= dict(
        lora_rank=lora_rank, lora_alpha=lora_alpha, lora_layers=lora_layers, base=base
    )
    given = {key: value for key, value in arguments.items() if value is not None}
    if folder.is_export(name):
        from zoo.engines.opening import open_export

        return open_export(Path(name), **given, **settings)
    with importing_keras():
        from zoo.models.reading import read

    return read(name, settings, offline, **given)
