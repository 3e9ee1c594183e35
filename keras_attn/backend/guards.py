"""Checks of values, which a compiled program only sees when it runs."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_attn.backend import NAME
from keras_attn.checks import Tensor, dtype_of

# Past these, a type has gaps between whole numbers.
_EXACT_UP_TO = {"bfloat16": 2**8, "float16": 2**11}
_ON_THE_HOST = (int, float, np.ndarray, np.generic)


def guard(value: Tensor, valid: Tensor, message: str) -> Tensor:
    """Returns the floats in `value` if all of `valid` holds, and raises `message` otherwise.

    XLA cannot raise, and clamps a bad index without a word. There the result is NaN instead.
    """
    is_symbol = keras.backend.is_keras_tensor(valid)
    valid = ops.all(valid) if is_symbol or ops.is_tensor(valid) else valid
    if not is_symbol and (holds := _truth(valid)) is not None:
        if not holds:
            raise ValueError(message)
        return value
    poison = ops.cast(ops.where(valid, 0.0, float("nan")), value.dtype)
    if NAME == "tensorflow" and not is_symbol:
        import tensorflow as tf

        with tf.control_dependencies([tf.debugging.Assert(valid, [message])]):
            return value + poison
    return value + poison


def guard_whole(value: Tensor, name: str, numbers: Any) -> Tensor:
    """As `guard`, for `numbers` that are used as integers. A cast would drop their fractions."""
    if numbers is None or isinstance(numbers, int):
        return value
    message = f"`{name}` must have no fraction. Pass integers."
    if all(isinstance(leaf, _ON_THE_HOST) for leaf in keras.tree.flatten(numbers)):
        # As a float32 tensor, 28.999999999999996 would be whole, though a cast may make it 28.
        return guard(value, not np.any(np.asarray(numbers, "float64") % 1), message)
    numbers = numbers if hasattr(numbers, "dtype") else ops.convert_to_tensor(numbers)
    if "float" not in (dtype := dtype_of(numbers)):
        return value
    if limit := _EXACT_UP_TO.get(dtype):  # No error, as these very numbers may be exact.
        rounds = f"`{name}` arrived as {dtype}, which rounds numbers past {limit}. Pass integers."
        warnings.warn(rounds, stacklevel=2)
    return guard(value, ops.equal(ops.floor(numbers), numbers), message)


def _truth(valid: Any) -> bool | None:
    """None while the value is not known."""
    if is_traced(valid):
        return None
    try:
        return bool(valid)
    except RuntimeError:
        if NAME != "torch":
            raise
        return None  # Under `torch.export` or `vmap`, and the second has no public test.


def is_traced(x: Any) -> bool:
    if NAME == "tensorflow":
        import tensorflow as tf

        return bool(tf.is_symbolic_tensor(x))
    if NAME == "jax":
        import jax

        return isinstance(x, jax.core.Tracer)
    return has_made_up_sizes(x)


def has_made_up_sizes(x: Any) -> bool:
    """On PyTorch, Keras infers shapes from tensors without values, whose unknown sizes it picks."""
    return bool(getattr(x, "is_meta", False))
