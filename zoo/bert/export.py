"""Writing an encoder as a folder that `transformers` loads."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.numpy

from zoo.bert import names
from zoo.bert.config import BertConfig
from zoo.checkpoints import table
from zoo.errors import InputError
from zoo.files import PathLike, replacing

if TYPE_CHECKING:
    from zoo.bert.model import Bert


def write(model: "Bert", folder: PathLike) -> None:
    config, folder = model.config, Path(folder)
    files = {"config.json": _settings(config), **_sentence_files(config)}
    contents = {name: json.dumps(value, indent=2).encode() for name, value in files.items()}
    if model._tokenizer is not None:
        contents |= model.tokenizer.files()
        settings = {**model.tokenizer.settings, "model_max_length": config.max_length}
        contents["tokenizer_config.json"] = json.dumps(settings, indent=2).encode()
    _refuse_leftovers(folder, contents)

    prefix = "" if config.task == "embed" else names.FAMILIES[config.family][1]
    tensors = {
        name: read() for name, read in table.extract(model, names.rows(config, prefix)).items()
    }
    contents["model.safetensors"] = safetensors.numpy.save(tensors, {"format": "pt"})
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as partial:
            partial.write_bytes(content)


def _refuse_leftovers(folder: Path, contents: dict[str, bytes]) -> None:
    """Another checkpoint's files would be read as part of this one."""
    others = ("modules.json", "added_tokens.json", "special_tokens_map.json", "tokenizer.json")
    for name in others:
        if name not in contents and (folder / name).exists():
            raise InputError(f"{folder} holds another checkpoint's {name}. Choose a new folder.")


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
    if labels := ("LABEL_0",) if config.task == "regress" else config.labels:
        settings["id2label"] = dict(enumerate(labels))
        settings["label2id"] = {label: index for index, label in enumerate(labels)}
    if config.task == "regress":
        settings["problem_type"] = "regression"
    elif config.multi_label:
        settings["problem_type"] = "multi_label_classification"
    return settings


def _sentence_files(config: BertConfig) -> dict[str, Any]:
    """The files of sentence-transformers, where pooling is more than a plain mean."""
    if (config.pooling, config.normalize, config.lowercase) == ("mean", False, False):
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
