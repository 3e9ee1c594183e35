"""A model without its head, as a layer for other models."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import keras
from keras import ops

import keras_attn as ka
from zoo.configs.base import Config
from zoo.errors import InputError
from zoo.files import FORMAT, require_known_format
from zoo.training import lora


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class _HiddenState(keras.Layer):
    """One of (batch, length, states, dim), with its padding mask."""

    def __init__(self, index: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking, self.index = True, index

    def call(self, stacked: Any) -> Any:
        return stacked[:, :, self.index]

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (*input_shape[:2], input_shape[3])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "index": self.index}


class Backbone(keras.Layer):
    """Embeddings and an encoder, from what the model's `prepare` gives to (batch, length, dim).

    It shares its weights with the zoo model that it is from. A file of any model that holds it
    keeps its settings, its freezing and its LoRA.

    Call arguments:
        hidden_states: Return a list: the embeddings, and then the output of each block. The last
            is the usual result, which comes after any final norm.
    """

    _CONFIG: ClassVar[type[Config]]
    encoder: ka.Encoder
    trainable: bool

    def __init__(self, config: Any, **kwargs: Any) -> None:
        super().__init__(**{"name": "backbone", **kwargs, "autocast": False})
        self.supports_masking = True
        self._config = config

    def make_inputs(self, prefix: str = "") -> Any:
        """A `keras.Input` for each array that the model's `prepare` gives, in its structure.

        Two sets in one model need a `prefix` for their names.
        """
        raise NotImplementedError

    def _embeddings(self) -> list[keras.Layer]:
        """The layers below the first block."""
        raise NotImplementedError

    def _embedded(self, inputs: Any) -> Any:
        raise NotImplementedError

    @property
    def _num_states(self) -> int:
        return 1 + len(self.encoder.blocks)

    def _build(self) -> None:
        raise NotImplementedError

    def build(self, input_shape: Any = None) -> None:
        self._build()
        self._blueprint = ka.Blueprint(self)

    def freeze(self, blocks: bool | int = True) -> None:
        """With True, all of it; with a number, the embeddings and that many blocks."""
        if blocks:
            above = [self.encoder] if blocks is True else self.encoder.blocks[:blocks]
            for layer in (*self._embeddings(), *above):
                layer.trainable = False

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # TensorFlow passes it on only if it changes, which after `freeze` it does not.
        if name == "trainable" and "_blueprint" in vars(self):
            self._set_trainable(value)

    def _set_trainable(self, value: bool) -> None:
        for layer in self._blueprint.layers.values():
            layer.trainable = value
        if value and lora.layers_of(self):
            lora.train_only(self, ())

    def __call__(self, inputs: Any, *, hidden_states: bool = False, **kwargs: Any) -> Any:
        if not hidden_states:
            return super().__call__(inputs, **kwargs)
        # In a Functional model, all calls of a layer must give as many tensors.
        stacked = super().__call__(inputs, **{**kwargs, "stacked": True})
        indices = range(self._num_states)
        return [_HiddenState(index, dtype=self.encoder.dtype_policy)(stacked) for index in indices]

    def call(self, inputs: Any, stacked: bool = False, training: bool | None = None) -> Any:
        states, mask = [self._embedded(inputs)], self.compute_mask(inputs)
        if not stacked:
            return self.encoder(states[0], padding_mask=mask)
        for block in self.encoder.blocks:
            states.append(block(states[-1], padding_mask=mask))
        if self.encoder.final_norm is not None:
            states[-1] = self.encoder.final_norm(states[-1])
        return ops.stack([ops.cast(x, self.encoder.compute_dtype) for x in states], axis=2)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return None

    def compute_output_spec(self, inputs: Any, stacked: bool = False, **kwargs: Any) -> Any:
        states = [self._num_states] * stacked
        shape = (*self._rows_and_length(inputs), *states, self._config.dim)
        return keras.KerasTensor(shape, self.encoder.compute_dtype)

    def _rows_and_length(self, inputs: Any) -> tuple[int | None, int | None]:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "format_version": FORMAT,
            "config": dataclasses.asdict(self._config),
            "changes": self._blueprint.changes(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = dict(config)
        require_known_format(arguments.pop("format_version"), "This backbone's file")
        changes = arguments.pop("changes")
        layer = cls(cls._CONFIG(**arguments.pop("config")), **arguments)
        layer.build()
        layer._blueprint.apply(changes)
        return layer

    def save_own_variables(self, store: Any) -> None:
        self._blueprint.save_lora(store)

    def load_own_variables(self, store: Any) -> None:
        self._blueprint.load_lora(store)


class TextBackbone(Backbone):
    """Its result carries the padding mask, so Keras's pooling layers leave the padding out."""

    _INPUTS: ClassVar[Mapping[str, str]] = {"token_ids": "int32", "padding_mask": "bool"}

    def make_inputs(self, prefix: str = "") -> dict[str, keras.KerasTensor]:
        """A `keras.Input` for each array that `prepare` gives. `prefix` goes before their names.

        >>> backbone = zoo.load("sentence-transformers/all-MiniLM-L6-v2").backbone
        >>> backbone(backbone.make_inputs()).shape
        (None, None, 384)
        """
        return {
            name: keras.Input((None,), dtype=x, name=prefix + name)
            for name, x in self._INPUTS.items()
        }

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        given = inputs.get("padding_mask")
        if given is None:
            return ops.not_equal(inputs["token_ids"], self._config.pad_id)
        return ops.cast(given, "bool")

    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        if not isinstance(inputs, Mapping) or not {"token_ids"} <= {*inputs} <= {*self._INPUTS}:
            raise InputError(
                f"A backbone takes what `prepare` gives: a dict of {list(self._INPUTS)}, no more."
            )
        return super().__call__(dict(inputs), **kwargs)

    def _rows_and_length(self, inputs: Any) -> tuple[int | None, int | None]:
        return inputs["token_ids"].shape[0], inputs["token_ids"].shape[1]
