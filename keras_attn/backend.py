"""Everything that depends on the backend. The rest of the package uses `keras.ops` alone."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
from keras import ops

from keras_attn.checks import Tensor

NAME = keras.backend.backend()


def guard(value: Tensor, valid: Tensor, message: str) -> Tensor:
    """Returns the floats in `value` if all of `valid` holds, and raises `message` otherwise.

    XLA cannot raise, and clamps a bad index without a word. There the result is NaN instead.
    """
    valid = ops.all(valid) if ops.is_tensor(valid) else valid
    if not _is_traced(valid):
        if not bool(valid):
            raise ValueError(message)
        return value
    poison = ops.cast(ops.where(valid, 0.0, float("nan")), value.dtype)
    if NAME == "tensorflow":
        import tensorflow as tf

        with tf.control_dependencies([tf.debugging.Assert(valid, [message])]):
            return value + poison
    return value + poison


def _is_traced(x: Any) -> bool:
    if NAME == "tensorflow":
        import tensorflow as tf

        return bool(tf.is_symbolic_tensor(x))
    if NAME == "jax":
        import jax

        return isinstance(x, jax.core.Tracer)
    return bool(getattr(x, "is_meta", False))


def argmax(x: Tensor) -> Tensor:
    """The int32 index of the largest value on the last axis."""
    if NAME != "tensorflow":
        return ops.cast(ops.argmax(x, axis=-1), "int32")
    import tensorflow as tf

    # `ops.argmax` first makes six passes over `x` to order -0.0 before 0.0.
    return tf.argmax(x, axis=-1, output_type=tf.int32)


def write_slots(buffer: Tensor, update: Tensor, offset: Tensor) -> Tensor:
    """Writes (batch, heads, length, dim) into (batch, heads, slots, dim), from slot `offset` on."""
    if NAME != "tensorflow":
        return ops.slice_update(buffer, (0, 0, offset, 0), update)
    # TensorFlow's `slice_update` is an XLA kernel, which is compiled anew for every shape.
    batch, heads, length, dim = ops.shape(update)
    rows = ops.arange(batch * heads)[:, None] * ops.shape(buffer)[2] + offset + ops.arange(length)
    # Rows past the end are reported by the caller's guard, not by the scatter.
    rows = ops.minimum(rows, batch * heads * ops.shape(buffer)[2] - 1)
    flat = ops.scatter_update(
        ops.reshape(buffer, (-1, dim)), ops.reshape(rows, (-1, 1)), ops.reshape(update, (-1, dim))
    )
    return ops.reshape(flat, ops.shape(buffer))


def compiles_each_shape() -> bool:
    """Whether `compile_function` compiles again for every new shape of its inputs."""
    return NAME == "jax"


def compile_function(
    function: Callable[..., Any], variables: Sequence[keras.Variable], example: Sequence[Any]
) -> Callable[..., Any]:
    """Compiles a function of arrays like those in `example`, which only reads `variables`."""
    if NAME == "tensorflow":
        import tensorflow as tf

        signature = [tf.TensorSpec([None] * array.ndim, array.dtype) for array in example]
        return tf.function(lambda *x: function(*x), input_signature=signature, autograph=False)
    if NAME == "jax":
        import jax

        # As arguments, the weights are not frozen into the program as constants.
        @jax.jit
        def stateless(values: list[Tensor], *arrays: Tensor) -> Any:
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return function(*arrays)

        return lambda *arrays: stateless([variable.value for variable in variables], *arrays)
    import torch

    return torch.no_grad()(lambda *arrays: function(*map(ops.convert_to_tensor, arrays)))


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Runs even the compiled parts of a model step by step, so that each layer's values exist."""
    if NAME == "tensorflow":
        import tensorflow as tf

        before = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)
        try:
            yield
        finally:
            tf.config.run_functions_eagerly(before)
    elif NAME == "torch":
        import torch

        with torch.no_grad():
            yield
    else:  # A JAX model is compiled from outside, and never in its own call.
        yield


def replica_count() -> int:
    """The number by which Keras has divided a loss, for the replicas of a `tf.distribute` run."""
    if NAME != "tensorflow":
        return 1
    import tensorflow as tf

    return int(tf.distribute.get_strategy().num_replicas_in_sync)


def dropout(x: Tensor, rate: float, seeds: keras.random.SeedGenerator) -> Tensor:
    """Zeroes a share `rate` of `x`, and scales the rest up to keep the mean."""
    if NAME != "tensorflow":
        # Without a noise shape, PyTorch would draw from its global state and not from `seeds`.
        return keras.random.dropout(x, rate, noise_shape=ops.shape(x), seed=seeds)
    import tensorflow as tf

    # Random numbers are most of the cost on a CPU, so each 32-bit draw decides two elements.
    shape, size = tf.shape(x), tf.size(x, tf.int64)
    words = tf.random.stateless_uniform([(size + 1) // 2], seeds.next(), None, None, tf.int32)
    draws = tf.reshape(tf.reshape(tf.bitcast(words, tf.int16), [-1])[:size], shape)
    dropped = min(round(rate * 2**16), 2**16 - 1)
    return x * (tf.cast(draws >= dropped - 2**15, x.dtype) * (2**16 / (2**16 - dropped)))


def trace_once(model: keras.Model, run_step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wraps Keras's train or test function, so that batches of any shape share one graph.

    Left alone, TensorFlow traces and optimises the step for the first batch's shape, and then
    again for each axis that turns out to vary.
    """
    if NAME != "tensorflow" or model.run_eagerly or model.steps_per_execution != 1:
        return run_step
    import tensorflow as tf

    graphs: dict[str, Callable[[Any], Any]] = {}

    def run(iterator: Any) -> Any:
        if not isinstance(iterator, tf.data.Iterator) or tf.distribute.has_strategy():
            return run_step(iterator)
        spec = iterator.element_spec
        if not all(isinstance(leaf, tf.TensorSpec) for leaf in tf.nest.flatten(spec)):
            return run_step(iterator)
        if (key := repr(spec)) not in graphs:
            graphs[key] = tf.function(lambda data: run_step(iter([data])), [spec], autograph=False)
        return graphs[key](next(iterator))

    return run
