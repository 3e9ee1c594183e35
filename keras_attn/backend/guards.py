"""Checks of values, which never make a training step wait for an accelerator."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_attn.backend import NAME, compiling
from keras_attn.backend.gradients import Pullback, with_gradient
from keras_attn.checks import Tensor, dtype_of

# Past these, a type has gaps between whole numbers.
_EXACT_UP_TO = {"bfloat16": 2**8, "float16": 2**11}
_ON_THE_HOST = (int, float, np.ndarray, np.generic)


def guard(value: Tensor, valid: Tensor, message: str) -> Tensor:
    """Returns the floats in `value` if all of `valid` holds, and raises `message` otherwise.

    XLA cannot raise, and a step on an accelerator would have to wait. There the result is NaN.
    """
    is_symbol = keras.backend.is_keras_tensor(valid)
    valid = ops.all(valid) if is_symbol or ops.is_tensor(valid) else valid
    if not is_symbol and (holds := known_truth(valid)) is not None:
        if not holds:
            raise ValueError(message)
        return value
    # `torch.compile` cannot trace Keras's conversion of a plain 0.0.
    poison = ops.cast(ops.where(valid, ops.zeros(()), float("nan")), value.dtype)
    if NAME == "tensorflow" and not is_symbol and is_on_host(valid):
        poison = _asserted(poison, valid, message)
    return value + poison


def _asserted(value: Tensor, valid: Tensor, message: str) -> Tensor:
    import tensorflow as tf

    with tf.control_dependencies([tf.debugging.Assert(valid, [message])]):
        return tf.identity(value)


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


def final(found: Sequence[Tensor], sources: Sequence[Tensor], refusal: str) -> tuple[Tensor, ...]:
    """Gradients that were worked out from `sources`, and that refuse to be differentiated again."""

    def zero(*sources: Tensor) -> tuple[Tensor, Pullback]:
        def refuse(_: Tensor) -> list[Tensor]:
            never = ops.convert_to_tensor(False)
            # TensorFlow also traces gradients that never run, so there the graph raises.
            if NAME != "tensorflow" or not is_traced(never):
                raise ValueError(refusal)
            return [_asserted(ops.zeros_like(x) + float("nan"), never, refusal) for x in sources]

        return ops.zeros(()), refuse

    tie = with_gradient(zero, *sources)
    return tuple(ops.stop_gradient(x) + ops.cast(tie, x.dtype) for x in found)


def known_truth(valid: Any, wait: bool = NAME != "torch") -> bool | None:
    """None while the value is not known, or is on an accelerator that is not to be waited for.

    Only PyTorch trains eagerly. On the other backends, eager code can afford to wait.
    """
    if ops.is_tensor(valid) and (is_traced(valid) or not (wait or is_on_host(valid))):
        return None
    try:
        return bool(valid)
    except RuntimeError:
        if NAME != "torch":
            raise
        return None  # Under `vmap`, which has no public test.


def is_on_host(x: Tensor) -> bool:
    """Whether a tensor is in a CPU's memory. One in a TensorFlow graph may not be placed yet."""
    if NAME == "tensorflow":
        return "CPU" in x.device.upper() if x.device else not compiling.has_accelerator()
    if NAME == "jax":
        return all(device.platform == "cpu" for device in x.devices())
    return bool(x.device.type == "cpu")


def is_traced(x: Any) -> bool:
    if NAME == "tensorflow":
        import tensorflow as tf

        return bool(tf.is_symbolic_tensor(x))
    if NAME == "jax":
        import jax

        return isinstance(x, jax.core.Tracer)
    return has_made_up_sizes(x) or is_compiling()


def in_a_graph(x: Any) -> bool:
    """Whether TensorFlow or JAX is tracing."""
    return NAME != "torch" and is_traced(x)


def is_compiling() -> bool:
    """Whether `torch.compile` or `torch.export` is at work. They trace Python's state too."""
    if NAME != "torch":
        return False
    import torch

    return bool(torch.compiler.is_compiling())


def has_made_up_sizes(x: Any) -> bool:
    """On PyTorch, Keras infers shapes from tensors without values, whose unknown sizes it picks."""
    return bool(getattr(x, "is_meta", False))
