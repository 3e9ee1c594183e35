"""What leads a `fit` on a corpus: its place in the data, and its checkpoints."""

import dataclasses
import hashlib
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
from PIL import Image

import keras_attn as ka
from zoo.data.batching import Batches
from zoo.errors import InputError, report
from zoo.files import PathLike
from zoo.resuming import Checkpoints


def lead(
    model: Any,
    corpus: Any,
    batch_size: int | None,
    epochs: int,
    limits: dict[str, Any],
    checkpoints: Checkpoints | PathLike | None,
    callbacks: list[Any],
    arguments: dict[str, Any],
) -> tuple[Any, int]:
    """Returns the batches and epochs for Keras, and adds to its `callbacks` and `arguments`."""
    if arguments.get("validation_split"):
        raise InputError("For a corpus, pass the held-out part as `validation_data`.")
    shuffle, arguments["shuffle"] = arguments.get("shuffle", True), False
    layout = model._layout(shuffle, batch_size)
    if shuffle:
        layout["seed"] = int(model.devices.total(layout["seed"] * model.devices.is_chief))
    batches = model._batches(corpus, layout, training=True)
    if arguments.get("steps_per_epoch"):  # Keras's epochs are then not those of the data.
        return batches.for_fit(), epochs
    if limits["steps"] is not None:
        needed = -(-limits["steps"] // len(batches))
        epochs = min(epochs, arguments.get("initial_epoch", 0) + needed)
    callbacks.insert(0, cursor := _Cursor(batches))
    if checkpoints is not None:
        store = checkpoints if isinstance(checkpoints, Checkpoints) else Checkpoints(checkpoints)
        budgets = [each for each in callbacks if isinstance(each, ka.TrainingBudget)]
        callbacks.append(saver := _Saver(store, batches, budgets))
        settings = {**limits, "shuffle": shuffle, "batch_size given": batch_size}
        settings["class_weight"] = repr(arguments.get("class_weight"))
        step, is_finished = saver.restore(model, corpus, settings)
        epoch, cursor.done_before = divmod(step, len(batches))
        arguments["initial_epoch"] = epochs if is_finished else epoch
    return batches.for_fit(), epochs


class EpochsWithoutEnd(keras.callbacks.ProgbarLogger):
    """Prints "Epoch 3" where Keras would print "Epoch 3/1000000"."""

    def set_params(self, params: dict[str, Any]) -> None:
        super().set_params({**params, "epochs": 1})

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self.verbose:
            print(f"Epoch {epoch + 1}")
        super().on_epoch_begin(epoch, logs)


class _Cursor(keras.callbacks.Callback):
    """Ties the batches' order to the epoch's number, however often Keras has looked at them."""

    def __init__(self, batches: Batches) -> None:
        super().__init__()
        self._batches = batches
        self.done_before = 0  # Of the next epoch's batches, in an earlier process.

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._batches.go_to(epoch, self.done_before)
        self.done_before = 0

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if batch >= self._batches.num_batches:
            raise StopIteration  # Keras takes it for the end of the epoch's data.


class _Saver(keras.callbacks.Callback):
    """Comes after the other callbacks, so that a checkpoint marks work that is wholly done."""

    def __init__(
        self, checkpoints: Checkpoints, batches: Batches, budgets: Sequence[ka.TrainingBudget]
    ) -> None:
        super().__init__()
        self._checkpoints, self._batches, self._budgets = checkpoints, batches, budgets
        self._is_due = False

    def restore(self, model: Any, corpus: Any, settings: dict[str, Any]) -> tuple[int, bool]:
        """Returns the steps that were taken before, and whether they are all."""
        optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
        self._peak = float(keras.ops.convert_to_numpy(optimizer.learning_rate))
        self._run = {
            **self._checkpoints.notes,
            **{f"optimizer.{name}": value for name, value in _settings_of(optimizer).items()},
            **dataclasses.asdict(model.config),
            "data": _fingerprint(corpus),
            "vocabulary": _fingerprint(
                model._tokenizer.files().values() if model._tokenizer else ()
            ),
            **settings,
            "loss": [*map(_loss_settings, keras.tree.flatten(model.loss))],
            "frozen weights": model.get_config()["frozen"],
            "precision": model.dtype_policy.name,
            "batches in an epoch": len(self._batches),
        }
        # A changed setting is named before what follows from it.
        self._run = dict(sorted(self._run.items(), key=lambda item: _is_derived(item[0])))
        state = self._checkpoints._restore(model, self._run)
        if state is None:
            return 0, False
        self._batches.seed = state["seed"]
        for budget in self._budgets:
            budget.resume(state["step"], state["seconds"])
        if state["finished"]:
            report(f"{state['path']} is the end of this run, so there is nothing left to train.")
        return state["step"], state["finished"]

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step = self._budgets[0].step
        if not math.isfinite(logs["loss"]):
            raise FloatingPointError(
                f"The loss is {logs['loss']} at step {step:,}. "
                f"{self._checkpoints._whats_left(step)} Try a lower `learning_rate`."
            )
        self._is_due = self._checkpoints._is_due(step)
        if self._is_due and step % len(self._batches) and not self.model.stop_training:
            self._save()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._is_due or self.model.stop_training or epoch + 1 == self.params["epochs"]:
            self._save()

    def _save(self) -> None:
        model, budget = self.model, self._budgets[0]
        if not model.devices.is_chief:
            return
        if any(each.schedule for each in self._budgets):  # The next step sets its own rate anyway.
            model.optimizer.learning_rate = self._peak
        state = {
            "step": budget.step,
            "seconds": budget.seconds,
            "finished": any(each.progress >= 1 for each in self._budgets),
            "seed": self._batches.seed,
            "run": self._run,
        }
        self._checkpoints._save(model, state)


def require_resumable(model: Any, is_corpus: bool, arguments: dict[str, Any]) -> None:
    if not is_corpus:
        raise InputError(
            "`checkpoints` need a corpus, such as `zoo.ParallelText`, whose order can be replayed. "
            "For other data, use `keras.callbacks.BackupAndRestore`."
        )
    used = [name for name in ("steps_per_epoch", "initial_epoch") if arguments.get(name)]
    for name in used + ["steps_per_execution"] * (model.steps_per_execution != 1):
        raise InputError(
            f"`checkpoints` keep the place in the data themselves; leave `{name}` out."
        )


def _is_derived(name: str) -> bool:
    return name.startswith(("optimizer.", "loss", "frozen", "batches in", "split_length", "vocab"))


def _settings_of(optimizer: keras.Optimizer) -> dict[str, Any]:
    settings = {**optimizer.get_config(), "name": type(optimizer).__name__}
    return dict(keras.saving.serialize_keras_object(settings))


def _loss_settings(loss: Any) -> Any:
    if not isinstance(loss, keras.losses.Loss):
        return getattr(loss, "__name__", loss if isinstance(loss, str) else type(loss).__name__)
    plain = {k: v for k, v in loss.get_config().items() if isinstance(v, str | float | int)}
    return {**plain, "name": type(loss).__name__}


def _fingerprint(corpus: Iterable[Any]) -> str:
    """Of the examples in their order. An image file counts by its name and size."""
    digest = hashlib.sha256()
    for example in corpus:
        for part in example if isinstance(example, list | tuple) else [example]:
            if isinstance(part, os.PathLike):
                part = os.path.basename(part), os.path.getsize(part)
            if isinstance(part, np.ndarray | Image.Image):
                part = hashlib.sha256(part.tobytes()).digest()
            digest.update(repr(part).encode())
    return digest.hexdigest()
