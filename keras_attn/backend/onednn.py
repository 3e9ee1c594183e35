"""oneDNN's products, for the loop bodies into which TensorFlow does not put them by itself.

The operations are private to TensorFlow and have no gradient, so they suit only a graph that is
never saved. `is_usable` tries them, and a release that lacks them gets the plain products.
"""

import functools
import os
import platform
from typing import Any

from keras_attn.checks import Tensor


def product(a: Tensor, b: Tensor) -> Tensor:
    """Of two float32 matrices, without the packing that Eigen adds to oneDNN's own."""
    return _operation("_MklMatMul", a, b, "transpose_a", "transpose_b", "grad_a", "grad_b")


def product_with_columns(tall: Tensor, columns: Tensor) -> Tensor:
    """As `product`, but `tall` is not packed at all. This one keeps code for each shape."""
    return _operation("_MklBatchMatMulV2", tall, columns, "adj_x", "adj_y", "grad_x", "grad_y")


@functools.cache
def is_usable() -> bool:
    """Whether oneDNN is allowed, and both products are there and right."""
    import tensorflow as tf

    is_off = os.environ.get("TF_ENABLE_ONEDNN_OPTS", "").lower() in ("0", "false")
    if is_off or platform.machine() not in ("x86_64", "AMD64"):
        return False

    def both() -> list[Tensor]:
        a, b = tf.constant([[1.0, 2.0], [3.0, 4.0]]), tf.constant([[5.0], [6.0]])
        return [product(a, b), product_with_columns(a, b)]

    try:
        with tf.init_scope():
            found = tf.function(both, autograph=False).get_concrete_function()()
    except (tf.errors.OpError, RuntimeError, ValueError):
        return False
    return all(each.numpy().tolist() == [[17], [39]] for each in found)


def _operation(name: str, a: Tensor, b: Tensor, *flags_off: str) -> Tensor:
    import tensorflow as tf

    value = tf.compat.v1.AttrValue
    settings: dict[str, Any] = {flag: value(b=False) for flag in flags_off}
    settings |= {
        "T": value(type=tf.float32.as_datatype_enum),
        "_kernel": value(s=b"MklNameChangeOp"),
    }
    graph = tf.compat.v1.get_default_graph()
    return graph.create_op(name, [a, b], name="product", attrs=settings).outputs[0]
