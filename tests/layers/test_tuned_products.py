"""The products that TensorFlow gets in a search's steps give the plain results."""

import platform

import keras
import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from keras_attn.backend import onednn, products
from tests.helpers import BACKEND, array, assert_close, normal, run_python

if BACKEND != "tensorflow":
    pytest.skip("about TensorFlow", allow_module_level=True)
import tensorflow as tf

DIM, VOCAB = 256, 4096
ONEDNN_PRODUCTS = {"_MklMatMul", "_MklBatchMatMulV2"}


def dense(units, use_bias=True):
    layer = keras.layers.Dense(units, use_bias=use_bias, bias_initializer="random_normal")
    layer.build((None, DIM))
    return layer


def embedding(positions=None):
    embed = ka.TokenEmbedding(VOCAB, DIM, positions)
    embed.build()
    return embed


def tuned(purpose, function, layer):
    """With ids beside it, as a search has."""
    run = ka.InferenceFunction(
        products.tuned_for(purpose)(lambda x, _: function(ops.reshape(x, (-1, DIM)))), [layer]
    )
    return lambda x: run(x, np.zeros(1, "int32"))


@pytest.fixture
def operations(monkeypatch):
    """The oneDNN operations that get into a graph. Whether they are usable is found anew."""
    onednn.is_usable.cache_clear()
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    onednn.is_usable()
    made, make = set(), onednn._operation
    monkeypatch.setattr(onednn, "_operation", lambda name, *x: made.add(name) or make(name, *x))
    yield made
    onednn.is_usable.cache_clear()


@pytest.mark.parametrize("use_bias", [True, False])
def test_a_steps_projection_follows_its_weights(use_bias):
    layer = dense(300, use_bias)
    run = tuned("beam step", lambda x: products.project(layer, x), layer)
    for rows in (4, 1, 0, 37, 4):
        layer.kernel.assign(kernel := normal(DIM, 300) / (1 + rows))
        x = normal(rows, DIM)
        expected = np.float64(x) @ kernel + (array(layer.bias) if use_bias else 0)
        assert_close(run(x), expected, 1e-4)


def test_a_steps_logits_follow_their_table():
    embed = embedding()
    run = tuned("step", lambda x: embed.logits(x[:, None])[:, 0], embed)
    for rows in (4, 1, 2, 32, 33, 4):
        embed.table.assign(table := normal(VOCAB, DIM) / rows)
        x = normal(rows, DIM)
        assert_close(run(x), np.float64(x) @ table.T, 1e-4)


@pytest.mark.one_backend
def test_onednn_keeps_no_code_for_many_rows():
    if not onednn.is_usable():
        pytest.skip("this TensorFlow has no oneDNN")
    printed = run_python("""
import os
os.environ.update(TF_ENABLE_ONEDNN_OPTS="1", ONEDNN_VERBOSE="1")
import keras_attn as ka, numpy as np
embed, decoder = ka.TokenEmbedding(4096, 256), ka.Decoder(1, 2, 8)
decoder(embed(np.ones((1, 1), "int32")))
generator = ka.Generator(embed, decoder, end_id=None)
for rows in (32, 33):
    generator.greedy_search([[1]] * rows, max_length=1)
""")
    assert "4096x256:256x32" in printed
    assert "4096x256:256x33" not in printed


def gradients(function, weights):
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.sin(function(x))
        return tape.gradient(loss, [x, *weights])

    return run


@pytest.mark.parametrize("kind", ["narrow", "wide", "no bias", "table"])
def test_gradients_are_the_automatic_ones(kind):
    layer = {"narrow": lambda: dense(DIM), "wide": lambda: dense(2048), "table": embedding}.get(
        kind, lambda: dense(300, use_bias=False)
    )()

    def function(x):
        if kind != "table":
            return products.project(layer, x)
        return layer.logits(x[:, None])

    run, x = gradients(function, layer.weights), normal(5, DIM) / 8
    for found, expected in zip(tuned("beam step", run, layer)(x), run(tf.constant(x)), strict=True):
        assert_close(found, expected, 1e-3)


def search():
    keras.utils.set_random_seed(0)
    embed, decoder = embedding("sinusoidal"), ka.Decoder(1, 2, 2048)
    decoder(embed(np.ones((1, 1), "int32")))
    generator = ka.Generator(embed, decoder, end_id=None)
    return generator, generator.beam_search([[1], [2]], max_length=3)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is used on x86")
@pytest.mark.parametrize("obstacle", ["turned off", "missing", "without a kernel"])
def test_a_search_does_without_onednn(obstacle, operations, monkeypatch):
    _, expected = search()
    assert operations == ONEDNN_PRODUCTS
    make = onednn._operation
    if obstacle == "turned off":
        monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    else:
        name = "_NoSuchProduct" if obstacle == "missing" else "MatMul"
        monkeypatch.setattr(onednn, "product", lambda a, b: make(name, a, b))
    onednn.is_usable.cache_clear()
    assert not onednn.is_usable()
    operations.clear()
    for (found,), (wanted,) in zip(search()[1], expected, strict=True):
        assert (found.ids, found.score) == (wanted.ids, pytest.approx(wanted.score, abs=1e-4))
    assert not operations


def test_a_graph_that_may_be_saved_has_no_private_operation(operations):
    generator, expected = search()
    operations.clear()
    run = tf.function(lambda ids: generator.beam_search_in_graph(ids, limits=ids * 0 + 3).ids)
    assert array(run(tf.constant([1, 2])))[:, 0].tolist() == [best.ids for (best,) in expected]
    assert not operations
