"""Checks of values, which a compiled program only sees when it runs."""

from typing import Any

from keras import ops

from keras_attn.backend import NAME
from keras_attn.checks import Tensor, dtype_of

# From these on, a type has gaps between whole numbers.
_EXACT_BELOW = {"bfloat16": 2**8, "float16": 2**11}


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


def guard_whole(value: Tensor, name: str, numbers: Tensor) -> Tensor:
    """As `guard`, for `numbers` that are used as integers. A cast would drop their fractions."""
    if numbers is None or isinstance(numbers, int):
        return value
    numbers = ops.convert_to_tensor(numbers)
    if "float" not in (dtype := dtype_of(numbers)):
        return value
    numbers, limit = ops.cast(numbers, "float32"), _EXACT_BELOW.get(dtype, 2**24)
    return guard(
        value,
        ops.logical_and(ops.floor(numbers) == numbers, ops.abs(numbers) < limit),
        f"`{name}` must be whole, and as {dtype} below {limit}. Pass integers.",
    )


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
