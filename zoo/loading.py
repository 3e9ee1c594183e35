"""`zoo.load`."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from zoo.bert import checkpoint as encoders
from zoo.bert.model import Bert
from zoo.bert.names import FAMILIES
from zoo.checkpoints.repository import HubRepository, Repository
from zoo.checkpoints.table import require_settings, require_unchanged
from zoo.errors import InputError, first_line
from zoo.files import PathLike
from zoo.model import ZooModel
from zoo.translator import checkpoint as translators
from zoo.translator.model import Translator
from zoo.vit import checkpoint as vits
from zoo.vit.model import ViT


def load(
    name: PathLike,
    task: str | None = None,
    labels: Sequence[str] | None = None,
    *,
    revision: str | None = None,
    offline: bool = False,
    dtype: str | None = None,
    **settings: Any,
) -> Any:
    """Loads a `Translator`, `Bert` or `ViT`, with its tokenizer and labels. No code in it is run.

    Args:
        name: A `.keras` file, a checkpoint folder, or a name on the Hugging Face Hub.
        task: The head of an encoder or ViT: "classify", "regress", "choose", "tag", "answer",
            "fill" or "embed". Unless the checkpoint has that very head, it is new and untrained.
        labels: The label names of a new "classify" or "tag" head.
        revision: A branch, tag or commit on the hub.
        offline: Use only the cache, as does HF_HUB_OFFLINE=1.
        dtype: A policy such as "mixed_bfloat16". By default a `.keras` file has its own, and a
            checkpoint Keras's global one.
        **settings: Fields of the model's config to change, such as `max_length`. `dropout` sets
            every layer's dropout rate that is not given itself.

    >>> zoo.load("distilbert/distilbert-base-uncased").fill("A [MASK] barks.")  # doctest: +SKIP
    >>> zoo.load("google-bert/bert-base-uncased", "classify", ["no", "yes"])  # doctest: +SKIP
    """
    model = _load(name, task, labels, revision, offline, settings)
    return model if dtype is None else model._in_dtype(dtype)


def _load(
    name: PathLike,
    task: str | None,
    labels: Sequence[str] | None,
    revision: str | None,
    offline: bool,
    settings: dict[str, Any],
) -> Any:
    path = Path(name)
    is_local = path.exists() or path.suffix == ".keras" or not isinstance(name, str)
    if is_local and revision is not None:
        raise InputError(f"`revision` applies to hub names, but {path} is a path.")
    if is_local and not path.is_dir():
        return _changed(_read_keras_file(path), task, labels, settings)

    repository = Repository(path) if is_local else HubRepository(str(name), revision, offline)
    stored = repository.json("config.json")
    family = encoders.family_of(stored) if isinstance(stored, dict) else None
    supported = [*FAMILIES, *translators.ARCHITECTURES, "vit"]
    if family not in supported:
        raise InputError(f"{name} has model_type {family!r}; supported: {', '.join(supported)}.")
    require_settings(stored, auto_map={}, quantization_config={}, pruned_heads={})
    try:
        if family == "vit":
            return vits.load(repository, task, labels, _spread_dropout(settings, ViT))
        if family in FAMILIES:
            return encoders.load(repository, task, labels, _spread_dropout(settings, Bert))
        _refuse_a_head(task, labels)
        return translators.load(repository, _spread_dropout(settings, Translator))
    except KeyError as error:
        raise InputError(f"The settings of {name} lack {error}.") from error


def _read_keras_file(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.suffix != ".keras":
        raise InputError(f"{path} is not a .keras file. For a checkpoint, name its folder.")
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .keras file. Was it cut off while being copied?")
    try:
        model = keras.saving.load_model(path)
    except (zipfile.BadZipFile, OSError, KeyError, TypeError, ValueError) as error:
        reason = first_line(error)
        raise InputError(f"{path} is damaged, or from a newer release: {reason:.200}") from error
    if not isinstance(model, ZooModel):
        raise InputError(f"{path} is not a zoo model. Open it with `keras.saving.load_model`.")
    return model


def _changed(model: Any, task: str | None, labels: Any, settings: dict[str, Any]) -> Any:
    """A model that differs from the stored one starts without its optimizer's state."""
    if task is None and labels is None and not settings:
        return model
    settings = _spread_dropout(settings, type(model))
    if isinstance(model, Bert | ViT):
        return (encoders if isinstance(model, Bert) else vits).rebuild(
            model, task, labels, settings
        )
    _refuse_a_head(task, labels)
    require_unchanged(model.config, model.config.replace(**settings), *translators.SHAPE)
    changed = Translator(
        model.config.replace(**settings), model._tokenizer, dtype=model.dtype_policy
    )
    if [w.shape for w in changed.weights] != [w.shape for w in model.weights]:
        raise InputError(f"The stored weights do not fit the settings {settings}.")
    changed.set_weights(model.get_weights())
    return changed


def _refuse_a_head(task: str | None, labels: Any) -> None:
    if task not in (None, "translate") or labels is not None:
        raise InputError("This is a translator, so it takes no other `task`, and no `labels`.")


def _spread_dropout(settings: dict[str, Any], model_class: Any) -> dict[str, Any]:
    if "dropout" not in settings:
        return settings
    fields = model_class._CONFIG.__dataclass_fields__.keys() - {"word_dropout"}
    rates = [name for name in fields if name.endswith("_dropout")]
    return {**dict.fromkeys(rates, settings["dropout"]), **settings}
