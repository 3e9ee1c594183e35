"""Matrix products, in the form that TensorFlow computes fastest on a CPU."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Literal

import keras
from keras import ops

from keras_attn.backend import NAME, onednn
from keras_attn.backend.gradients import Pullback, value_of, with_gradient
from keras_attn.backend.guards import is_traced
from keras_attn.backend.one_graph import runs_as_traced
from keras_attn.backend.shapes import unflatten
from keras_attn.checks import Tensor, dtype_of

Multiply = Callable[[Tensor, Tensor], Tensor]

_FEW_ROWS, _LARGE_TABLE = 8, 2**20
# oneDNN keeps code for each number of rows, and with more than these it is no faster.
_MOST_ONEDNN_ROWS = 32
_LARGE_KERNEL, _WIDE_KERNEL = 2**16, 2**19
# The first rows stand for all. Above this share of non-zeros, the plain product is as fast.
_SAMPLED_ROWS, _SPARSE_SHARE = 32, 0.1
_PURPOSE = contextvars.ContextVar("purpose", default="")
_STEPS = ("step", "beam step")


@contextlib.contextmanager
def tuned_for(purpose: Literal["search", "step", "beam step"]) -> Iterator[None]:
    """Allows products that suit that part of a search, and have no second derivative."""
    token = _PURPOSE.set(purpose)
    try:
        yield
    finally:
        _PURPOSE.reset(token)


def project(layer: keras.Layer, rows: Tensor) -> Tensor:
    """As `layer(rows)`, for (rows, dim). Eager calls reach the layer, which calibration needs."""
    if not is_plain(layer, rows, _LARGE_KERNEL):
        return layer(rows)
    if _suits_onednn(rows, "beam step"):  # Another step may have one row, which Eigen does faster.
        return _projected(layer, rows, onednn.product)
    if layer.use_bias and is_plain(layer, rows, _WIDE_KERNEL):
        return _with_bias(ops.matmul(rows, layer.kernel), layer.bias, rows.shape[1])
    return layer(rows)


def project_rectified(layer: keras.Layer, rows: Tensor) -> Tensor:
    """As `project`, for a ReLU's output. In a trained model, nearly all of that may be zero."""
    is_search = _PURPOSE.get() in ("search", *_STEPS) and runs_as_traced(rows)
    if not (is_search and is_plain(layer, rows, _WIDE_KERNEL)):
        return project(layer, rows)
    import tensorflow as tf

    usual = onednn.product if _suits_onednn(rows, "beam step") else tf.matmul

    def multiply(rows: Tensor, kernel: Tensor) -> Tensor:
        def without_zeros() -> Tensor:
            indices = tf.where(rows != 0)
            sparse = tf.raw_ops.DenseToCSRSparseMatrix(dense_input=rows, indices=indices)
            return tf.raw_ops.SparseMatrixMatMul(a=sparse, b=kernel)

        is_sparse = tf.reduce_mean(tf.sign(rows[:_SAMPLED_ROWS])) < _SPARSE_SHARE
        return _either(is_sparse, without_zeros, lambda rows: usual(rows, kernel), rows)

    return _projected(layer, rows, multiply)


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

    rows, table = tf.reshape(x, (-1, table.shape[1])), tf.convert_to_tensor(table)
    if len(x.shape) == 3 and x.shape[1] == 1:
        product = _product_for_a_step(rows, table)
    else:
        product = product_with_transpose(rows, table)
    return unflatten(product, x, table.shape[0])


def _product_for_a_step(rows: Tensor, table: Tensor) -> Tensor:
    """With few rows, Eigen takes longer to transpose or pack the table than to multiply by it."""
    import tensorflow as tf

    size, dim = table.shape
    block = max(each for each in range(1, 129) if size % each == 0)
    by_onednn = size * dim >= _LARGE_TABLE and _suits_onednn(rows, *_STEPS)
    few = 1 if by_onednn else _FEW_ROWS

    def flipped(rows: Tensor) -> Tensor:
        if by_onednn:
            return with_gradient(_scored_by_onednn, rows, table)
        return _scored_by_eigen(rows, table)

    def row_by_row() -> Tensor:
        """Nothing is packed, and a block of the table stays in the cache while the rows pass."""
        blocks = tf.reshape(table, (-1, 1, block, dim)) @ tf.reshape(rows, (1, -1, dim, 1))
        return tf.reshape(tf.transpose(blocks, (1, 0, 2, 3)), (-1, size))

    if block < 8 or size * dim < _LARGE_TABLE or not runs_as_traced(rows):
        return flipped(rows)
    if rows.shape[0] is not None:
        return row_by_row() if 0 < rows.shape[0] <= few else flipped(rows)
    return _either(tf.shape(rows)[0] <= few, row_by_row, flipped, rows)


def _projected(layer: keras.Layer, rows: Tensor, multiply: Multiply) -> Tensor:
    """A dense layer's output by `multiply(rows, kernel)`, with the gradient written out."""
    import tensorflow as tf

    def apply(rows: Tensor, kernel: Tensor, *bias: Tensor) -> tuple[Tensor, Pullback]:
        def gradient(upstream: Tensor) -> list[Tensor]:
            return [
                product_with_transpose(upstream, kernel),
                tf.matmul(rows, upstream, transpose_a=True),
                *(tf.reduce_sum(upstream, 0) for _ in bias),
            ]

        product = multiply(rows, kernel)
        return _with_bias(product, bias[0], rows.shape[1]) if bias else product, gradient

    weights = [layer.kernel, layer.bias] if layer.use_bias else [layer.kernel]
    return with_gradient(apply, rows, *map(value_of, weights))


def _scored_by_eigen(rows: Tensor, table: Tensor) -> Tensor:
    import tensorflow as tf

    return tf.transpose(product_with_transpose(table, rows))


def _scored_by_onednn(rows: Tensor, table: Tensor) -> tuple[Tensor, Pullback]:
    import tensorflow as tf

    logits = _either(
        tf.shape(rows)[0] <= _MOST_ONEDNN_ROWS,
        lambda: tf.transpose(onednn.product_with_columns(table, tf.transpose(rows))),
        lambda rows: _scored_by_eigen(rows, table),
        rows,
    )
    return logits, lambda upstream: [upstream @ table, tf.matmul(upstream, rows, transpose_a=True)]


def _with_bias(product: Tensor, bias: Tensor, dim: int) -> Tensor:
    import tensorflow as tf

    units = bias.shape[0]
    if dim * units < _WIDE_KERNEL or _PURPOSE.get() in _STEPS:
        return tf.nn.bias_add(product, bias)
    # The reshape keeps the bias from being fused in, which slows oneDNN's wide products down.
    return tf.reshape(tf.nn.bias_add(tf.reshape(product, (-1, 1, units)), bias), (-1, units))


def _suits_onednn(rows: Tensor, *purposes: str) -> bool:
    is_wanted = _PURPOSE.get() in purposes and runs_as_traced(rows)
    return is_wanted and dtype_of(rows) == "float32" and onednn.is_usable()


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


def is_plain(layer: keras.Layer, rows: Tensor, least_size: int = 0) -> bool:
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
        and rows.shape[1] * layer.units >= least_size
    )
