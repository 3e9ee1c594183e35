"""Writing an encoder as a folder that `transformers` loads."""

from typing import TYPE_CHECKING, Any

from zoo.bert import names
from zoo.bert.config import BertConfig
from zoo.checkpoints import table
from zoo.checkpoints.writing import write_checkpoint
from zoo.errors import InputError
from zoo.files import PathLike
from zoo.labels import label_settings

if TYPE_CHECKING:
    from zoo.bert.model import Bert


def write(model: "Bert", folder: PathLike) -> None:
    config = model.config
    files = {"config.json": _settings(config), **_sentence_files(config)}
    if model._tokenizer is not None:
        settings = {**model.tokenizer.settings, "model_max_length": config.max_length}
        files |= {**model.tokenizer.files(), "tokenizer_config.json": settings}
    prefix = "" if config.task == "embed" else names.FAMILIES[config.family][1]
    write_checkpoint(folder, files, table.extract(model, names.rows(config, prefix)))


def _settings(config: BertConfig) -> dict[str, Any]:
    if config.family == "distilbert" and (config.epsilon != 1e-12 or config.num_segments):
        raise InputError("DistilBERT's config.json has no place for another epsilon, or segments.")
    head = "ForPreTraining" if config.next_sentence else names.HEADS[config.task]
    settings = {
        "model_type": config.family,
        "architectures": [names.FAMILIES[config.family][0] + head],
        **{theirs: getattr(config, ours) for ours, theirs in names.settings(config.family).items()},
    }
    if dropout := names.head_dropout(config.family, config.task):
        settings.setdefault(dropout, config.head_dropout)
    settings |= label_settings(config.labels, config.multi_label)
    if config.task == "regress":
        settings |= {**label_settings(["LABEL_0"], False), "problem_type": "regression"}
    return settings


def _sentence_files(config: BertConfig) -> dict[str, Any]:
    """The files of sentence-transformers, where pooling is more than a plain mean."""
    if config.pooling == "mean" and not (config.normalize or config.lowercase or config.strip):
        return {}
    modules = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]
    flags = {flag: mode == config.pooling for mode, flag in names.POOLING_MODES.items()}
    return {
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (kind, path) in enumerate(modules[: 2 + config.normalize])
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": config.dim, **flags},
        "sentence_bert_config.json": {
            "max_seq_length": config.max_length,
            "do_lower_case": config.lowercase,
        },
    }
