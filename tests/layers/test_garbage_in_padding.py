"""NaN, infinity or a huge number in masked padding changes no real output and no gradient."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from keras_attn.backend import gradients
from tests.helpers import QUICKEST, array, assert_close, execute, normal

X, REAL = normal(2, 5, 8), np.array([[0, 0, 1, 1, 1], [1, 1, 1, 1, 0]], bool)
PAIRS = REAL[:, None, :, None] & REAL[:, None, None, :]
TIMES = np.abs(normal(2, 5)).cumsum(1)


def spoiled(x, real):
    garbage = np.resize(np.array([np.nan, np.inf, -np.inf, 3e38, 1], "float32"), x.shape)
    return np.where(real, x, garbage)


def attention(**settings):
    return ka.MultiHeadAttention(2, **settings)


def function(_, x):
    heads = ops.reshape(x, (2, 5, 2, 4))
    return ops.reshape(ka.attention(heads, heads, heads, REAL[:, None]), x.shape)


def masked(**arguments):
    return lambda layer, x: layer(x, padding_mask=REAL, **arguments)


def pooled(layer, x):
    return keras.layers.GlobalAveragePooling1D(keepdims=True)(layer(x, padding_mask=REAL))


CASES = {
    "function": (keras.layers.Identity, function),
    "plain or fused": (attention, masked()),
    "by blocks": (lambda: attention(blockwise=True), masked()),
    "dense mask": (attention, lambda layer, x: layer(x, attention_mask=REAL[:, None])),
    "context": (attention, lambda layer, x: layer(X, x, context_mask=REAL)),
    "projected": (attention, lambda layer, x: layer(X, layer.project_context(x, REAL))),
    "cache": (attention, lambda at, x: masked(cache=at.init_cache(2, 6), offset=0)(at, x)[0]),
    "bias": (lambda: ka.Encoder(2, 2, 4), masked(bias=spoiled(normal(2, 1, 5, 5), PAIRS))),
    "timestamps": (
        lambda: ka.Encoder(2, attention=attention(positions="rotary"), ffn_dim=4),
        masked(positions=np.where(REAL, TIMES, np.nan)),
    ),
    "residual": (lambda: ka.AddNorm(ka.FeedForward(4)), masked()),
    "pooling": (lambda: ka.EncoderBlock(2, 4), pooled),
    "skipped": (lambda: ka.Encoder(1, 2, 4), masked(skip_padding=True)),
    "decoder": (
        lambda: ka.Decoder(1, 2, 4, norm_first=False),
        lambda layer, x: layer(x, x, padding_mask=REAL, context_mask=REAL),
    ),
    "reversible": (lambda: ka.ReversibleEncoder(1, 2, 4), masked()),
}


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients(case):
    make, call = CASES[case]
    layer = make()
    layer.build(*[X.shape] * (2 if case == "decoder" else 1))

    def run(x, *weights):
        real_outputs = gradients.as_function_of(
            layer.weights, lambda x: ops.where(REAL[..., None], call(layer, x), 0.0)
        )
        output, pullback = gradients.vjp(lambda x, *w: real_outputs(w, x), x, *weights)
        return [output, *pullback(ops.convert_to_tensor(np.cos(X)))]

    # Arguments, as in `fit`. With constant weights and shapes this small, JAX 0.11 fails on a GPU.
    inputs, weights = (spoiled(X, REAL[..., None]), X), layer.get_weights()
    found, expected = (execute(QUICKEST, run, x, *weights) for x in inputs)
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)


def test_a_nan_in_a_real_token_is_not_hidden():
    x = X.copy()
    x[1, 0, 0] = np.nan
    for found in (attention()(x, padding_mask=REAL), function(None, ops.convert_to_tensor(x))):
        assert np.isnan(array(found)[1, :, 0]).all()
        assert np.isfinite(array(found)[0]).all()


def test_garbage_that_only_half_precision_overflows_on():
    encoder = ka.Encoder(1, 2, 4, norm_first=False, dtype="mixed_float16")
    found = encoder(np.where(REAL[..., None], X, 60_000), padding_mask=REAL)
    assert_close(array(found)[REAL], array(encoder(X, padding_mask=REAL))[REAL])
