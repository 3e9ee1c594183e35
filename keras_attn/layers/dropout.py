"""Dropout whose random state is saved with the model."""

from typing import Any

import keras
import numpy as np

from keras_attn import backend
from keras_attn.checks import Tensor, fraction


class Dropout(keras.layers.Dropout):
    """Keras leaves the seed out of `.keras` files; here a reloaded model takes the same step."""

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(fraction("dropout", rate), **kwargs)

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        if training and self.rate:
            return backend.dropout(inputs, self.rate, self.seed_generator)
        return inputs

    def save_own_variables(self, store: Any) -> None:
        if self.rate:
            store["seed"] = self.seed_generator.state.numpy().astype("int64")

    def load_own_variables(self, store: Any) -> None:
        # The weights of a model without dropout still load into one that has it.
        if self.rate and "seed" in store.keys():  # noqa: SIM118 (not a dict)
            state = self.seed_generator.state
            state.assign(np.asarray(store["seed"]).astype(state.dtype))
