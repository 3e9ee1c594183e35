"""Attention by blocks, with blocks of 4 so that short inputs have many."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from keras_attn.backend import gradients
from keras_attn.functional import blockwise
from tests import reference
from tests.helpers import (
    BACKEND,
    COMPILED,
    MODES,
    QUICKEST,
    array,
    assert_close,
    execute,
    lengths_mask,
    normal,
    randomize,
)

X, CONTEXT = normal(2, 18, 8), normal(2, 21, 6)
SEGMENTS = np.array([[1] * 5 + [2] * 9 + [3] * 4, [7] * 11 + [0] * 7])
CASES = {
    "causal": ({"causal": True, "positions": "rotary"}, {}),
    "window": (
        {"window": 2, "positions": "relative", "num_kv_heads": 2},
        {"padding_mask": lengths_mask([0, 7], 18)},
    ),
    "packed": ({"causal": True, "positions": "alibi"}, {"segment_ids": SEGMENTS}),
    "cross": (
        {"positions": "relative", "num_kv_heads": 1, "scale": 0.3},
        {"context": CONTEXT, "attention_mask": normal(2, 18, 21) + np.tri(18, 21, -3) > 1.5},
    ),
}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(blockwise, "block_size", lambda: 2)


def twins(settings, context=None, blockwise=True):
    plain, ours = (
        ka.MultiHeadAttention(4, **settings, blockwise=way) for way in (False, blockwise)
    )
    for layer in (plain, ours):
        layer.build(X.shape, None if context is None else context.shape)
    ours.set_weights(randomize(plain).get_weights())
    return plain, ours


def output_and_gradients(layer, x, **arguments):
    call = gradients.as_function_of(layer.weights, lambda x: layer(x, **arguments))
    weights = [ops.convert_to_tensor(weight.value) for weight in layer.weights]
    output, pullback = gradients.vjp(lambda x, *w: call(w, x), ops.convert_to_tensor(x), *weights)
    return [output, *pullback(ops.sin(3 * ops.convert_to_tensor(x)))]


def assert_all_close(found, expected, tolerance=1e-4):
    for pair in zip(found, expected, strict=True):
        assert_close(*pair, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_equal_the_plain_path(case):
    settings, arguments = CASES[case]
    plain, ours = twins(settings, arguments.get("context"))
    found = execute(COMPILED, lambda x: output_and_gradients(ours, x, **arguments), X)
    assert_all_close(
        found, execute(QUICKEST, lambda x: output_and_gradients(plain, x, **arguments), X)
    )
    visible = (
        array(ka.segment_mask(SEGMENTS)) if case == "packed" else arguments.get("attention_mask")
    )
    context, real = arguments.get("context"), arguments.get("padding_mask")
    assert_close(found[0], reference.multi_head(plain, X, context, real, visible)[0])


@pytest.mark.slow
@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "eager" or BACKEND == "torch"])
def test_the_length_decides_also_where_only_the_running_graph_knows_it(mode):
    plain, ours = twins({"causal": True, "window": 9, "positions": "relative"}, blockwise=None)
    for x in (X, X[:, :5]):
        found = execute(mode, lambda x: output_and_gradients(ours, x), x)
        assert_all_close(found, execute(QUICKEST, lambda x: output_and_gradients(plain, x), x))


@pytest.mark.skipif(BACKEND == "jax", reason="counts in Python, where JAX's loops do not run")
@pytest.mark.parametrize(
    ("settings", "arguments", "length", "tiles"),
    [
        ({"causal": True}, {}, 7, 0),
        ({"causal": True}, {}, 32, 36),
        ({"window": 5}, {}, 64, 3 * 16 - 2),
        ({}, {"padding_mask": lengths_mask([5], 32)}, 32, 2 * 8),
        ({}, {"segment_ids": np.arange(32)[None] // 8}, 32, 4 * 4),
        ({}, {"attention_mask": np.eye(32, dtype=bool)[None]}, 32, 8),
    ],
)
@pytest.mark.usefixtures("readable_values")
def test_hidden_tiles_are_skipped(monkeypatch, settings, arguments, length, tiles):
    calls, scores = [], blockwise._Tiles.scores
    monkeypatch.setattr(blockwise._Tiles, "scores", lambda *x: calls.append(1) or scores(*x))
    ka.MultiHeadAttention(2, positions="alibi", **settings)(normal(1, length, 8), **arguments)
    assert len(calls) == tiles


def test_the_backward_pass_drops_what_the_forward_pass_dropped():
    layer = twins({"dropout": 0.4, "causal": True})[1]
    (seed,) = layer.non_trainable_variables

    def loss(x):
        with keras.StatelessScope([(seed, np.array([5, 1], seed.dtype))]):
            return ops.sum(ops.multiply(layer(x, training=True), np.cos(X)))

    x, step = ops.convert_to_tensor(X), 1e-2 * normal(2, 18, 8, seed=1)
    slope = array(loss(ops.add(x, step)) - loss(ops.subtract(x, step))) / 2
    assert (array(ops.grad(loss)(x)) * step).sum() == pytest.approx(slope, rel=0.01)


def test_dropout_is_unbiased_and_differs_among_tiles():
    layer = ka.MultiHeadAttention(1, dropout=0.5, use_bias=False, blockwise=True)
    x = np.tile(np.eye(8, dtype="float32"), (200, 1, 1))
    layer.build(x.shape)
    layer.set_weights([0 * x[0], 0 * x[0], x[0], x[0]])  # The output is the weights.
    kept = array(layer(x, training=True)) * 4
    assert set(kept.round(4).ravel()) == {0, 1}
    assert kept.mean() == pytest.approx(0.5, abs=0.02)
    for other in (kept[:, 4:, :4], kept[:, :4, 4:], kept[:, 4:, 4:]):
        assert (kept[:, :4, :4] == other).mean() == pytest.approx(0.5, abs=0.04)


def test_a_long_prompt_into_a_cache_and_half_precision():
    plain, ours = twins({"causal": True, "window": 7, "positions": "alibi"})
    _, cache = ours(X[:, :7], cache=ours.init_cache(2, 20), offset=0)
    assert_close(ours(X[:, 7:], cache=cache, offset=7)[0], plain(X)[:, 7:])
    plain, ours = twins({"causal": True, "dtype": "mixed_bfloat16"})
    assert_close(ours(X), plain(X), 0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"return_weights": True}, "holds no scores"),
        ({"bias": np.zeros((1, 1, 1, 18), "float32")}, "holds no scores"),
        ({"segment_ids": SEGMENTS[:, :5]}, "`segment_ids` must have shape"),
        ({"segment_ids": SEGMENTS / 2}, "must be integers"),
        ({"segment_ids": SEGMENTS, "context": X}, "is for self-attention"),
    ],
)
def test_bad_call(arguments, message):
    with pytest.raises(ValueError, match=message):
        ka.MultiHeadAttention(2, blockwise=True)(X, **arguments)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "tensorflow", reason="only its graphs have unknown lengths")
def test_a_short_input_of_unknown_length_has_a_second_derivative():
    def second(layer):
        first = ops.grad(lambda x: ops.sum(ops.sin(layer(x))))
        return ops.grad(lambda x: ops.sum(first(x) ** 2))

    plain, ours = twins({"causal": True}, blockwise=None)
    found = execute("graph", second(ours), X[:, :5])
    assert_close(found, execute("eager", second(plain), X[:, :5]), 1e-3)
