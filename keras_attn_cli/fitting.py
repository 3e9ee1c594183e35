"""Runs `fit` with a progress bar, and keeps the model on Ctrl-C. Import it after the zoo."""

import math
import os
import signal
import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import rich.console
import rich.progress
import typer

import zoo
from keras_attn_cli.console import print_json, say, show_scores
from keras_attn_cli.logs import Logs
from keras_attn_cli.run import Run

_SECONDS_BETWEEN_LINES = 30
_DIVERGED = 1e4  # As a cross-entropy; guessing costs about 10.
_SECONDS_BEFORE_GIVING_UP = 10


class _Monitor(keras.callbacks.Callback):
    """A bar on a terminal, and a line now and then in a log."""

    def __init__(
        self, bar: rich.progress.Progress, budget: dict[str, Any], checkpoints: Any
    ) -> None:
        super().__init__()
        self._bar, self._budget, self._checkpoints = bar, budget, checkpoints
        self._task = bar.add_task("compiling", total=1.0)
        self._last_line = time.monotonic()
        self.steps, self.interrupted = 0, 0.0  # The time of the first Ctrl-C.

    def on_train_begin(self, logs: Any = None) -> None:
        self._start = time.monotonic()
        if self._checkpoints is not None and self._checkpoints.resumed_step:
            self.steps = self._checkpoints.resumed_step
            self._start -= self._checkpoints.resumed_seconds
            say(f"Going on from step {self.steps:,}, as kept in {self._checkpoints.folder}.")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch + 1

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.steps += 1
        if not logs["loss"] < (math.inf if "regress" in self.model.tasks else _DIVERGED):
            latest = self._checkpoints and self._checkpoints.last_good(self.steps)
            left = f"the last good checkpoint is {latest}" if latest else "nothing was saved"
            raise FloatingPointError(
                f"The loss is {logs['loss']:.3g} at step {self.steps}; {left}. "
                "Try a lower `learning_rate`."
            )
        now = time.monotonic()
        total = min(
            self.params["epochs"] * self.params["steps"], self._budget.get("steps", math.inf)
        )
        by_time = (now - self._start) / 60 / self._budget.get("minutes", math.inf)
        done = min(1.0, max(self.steps / total, by_time))
        status = f"epoch {self._epoch}, step {self.steps}, loss {logs['loss']:.3f}"
        self._bar.update(self._task, completed=done, description=status)
        if self._bar.disable and now - self._last_line > _SECONDS_BETWEEN_LINES:
            self._line(f"{done:.0%}: {status}")
        if self.interrupted:
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        is_last = self.model.stop_training or epoch + 1 == self.params["epochs"]
        if is_last or time.monotonic() - self._last_line > 1:
            scores = ", ".join(f"{name} {value:.3f}" for name, value in logs.items())
            self._line(f"epoch {epoch + 1}: {scores}")

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        say(text)


def with_head(
    kind: Any, name: str, task: str, labels: list[str] | None, settings: dict[str, Any]
) -> Any:
    """The checkpoint's own head if it is for this task and these labels, and else a new one."""
    model = zoo.load(name, **settings)
    if not isinstance(model, kind):
        raise ValueError(f"--model must be a {kind.__name__}; {name} is a {type(model).__name__}.")
    if task in model.tasks and (labels is None or set(labels) == set(model.labels)):
        say(f"Going on from the {task} head of {name}.")
        return model
    say(f"Training a new {task} head" + (f" for {len(labels)} labels." if labels else "."))
    del model
    return zoo.load(name, task, labels, **settings)


def train(
    run: Run,
    model: Any,
    corpus: Any,
    validation: Any,
    default_budget: dict[str, Any],
    start: str | None = None,
    score_first: bool = False,
) -> None:
    """Trains from the model that `start` names, saves, and prints the validation scores."""
    scores, is_chief = {}, run.devices.is_chief
    folder = run.checkpoints or Path(f"{run.output}.checkpoints")
    where = "--checkpoints" if run.checkpoints else "--output"
    checkpoints = zoo.Checkpoints(folder, run.checkpoint_every, {"seed": run.seed, "model": start})
    if start is not None and Path(start).resolve().parent == folder.resolve():
        raise ValueError(f"--model is among this run's own checkpoints. Choose another {where}.")
    if run.restart and is_chief:
        checkpoints.clear()
    if validation is not None and score_first and is_chief:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*has not been trained")
            scores["before"] = model.score(validation)
        say(f"Before training: {show_scores(scores['before'])}")
    is_logged = is_chief and (run.csv or run.tensorboard)
    logs = (
        [Logs(run.csv, run.tensorboard, checkpoints, validation is not None)] if is_logged else []
    )
    budget = run.budget(**default_budget)
    steps = fit_and_save(model, corpus, run.output, budget, validation, checkpoints, logs)
    if not is_chief:
        return
    checkpoints.clear()
    if validation is not None:
        scores["validation"] = model.score(validation)
    if run.json:
        print_json({"output": str(run.output), "steps": steps, **scores})
    elif scores:
        print(f"validation {show_scores(scores['validation'])}")


def fit_and_save(
    model: Any,
    corpus: Any,
    output: Path | None,
    budget: dict[str, Any],
    validation: Any = None,
    checkpoints: Any = None,
    callbacks: Sequence[Any] = (),
) -> int:
    """Returns the number of steps. After Ctrl-C it saves, and then ends the command."""
    model.compile()
    screen = rich.console.Console(stderr=True)
    bar = rich.progress.Progress(console=screen, transient=True, disable=not screen.is_terminal)
    monitor = _Monitor(bar, budget, checkpoints)

    def interrupt(number: int, frame: Any) -> None:
        now = time.monotonic()
        if not monitor.steps or now - (monitor.interrupted or now) > _SECONDS_BEFORE_GIVING_UP:
            os.write(2, b"\nStopped, and nothing was saved.\n")
            raise KeyboardInterrupt
        if not monitor.interrupted:  # An impatient second one must not throw the model away.
            os.write(2, b"\nStopping and saving. After 10 seconds, another Ctrl-C gives up.\n")
            monitor.interrupted = now

    handlers = {sign: signal.signal(sign, interrupt) for sign in (signal.SIGINT, signal.SIGTERM)}
    try:
        with bar:
            model.fit(
                corpus,
                **budget,
                validation_data=validation,
                checkpoints=checkpoints,
                callbacks=[monitor, *callbacks],
                verbose=0,
            )
        is_interrupted = model.devices.total(bool(monitor.interrupted))
        if output is not None and model.devices.is_chief:
            _save(model, output)
            stopped = "Interrupted: saved" if is_interrupted else "Saved"
            more = " The same command goes on from there." if is_interrupted and checkpoints else ""
            say(f"{stopped} {output} after {monitor.steps:,} steps.{more}")
    finally:
        for sign, handler in handlers.items():
            signal.signal(sign, handler)
    if is_interrupted:
        raise typer.Exit(130)
    return monitor.steps


def _save(model: Any, output: Path) -> None:
    try:
        model.save(output)
    except OSError as error:
        rescue = Path(tempfile.mkdtemp(prefix="keras-attn-"), output.name)
        model.save(rescue)
        raise OSError(f"Cannot write {output} ({error}). The model is in {rescue}.") from error
