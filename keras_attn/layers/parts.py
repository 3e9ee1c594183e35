"""Parts: layers that are given to another layer's constructor."""

from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_attn.checks import Tensor

_SHARED = "shared_object_id"

register = keras.saving.register_keras_serializable(package="keras_attn")


class Composite(keras.Layer):
    """A layer of parts. In Keras, freezing reaches no part that is made later, and is not saved."""

    trainable: bool

    def _freeze_new_parts(self) -> None:
        if not self.trainable:  # The setter passes it on, but on TensorFlow only if it changes.
            self.trainable = True
            self.trainable = False

    def get_build_config(self) -> dict[str, Any] | None:
        config = super().get_build_config()
        frozen = [index for index, weight in enumerate(self.weights) if not weight.trainable]
        return config and {**config, "frozen": frozen}

    def build_from_config(self, config: dict[str, Any]) -> None:
        super().build_from_config(config)
        for index, weight in enumerate(self.weights if "frozen" in (config or ()) else ()):
            weight.trainable = index not in config["frozen"]


def resolve_part(
    name: str, part: Any, presets: Mapping[str, Callable[[], keras.Layer]], kinds: Any
) -> Any:
    """Turns a preset's name or a stored config into a layer of one of `kinds`. None stays None."""
    if isinstance(part, dict):
        part = keras.saving.deserialize_keras_object(part)
    if isinstance(part, str) and part in presets:
        return presets[part]()
    if part is None or isinstance(part, kinds):
        return part
    kind_names = [kind.__name__ for kind in (kinds if isinstance(kinds, tuple) else (kinds,))]
    choices = ", ".join([*map(repr, presets), *(f"a {kind}" for kind in kind_names)])
    raise ValueError(f"`{name}` must be one of: {choices}. Received: {part!r}.")


def copy_part(name: str, template: keras.Layer, owner: keras.Layer, **changes: Any) -> Any:
    """A new layer with the template's settings, in the dtype of its owner.

    Copies share the template's `positions`, so a stack has one relative bias table, as T5 does.
    """
    if template.built and template.weights:
        raise ValueError(
            f"`{name}` is a template from which new layers are made, so the weights that it "
            f"already has would be lost. Pass a new {type(template).__name__}."
        )
    config = {**template.get_config(), "name": name, "dtype": owner.dtype_policy}
    if isinstance(getattr(template, "positions", None), keras.Layer):
        config["positions"] = template.positions
    copy = type(template).from_config({**config, **changes})
    if hasattr(template, "_copies"):  # It has a setting that may change later.
        template._copies.append(copy)
    return copy


def serialize_part(part: keras.Layer | None) -> dict[str, Any] | None:
    """The config of a part. Its owner builds it, so its shapes are left out."""
    if part is None:
        return None
    config: dict[str, Any] = keras.saving.serialize_keras_object(part)
    return {key: config[key] for key in config if key not in ("build_config", _SHARED)}


def serialize_shared_part(part: keras.Layer | None) -> dict[str, Any] | None:
    """The config of a part that other layers may hold too, and that must reload as one object."""
    config = serialize_part(part)
    # While saving, Keras marks an object from its second sighting on; the first needs it too.
    if config and (mark := keras.saving.serialize_keras_object(part).get(_SHARED)):
        config[_SHARED] = f"keras_attn:{mark}"
    return config


def dense(owner: keras.Layer, name: str, inputs: int, outputs: int) -> keras.Layer:
    """A built projection with its owner's dtype and `use_bias`."""
    layer = keras.layers.Dense(
        outputs, use_bias=owner.use_bias, dtype=owner.dtype_policy, name=name
    )
    layer.build((None, None, inputs))
    return layer


def input_width(projection: keras.Layer) -> int | None:
    """The last size that it takes. A subclass may have put in a layer that does not say."""
    axes: dict[int, int] = getattr(getattr(projection, "input_spec", None), "axes", {})
    return axes.get(-1)


def head_size(dim: int, num_heads: int, head_dim: int | None) -> int:
    if head_dim is None and dim % num_heads:
        raise ValueError(
            f"A width of {dim} does not split into {num_heads} heads. Choose a `num_heads` that "
            "divides it, or give `head_dim`."
        )
    return head_dim or dim // num_heads


def as_rows(x: Tensor) -> Tensor:
    """(..., dim) as (rows, dim): TensorFlow fuses a 2-D product with its bias and activation."""
    return keras.ops.reshape(x, (-1, x.shape[-1]))


def given(**arguments: Any) -> dict[str, Any]:
    """Only the arguments in use, so that a part need not accept those it cannot serve."""
    return {name: value for name, value in arguments.items() if value is not None}


def spec_like(x: Tensor, dtype: str | None = None) -> keras.KerasTensor:
    return keras.KerasTensor(x.shape, dtype=dtype or x.dtype)
