"""Checks of arguments, and the type names that the package shares."""

import numbers
from typing import Any

import keras
import numpy as np

# Keras has no common base class for the tensors of its backends.
Tensor = Any
Shape = tuple[int | None, ...]


def positive_int(name: str, value: Any) -> int:
    """Returns `value` as a Python int. NumPy integers pass; floats and booleans do not."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 1:
        raise ValueError(f"`{name}` must be a positive integer, not {value!r}.")
    return int(value)


def optional_positive_int(name: str, value: Any) -> int | None:
    return None if value is None else positive_int(name, value)


def token_id(name: str, value: Any) -> int:
    """Returns `value` as a Python int. A float passes if it is whole."""
    if float(value) % 1:
        raise ValueError(f"`{name}` must have no fraction, not {value!r}. Pass integers.")
    return int(value)


def optional_token_id(name: str, value: Any) -> int | None:
    return None if value is None else token_id(name, value)


def fraction(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise ValueError(f"`{name}` must be at least 0 and below 1, not {value!r}.")
    return float(value)


def dtype_of(x: Tensor) -> str:
    return str(keras.backend.standardize_dtype(x.dtype))


def working_dtype(x: Tensor) -> str:
    return "float64" if dtype_of(x) == "float64" else "float32"


def known(size: Any) -> int | None:
    """An axis's size as a number, or None. While Keras infers shapes, JAX has symbols for some."""
    return size if isinstance(size, int) else None


def sequence_width(name: str, shape: Shape) -> int:
    """Returns the last size of a (batch, length, dim) shape."""
    if len(shape) != 3 or shape[-1] is None:
        raise ValueError(
            f"`{name}` must have shape (batch, length, dim) with a known dim, not {tuple(shape)}. "
            "Token ids go through a `TokenEmbedding` first."
        )
    return shape[-1]


def require_width(name: str, x: Tensor, dim: int | None) -> None:
    """Compares the last size of `x` with the one that a layer's weights were made for."""
    if dim is not None and tuple(x.shape)[-1:] != (dim,):
        raise ValueError(
            f"`{name}` has shape {tuple(x.shape)}, but this layer was built for a last size of "
            f"{dim}. Another size needs a layer of its own; in a `tf.function`, give the "
            "size in the `input_signature`."
        )


def require_sequence(name: str, x: Tensor, dim: int | None) -> None:
    """Keras checks a shape only in `build`, and reshaping hides a wrong one in later calls."""
    require_shape(name, x, (None, None, None), "(batch, length, dim)", broadcast=False)
    require_width(name, x, dim)


def require_shape(name: str, x: Tensor, expected: Shape, axes: str, broadcast: bool) -> None:
    """Compares the sizes that are known before the graph runs."""
    actual = tuple(x.shape)
    fits = len(actual) == len(expected) and all(
        have is None or want is None or have == want or (broadcast and have == 1)
        for have, want in zip(actual, expected, strict=True)
    )
    if not fits:
        raise ValueError(f"`{name}` must have shape {axes} = {tuple(expected)}, not {actual}.")


def boolean_mask(name: str, mask: Tensor) -> Tensor:
    """Returns `mask` as a tensor. Numbers are refused, as libraries differ on what 0 means."""
    if not keras.ops.is_tensor(mask) and not keras.backend.is_keras_tensor(mask):
        mask = keras.ops.convert_to_tensor(np.asarray(mask))
    if dtype_of(mask) != "bool":
        raise ValueError(
            f"`{name}` must be boolean, with True for visible, not {dtype_of(mask)}. For ones and "
            f"zeros pass `{name} != 0`. Numbers to add to the scores go in `bias`."
        )
    return mask
