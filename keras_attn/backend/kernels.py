"""Operations for which one backend has a faster way than `keras.ops`."""

import keras
from keras import ops

from keras_attn.backend import NAME
from keras_attn.backend.compiling import FOR_ALL_SHAPES
from keras_attn.backend.guards import is_traced
from keras_attn.backend.shapes import unflatten
from keras_attn.checks import Tensor, dtype_of

_FEW_ROWS, _LARGE_TABLE = 8, 2**20
_WIDE_KERNEL = 2**19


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


def project(layer: keras.Layer, rows: Tensor) -> Tensor:
    """As `layer(rows)`, for (rows, dim). Eager calls reach the layer, which calibration needs."""
    is_wide_and_plain = (
        NAME == "tensorflow"
        and is_traced(rows)
        and type(layer) is keras.layers.Dense
        and "call" not in vars(layer)
        and len(layer.weights) == 2
        and layer.use_bias
        and layer.activation is keras.activations.linear
        and layer.activity_regularizer is None
        and {dtype_of(rows), layer.compute_dtype, layer.variable_dtype} == {"float32"}
        and rows.shape[1] * layer.units >= _WIDE_KERNEL
    )
    if not is_wide_and_plain:
        return layer(rows)
    import tensorflow as tf

    # The reshape keeps the bias from being fused in, which slows oneDNN's wide products down.
    product = tf.reshape(ops.matmul(rows, layer.kernel), (-1, 1, layer.units))
    return tf.reshape(tf.nn.bias_add(product, layer.bias), (-1, layer.units))


def product_with_transpose(a: Tensor, b: Tensor) -> Tensor:
    """(..., m, dim) times the transpose of (..., n, dim)."""
    if NAME != "tensorflow":
        return ops.matmul(a, ops.swapaxes(b, -1, -2))
    import tensorflow as tf

    # The graph optimiser would fold a transpose in, but it does not enter a loop that runs in turn.
    return tf.matmul(a, b, transpose_b=True)


def product_with_table(x: Tensor, table: Tensor) -> Tensor:
    """(..., dim) times the transpose of (vocab, dim)."""
    if NAME != "tensorflow":
        return product_with_transpose(x, table)
    import tensorflow as tf

    rows = tf.reshape(x, (-1, table.shape[1]))
    if len(x.shape) == 3 and x.shape[1] == 1:
        product = _product_for_a_step(rows, tf.convert_to_tensor(table))
    else:
        product = product_with_transpose(rows, table)
    return unflatten(product, x, table.shape[0])


def _product_for_a_step(rows: Tensor, table: Tensor) -> Tensor:
    """With few rows, Eigen takes longer to transpose or pack the table than to multiply by it."""
    import tensorflow as tf

    size, dim = table.shape
    block = max(each for each in range(1, 129) if size % each == 0)

    def flipped(rows: Tensor) -> Tensor:
        return tf.transpose(product_with_transpose(table, rows))

    def row_by_row() -> Tensor:
        """Nothing is packed, and a block of the table stays in the cache while the rows pass."""
        blocks = tf.reshape(table, (-1, 1, block, dim)) @ tf.reshape(rows, (1, -1, dim, 1))
        return tf.reshape(tf.transpose(blocks, (1, 0, 2, 3)), (-1, size))

    if block < 8 or size * dim < _LARGE_TABLE or not FOR_ALL_SHAPES.get():
        return flipped(rows)
    if rows.shape[0] is not None:
        return row_by_row() if 0 < rows.shape[0] <= _FEW_ROWS else flipped(rows)
    # A loop of at most one turn: with a branch, `compile_function` would run the graph more slowly.
    count, shape = tf.shape(rows)[0], tf.TensorShape([None, size])
    many = flipped(rows[: tf.where(count > _FEW_ROWS, count, 0)])
    return tf.while_loop(
        lambda x: tf.shape(x)[0] < count, lambda _: [row_by_row()], [many], [shape]
    )[0]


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
