"""Norms and activations in fewer passes over memory.

A TensorFlow graph on a CPU fuses nothing, so each operation, and each of the automatic gradient's,
reads and writes the whole tensor.
"""

from collections.abc import Callable
from typing import Any

import keras

from keras_attn.backend import NAME
from keras_attn.backend.gradients import Pullback, value_of, with_gradient
from keras_attn.backend.shapes import unflatten
from keras_attn.checks import Tensor, dtype_of


def normalize(layer: keras.Layer, x: Tensor) -> Tensor:
    """As `layer(x)`, but that the Keras mask of `x` may be lost."""
    is_usual = (
        type(layer) is keras.layers.LayerNormalization
        and list(layer.axis) == [len(x.shape) - 1]
        and x.shape[-1] is not None
        and len(layer.weights) == 2
        and layer.activity_regularizer is None
        and layer.variable_dtype == "float32"
        and dtype_of(x) in ("float32", layer.compute_dtype)
    )
    if NAME != "tensorflow" or not is_usual:
        return layer(x)
    import tensorflow as tf

    def layer_norm(rows: Tensor, gain: Tensor, shift: Tensor) -> tuple[Tensor, Pullback]:
        centred = rows - tf.reduce_mean(rows, 1, True)
        inverse = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), 1, True) + layer.epsilon)
        standard = centred * inverse

        def gradient(upstream: Tensor) -> list[Tensor]:
            along, share = upstream * standard, gain[:, None] / x.shape[-1]
            inner = upstream * gain - standard * (along @ share) - upstream @ share
            return [inner * inverse, tf.reduce_sum(along, 0), tf.reduce_sum(upstream, 0)]

        return tf.nn.bias_add(standard * gain, shift), gradient

    weights = map(value_of, (layer.gamma, layer.beta))
    rows = with_gradient(layer_norm, tf.cast(tf.reshape(x, (-1, x.shape[-1])), "float32"), *weights)
    return unflatten(tf.cast(rows, layer.compute_dtype), x, x.shape[-1])


def activate(activation: Callable[[Tensor], Any], x: Tensor) -> Tensor:
    if NAME != "tensorflow" or activation is not keras.activations.gelu or dtype_of(x) != "float32":
        return activation(x)
    import tensorflow as tf

    def gelu(x: Tensor) -> tuple[Tensor, Pullback]:
        # Keras uses `erfc`, which is slower and which ONNX lacks. LiteRT knows just this form.
        twice_below = tf.math.erf(x * 0.5**0.5) + 1.0

        def gradient(upstream: Tensor) -> list[Tensor]:
            density = tf.exp(tf.square(x) * -0.5) * 0.3989422804014327
            return [(density * x + twice_below * 0.5) * upstream]

        return x * 0.5 * twice_below, gradient

    return with_gradient(gelu, x)
