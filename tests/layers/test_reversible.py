import keras
import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from keras_attn.backend import gradients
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

X, REAL = normal(2, 11, 8), lengths_mask([11, 6], 11)
ATTENTION = {
    "exact": lambda: ka.MultiHeadAttention(2, positions="relative", dropout=0.2),
    "lsh": lambda: ka.LSHAttention(2, 2, chunk_size=2, dropout=0.2),
}


def stored_activations(stack, x):
    """The same sums, left to ordinary backpropagation."""
    first = second = x
    for block in stack.blocks:
        first = first + block.attention(second, padding_mask=REAL, training=True) - second
        second = second + block.feed_forward(first, training=True) - first
    return stack.final_norm((first + second) / 2)


def output_and_gradients(layer, function, x):
    """Every call starts from the same seeds."""
    seeds = [ops.convert_to_tensor(seed) for seed in layer.non_trainable_variables]
    run = gradients.as_function_of(
        layer.trainable_variables + layer.non_trainable_variables, function
    )
    weights = map(ops.convert_to_tensor, layer.trainable_variables)
    output, pullback = gradients.vjp(lambda x, *w: run([*w, *seeds], x), x, *weights)
    return [output, *pullback(ops.sin(3 * x))]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "mode"), [("exact", COMPILED), ("lsh", QUICKEST)])
def test_gradients_equal_ordinary_backpropagation_with_dropout_on(kind, mode):
    stack = ka.ReversibleEncoder(
        2,
        attention=ATTENTION[kind](),
        feed_forward=ka.FeedForward(12, "gelu", dropout=0.2),
        dropout=0.2,
        stochastic_depth=0.2,
        causal=True,
    )
    stack.build(X.shape)
    randomize(stack)

    def run(function):
        return lambda x: output_and_gradients(stack, function, x)

    found = execute(mode, run(lambda x: stack(x, padding_mask=REAL, training=True)), X)
    expected = execute(QUICKEST, run(lambda x: stored_activations(stack, x)), X)
    for pair in zip(found, expected, strict=True):
        assert_close(*pair, 2e-4)


def test_the_backward_pass_recomputes_with_the_forward_buckets(monkeypatch):
    calls, call = [], ka.LSHAttention._hash
    monkeypatch.setattr(ka.LSHAttention, "_hash", lambda *x: calls.append("hash") or call(*x))

    def activation(x):
        calls.append("activate")
        return x

    stack = ka.ReversibleEncoder(2, attention=ka.LSHAttention(2, 1), ffn_dim=8)
    stack.build(X.shape)
    for block in stack.blocks:
        block.feed_forward.sublayer.activation = activation
    with ka.on_cpu():  # On a GPU, JAX 0.11 fails to compile so small a norm of constant weights.
        execute(QUICKEST, ops.grad(lambda x: ops.sum(stack(x, training=True) * x)), X)
    assert calls == ["hash", "activate"] * 2 + ["activate"] * 2


def test_causal_and_fresh_dropout():
    stack = ka.ReversibleEncoder(2, 2, 8, causal=True, dropout=0.3)
    assert_close(stack(X)[:, :5], stack(X[:, :5]))
    assert abs(array(stack(X, training=True) - stack(X, training=True))).max() > 0.1


@pytest.mark.slow
def test_a_reformer_fits_and_reloads_to_the_same_next_step(tmp_path):
    ids = np.tile(np.arange(1, 13), (4, 1))
    stack = ka.ReversibleEncoder(
        1,
        attention=ka.LSHAttention(2, 1, chunk_size=4),
        feed_forward=ka.FeedForward(16, chunk_size=20, dropout=0.1),
        causal=True,
    )
    embed = ka.TokenEmbedding(13, 16, ka.AxialPositions((3, 4)))
    model = keras.Sequential(
        [keras.Input((11,), dtype="int32"), embed, stack, keras.layers.Dense(13)]
    )
    model.compile(keras.optimizers.Adam(0.02), ka.TokenCrossentropy())
    losses = model.fit(ids[:, :-1], ids[:, 1:], epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 10
    model.save(tmp_path / "model.keras")
    both = model, keras.saving.load_model(tmp_path / "model.keras")
    for each in both:
        each.fit(ids[:, :-1], ids[:, 1:], shuffle=False, verbose=0)
    assert_close(*(each(ids[:, :-1]) for each in both), 1e-4)


def test_what_it_cannot_do():
    with pytest.raises(ValueError, match="cannot be undone"):
        ka.ReversibleEncoder(1, 2, 8, norm_first=False)
    with pytest.raises(ValueError, match="takes no `bias`"):
        ka.ReversibleEncoder(1, 2, 8)(X, bias=np.zeros((1, 1, 11, 11), "float32"))


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_feed_forward_in_chunks(mode):
    whole, chunked = (ka.FeedForward(12, "gelu", gated=True, chunk_size=size) for size in (None, 5))
    for layer in (whole, chunked):
        layer.build(X.shape)
    chunked.set_weights(randomize(whole).get_weights())
    found = execute(mode, lambda x: output_and_gradients(chunked, chunked, x), X)
    expected = execute(QUICKEST, lambda x: output_and_gradients(whole, whole, x), X)
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)


def test_chunks_have_their_own_dropout_and_the_backward_pass_has_the_same():
    layer = ka.FeedForward(6, "linear", dropout=0.5, use_bias=False, chunk_size=11)
    layer.build(X.shape)
    x = ops.convert_to_tensor(X[[0, 0]])
    output, gradient, *_ = output_and_gradients(layer, lambda x: layer(x, training=True), x)
    assert abs(array(output[0] - output[1])).max() > 0.1
    assert_close(ops.sum(gradient * x), ops.sum(output * ops.sin(3 * x)), 1e-4)  # It is linear.


@pytest.mark.usefixtures("readable_values")
def test_axial_positions():
    layer = ka.AxialPositions((3, 4), dims=(3, 5))
    found = layer(X[:, :9], offset=2)
    rows, columns = layer.get_weights()
    table = np.array([[*row, *column] for row in rows for column in columns])
    assert_close(found, X[:, :9] + table[2:11])
    with pytest.raises(ValueError, match="too long"):
        layer(X, offset=2)
    with pytest.raises(ValueError, match="add up to the width"):
        ka.AxialPositions((3, 4), dims=(4, 5))(X)


@pytest.mark.skipif(BACKEND == "jax", reason="its variables never change inside a gradient")
def test_dropout_is_replayed_when_the_seeds_really_advance():
    stack, x = ka.ReversibleEncoder(2, 2, 8, dropout=0.3), ops.convert_to_tensor(X)
    stack.build(X.shape)
    seeds = [np.array(array(seed)) for seed in stack.non_trainable_variables]
    found = ops.grad(lambda x: ops.sum(ops.sin(stack(x, padding_mask=REAL, training=True))))(x)
    for variable, seed in zip(stack.non_trainable_variables, seeds, strict=True):
        variable.assign(seed)
    assert_close(found, ops.grad(lambda x: ops.sum(ops.sin(stored_activations(stack, x))))(x), 2e-4)


@pytest.mark.slow
def test_many_chunks_in_half_precision():
    x = ops.ones((1, 600, 2))
    layer = ka.FeedForward(2, "linear", chunk_size=2, dtype="mixed_bfloat16")
    assert_close(layer(x)[0, 0], layer(x[:, :1])[0, 0], 1e-2)
    of_last_bias = execute(
        QUICKEST,
        lambda x: output_and_gradients(layer, lambda x: ops.cast(layer(x), "float32"), x),
        x,
    )[-1]
    assert array(of_last_bias) == pytest.approx(600 * np.sin(3), rel=0.01)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ka.ReversibleEncoder(1, 2, 8),
        lambda: ka.FeedForward(8, chunk_size=9),
        lambda: ka.MultiHeadAttention(2, blockwise=True),
    ],
)
def test_a_second_derivative_is_refused(make):
    layer = make()
    layer.build(X.shape)

    def first(x):
        if BACKEND != "torch":
            return ops.grad(lambda x: ops.sum(ops.sin(layer(x))))(x)
        import torch  # There, Keras's gradients cannot be differentiated again.

        return torch.autograd.grad(layer(x).sin().sum(), x, create_graph=True)[0]

    with pytest.raises(ValueError, match="no second derivative"):
        execute(QUICKEST, ops.grad(lambda x: ops.sum(first(x) ** 2)), X)
