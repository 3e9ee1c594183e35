"""Dropout whose random state is saved with the model."""

from typing import Any

import keras
import numpy as np

from keras_attn.backend import randomness
from keras_attn.checks import Tensor, fraction
from keras_attn.layers.parts import register


class SavesSeed:
    """Puts the state of a layer's `seed_generator`, if it has one, into `.keras` files."""

    seed_generator: keras.random.SeedGenerator

    def save_own_variables(self, store: Any) -> None:
        if hasattr(self, "seed_generator"):
            store["seed"] = self.seed_generator.state.numpy().astype("int64")

    def load_own_variables(self, store: Any) -> None:
        # The weights of a model without dropout still load into one that has it.
        if hasattr(self, "seed_generator") and "seed" in store.keys():  # noqa: SIM118 (not a dict)
            state = self.seed_generator.state
            state.assign(np.asarray(store["seed"]).astype(state.dtype))


@register
class Dropout(SavesSeed, keras.layers.Dropout):
    """Keras's dropout on a tensor of any shape, with its random state saved in `.keras` files.

    A reloaded model therefore takes the same next step.

    Args:
        rate: The share of values that become 0 in training.

    >>> sorted(set(ops.convert_to_numpy(ka.Dropout(0.5)(np.ones(99), training=True)).tolist()))
    [0.0, 2.0]
    """

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(fraction("dropout", rate), **kwargs)
        if self.noise_shape is not None:
            raise ValueError("For a `noise_shape`, use `keras.layers.Dropout`.")

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        seed = self.next_seed(training)
        return inputs if seed is None else randomness.dropout(inputs, self.rate, seed)

    def next_seed(self, training: bool | None) -> Tensor | None:
        """The seed of the next call, for a caller that drops piece by piece; or None if unused."""
        return randomness.next_seed(self.seed_generator) if training and self.rate else None
