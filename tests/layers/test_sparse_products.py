"""A compiled search leaves out a ReLU's zeros, and gives what the plain product gives."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from keras_attn.backend import products
from tests import reference
from tests.helpers import BACKEND, assert_close, normal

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
    return as_a_search(lambda x: layer(ops.reshape(x, (1, -1, DIM)))[0], layer)


def as_a_search(function, layer):
    return ka.InferenceFunction(products.tuned_for("search")(function), [layer])


@pytest.mark.parametrize("chunk_size", [None, 16])
def test_any_share_of_active_units(chunk_size):
    layer = mostly_inactive(chunk_size=chunk_size)
    run = compiled(layer)
    for scales in ([1], [1] * 40, [10] * 40, [0] * 3, [1, 0, 1, 0], [0] * 32 + [10] * 8):
        x = normal(len(scales), DIM) * np.float32(scales)[:, None]
        assert_close(run(x), reference.feed_forward(layer, x), 1e-4)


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

    for pair in zip(as_a_search(gradients, layer)(x), gradients(x), strict=True):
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


@on_tensorflow
def test_a_generator_skips_zeros_in_its_encoder_and_its_steps():
    embed, ids = ka.TokenEmbedding(9, DIM), np.ones((1, 1), "int32")
    encoder, decoder = ka.Encoder(1, 2, HIDDEN), ka.Decoder(1, 2, HIDDEN)
    decoder(embed(ids), encoder(embed(ids)))
    layers = [stack.blocks[0].feed_forward.sublayer for stack in (encoder, decoder)]
    for layer in layers:
        layer.up.bias.assign(np.where(np.arange(HIDDEN) < 50, 1, -99))
    generator = ka.Generator(embed, decoder, encoder=[embed, encoder], end_id=None)
    expected = generator.beam_search([[1]], [[3, 4]], max_length=3)
    for layer in layers:
        layer.down.kernel[-1].assign(np.full(DIM, np.nan, "float32"))
    assert generator.beam_search([[1]], [[3, 4]], max_length=3) == expected


@on_tensorflow
@pytest.mark.parametrize("way", ["xla", "vectorized", "shared"])
def test_what_transforms_a_layer_gets_the_plain_product(way):
    import tensorflow as tf

    layer, x = mostly_inactive(), normal(1, 3, DIM)
    spec = [tf.TensorSpec((1, None, DIM))]
    inner = {
        "xla": tf.function(lambda x: layer(x), jit_compile=True),
        "vectorized": lambda x: ops.vectorized_map(layer, x[None])[0],
        "shared": tf.function(lambda x: layer(x), input_signature=spec),
    }[way]
    expected = reference.feed_forward(layer, x)
    assert_close(
        as_a_search(lambda x: inner(tf.reshape(x, (1, -1, DIM))), layer)(x), expected, 1e-4
    )
    assert_close(tf.function(lambda x: inner(x), jit_compile=True)(x), expected, 1e-4)


@on_tensorflow
def test_other_compiled_inference_has_second_derivatives():
    layer, x = mostly_inactive(), normal(1, 3, DIM)

    def second(x):
        first = ops.grad(lambda x: ops.sum(ops.sin(layer(x))))
        return ops.grad(lambda x: ops.sum(first(x) ** 2))(ops.reshape(x, (1, -1, DIM)))

    assert_close(ka.InferenceFunction(second, [layer])(x), second(x), 1e-4)
