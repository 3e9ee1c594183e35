"""Runs `fit` with a progress bar, and keeps the model on Ctrl-C. Import it after the zoo."""

import math
import os
import signal
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import keras
import rich.console
import rich.progress
import typer

import zoo
from keras_attn_cli.console import print_json, say, show_scores

_SECONDS_BETWEEN_LINES = 30
_DIVERGED = 1e4  # As a cross-entropy; guessing costs about 10.
_SECONDS_BEFORE_GIVING_UP = 10


class _Monitor(keras.callbacks.Callback):
    """A bar on a terminal, and a line now and then in a log."""

    def __init__(self, bar: rich.progress.Progress, minutes: float | None) -> None:
        super().__init__()
        self._bar, self._seconds = bar, (minutes or math.inf) * 60
        self._task = bar.add_task("compiling", total=1.0)
        self._start = self._last_line = time.monotonic()
        self.steps, self.interrupted = 0, 0.0  # The time of the first Ctrl-C.

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch + 1

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.steps += 1
        if not logs["loss"] < (math.inf if "regress" in self.model.tasks else _DIVERGED):
            raise FloatingPointError(
                f"The loss is {logs['loss']:.3g} at step {self.steps}; nothing was saved. "
                "Try a lower `learning_rate`."
            )
        now = time.monotonic()
        by_steps = self.steps / (self.params["epochs"] * self.params["steps"])
        done = min(1.0, max(by_steps, (now - self._start) / self._seconds))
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


def set_seed(seed: int) -> None:
    keras.utils.set_random_seed(seed)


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
    model: Any,
    corpus: Any,
    validation: Any,
    output: Path,
    minutes: float | None,
    epochs: int | None,
    json: bool,
    score_first: bool = False,
) -> None:
    """Trains, saves, and prints the validation scores."""
    scores = {}
    if validation is not None and score_first:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*has not been trained")
            scores["before"] = model.score(validation)
        say(f"Before training: {show_scores(scores['before'])}")
    steps = fit_and_save(
        model, corpus, output, minutes=minutes, epochs=epochs, validation=validation
    )
    if validation is not None:
        scores["validation"] = model.score(validation)
    if json:
        print_json({"output": str(output), "steps": steps, **scores})
    elif scores:
        print(f"validation {show_scores(scores['validation'])}")


def fit_and_save(
    model: Any,
    corpus: Any,
    output: Path | None,
    *,
    minutes: float | None,
    epochs: int | None,
    validation: Any = None,
) -> int:
    """Returns the number of steps. After Ctrl-C it saves, and then ends the command."""
    model.compile()
    screen = rich.console.Console(stderr=True)
    bar = rich.progress.Progress(console=screen, transient=True, disable=not screen.is_terminal)
    monitor = _Monitor(bar, minutes)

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
                epochs=epochs,
                minutes=minutes,
                validation_data=validation,
                callbacks=[monitor],
                verbose=0,
            )
        if output is not None:
            _save(model, output)
            stopped = "Interrupted: saved" if monitor.interrupted else "Saved"
            say(f"{stopped} {output} after {monitor.steps:,} steps.")
    finally:
        for sign, handler in handlers.items():
            signal.signal(sign, handler)
    if monitor.interrupted:
        raise typer.Exit(130)
    return monitor.steps


def _save(model: Any, output: Path) -> None:
    try:
        model.save(output)
    except OSError as error:
        rescue = Path(tempfile.mkdtemp(prefix="keras-attn-"), output.name)
        model.save(rescue)
        raise OSError(f"Cannot write {output} ({error}). The model is in {rescue}.") from error
