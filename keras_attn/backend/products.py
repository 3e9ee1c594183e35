"""Matrix products, in the form that TensorFlow computes fastest on a CPU."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

import keras
from keras import ops

from keras_attn.backend import NAME
from keras_attn.backend.gradients import Pullback, value_of, with_gradient
from keras_attn.backend.guards import is_traced
from keras_attn.backend.one_graph import runs_as_traced
from keras_attn.backend.shapes import unflatten
from keras_attn.checks import Tensor, dtype_of

_FEW_ROWS, _LARGE_TABLE = 8, 2**20
_WIDE_KERNEL = 2**19
# The first rows stand for all. Above this share of non-zeros, the plain product is as fast.
_SAMPLED_ROWS, _SPARSE_SHARE = 32, 0.1
_SKIPS_ZEROS = contextvars.ContextVar("skips_zeros", default=False)


def project(layer: keras.Layer, rows: Tensor) -> Tensor:
    """As `layer(rows)`, for (rows, dim). Eager calls reach the layer, which calibration needs."""
    if not (_is_wide_and_plain(layer, rows) and layer.use_bias):
        return layer(rows)
    import tensorflow as tf

    # The reshape keeps the bias from being fused in, which slows oneDNN's wide products down.
    product = tf.reshape(ops.matmul(rows, layer.kernel), (-1, 1, layer.units))
    return tf.reshape(tf.nn.bias_add(product, layer.bias), (-1, layer.units))


@contextlib.contextmanager
def skipping_zeros() -> Iterator[None]:
    """Lets `project_rectified` use sparse operations, which have no second derivative."""
    token = _SKIPS_ZEROS.set(True)
    try:
        yield
    finally:
        _SKIPS_ZEROS.reset(token)


def project_rectified(layer: keras.Layer, rows: Tensor) -> Tensor:
    """As `project`, for a ReLU's output. In a trained model, nearly all of that may be zero."""
    if not (_SKIPS_ZEROS.get() and runs_as_traced(rows) and _is_wide_and_plain(layer, rows)):
        return project(layer, rows)
    import tensorflow as tf

    def multiply(rows: Tensor, kernel: Tensor) -> tuple[Tensor, Pullback]:
        def without_zeros() -> Tensor:
            indices = tf.where(rows != 0)
            sparse = tf.raw_ops.DenseToCSRSparseMatrix(dense_input=rows, indices=indices)
            return tf.raw_ops.SparseMatrixMatMul(a=sparse, b=kernel)

        def gradient(upstream: Tensor) -> list[Tensor]:
            return [product_with_transpose(upstream, kernel), tf.transpose(rows) @ upstream]

        is_sparse = tf.reduce_mean(tf.sign(rows[:_SAMPLED_ROWS])) < _SPARSE_SHARE
        return _either(is_sparse, without_zeros, lambda rows: rows @ kernel, rows), gradient

    product = with_gradient(multiply, rows, value_of(layer.kernel))
    return tf.nn.bias_add(product, layer.bias) if layer.use_bias else product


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

    if block < 8 or size * dim < _LARGE_TABLE or not runs_as_traced(rows):
        return flipped(rows)
    if rows.shape[0] is not None:
        return row_by_row() if 0 < rows.shape[0] <= _FEW_ROWS else flipped(rows)
    return _either(tf.shape(rows)[0] <= _FEW_ROWS, row_by_row, flipped, rows)


def _either(
    is_special: Tensor,
    special: Callable[[], Tensor],
    usual: Callable[[Tensor], Tensor],
    rows: Tensor,
) -> Tensor:
    """`special()` or `usual(rows)`. With a branch, `compile_function` would run more slowly.

    So `usual` always runs, if on no rows, and `special` is a loop of at most one turn.
    """
    import tensorflow as tf

    count = tf.shape(rows)[0]
    found = usual(rows[: tf.where(is_special, 0, count)])
    shape = tf.TensorShape([None, found.shape[1]])
    return tf.while_loop(
        lambda x: tf.shape(x)[0] < count,
        lambda _: [tf.ensure_shape(special(), shape)],
        [found],
        [shape],
    )[0]


def _is_wide_and_plain(layer: keras.Layer, rows: Tensor) -> bool:
    """Whether a TensorFlow graph may multiply by the layer's kernel, in place of calling it."""
    return (
        NAME == "tensorflow"
        and is_traced(rows)
        and type(layer) is keras.layers.Dense
        and "call" not in vars(layer)
        and len(layer.weights) == 1 + layer.use_bias
        and layer.activation is keras.activations.linear
        and layer.activity_regularizer is None
        and {dtype_of(rows), layer.compute_dtype, layer.variable_dtype} == {"float32"}
        and rows.shape[1] * layer.units >= _WIDE_KERNEL
    )
