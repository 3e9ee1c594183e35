"""The spare hidden units of a narrow feed-forward layer change neither output nor gradient."""

import keras
import pytest

import keras_attn as ka
from keras_attn.backend import strides
from tests.helpers import BACKEND, assert_close, execute, normal, randomize

if BACKEND != "tensorflow":
    pytest.skip("about TensorFlow", allow_module_level=True)
import tensorflow as tf

DIM, HIDDEN = 12, 512


@pytest.fixture
def widened(monkeypatch):
    """The dense layers that get spare units."""
    layers, project = set(), strides.project
    monkeypatch.setattr(strides, "has_accelerator", lambda: False)
    monkeypatch.setattr(strides, "project", lambda one, x: layers.add(one.name) or project(one, x))
    return layers


def feed_forward(hidden_dim=HIDDEN, **settings):
    layer = ka.FeedForward(hidden_dim, **settings)
    layer.build((None, None, DIM))
    randomize(layer, 0.1)
    return layer


def with_gradients(layer):
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            output = layer(x, training=True)
            loss = tf.sin(output)
        return output, *tape.gradient(loss, [x, *layer.trainable_weights])

    return run


@pytest.mark.parametrize(
    ("mode", "settings"),
    [
        ("graph", {}),
        ("xla", {}),
        ("graph", {"activation": "gelu", "use_bias": False}),
        ("graph", {"activation": "silu", "gated": True}),
        ("graph", {"chunk_size": 4}),
    ],
)
def test_output_and_gradients_are_the_plain_ones(mode, settings, widened):
    layer, x = feed_forward(**settings), normal(2, 5, DIM)
    expected = execute("eager", with_gradients(layer), x)
    found = execute(mode, with_gradients(layer), x)
    assert widened == {"up", "down", *["gate"] * layer.gated}
    for pair in zip(found, expected, strict=True):
        assert_close(*pair, 1e-4)


@pytest.mark.parametrize("kind", ["softmax", "prelu", "dropout", "other width", "lora"])
def test_layers_that_do_without(kind, widened):
    settings = {
        "softmax": {"activation": "softmax"},
        "prelu": {"activation": keras.layers.PReLU()},
        "dropout": {"dropout": 0.5},
        "other width": {"hidden_dim": 500},
        "lora": {},
    }
    layer = feed_forward(**settings[kind])
    if kind == "lora":
        layer.down.enable_lora(2)
    execute("graph", with_gradients(layer), normal(2, 5, DIM))
    assert not widened


def test_inference_does_without(widened):
    execute("graph", feed_forward(), normal(2, 5, DIM))
    assert not widened
