"""Checks of values, which a compiled program only sees when it runs."""

from typing import Any

from keras import ops

from keras_attn.backend import NAME
from keras_attn.checks import Tensor


def guard(value: Tensor, valid: Tensor, message: str) -> Tensor:
    """Returns the floats in `value` if all of `valid` holds, and raises `message` otherwise.

    XLA cannot raise, and clamps a bad index without a word. There the result is NaN instead.
    """
    valid = ops.all(valid) if ops.is_tensor(valid) else valid
    if not is_traced(valid):
        if not bool(valid):
            raise ValueError(message)
        return value
    poison = ops.cast(ops.where(valid, 0.0, float("nan")), value.dtype)
    if NAME == "tensorflow":
        import tensorflow as tf

        with tf.control_dependencies([tf.debugging.Assert(valid, [message])]):
            return value + poison
    return value + poison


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
