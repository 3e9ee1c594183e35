"""Sizes in few operations.

In a TensorFlow graph, `ops.shape` adds operations for each unknown axis. Those that are not used
take time to trace, and the others are a large part of a decoding step.
"""

from keras import ops

from keras_attn.backend import NAME
from keras_attn.checks import Tensor


def size_of(x: Tensor, axis: int) -> Tensor:
    """`ops.shape(x)[axis]`."""
    if NAME != "tensorflow" or x.shape[axis] is not None:
        return x.shape[axis]
    import tensorflow as tf

    return tf.shape(x)[axis]


def unflatten(rows: Tensor, like: Tensor, *inner: int) -> Tensor:
    """Gives `rows` all but the last axis of `like`, and then the `inner` ones."""
    *outer, last = like.shape
    if NAME == "tensorflow":
        import tensorflow as tf

        if outer.count(None) == 1 and 0 not in outer:
            return tf.reshape(rows, (*(size or -1 for size in outer), *inner))
        if None in outer and inner == (last,):
            return tf.reshape(rows, tf.shape(like))
    return ops.reshape(rows, (*ops.shape(like)[:-1], *inner))


def with_rank(x: Tensor, rank: int) -> Tensor:
    """If a TensorFlow graph does not know the rank of `x`, it checks for this one as it runs."""
    if NAME != "tensorflow" or getattr(x.shape, "rank", 0) is not None:
        return x
    import tensorflow as tf

    return tf.ensure_shape(x, [None] * rank)
