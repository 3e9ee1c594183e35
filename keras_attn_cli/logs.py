"""Training logs, as CSV and for TensorBoard. Import it after the zoo."""

import csv
from pathlib import Path
from typing import Any

import keras

_STEPS_BETWEEN_ROWS = 50


class Logs(keras.callbacks.Callback):
    """A row every 50 steps and after each epoch, with the means over the epoch so far."""

    def __init__(
        self, table: Path | None, board: Path | None, checkpoints: Any, validates: bool
    ) -> None:
        super().__init__()
        self._table, self._board = table, board
        self._checkpoints, self._validates = checkpoints, validates

    def on_train_begin(self, logs: Any = None) -> None:
        self._step = self._checkpoints.resumed_step
        self._columns: list[str] = []
        self._earlier: list[dict[str, str]] = []
        if self._step and self._table is not None and self._table.exists():
            # The steps after the checkpoint are taken again, and so are their rows.
            with self._table.open(newline="") as file:
                rows = [row for row in csv.DictReader(file) if None not in row.values()]
            self._earlier = [row for row in rows if int(row.get("step") or 0) <= self._step]
        if self._board is not None:
            from tensorboard.summary import Writer

            self._writer = Writer(str(self._board))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch + 1

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._step += 1
        is_last = self._step % self.params["steps"] == 0 or self.model.stop_training
        if self._step % _STEPS_BETWEEN_ROWS == 0 and not is_last:
            self._write(logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._write(logs)

    def on_train_end(self, logs: Any = None) -> None:
        if self._board is not None:
            self._writer.close()

    def _write(self, logs: dict[str, float]) -> None:
        scores = {
            **logs,
            "learning_rate": float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate)),
        }
        if self._board is not None:
            for name, value in scores.items():
                self._writer.add_scalar(name, value, self._step)
            self._writer.flush()
        if self._table is None:
            return
        is_first = not self._columns
        if is_first:
            later = [f"val_{name}" for name in logs if self._validates and "val_" not in name]
            self._columns = list(dict.fromkeys(["step", "epoch", *scores, *later]))
        with self._table.open("w" if is_first else "a", newline="") as file:
            writer = csv.DictWriter(file, self._columns, extrasaction="ignore")
            if is_first:
                writer.writeheader()
                writer.writerows(self._earlier)
            writer.writerow({"step": self._step, "epoch": self._epoch, **scores})
