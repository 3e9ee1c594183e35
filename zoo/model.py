"""What all zoo models share: settings, a tokenizer, safe saving, and a recipe behind `fit`."""

import dataclasses
import os
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import keras

import keras_attn as ka
from zoo import fitting
from zoo.config import RECIPE, Config
from zoo.data.batching import Batches
from zoo.errors import InputError, positive_int
from zoo.files import PathLike, replacing
from zoo.resuming import Checkpoints

_ENDLESS = 1_000_000  # Epochs, when only the minutes count.
_RATE_CALLBACKS = (
    keras.callbacks.LearningRateScheduler,
    keras.callbacks.ReduceLROnPlateau,
    ka.TrainingBudget,
)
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
        """`corpus` as length-sorted (inputs, targets) batches: on TensorFlow, a `tf.data.Dataset`.

        A batch holds up to `config.batch_tokens` tokens, in at most `batch_size` rows. What is left
        out or cut comes with a `DataWarning`.
        """
        return self._batches(corpus, self._layout(shuffle, batch_size), training=False).for_fit()

    def _batches(self, corpus: Any, layout: dict[str, Any], training: bool) -> Batches:
        """With `training`, they are augmented as the recipe has it."""
        raise NotImplementedError

    def _layout(self, shuffle: bool, batch_size: int | None) -> dict[str, Any]:
        """The arguments of `Batches` that follow from those of `fit`."""
        if keras.backend.backend() == "jax" and self.devices.workers > 1:
            raise InputError("JAX trains on a corpus in one process only. Use TensorFlow for more.")
        return {
            "batch_size": None if batch_size is None else positive_int("batch_size", batch_size),
            "seed": random.getrandbits(32) if shuffle else None,
            "fixed_shapes": self.uses_xla,
            "devices": self.devices.count,
        }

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
        with self.devices.scope():
            recipe = self._recipe()
            if len(args) < 2 and "metrics" not in kwargs:
                kwargs["metrics"] = recipe["metrics"]
            optimizer, loss = optimizer or recipe["optimizer"], loss or recipe["loss"]
            super().compile(optimizer, loss, *args, **kwargs)
            inner = getattr(self.optimizer, "inner_optimizer", self.optimizer)
            if inner.name == RECIPE and not inner.built:  # A file does not keep this setting.
                decayed = "kernel|table" if self.config.decay_tables else "kernel"
                inner.exclude_from_weight_decay(var_names=[f"^(?!({decayed})$)"])
            if not self.optimizer.built:  # A file saved before the first step then loads whole.
                self.optimizer.build(self.trainable_variables)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        *,
        minutes: float | None = None,
        steps: int | None = None,
        checkpoints: Checkpoints | PathLike | None = None,
        **kwargs: Any,
    ) -> Any:
        """As in Keras, but `x` and `validation_data` may be a corpus, and there is a budget.

        Training ends after `epochs`, `steps` or `minutes`, whichever comes first; with none, after
        one epoch. The recipe's learning rate warms up and then falls to 0 over that budget. With
        `checkpoints`, a folder or a `Checkpoints`, the same call goes on where one was cut off.
        """
        if not self.compiled:
            raise InputError("Call `compile()` before `fit()`. It needs no arguments.")
        is_corpus, callbacks = self._is_corpus(x, y), list(kwargs.pop("callbacks", None) or [])
        if checkpoints is not None:
            fitting.require_resumable(self, is_corpus, kwargs)
        if self._is_corpus(validation := kwargs.get("validation_data")):
            layout = self._layout(False, kwargs.pop("validation_batch_size", None))
            kwargs["validation_data"] = self._batches(validation, layout, False).for_fit()

        optimizer: Any = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        peak, schedule = (
            float(keras.ops.convert_to_numpy(optimizer.learning_rate)),
            optimizer.name == RECIPE,
        )
        schedule = schedule and not any(isinstance(each, _RATE_CALLBACKS) for each in callbacks)
        if schedule or any(given is not None for given in (minutes, steps, checkpoints)):
            budget = ka.TrainingBudget(minutes, self.config.warmup_steps, schedule, steps)
            callbacks.insert(0, budget)
        limits = {"epochs": epochs, "steps": steps, "minutes": minutes}
        if epochs is None:
            epochs = 1 if minutes is None and steps is None else _ENDLESS
        if is_corpus:
            x, epochs = fitting.lead(
                self, x, batch_size, epochs, limits, checkpoints, callbacks, kwargs
            )
            batch_size = None
        if epochs == _ENDLESS:
            callbacks.append(fitting.EpochsWithoutEnd())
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
            x, batch_size = self._batches(x, self._layout(False, batch_size), False).for_fit(), None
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

    def export(
        self, filepath: Any, format: str = "tf_saved_model", *args: Any, **kwargs: Any
    ) -> Any:
        """Writes the model for serving, checks what was written, and only then puts it in place.

        Args:
            filepath: A new folder for "savedmodel"; else a file that ends in .onnx or .tflite.
            format: "savedmodel" goes from text or encoded images to the answer. "onnx" and
                "litert" go from an encoder's or a ViT's input to its logits. Any other format,
                and any call with an `input_signature`, is Keras's own export.
            **kwargs: For a translator, `prefix`, `beam_size`, `length_penalty` and `max_length`,
                as in `translate`.

        Returns:
            The largest difference between the export's numbers and the model's, in the check.
        """
        if format not in ("savedmodel", "onnx", "litert") or args or "input_signature" in kwargs:
            return super().export(filepath, format, *args, **kwargs)
        if keras.backend.backend() != "tensorflow":
            raise InputError(
                "Export goes through TensorFlow. Save the model, and run `keras-attn export` on it."
            )
        from zoo.export.writing import write

        kwargs.pop("verbose", None)  # It prints nothing either way.
        return write(self._in_dtype("float32"), Path(filepath), format, kwargs)

    def _in_dtype(self, dtype: Any) -> Self:
        """This model if it computes in `dtype`, and else an uncompiled copy that does."""
        if (name := keras.dtype_policies.get(dtype).name) == self.dtype_policy.name:
            return self
        copy = self.from_config({**self.get_config(), "dtype": name})
        copy._tokenizer = self._tokenizer
        copy.set_weights(self.get_weights())
        return copy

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
