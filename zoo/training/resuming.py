"""Checkpoints of a training run: `.keras` files that also say how far the run had come."""

import json
import math
import shutil
import tempfile
import time
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_attn as ka
from zoo.errors import ForeignFileError, InputError, first_line, positive_int, report
from zoo.files import ASIDE, FORMAT, PathLike, replacing, require_known_format
from zoo.training import runs
from zoo.training.averaging import Average
from zoo.training.batching import Batches
from zoo.training.losses import SpanLoss
from zoo.training.monitors import Watchers
from zoo.training.optimizers import learning_rate

_STATE = "assets/training/state.json"  # Keras allows more files only under assets.
_AVERAGE, _WATCHERS = "assets/training/average.npz", "assets/training/watchers.npz"
_DIGITS = "[0-9]" * 9
_KEPT = 2
_SECONDS_BETWEEN = 60
_WORK_PER_SAVE = 20  # Training takes at least this many times as long as saving.
_STEPS_BETWEEN_ASKING = 10  # Several workers ask the chief's clock this often.
_DIVERGED = 1e4  # As a cross-entropy; guessing costs about 10.


class Checkpoints:
    """A folder in which `fit` saves its progress, and from which the same `fit` goes on.

    The newest two are kept. Each is a whole model, which `zoo.load` opens.

    Args:
        folder: It is made if need be. Of several workers, only the chief reads and writes it.
        every_steps: By default, a checkpoint is written each minute, or less often if that would
            take over a twentieth of the time.
        notes: Any further settings that must be the same on resuming, as JSON values.

    Attributes:
        resumed_step, resumed_seconds: From where the last `fit` went on; 0 if it started anew.

    >>> model.fit(corpus, steps=5000, checkpoints=zoo.Checkpoints("run/", 500))  # doctest: +SKIP
    """

    def __init__(
        self,
        folder: PathLike,
        every_steps: int | None = None,
        notes: Mapping[str, Any] | None = None,
    ) -> None:
        self.folder, self.notes = Path(folder), dict(notes or {})
        self.resumed_step, self.resumed_seconds = 0, 0.0
        self.every_steps = None if every_steps is None else positive_int("every_steps", every_steps)

    @property
    def latest(self) -> Path | None:
        """The newest checkpoint."""
        return next(iter(self._newest_first()), None)

    def last_good(self, failed_step: int) -> Path | None:
        """The newest checkpoint but for one that holds the very weights on which a step failed."""
        suspect = self._path(failed_step - 1)
        return next((path for path in self._newest_first() if path != suspect), None)

    def clear(self) -> None:
        """Removes the checkpoints, and their folder if it holds nothing else.

        >>> zoo.Checkpoints("run/").clear()  # doctest: +SKIP
        """
        for path in [*reversed(self._inspect()), *self.folder.glob(f"step-{_DIGITS}.damaged")]:
            path.unlink()
        if self.folder.is_dir() and not self.folder.is_symlink() and not any(self.folder.iterdir()):
            self.folder.rmdir()

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:09}.keras"

    def _newest_first(self) -> list[Path]:
        return sorted(self.folder.glob(f"step-{_DIGITS}.keras"), reverse=True)

    def _is_packed(self, default: bool) -> bool:
        """Whether the run that is kept here has packed rows."""
        states = filter(None, map(_read_state, self._newest_first()))
        return next((state["run"].get("packed", False) for state in states), default)

    def _inspect(self) -> dict[Path, Any]:
        """Each checkpoint's state, newest first. What a killed save has left is removed."""
        for aside in self.folder.glob(f"{ASIDE}*"):
            shutil.rmtree(aside)
        return {path: _read_state(path) for path in self._newest_first()}


class Saver(keras.callbacks.Callback):
    """Comes after the other callbacks, so that a checkpoint marks work that is wholly done."""

    accepts_late_logs = True

    def __init__(
        self,
        checkpoints: Checkpoints,
        batches: Batches,
        budgets: Sequence[ka.TrainingBudget],
        average: Average | None,
        watchers: Watchers,
    ) -> None:
        super().__init__()
        self._checkpoints, self._batches, self._budgets = checkpoints, batches, budgets
        self._watchers, self._is_due = watchers, False
        self._parts: dict[str, Average | Watchers] = {_WATCHERS: watchers}
        self._parts |= {} if average is None else {_AVERAGE: average}

    def restore(self, model: Any, run: dict[str, Any]) -> tuple[int, bool]:
        """Goes to the newest good checkpoint, on every worker. Returns (step, is_finished)."""
        self._run, self._devices = run, model.devices
        model._gather()
        self._start = runs.starting_weights(model)
        try:
            state = self._choose(model) if model.devices.is_chief else {}
        except InputError as error:
            state = {"refusal": str(error)}
        state = json.loads(model.devices.from_chief(json.dumps(state).encode()))
        if "refusal" in state:
            raise InputError(state["refusal"])
        if state:
            _load_from_chief(model, Path(state["path"]), self._parts)
            self._batches.seed, self._start = state["seed"], state.get("start", self._start)
        self._peak = learning_rate(model.optimizer)
        if is_finished := state.get("finished", False):
            report(f"{state['path']} is the end of this run, so there is nothing left to train.")
        step, seconds = state.get("step", 0), state.get("seconds", 0.0)
        for budget in self._budgets:
            budget.resume(step, seconds, state.get("paused", 0.0))
        self._checkpoints.resumed_step, self._checkpoints.resumed_seconds = step, seconds
        model._run_name = runs.digest(self._start)
        return step, is_finished

    def on_train_begin(self, logs: Any = None) -> None:
        self._next_save = time.monotonic() + _SECONDS_BETWEEN
        losses = keras.tree.flatten(self.model.loss)
        is_entropy = all(isinstance(loss, ka.TokenCrossentropy | SpanLoss) for loss in losses)
        self._max_loss = _DIVERGED if is_entropy else math.inf

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step, every = self._budgets[0].step, self._checkpoints.every_steps
        self._require_sound(logs)
        self._is_due = step % every == 0 if every else self._is_time(step)
        if self._is_due and step % len(self._batches) and not self._is_finished:
            self._require_sound(self.model._newest(logs))
            self._save()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._require_sound(logs)
        is_last = (
            self._devices.total(self.model.stop_training) or epoch + 1 == self.params["epochs"]
        )
        if self._is_due or is_last:
            self._save()

    @property
    def _is_finished(self) -> bool:
        return self._watchers.have_stopped or any(each.progress >= 1 for each in self._budgets)

    def _is_time(self, step: int) -> bool:
        if self._devices.workers > 1 and step % _STEPS_BETWEEN_ASKING:
            return False
        is_late = self._devices.is_chief and time.monotonic() >= self._next_save
        return bool(self._devices.total(is_late))

    def _require_sound(self, logs: dict[str, float]) -> None:
        if not abs(logs["loss"]) < self._max_loss:
            step = self._budgets[0].step
            raise self._diverged(f"The loss is {logs['loss']:.3g} at step {step:,}", step)

    def _choose(self, model: Any) -> dict[str, Any]:
        """The state to go on from, with its path; empty for a new run."""
        folder = self._checkpoints.folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
        if not (states := self._checkpoints._inspect()):
            return {}
        if not (good := [path for path in states if states[path]]):
            raise InputError(
                f"The checkpoint {max(states)} is damaged, and there is no good one before it. "
                f"To start anew, remove {folder}."
            )
        path, state = good[0], states[good[0]]
        require_known_format(state["format"], path)
        change = runs.difference(state["run"], self._run)
        if change or not runs.is_same_start(model, self._start, [states[each] for each in good]):
            raise InputError(
                f"Cannot go on from {path}: {change or 'the model starts from other weights'}. "
                "Change it back; or to start anew, choose another folder of `checkpoints`, "
                f"or remove {folder}."
            )
        for newer in (each for each in states if each > path):
            newer.replace(newer.with_suffix(".damaged"))
            report(f"The checkpoint {newer} is damaged, so training goes on from {path}.")
        return {**state, "path": str(path)}

    def _save(self) -> None:
        """All workers come here: on JAX, it may take them all to set or read a variable."""
        model, began = self.model, time.monotonic()
        if any(each.schedule for each in self._budgets):  # The next step sets its own rate anyway.
            model.optimizer.learning_rate = self._peak
        model._gather()
        has_failed = True
        try:
            if self._devices.is_chief:
                self._write(model, self._budgets[0])
            has_failed = False
        finally:  # Or the others would wait for the chief in the next step.
            has_failed = bool(self._devices.total(has_failed))
        if has_failed:
            raise OSError("The chief could not write a checkpoint. Its own message says why.")
        now = time.monotonic()
        self._next_save = now + max(_SECONDS_BETWEEN, _WORK_PER_SAVE * (now - began))

    def _write(self, model: Any, budget: ka.TrainingBudget) -> None:
        if not all(np.isfinite(x.numpy()).all() for x in model.weights + model.optimizer.variables):
            raise self._diverged(f"The weights are not finite at step {budget.step:,}")
        state = {
            "format": FORMAT,
            "step": budget.step,
            "seconds": budget.seconds,
            "paused": budget.paused,
            "finished": self._is_finished,
            "seed": self._batches.seed,
            "run": self._run,
            "start": self._start,
            "weights": runs.checksums(model),
        }
        try:
            with replacing(path := self._checkpoints._path(budget.step)) as partial:
                model.save(partial)
                with zipfile.ZipFile(partial, "a") as archive:
                    archive.writestr(_STATE, json.dumps(state))
                    for name, part in self._parts.items():
                        with archive.open(name, "w", force_zip64=True) as file:
                            part.write(file)
        except OSError as error:
            raise OSError(
                f"Cannot write {path}: {error.strerror or first_line(error)}; "
                f"{self._whats_left()}. Make room, and run the same again to go on."
            ) from error
        for old in self._checkpoints._newest_first()[_KEPT:]:
            old.unlink()

    def _diverged(self, sign: str, failed_step: int = 0) -> FloatingPointError:
        left = self._whats_left(failed_step)
        return FloatingPointError(f"{sign}; {left}. Try a lower `learning_rate`.")

    def _whats_left(self, failed_step: int = 0) -> str:
        good = self._checkpoints.last_good(failed_step)
        return f"the last good checkpoint is {good}" if good else "nothing was saved"


def _read_state(path: Path) -> Any:
    """None if the file is damaged. As we remove files of such names, others' are an error."""
    try:
        with zipfile.ZipFile(path) as archive:
            return None if archive.testzip() else json.loads(archive.read(_STATE))
    except KeyError:
        raise ForeignFileError(
            f"{path} is not a checkpoint of `fit`. Choose another folder of `checkpoints`."
        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError):
        return None


def _load_from_chief(model: Any, path: Path, parts: Mapping[str, Average | Watchers]) -> None:
    """The workers need share no disk."""
    with tempfile.TemporaryDirectory() as folder:
        if model.devices.workers > 1:
            content = path.read_bytes() if model.devices.is_chief else b""
            (path := Path(folder, path.name)).write_bytes(model.devices.from_chief(content))
        model.load_weights(path)
        with zipfile.ZipFile(path) as archive:
            for name in parts.keys() & archive.namelist():
                parts[name].read(archive.open(name))
