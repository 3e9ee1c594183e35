"""Activations, by the names that checkpoints use."""

from typing import Any

import keras

from zoo.errors import InputError


@keras.saving.register_keras_serializable(package="keras_attn.zoo")
def gelu_tanh(x: Any) -> Any:
    return keras.ops.gelu(x, approximate=True)


_ACTIVATIONS = {
    **{name: keras.activations.get(name) for name in ("gelu", "relu", "silu", "swish", "tanh")},
    "gelu_python": keras.activations.gelu,
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), gelu_tanh),
}


def activation(name: str) -> Any:
    if not isinstance(name, str) or name not in _ACTIVATIONS:
        raise InputError(f"The activation {name!r} is not among {', '.join(_ACTIVATIONS)}.")
    return _ACTIVATIONS[name]
