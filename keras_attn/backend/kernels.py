"""Operations for which one backend has a faster way than `keras.ops`."""

import keras
from keras import ops

from keras_attn.backend import NAME
from keras_attn.checks import Tensor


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


def dropout(x: Tensor, rate: float, seed: Tensor) -> Tensor:
    """Zeroes a share `rate` of `x`, and scales the rest up. `seed` is a `SeedGenerator`'s next."""
    if NAME == "jax":
        return keras.random.dropout(x, rate, seed=seed)
    if NAME == "torch":
        # Without a noise shape, it would draw from PyTorch's global state and not from `seed`.
        number = 0 if x.is_meta else int(seed.sum()) % 2**31
        return keras.random.dropout(x, rate, noise_shape=x.shape, seed=number)
    import tensorflow as tf

    # Random numbers are most of the cost on a CPU, so each 32-bit draw decides two elements.
    shape, size = tf.shape(x), tf.size(x, tf.int64)
    words = tf.random.stateless_uniform([(size + 1) // 2], seed, None, None, tf.int32)
    draws = tf.reshape(tf.reshape(tf.bitcast(words, tf.int16), [-1])[:size], shape)
    dropped = min(round(rate * 2**16), 2**16 - 1)
    return x * (tf.cast(draws >= dropped - 2**15, x.dtype) * (2**16 / (2**16 - dropped)))


def take_rows(x: Tensor, rows: Tensor) -> Tensor:
    """`ops.take` on the first axis, for indices that are not negative."""
    if NAME != "tensorflow":
        return ops.take(x, rows, axis=0)
    import tensorflow as tf

    return tf.gather(x, rows)  # Keras adds six operations, in a loop that is made of small ones.


def part_of_seed(seed: Tensor, index: Tensor) -> Tensor:
    """A seed of its own for each index. On PyTorch its two numbers are added, hence the stride."""
    return seed + ops.cast(ops.stack([index, 0 * index]), seed.dtype) * 1_000_003


def stable_argsort(x: Tensor) -> Tensor:
    """The int32 order of each row of integers. Equal ones stay as they were."""
    if NAME == "torch":
        import torch

        return torch.argsort(x, dim=-1, stable=True).int()
    if NAME == "jax":
        import jax

        return jax.numpy.argsort(x, stable=True)
    import tensorflow as tf

    return tf.math.top_k(-x, tf.shape(x)[-1]).indices
