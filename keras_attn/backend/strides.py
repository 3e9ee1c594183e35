"""Spare hidden units, which keep the rows of a narrow feed-forward layer apart in the cache.

For a narrow product, oneDNN reads its factors where they lie. Rows that are a multiple of 2 KB
apart then evict each other, and the weights' gradients take up to twice as long.
"""

from collections.abc import Sequence

import keras
from keras import ops

from keras_attn.backend.compiling import has_accelerator
from keras_attn.backend.products import is_plain
from keras_attn.checks import Tensor

_COLLIDING_WIDTH, _SPARE_UNITS = 512, 16
_NARROW = 384  # From here on, oneDNN copies the factors first.


def collide(layers: Sequence[keras.Layer], rows: Tensor, hidden_dim: int) -> bool:
    """Whether the dense layers around `hidden_dim` units should all go through `project`."""
    return (
        all(is_plain(layer, rows) for layer in layers)
        and hidden_dim % _COLLIDING_WIDTH == 0
        and rows.shape[1] < _NARROW
        and not has_accelerator()
    )


def project(layer: keras.Layer, rows: Tensor) -> Tensor:
    """As `layer(rows)`, into or out of hidden units that end in spare ones, which weigh nothing."""
    import tensorflow as tf

    spare = [(0, 0 if size < _NARROW else _SPARE_UNITS) for size in layer.kernel.shape]
    product = ops.matmul(rows, ops.pad(layer.kernel, spare))
    return tf.nn.bias_add(product, ops.pad(layer.bias, spare[1:])) if layer.use_bias else product
