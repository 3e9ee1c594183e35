"""Runs `fit` with a progress bar, and keeps the model on Ctrl-C. It imports Keras."""

import itertools
import os
import signal
import time
from pathlib import Path
from typing import Any

import rich.console
import typer
from rich.progress import Progress, TimeElapsedColumn

import keras_attn as ka
from zoo.cli.console import say
from zoo.cli.waiting import doing

_SECONDS_BETWEEN_LINES = 30
_SECONDS_BEFORE_GIVING_UP = 10


class Monitor(ka.TrainingBudget):
    """The recipe's budget, shown as a bar on a terminal, and as a line now and then in a log."""

    accepts_late_logs = True

    def __init__(self, model: Any, limits: dict[str, Any], checkpoints: Any = None) -> None:
        warmup, sets_rate = model.config.warmup_steps, model.config.schedule == "linear"
        super().__init__(limits.get("minutes"), warmup, sets_rate, limits.get("steps"))
        self.limits, self.checkpoints = limits, checkpoints
        screen = rich.console.Console(stderr=True)
        columns = *Progress.get_default_columns(), TimeElapsedColumn()  # It runs while compiling.
        self.bar = Progress(
            *columns, console=screen, transient=True, disable=not screen.is_terminal
        )
        self._task = self.bar.add_task("compiling", total=1.0)
        self._last_line = time.monotonic()
        self.interrupted = 0.0  # The time of the first Ctrl-C.

    def interrupt(self, number: int, frame: Any) -> None:
        now = time.monotonic()
        if not self.step or now - (self.interrupted or now) > _SECONDS_BEFORE_GIVING_UP:
            os.write(2, b"\nStopped, and nothing was saved.\n")
            raise KeyboardInterrupt
        if not self.interrupted:  # An impatient second one must not throw the model away.
            os.write(2, b"\nStopping and saving. After 10 seconds, another Ctrl-C gives up.\n")
            self.interrupted = now

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        say(f"Training on {self.model.devices}.")
        if self.step:
            say(f"Going on from step {self.step:,}, as kept in {self.checkpoints.folder}.")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_begin(epoch, logs)
        self.epoch = epoch + 1

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        super().on_train_batch_end(batch, logs)
        status = f"epoch {self.epoch}, step {self.step}, loss {logs['loss']:.3f}"
        self.bar.update(self._task, completed=self.progress, description=status)
        if self.bar.disable and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._line(f"{self.progress:.0%}: {status}")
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


def fit_and_save(
    model: Any, corpus: Any, output: Path | None, monitor: Monitor, *callbacks: Any, **more: Any
) -> None:
    """`more` is for `fit`. After Ctrl-C it saves, and then ends the command."""
    model.compile()
    more |= {**monitor.limits, "checkpoints": monitor.checkpoints}
    handlers = {x: signal.signal(x, monitor.interrupt) for x in (signal.SIGINT, signal.SIGTERM)}
    try:
        with doing("Training" if monitor.bar.disable else None), monitor.bar:
            model.fit(corpus, callbacks=[monitor, *callbacks], verbose=0, **more)
        is_interrupted = model.devices.total(bool(monitor.interrupted))
        if output is not None and model.devices.is_chief:
            output = _beside(output) if is_interrupted else output
            _save(model, output, monitor.checkpoints)
            stopped = "Interrupted: saved" if is_interrupted else "Saved"
            goes_on = is_interrupted and monitor.checkpoints
            advice = " The same command goes on from there." if goes_on else ""
            say(f"{stopped} {output} after {monitor.step:,} steps.{advice}")
    finally:
        for sign, handler in handlers.items():
            signal.signal(sign, handler)
    if is_interrupted:
        raise typer.Exit(130)


def _beside(output: Path) -> Path:
    """A free name for an unfinished model, so that it replaces nothing."""
    numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    others = (output.with_suffix(f".interrupted{number}.keras") for number in numbers)
    return next(path for path in itertools.chain([output], others) if not path.exists())


def _save(model: Any, output: Path, checkpoints: Any) -> None:
    try:
        model.save(output)
    except OSError as error:
        kept = f" The model is in {checkpoints.latest}." if checkpoints else ""
        raise OSError(f"Cannot write {output} ({error}).{kept}") from error
