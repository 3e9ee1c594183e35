"""What a zoo model's `fit` adds to Keras's: a budget, a place in the data, and checkpoints."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras

import keras_attn as ka
from zoo.data.splits import Weighted
from zoo.errors import DataWarning, InputError
from zoo.files import PathLike
from zoo.training import arguments, monitors, recipes, runs
from zoo.training.averaging import Average
from zoo.training.batching import Batches
from zoo.training.head_start import HeadStart
from zoo.training.optimizers import RECIPE, learning_rate, unwrapped
from zoo.training.progress import BudgetBar
from zoo.training.resuming import Checkpoints, Saver
from zoo.training.weighting import Weights

_ENDLESS = 1_000_000  # Epochs, when only the minutes count.
_RATE_CALLBACKS = (
    keras.callbacks.LearningRateScheduler,
    keras.callbacks.ReduceLROnPlateau,
    ka.TrainingBudget,
)


class Limits(NamedTuple):
    epochs: int | None
    steps: int | None
    minutes: float | None


@contextlib.contextmanager
def planned(
    model: Any, given: dict[str, Any], limits: Limits, checkpoints: Checkpoints | PathLike | None
) -> Iterator[dict[str, Any]]:
    """Yields the arguments for Keras's `fit`, which runs inside the block."""
    given, held_out = arguments.with_examples(model, given)
    is_corpus = isinstance(given["x"], Weighted)
    if checkpoints is not None:
        _require_resumable(model, is_corpus, given)
    optimizer, callbacks = unwrapped(model.optimizer), given["callbacks"]
    sets_rate = any(isinstance(each, _RATE_CALLBACKS) for each in callbacks)
    config, averages = model.config, model.config.average_last > 1
    schedule = optimizer.name == RECIPE and config.schedule == "linear" and not sets_rate
    has_budget = limits.steps is not None or limits.minutes is not None
    if schedule or has_budget or averages or checkpoints is not None:
        budget = ka.TrainingBudget(limits.minutes, config.warmup_steps, schedule, limits.steps)
        averaging = [Average(budget, config.average_last, config.average_gap)] if averages else []
        callbacks = [budget, *averaging, *callbacks]
    epochs = (_ENDLESS if has_budget else 1) if limits.epochs is None else limits.epochs
    plan = {**given, "callbacks": callbacks, "epochs": epochs}
    if is_corpus:
        _plan_for_corpus(model, plan, limits, checkpoints)
    if has_budget and not any(isinstance(x, keras.callbacks.ProgbarLogger) for x in callbacks):
        callbacks.append(BudgetBar(budget, limits.steps, plan["epochs"] == _ENDLESS))
    peak = learning_rate(optimizer)  # A resumed run's own.
    saving = [each for each in callbacks if isinstance(each, keras.callbacks.ModelCheckpoint)]
    if schedule and saving:
        by_step = any(each.save_freq != "epoch" for each in saving)
        callbacks.insert(callbacks.index(saving[0]), monitors.AtPeakRate(peak, by_step))
    try:
        yield plan
    finally:
        if schedule:  # Also after Ctrl-C, or the next `fit` would start from a lower peak.
            optimizer.learning_rate = peak
    if held_out is not None and monitors.fits_thresholds(model):
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # The batches tell.
            model.fit_thresholds(held_out)


def _plan_for_corpus(
    model: Any, plan: dict[str, Any], limits: Limits, checkpoints: Checkpoints | PathLike | None
) -> None:
    (corpus, by_example), by_class = plan["x"], plan.pop("class_weight", None)
    shuffle, batch_size = plan.get("shuffle", True), plan["batch_size"]
    layout, callbacks = model._loop_layout(shuffle, batch_size), plan["callbacks"]
    layout["weights"] = weights = Weights(by_example, arguments.by_class(model, corpus, by_class))
    store = Checkpoints(checkpoints) if isinstance(checkpoints, str | os.PathLike) else checkpoints
    if store is not None and model.config.packing is None:  # A run goes on as it began.
        is_packed = model.devices.is_chief and store._is_packed(default=layout["packed"])
        layout["packed"] = bool(model.devices.total(is_packed)) and model._takes_packed_rows
    batches = model._batches(corpus, layout, training=True).shared(model.devices)
    if unwrapped(model.optimizer).name == RECIPE:
        if model._takes_head_start:
            callbacks.append(HeadStart(corpus, weights, limits.steps, limits.minutes))
        if model._takes_head_start or model.config.task == "embed":
            _suit_rate(model, len(corpus))
    if not plan.get("steps_per_epoch"):  # With it, Keras's epochs are not those of the data.
        callbacks.insert(0, cursor := _Cursor(batches))
        if limits.steps is not None:
            needed = math.ceil(limits.steps / len(batches))
            plan["epochs"] = min(plan["epochs"], plan.get("initial_epoch", 0) + needed)
    if store is not None:
        settings = {
            **store.notes,
            **limits._asdict(),
            "shuffle": shuffle,
            "batch_size given": batch_size,
            "packed": layout["packed"],
            "class_weight": repr(by_class),
            "sample_weight": by_example is not None and runs.digest(by_example.tolist()),
        }
        budgets = [each for each in callbacks if isinstance(each, ka.TrainingBudget)]
        average = next((each for each in callbacks if isinstance(each, Average)), None)
        watchers = monitors.Watchers(callbacks)
        callbacks += [watchers, saver := Saver(store, batches, budgets, average, watchers)]
        step, is_finished = saver.restore(model, runs.describe(model, corpus, batches, settings))
        epoch, cursor.done_before = divmod(step, len(batches))
        plan["initial_epoch"] = plan["epochs"] if is_finished else epoch
    plan.update(x=batches.for_fit(), batch_size=None, shuffle=False)


def _suit_rate(model: Any, examples: int) -> None:
    """To the number of examples, unless the user has chosen it."""
    usual = recipes.learning_rate(model.config, model._trained)
    is_usual = math.isclose(learning_rate(model.optimizer), usual, rel_tol=1e-6)
    if model.config.learning_rate is None and is_usual:
        rate = recipes.learning_rate(model.config, model._trained, examples)
        unwrapped(model.optimizer).learning_rate = rate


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


def _require_resumable(model: Any, is_corpus: bool, given: dict[str, Any]) -> None:
    if not is_corpus:
        raise InputError(
            "`checkpoints` need a corpus, such as `zoo.ParallelText`, whose order can be replayed. "
            "For other data, use `keras.callbacks.BackupAndRestore`."
        )
    used = [name for name in ("steps_per_epoch", "initial_epoch") if given.get(name)]
    for name in used + ["steps_per_execution"] * (model.steps_per_execution != 1):
        raise InputError(
            f"`checkpoints` keep the place in the data themselves; leave `{name}` out."
        )
