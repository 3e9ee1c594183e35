"""What all zoo models share: settings, a tokenizer, safe saving, and a recipe behind `fit`."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import keras

import keras_attn as ka
from zoo.config import RECIPE, Config
from zoo.errors import InputError
from zoo.files import replacing

_ENDLESS = 1_000_000  # Epochs, when only the minutes count.
_RATE_CALLBACKS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
_TASK_METHODS = ("translate", "classify", "regress", "choose", "tag", "answer", "fill", "embed")


class ZooModel(ka.TokenModel):
    """A model with a `config`, a `tokenizer`, and a default for each argument of `compile`."""

    _CONFIG: ClassVar[type[Config]]
    _CORPORA: ClassVar[tuple[type, ...]]  # The kinds of raw data that `batches` takes.

    def __init__(self, config: Any, tokenizer: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if tokenizer is not None and len(tokenizer) > config.vocab_size:
            raise InputError(
                f"The tokenizer has {len(tokenizer)} tokens, the model only {config.vocab_size}."
            )
        self.config, self._tokenizer = config, tokenizer

    @property
    def tokenizer(self) -> Any:
        """`encode(texts)` gives each text's ids, special ones included; `decode(ids)` one text."""
        if self._tokenizer is None:
            raise InputError(
                "This model has no tokenizer, so it runs on token ids alone. Make it with "
                "`from_corpus`, or load it from a checkpoint that has its tokenizer files."
            )
        return self._tokenizer

    @property
    def tasks(self) -> tuple[str, ...]:
        """The task methods that this model can serve."""
        raise NotImplementedError

    def batches(self, corpus: Any, shuffle: bool = True, batch_size: int | None = None) -> Any:
        raise NotImplementedError

    def _training_batches(self, corpus: Any, shuffle: bool, batch_size: int | None) -> Any:
        return self.batches(corpus, shuffle, batch_size)

    def _recipe(self) -> dict[str, Any]:
        """The default optimizer, loss and metrics."""
        raise NotImplementedError

    def _read_tokenizer(self, files: Mapping[str, bytes]) -> Any:
        raise NotImplementedError

    def _cannot(self, task: str) -> str:
        return f"This model cannot {task}; it can {' and '.join(self.tasks)}."

    def __getattr__(self, name: str) -> Any:
        if name in _TASK_METHODS:
            raise _NoSuchTaskError(self._cannot(name))
        inherited = getattr(super(), "__getattr__", self.__getattribute__)  # PyTorch has one.
        return inherited(name)

    def compile(self, optimizer: Any = None, loss: Any = None, *args: Any, **kwargs: Any) -> None:
        """As in Keras. The recipe supplies the `optimizer`, `loss` and `metrics` not given."""
        recipe = self._recipe()
        if len(args) < 2 and "metrics" not in kwargs:
            kwargs["metrics"] = recipe["metrics"]
        super().compile(optimizer or recipe["optimizer"], loss or recipe["loss"], *args, **kwargs)
        if not self.optimizer.built:  # A file saved before the first step then loads whole.
            self.optimizer.build(self.trainable_variables)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        *,
        minutes: float | None = None,
        **kwargs: Any,
    ) -> Any:
        """As in Keras, but `x` and `validation_data` may be a corpus, and there is a time budget.

        Training ends after `epochs` or `minutes`, whichever comes first; with neither, after one
        epoch. The recipe's learning rate warms up and then falls to 0 over that budget.
        """
        if not self.compiled:
            raise InputError("Call `compile()` before `fit()`. It needs no arguments.")
        if self._is_corpus(x, y):
            if kwargs.get("validation_split"):
                raise InputError("For a corpus, pass the held-out part as `validation_data`.")
            x = self._training_batches(x, kwargs.get("shuffle", True), batch_size)
            kwargs["shuffle"], batch_size = False, None
        if self._is_corpus(validation := kwargs.get("validation_data")):
            rows = kwargs.pop("validation_batch_size", None)
            kwargs["validation_data"] = self.batches(validation, False, rows)

        callbacks = list(kwargs.pop("callbacks", None) or [])
        optimizer: Any = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        schedule = optimizer.name == RECIPE and not any(
            isinstance(callback, (*_RATE_CALLBACKS, ka.TrainingBudget)) for callback in callbacks
        )
        if schedule or minutes is not None:
            callbacks.insert(0, ka.TrainingBudget(minutes, self.config.warmup_steps, schedule))
        if epochs is None:
            epochs = 1 if minutes is None else _ENDLESS
        peak = float(optimizer.learning_rate)
        try:
            return super().fit(x, y, batch_size, epochs, callbacks=callbacks, **kwargs)
        finally:
            if schedule:  # Also after Ctrl-C, or the next `fit` would start from a lower peak.
                optimizer.learning_rate = peak

    def evaluate(
        self, x: Any = None, y: Any = None, batch_size: int | None = None, **kwargs: Any
    ) -> Any:
        """As in Keras, but `x` may be a corpus. For the task's own metric, see `score`."""
        if self._is_corpus(x, y):
            x, batch_size = self.batches(x, False, batch_size), None
        return super().evaluate(x, y, batch_size, **kwargs)

    def _is_corpus(self, x: Any, y: Any = None) -> bool:
        if isinstance(x, self._CORPORA) and y is not None:
            raise InputError(f"A {type(x).__name__} holds its own targets; leave `y` out.")
        if isinstance(x, list | tuple) and any(
            isinstance(y, str) for y in keras.tree.flatten(x[:1])
        ):
            kinds = ", ".join(f"zoo.{kind.__name__}" for kind in self._CORPORA)
            raise InputError(f"Wrap raw data, with its targets, in one of: {kinds}.")
        return isinstance(x, self._CORPORA)

    def save(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        """Writes one `.keras` file. A previous file stays whole until the new one is complete."""
        is_local = isinstance(filepath, str | os.PathLike) and "://" not in str(filepath)
        if not is_local or not str(filepath).endswith(".keras") or not overwrite:
            super().save(filepath, overwrite=overwrite, **kwargs)
            return
        with replacing(filepath) as partial:
            super().save(partial, **kwargs)

    def get_config(self) -> dict[str, Any]:
        base = {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name}
        frozen = [index for index, weight in enumerate(self.weights) if not weight.trainable]
        return {**base, "config": dataclasses.asdict(self.config), "frozen": frozen}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = {**config, "config": cls._CONFIG(**config["config"])}
        frozen = set(arguments.pop("frozen", ()))
        model = cls(**arguments)
        for index, weight in enumerate(model.weights):  # The optimizer's state is for the others.
            weight.trainable = index not in frozen
        return model

    def save_assets(self, dir_path: str) -> None:
        if self._tokenizer is not None:
            for name, content in self._tokenizer.files().items():
                Path(dir_path, name).write_bytes(content)

    def load_assets(self, dir_path: str | None) -> None:
        paths = [path for path in Path(dir_path).iterdir() if path.is_file()] if dir_path else []
        if paths:
            self._tokenizer = self._read_tokenizer({path.name: path.read_bytes() for path in paths})


class _NoSuchTaskError(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr` works."""
