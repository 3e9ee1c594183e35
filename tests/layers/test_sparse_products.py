"""Compiled inference leaves out a ReLU's zeros, and gives what the plain product gives."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from tests.helpers import BACKEND, array, assert_close, normal

DIM, HIDDEN = 256, 2048
on_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="about TensorFlow")


def mostly_inactive(**settings):
    """On normal inputs, about 3% of its units are active; on ten times those, nearly half."""
    layer = ka.FeedForward(HIDDEN, **settings)
    layer.build((None, None, DIM))
    layer.up.kernel.assign(normal(DIM, HIDDEN) / DIM**0.5)
    layer.up.bias.assign(np.full(HIDDEN, -1.9))
    layer.down.bias.assign(normal(DIM))
    return layer


def compiled(layer):
    return ka.InferenceFunction(lambda x: layer(ops.reshape(x, (1, -1, DIM)))[0], [layer])


def in_float64(layer, x):
    up, up_bias, down, down_bias = (array(weight).astype("float64") for weight in layer.weights)
    return np.maximum(x @ up + up_bias, 0) @ down + down_bias


@pytest.mark.parametrize("chunk_size", [None, 16])
def test_any_share_of_active_units(chunk_size):
    layer = mostly_inactive(chunk_size=chunk_size)
    run = compiled(layer)
    for scales in ([1], [1] * 40, [10] * 40, [0] * 3, [1, 0, 1, 0], [0] * 32 + [10] * 8):
        x = normal(len(scales), DIM) * np.float32(scales)[:, None]
        assert_close(run(x), in_float64(layer, x), 1e-4)


@on_tensorflow
def test_no_rows():
    assert compiled(mostly_inactive())(normal(0, DIM)).shape == (0, DIM)


@on_tensorflow
@pytest.mark.parametrize("use_bias", [True, False])
def test_the_weights_of_inactive_units_are_read_only_if_many_are_active(use_bias):
    layer = ka.FeedForward(HIDDEN, use_bias=use_bias)
    layer.build((None, None, DIM))
    up, down = -np.ones((DIM, HIDDEN)), np.ones((HIDDEN, DIM))
    up[0, :100], up[1, :1000], down[-1] = 1, 1, np.nan
    layer.up.kernel.assign(up), layer.down.kernel.assign(down)
    few, many = np.eye(DIM, dtype="float32")[:2]
    assert compiled(layer)(few).tolist() == [[100] * DIM]
    assert np.isnan(compiled(layer)(many)).all()


@on_tensorflow
@pytest.mark.parametrize("row", [0, 39])
def test_an_overflow_shows_in_its_own_row(row):
    layer, x = mostly_inactive(), normal(40, DIM)
    x[row, 0] = np.inf
    assert np.flatnonzero(~np.isfinite(compiled(layer)(x)).all(1)).tolist() == [row]


@on_tensorflow
def test_gradients_inside_compiled_inference():
    import tensorflow as tf

    layer, x = mostly_inactive(), normal(1, 3, DIM)

    def gradients(x):
        x = tf.reshape(x, (1, -1, DIM))
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.sin(layer(x))
        return tape.gradient(loss, [x, *layer.weights])

    for pair in zip(ka.InferenceFunction(gradients, [layer])(x), gradients(x), strict=True):
        assert_close(*pair, 1e-4)


@on_tensorflow
@pytest.mark.parametrize("change", ["weights", "lora", "int8"])
def test_a_changed_layer(change):
    layer, x = mostly_inactive(), normal(3, DIM)
    run = compiled(layer)
    if change == "weights":
        run(x)
        layer.down.kernel.assign(normal(HIDDEN, DIM) / 8)
    elif change == "lora":
        layer.down.enable_lora(2, lora_alpha=4, b_initializer=keras.initializers.Ones())
    else:
        layer.down.quantize("int8")
    assert_close(run(x), layer(x[None])[0], 1e-4)
