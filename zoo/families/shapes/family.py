"""What a family declares, and the reading and writing that follow from it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from zoo.checkpoints import table
from zoo.checkpoints.repository import Repository
from zoo.checkpoints.settings import Files, Settings, given, read_files, require
from zoo.checkpoints.table import Row
from zoo.checkpoints.tensors import Tensors, read_tensors
from zoo.checkpoints.tokenizers import TokenizerClass
from zoo.checkpoints.writing import write_checkpoint
from zoo.configs.base import Config
from zoo.errors import InputError
from zoo.files import PathLike

C = TypeVar("C", bound=Config)

CONFIG = "config.json"
_HEAD_SETTINGS = (
    "_num_labels",
    "finetuning_task",
    "id2label",
    "label2id",
    "num_labels",
    "problem_type",
    "sbert_ce_default_activation_function",
    "sentence_transformers",
    "thresholds",
)


class Family(Generic[C]):
    """How the checkpoints of one `model_type` map to a config of ours and to its model's weights.

    Attributes:
        name: The `model_type`.
        published: The checkpoints that the benchmarks compare with `transformers`.
        config_class: The shape of model.
        architectures: The task of each of their model classes. The first is the default.
        prefix: What comes before the backbone's tensors in a checkpoint with a head.
        names: Their name in config.json for each field of ours.
        defaults: Our fields where config.json is silent.
        parts: The fields that have one value in this family.
        required: Their settings of which we support one value.
        side_files: The JSON files that are read beside config.json, and written back.
        module_names: Substitutions from a layer's name in a file to that in `transformers` 5, where
            they differ. An adapter has the second.
        tokenizer: Its class, where the checkpoint names none.
    """

    name: str
    published: tuple[str, ...] = ()
    config_class: type[C]
    architectures: Mapping[str, str]
    prefix = ""
    names: Mapping[str, str]
    defaults: Mapping[str, Any] = {}
    parts: Mapping[str, Any] = {}
    required: Mapping[str, Any] = {}
    side_files: tuple[str, ...] = ()
    module_names: tuple[tuple[str, str], ...] = ()
    tokenizer: TokenizerClass | None = None

    def backbone(self, config: C) -> Iterator[Row]:
        """The table of tensors, without `prefix`."""
        raise NotImplementedError

    def head(self, config: C) -> Iterator[Row]:
        """The rest of the table."""
        raise NotImplementedError

    def fields(self, settings: Settings, task: str) -> Settings:
        """Our fields, from config.json."""
        named = {ours: settings[name] for ours, name in self.names.items() if name in settings}
        return {"family": self.name, **self.defaults, **named, **self.parts}

    def settings(self, config: C) -> Settings:
        """For config.json: the inverse of `fields`."""
        named = {name: getattr(config, ours) for ours, name in self.names.items()}
        return {"model_type": self.name, "architectures": [self.architecture(config)], **named}

    def configure(self, fields: Settings, files: Files) -> C:
        """The config, from those fields and the side files."""
        raise NotImplementedError

    def update(self, files: Files, config: C) -> None:
        """Rewrites the side files that do not say what `config` does."""
        raise NotImplementedError

    def tidy(self, tensors: Tensors, config: C, files: Files) -> C:
        """Removes what is stored twice or is no weight, and finds the optional parts."""
        return config

    def recognises(self, settings: Settings) -> bool:
        """Whether a config.json without a `model_type` is of this family."""
        return _architecture(settings) in self.architectures

    def architecture(self, config: C) -> str:
        task = _head(config.task)
        return next(name for name in self.architectures if self.architectures[name] == task)

    def rows(self, config: C, prefix: str = "") -> list[Row]:
        return [*table.within(prefix, "", self.backbone(config)), *self.head(config)]

    def read_files(self, repository: Repository, task: str | None) -> Files:
        return read_files(repository, CONFIG, *self.side_files)

    def check(self, files: Files, changes: Settings) -> Settings:
        """Refuses the settings that we cannot honour. Returns the `changes` that are fields."""
        require(
            CONFIG,
            files[CONFIG],
            auto_map={},
            quantization_config={},
            pruned_heads={},
            transformers_weights="model.safetensors",
            function_to_apply="default",
            **self.required,
        )
        return changes

    def serves(self, files: Files, task: str | None) -> bool:
        """False if the checkpoint has a head that is of no use for `task`, and is left out."""
        stored = _architecture(files[CONFIG])
        return None in (task, stored) or self.architectures.get(stored) in ("embed", _head(task))

    def read_config(self, files: Files, task: str | None) -> C:
        stored = _architecture(files[CONFIG]) if self.serves(files, task) else None
        stored = stored or next(iter(self.architectures))
        if stored not in self.architectures:
            raise InputError(
                f"{stored} is not supported; these are: {', '.join(self.architectures)}. To leave "
                "its head out, give a `task`."
            )
        return self.configure(self.fields(given(files[CONFIG]), self.architectures[stored]), files)

    def read_tensors(self, repository: Repository, config: C) -> Tensors:
        return {name.removeprefix(self.prefix): x for name, x in read_tensors(repository).items()}

    def headless(self, tensors: Tensors, config: C) -> Tensors:
        """The tensors under the backbone's top-level names."""
        roots = {name.partition(".")[0] for row in self.backbone(config) for name in row.names}
        return {name: x for name, x in tensors.items() if name.partition(".")[0] in roots}

    def without_head(self, files: Files, task: str) -> Files:
        """The files without what no longer holds, now that the model is for `task`."""
        kept = {name: value for name, value in files[CONFIG].items() if name not in _HEAD_SETTINGS}
        return {**files, CONFIG: kept}

    def extract(self, model: Any, prefix: str) -> Tensors:
        return table.extract(model, self.rows(model.config, prefix))

    def write(self, model: Any, folder: PathLike) -> None:
        """Writes a checkpoint. What the model's source said and we do not know is kept."""
        model._require_as_configured()
        config, tokenizer = model.config, model._tokenizer
        for name, value in self.parts.items():
            if getattr(config, name) != value:
                raise InputError(
                    f"A {self.name} checkpoint always has {name}={value!r}. Use `save`."
                )
        files = {name: json.loads(content) for name, content in model._source_files.items()}
        for name, content in ({} if tokenizer is None else tokenizer.files()).items():
            files[name] = json.loads(content) if name.endswith("_config.json") else content
        source = files.get(CONFIG, {})
        if source.get("problem_type") == "multi_label_classification":  # It is a field of ours.
            del source["problem_type"]
            source.pop("thresholds", None)
        files[CONFIG] = {**source, **self.settings(config)}
        self.update(files, config)
        tensors = self.extract(model, "" if config.task == "embed" else self.prefix)
        write_checkpoint(folder, files, tensors)


def _architecture(settings: Settings) -> Any:
    return (settings.get("architectures") or [None])[0]


def _head(task: str | None) -> str | None:
    """To them, a regression head is a classifier with one label."""
    return "classify" if task == "regress" else task
