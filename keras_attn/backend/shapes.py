"""Sizes in few operations.

In a TensorFlow graph, `ops.shape` adds operations for each unknown axis. Those that are not used
take time to trace, and the others are a large part of a decoding step.
"""

from keras import ops

from keras_attn.backend import NAME
from keras_attn.checks import Shape, Tensor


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


def static_shape(x: Tensor) -> Shape | None:
    """`x.shape`, or None in a TensorFlow graph that does not know the rank."""
    return None if getattr(x.shape, "rank", 0) is None else tuple(x.shape)


def as_matrix(x: Tensor) -> Tensor:
    """A vector as a column. In a TensorFlow graph of unknown rank, also a scalar or a matrix."""
    if static_shape(x) is not None:
        return x[:, None]
    import tensorflow as tf

    return with_rank(tf.reshape(x, tf.concat([tf.shape(x), [1, 1]], 0)[:2]), 2)


def only_element(x: Tensor, message: str) -> Tensor:
    """`x` as a scalar. If a TensorFlow graph finds more as it runs, it raises `message`."""
    if NAME != "tensorflow":
        return ops.reshape(x, ())
    import tensorflow as tf

    with tf.control_dependencies([tf.debugging.Assert(tf.size(x) == 1, [message])]):
        return tf.reduce_max(x)  # From a reshape, the graph optimiser infers that the check holds.


def with_rank(x: Tensor, rank: int) -> Tensor:
    """If a TensorFlow graph does not know the rank of `x`, it checks for this one as it runs."""
    if static_shape(x) is not None:
        return x
    import tensorflow as tf

    return tf.ensure_shape(x, [None] * rank)
