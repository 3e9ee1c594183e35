"""How a zoo model goes into a `.keras` or `.weights.h5` file, and comes back."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import json
import os
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import h5py
import keras
import numpy as np

import keras_attn as ka
from zoo.configs.base import Config
from zoo.errors import InputError
from zoo.files import FORMAT, is_model_file, replacing, require_known_format, require_replaceable
from zoo.processors import tokenizers
from zoo.training.runs import first_values

_WEIGHTS = (".weights.h5", ".weights.json")  # The second is an index of shards.
_SOURCE = "source"  # The folder of `_source_files` among the assets.
_MEANING = "zoo:meaning"  # In the weights file, beside the model's own variables.


class StoredModel(ka.TokenModel):
    """A model that a `config` and a tokenizer describe."""

    _CONFIG: ClassVar[type[Config]]
    _blueprint: ka.Blueprint
    _initial: frozenset[bytes]  # Tells the weights that still are what their initializers drew.
    trainable: bool

    def __init__(self, config: Any, tokenizer: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # bart-large-cnn has no row for <mask>, the last token of its tokenizer.
        beyond = set() if tokenizer is None else {*range(config.vocab_size, len(tokenizer))}
        if beyond - {getattr(tokenizer, "mask_id", None)}:
            raise InputError(
                f"The tokenizer has {len(tokenizer)} tokens, the model only {config.vocab_size}."
            )
        self.config, self._tokenizer = config, tokenizer
        # The settings files of the checkpoint that it came from, by their paths in that folder.
        self._source_files: Mapping[str, bytes] = {}
        self._base: Mapping[str, Any] = {}  # What its LoRA adapts.
        self._run_name = ""  # Names the run of `fit` whose weights it holds.
        self._optimized: Any = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if (make := vars(cls).get("__init__")) is None:
            return

        @functools.wraps(make)
        def make_and_record(self: Self, *args: Any, **kwargs: Any) -> None:
            make(self, *args, **kwargs)
            self._blueprint = ka.Blueprint(self)
            self._gather()
            self._initial = frozenset(map(first_values, self.weights))

        # Keras reads the arguments' names in two ways, of which only one follows `wraps`.
        make_and_record.__signature__ = inspect.signature(make)  # type: ignore[attr-defined]
        cls.__init__ = make_and_record  # type: ignore[method-assign]

    def save(self, filepath: Any, overwrite: bool | None = None, **kwargs: Any) -> None:
        """Writes one `.keras` file at `filepath`. A previous one stays until the new is complete.

        A file that is not a zoo model is replaced only with `overwrite=True`.

        >>> model.save("model.keras")  # doctest: +SKIP
        """
        with _carefully(filepath, overwrite, is_model_file, ".keras") as path:
            super().save(path, overwrite=overwrite is not False, **kwargs)

    def save_weights(
        self, filepath: Any, overwrite: bool | None = None, max_shard_size: float | None = None
    ) -> None:
        """As in Keras, with the care of `save` for a previous file."""
        with _carefully(filepath, overwrite, _is_weights_file, *_WEIGHTS) as path:
            super().save_weights(path, overwrite is not False, max_shard_size)

    def load_weights(self, filepath: Any, skip_mismatch: bool = False, **kwargs: Any) -> None:
        """As in Keras, but weights for other labels or another vocabulary are an error.

        With `skip_mismatch`, a head or an embedding of another size is skipped instead.
        """
        theirs, ours = self._stored_meaning(filepath), self._meaning()
        require_known_format(theirs.get("format_version", 1), filepath)
        for name, size in (("labels", "label count"), ("vocabulary", "vocab_size")):
            is_skipped = skip_mismatch and theirs.get(size) != ours[size]
            if ours[name] and theirs.get(name) not in (None, [], ours[name]) and not is_skipped:
                other = f"the labels {theirs[name]!r:.80}, not {ours[name]!r:.80}"
                other = other if name == "labels" else "another vocabulary"
                raise InputError(
                    f"The weights in {filepath} are for {other}. Open the whole model with "
                    "`zoo.load`, or make this one as that one was made."
                )
        super().load_weights(filepath, skip_mismatch, **kwargs)
        has_fitted = theirs.get("thresholds") and theirs["labels"] == ours["labels"]
        if has_fitted and self.config.multi_label and self.config.fit_thresholds:
            self.config = self.config.replace(thresholds=theirs["thresholds"])

    def set_weights(self, weights: Any) -> None:
        super().set_weights(weights)
        self._run_name = ""

    def _meaning(self) -> dict[str, Any]:
        return _meaning(vars(self.config), self._tokenizer) | {"format_version": FORMAT}

    def _stored_meaning(self, path: Any) -> dict[str, Any]:
        if _is_local(path, ".weights.h5"):
            with h5py.File(path) as file:
                stored = file.get(f"vars/{_MEANING}")
                return {} if stored is None else dict(json.loads(stored[()].tobytes()))
        if not _is_local(path, ".keras") or not is_model_file(Path(path)):
            return {}
        with zipfile.ZipFile(path) as archive:
            stored = json.loads(archive.read("config.json"))["config"]
            require_known_format(stored.get("format_version", 1), path)
            names = (name for name in archive.namelist() if re.fullmatch("assets/[^/]+", name))
            files = {Path(name).name: archive.read(name) for name in names}
        tokenizer = tokenizers.from_files(files) if files and self._tokenizer else None
        return _meaning(stored["config"], tokenizer)

    def _in_dtype(self, dtype: Any) -> Self:
        """This model if it computes in `dtype`, and else an uncompiled copy that does."""
        name = keras.dtype_policies.get(dtype).name
        return self if name == self.dtype_policy.name else self._copy(name)

    def _copy(self, dtype: str) -> Self:
        copy = self.from_config({**self.get_config(), "dtype": dtype})
        copy._tokenizer, copy._source_files = self._tokenizer, self._source_files
        copy._initial = self._initial
        copy.set_weights(self.get_weights())
        return copy

    def _require_as_configured(self) -> None:
        """For formats that hold only a config and float weights. LoRA can be merged into those."""
        for path, changed in self._blueprint.changes()["parts"].items():
            for name in sorted(changed.keys() - {"trainable", "lora", "dtype_policy"}):
                change = "is quantised" if name == "quantize" else f"has a `{name}` of its own"
                raise InputError(
                    f"The layer {path} {change}, which this format cannot hold. Use `save`."
                )

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT,
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "config": dataclasses.asdict(self.config),
            **self._blueprint.changes(),
            **({"base": json.dumps(dict(self._base))} if self._base else {}),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = dict(config)
        require_known_format(arguments.pop("format_version", 1), "This model's file")
        changes = {key: arguments.pop(key) for key in config.keys() & {"parts", "frozen"}}
        base = json.loads(arguments.pop("base", "{}"))
        model = cls(cls._CONFIG(**arguments.pop("config")), **arguments)
        model._base = base
        model._blueprint.apply(changes)
        return model

    def compile(self, *args: Any, **kwargs: Any) -> None:
        super().compile(*args, **kwargs)
        self._optimized = frozenset(map(id, self.trainable_weights))

    def get_compile_config(self) -> dict[str, Any]:
        """Adds the weights that the optimizer has state for, as some may be frozen by now."""
        if not (config := super().get_compile_config()):
            return {}
        places = [i for i, weight in enumerate(self.weights) if id(weight) in self._optimized]
        is_whole = len(places) == len(self._optimized)  # Quantising replaces weights.
        return {**config, "optimized": places} if is_whole else {}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        arguments, weights = dict(config), self.weights
        flags, is_frozen = [weight.trainable for weight in weights], not self.trainable
        optimized = set(arguments.pop("optimized", (i for i, flag in enumerate(flags) if flag)))
        if is_frozen:  # It would have no `trainable_variables`, whatever their own flags.
            self.trainable = True
        for index, weight in enumerate(weights):
            weight.trainable = index in optimized
        super().compile_from_config(arguments)
        if is_frozen:
            self.trainable = False
        for weight, flag in zip(weights, flags, strict=True):
            weight.trainable = flag

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store[_MEANING] = np.frombuffer(json.dumps(self._meaning()).encode(), "uint8")
        self._blueprint.save_lora(store)

    def load_own_variables(self, store: Any) -> None:
        keys, self._run_name = set(store.keys()), ""
        super().load_own_variables({key: store[key] for key in keys if key.isdigit()})
        self._blueprint.load_lora(store)

    def save_assets(self, dir_path: str) -> None:
        files = {} if self._tokenizer is None else self._tokenizer.files()
        sources = {f"{_SOURCE}/{name}": content for name, content in self._source_files.items()}
        for name, content in {**files, **sources}.items():
            Path(dir_path, name).parent.mkdir(parents=True, exist_ok=True)
            Path(dir_path, name).write_bytes(content)

    def load_assets(self, dir_path: str | None) -> None:
        if dir_path is not None:
            self._source_files = _read_files(Path(dir_path, _SOURCE), "**/*")
            if files := _read_files(Path(dir_path), "*"):
                self._tokenizer = tokenizers.from_files(files)


def _meaning(config: Mapping[str, Any], tokenizer: Any) -> dict[str, Any]:
    """What the rows of the embedding and the outputs of the head stand for."""
    pieces = tokenizer and json.dumps(tokenizer.pieces(range(len(tokenizer))))
    return {
        "labels": list(config.get("labels", ())),
        "thresholds": list(config.get("thresholds", ())),
        "label count": len(config.get("labels", ())),
        "vocabulary": pieces and hashlib.sha256(pieces.encode()).hexdigest(),
        "vocab_size": config.get("vocab_size"),
    }


def _carefully(
    path: Any, overwrite: bool | None, is_ours: Callable[[Path], bool], *suffixes: str
) -> contextlib.AbstractContextManager[Any]:
    """Where Keras is to write. Remote files, wrong names and asking the user are left to it."""
    if not _is_local(path, *suffixes) or overwrite is False:
        return contextlib.nullcontext(path)
    if not overwrite:
        require_replaceable(path, is_ours)
    return replacing(path)


def _is_local(path: Any, *suffixes: str) -> bool:
    is_path = isinstance(path, str | os.PathLike)
    return is_path and "://" not in str(path) and str(path).endswith(suffixes)


def _is_weights_file(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return path.suffix == ".json"
    with h5py.File(path) as file:
        name = file["vars"].attrs.get("name", "") if "vars" in file else ""
        is_of_format_1 = re.fullmatch(r"(bert|translator|vi_t)[_\d]*", name)
        return f"vars/{_MEANING}" in file or bool(is_of_format_1)


def _read_files(folder: Path, pattern: str) -> dict[str, bytes]:
    paths = (path for path in folder.glob(pattern) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
