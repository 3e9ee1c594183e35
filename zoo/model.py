"""What all zoo models share: safe saving, and a recipe behind `compile` and `fit`."""

import os
from typing import Any

import keras

import keras_attn as ka
from zoo.errors import InputError
from zoo.files import replacing

# `fit` schedules the rate of the optimizer that has this name, and leaves a user's own alone.
RECIPE = "recipe"

_ENDLESS = 1_000_000  # Epochs, when only the minutes count.
_RATE_CALLBACKS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)


class ZooModel(ka.TokenModel):
    """A model with a `config` dataclass, and a default for each argument of `compile`."""

    config: Any

    def _recipe(self) -> dict[str, Any]:
        """The default optimizer, loss and metrics."""
        raise NotImplementedError

    def _is_corpus(self, data: Any) -> bool:
        """Whether `data` is the raw text that `batches` takes."""
        raise NotImplementedError

    def batches(self, corpus: Any, shuffle: bool = True) -> Any:
        raise NotImplementedError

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
        """As in Keras, but `x` and `validation_data` may be raw text, and there is a time budget.

        Training ends after `epochs` or `minutes`, whichever comes first; with neither, after one
        epoch. The recipe's learning rate warms up and then falls to 0 over that budget.
        """
        if not self.compiled:
            raise InputError("Call `compile()` before `fit()`. It needs no arguments.")
        if self._is_corpus(x):
            _refuse_batching(y=y, batch_size=batch_size)
            x, kwargs["shuffle"] = self.batches(x, shuffle=kwargs.get("shuffle", True)), False
        if self._is_corpus(validation := kwargs.get("validation_data")):
            _refuse_batching(validation_batch_size=kwargs.get("validation_batch_size"))
            kwargs["validation_data"] = self.batches(validation, shuffle=False)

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

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras, but `x` may be raw text."""
        if self._is_corpus(x):
            _refuse_batching(y=args or kwargs.get("y"), batch_size=kwargs.get("batch_size"))
            x = self.batches(x, shuffle=False)
        return super().evaluate(x, *args, **kwargs)

    def save(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        """Writes one `.keras` file. A previous file stays whole until the new one is complete."""
        is_local = isinstance(filepath, str | os.PathLike) and "://" not in str(filepath)
        if not is_local or not str(filepath).endswith(".keras") or not overwrite:
            super().save(filepath, overwrite=overwrite, **kwargs)
            return
        with replacing(filepath) as partial:
            super().save(partial, **kwargs)


def _refuse_batching(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(
                f"`{name}` does not apply to a corpus, which holds its own targets and is batched "
                "by the model's `batch_tokens` setting."
            )
