"""Keras's progress bar, for a run that a budget ends."""

from typing import Any

import keras

import keras_attn as ka


class BudgetBar(keras.callbacks.ProgbarLogger):
    """Counts only the steps that run. With `is_endless`, it prints no number of epochs in all."""

    accepts_late_logs = True

    def __init__(self, budget: ka.TrainingBudget, steps: int | None, is_endless: bool) -> None:
        super().__init__()
        self._budget, self._steps, self._is_endless = budget, steps, is_endless

    def set_params(self, params: dict[str, Any]) -> None:
        super().set_params({**params, "epochs": 1} if self._is_endless else params)
        self._in_an_epoch = params["steps"]

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self.verbose and self._is_endless:
            print(f"Epoch {epoch + 1}")
        self.target = self._in_an_epoch
        if self.target and self._steps:
            self.target = max(1, min(self.target, self._steps - self._budget.step))
        super().on_epoch_begin(epoch, logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.seen:
            self.target = None  # Keras then takes the steps that it has seen.
        super().on_epoch_end(epoch, logs)
