"""Checkpoints of a training run: `.keras` files that also say how far the run had come."""

import json
import os
import re
import shutil
import tempfile
import time
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from zoo.errors import InputError, first_line, positive_int, report
from zoo.files import PathLike

_STATE, _FORMAT = "assets/training/state.json", 1  # Keras allows more files only under assets.
_NAME = re.compile(r"step-(\d+)\.keras")
_KEPT = 2
_SECONDS_BETWEEN = 60
_WORK_PER_SAVE = 20  # Training takes at least this many times as long as saving.
_IF_NOT_STORED = {"decay_tables": False}  # Settings that are newer than the format.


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
        self._next_save = 0.0

    @property
    def latest(self) -> Path | None:
        """The newest checkpoint."""
        return next(iter(self._newest_first()), None)

    def last_good(self, failed_step: int) -> Path | None:
        """The newest checkpoint but for one that holds the very weights on which a step failed."""
        suspect = self._path(failed_step - 1)
        return next((path for path in self._newest_first() if path != suspect), None)

    def clear(self) -> None:
        """Removes the checkpoints, and their folder if it holds nothing else."""
        shutil.rmtree(self._partial, ignore_errors=True)
        for path in [*self.folder.glob("step-*.damaged"), *reversed(self._newest_first())]:
            path.unlink()
        if self.folder.is_dir() and not self.folder.is_symlink() and not any(self.folder.iterdir()):
            self.folder.rmdir()

    @property
    def _partial(self) -> Path:
        return self.folder / ".partial"

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:09}.keras"

    def _newest_first(self) -> list[Path]:
        found = ((_NAME.fullmatch(path.name), path) for path in self.folder.glob("step-*"))
        return [path for _, path in sorted(((int(n[1]), p) for n, p in found if n), reverse=True)]

    def _whats_left(self, failed_step: int = 0) -> str:
        good = self.last_good(failed_step)
        return f"The last good checkpoint is {good}." if good else "There is no good checkpoint."

    def _is_due(self, step: int) -> bool:
        if self.every_steps is None:
            return time.monotonic() >= self._next_save
        return step % self.every_steps == 0

    def _save(self, model: keras.Model, state: dict[str, Any]) -> None:
        start, path = time.monotonic(), self._path(state["step"])
        variables = (*model.weights, *model.optimizer.variables)
        if not all(np.isfinite(variable.numpy()).all() for variable in variables):
            raise FloatingPointError(
                f"The weights are not finite at step {state['step']:,}. {self._whats_left()} "
                "Try a lower `learning_rate`."
            )
        try:
            self._partial.mkdir(parents=True, exist_ok=True)
            model.save(partial := self._partial / path.name)
            with partial.open("r+b") as file:
                with zipfile.ZipFile(file, "a") as archive:
                    archive.writestr(_STATE, json.dumps({"format": _FORMAT, **state}))
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            raise OSError(
                f"Cannot write {path}: {error.strerror or first_line(error)}. {self._whats_left()} "
                "Make room, and run the same again to go on."
            ) from error
        finally:
            shutil.rmtree(self._partial, ignore_errors=True)
        for old in self._newest_first()[_KEPT:]:
            old.unlink()
        now = time.monotonic()
        self._next_save = now + max(_SECONDS_BETWEEN, _WORK_PER_SAVE * (now - start))

    def _restore(self, model: Any, run: dict[str, Any]) -> dict[str, Any] | None:
        """Loads the newest good checkpoint on every worker, and returns its state."""
        devices, found = model.devices, {}
        if devices.is_chief:
            try:
                found = self._choose(run)
            except InputError as error:
                found = {"refusal": str(error)}
        found = json.loads(devices.from_chief(json.dumps(found).encode()))
        if "refusal" in found:
            raise InputError(found["refusal"])
        self.resumed_step, self.resumed_seconds = found.get("step", 0), found.get("seconds", 0.0)
        self._next_save = time.monotonic() + _SECONDS_BETWEEN
        if not found:
            return None
        if devices.workers == 1:
            model.load_weights(found["path"])
            return found
        with tempfile.TemporaryDirectory() as folder:  # The workers need share no disk.
            content = Path(found["path"]).read_bytes() if devices.is_chief else b""
            (copy := Path(folder, "checkpoint.keras")).write_bytes(devices.from_chief(content))
            model.load_weights(copy)
        return found

    def _choose(self, run: dict[str, Any]) -> dict[str, Any]:
        try:
            shutil.rmtree(self._partial, ignore_errors=True)
            self._partial.mkdir(parents=True)
            self._partial.rmdir()
        except OSError as error:
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}.") from error
        damaged: list[Path] = []
        for path in self._newest_first():
            if (state := _read_state(path)) is None:
                damaged.append(path)
                continue
            _require_same_run(path, state, run)
            for bad in damaged:
                bad.replace(bad.with_suffix(".damaged"))
                report(f"The checkpoint {bad} is damaged, so training goes on from {path}.")
            return {**state, "path": str(path)}
        if damaged:
            raise InputError(
                f"The checkpoint {damaged[0]} is damaged, and there is no good one before it. "
                f"To start anew, remove {self.folder}."
            )
        return {}


def _read_state(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            return None if archive.testzip() else json.loads(archive.read(_STATE))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, OSError):
        return None


def _require_same_run(path: Path, state: dict[str, Any], run: dict[str, Any]) -> None:
    if state["format"] != _FORMAT:
        raise InputError(f"The checkpoint {path} is from a newer release. Upgrade keras-attn.")
    then, now = _IF_NOT_STORED | state["run"], json.loads(json.dumps(run))
    if changed := [name for name in then if then[name] != now.get(name)]:
        name = changed[0]
        change = f"`{name}` was {then[name]!r:.80} and is now {now.get(name)!r:.80}"
        change = "the training data has changed" if name == "data" else change
        raise InputError(
            f"Cannot go on from {path}: {change}. Change it back; or to start anew, choose "
            f"another folder of `checkpoints`, or remove {path.parent}."
        )
