import itertools

import keras
import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from tests import reference
from tests.helpers import MODES, array, assert_close, execute, lengths_mask, normal, randomize

X, CONTEXT = normal(2, 3, 8), normal(2, 5, 6)
SCHEMES = [None, "rotary", "alibi", "relative"]


def built(*inputs, num_heads=4, **settings):
    layer = ka.MultiHeadAttention(num_heads, **settings)
    layer(*inputs)
    return randomize(layer)


@pytest.mark.parametrize("positions", SCHEMES)
@pytest.mark.parametrize("context", [None, CONTEXT], ids=["self", "cross"])
def test_masks_and_schemes_match_the_reference(context, positions):
    keys = 3 if context is None else 5
    key_mask, bias = lengths_mask([keys, keys - 1], keys), normal(2, 4, 3, keys)
    attention_mask = normal(2, 3, keys) > -1
    masks = {"padding_mask" if context is None else "context_mask": key_mask}
    for causal, window, kv_heads in [
        (False, None, 4),
        (False, 2, 2),
        (True, None, 1),
        (True, 2, 2),
    ]:
        layer = built(
            X, context, causal=causal, window=window, num_kv_heads=kv_heads, positions=positions
        )
        found = layer(
            X, context, **masks, attention_mask=attention_mask, bias=bias, return_weights=True
        )
        expected = reference.multi_head(layer, X, context, key_mask, attention_mask, bias)
        assert_close(found[0], expected[0])
        assert_close(found[1], expected[1])


def test_matches_the_keras_layer():
    ours, theirs = built(X, CONTEXT), keras.layers.MultiHeadAttention(4, 2)
    theirs(X, CONTEXT)
    pairs = zip(ours.get_weights(), theirs.weights, strict=True)
    theirs.set_weights([weight.reshape(other.shape) for weight, other in pairs])
    assert_close(ours(X, context=CONTEXT), theirs(X, CONTEXT))


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_the_future_never_leaks(mode, dropout):
    x = normal(2, 5, 8)
    changed = np.concatenate([x[:, :-1], normal(2, 1, 8)], axis=1)
    layer = built(x, causal=True, dropout=dropout)

    def every_way(x, mask):
        outputs = []
        for padding, weights in itertools.product([None, mask], [False, True]):
            result = layer(x, padding_mask=padding, return_weights=weights, training=True)
            outputs.append(result[0] if weights else result)
        return ops.stack(outputs)

    def run(x):
        for state in layer.non_trainable_variables:  # The same dropout for both inputs.
            state.assign(np.array([7, 0], state.dtype))
        return array(execute(mode, every_way, x, lengths_mask([5, 3], 5)))

    before, after = run(x), run(changed)
    assert (before[:, :, :-1] == after[:, :, :-1]).all()
    assert (before[:, 0, -1] != after[:, 0, -1]).any(axis=-1).all()


def test_cross_attention_ignores_the_pads_of_the_source_only():
    embed = ka.TokenEmbedding(9, 8)
    source, target = embed(np.array([[3, 4, 5, 0, 0]])), embed(np.array([[6, 7, 0]]))
    weights = array(ka.MultiHeadAttention(2)(target, context=source, return_weights=True)[1])
    assert weights.shape == (1, 2, 3, 5)
    assert (weights[..., :3] > 0).all()
    assert (weights[..., 3:] == 0).all()


@pytest.mark.parametrize("num_heads", [2, 3])
def test_two_masks_together_treat_each_row_as_if_alone(num_heads):
    x = normal(2, 5, 6)
    masks = {"padding_mask": lengths_mask([5, 3], 5), "attention_mask": normal(2, 5, 5) > -0.5}
    layer = built(x, num_heads=num_heads)
    for row in (slice(0, 1), slice(1, 2)):
        alone = layer(x[row], **{name: mask[row] for name, mask in masks.items()})
        assert_close(array(layer(x, **masks))[row], alone)


@pytest.mark.parametrize("dtype", ["float32", "mixed_float16"])
def test_a_row_of_only_padding(dtype):
    layer, mask = built(X, dtype=dtype), lengths_mask([0, 3], 3)
    output, weights = layer(X, padding_mask=mask, return_weights=True)
    assert not array(weights)[0].any()
    assert np.isfinite(array(output)).all()
    gradient = ops.grad(lambda x: ops.sum(ops.cast(layer(x, padding_mask=mask), "float32")))
    assert np.isfinite(array(gradient(ops.convert_to_tensor(X)))).all()


def test_dropout_is_unbiased_and_only_in_training():
    x = np.tile(normal(1, 3, 8), (4000, 1, 1))
    layer = built(x[:1], dropout=0.3)
    expected = reference.multi_head(layer, x[:1])[0]
    assert_close(layer(x[:1]), expected)
    dropped = array(layer(x, training=True))
    assert dropped.std(axis=0).min() > 0.05
    assert_close(dropped.mean(axis=0, keepdims=True), expected, 0.1)
    assert (dropped != array(layer(x, training=True))).any()


@pytest.mark.parametrize("positions", SCHEMES)
def test_cache_with_everything_else(positions):
    x, mask, bias = normal(2, 6, 8), normal(2, 6) > -0.7, normal(2, 4, 6, 6)
    layer = built(x, causal=True, window=3, num_kv_heads=2, positions=positions)
    output, weights = reference.multi_head(layer, x, None, mask, None, bias)
    cache = layer.init_cache(2, 6)
    for part in (slice(0, 2), slice(2, 3), slice(3, 6)):
        step, cache, step_weights = layer(
            x[:, part],
            padding_mask=mask[:, part],
            bias=bias[:, :, part],
            cache=cache,
            offset=part.start,
            return_weights=True,
        )
        assert_close(step, output[:, part])
        assert_close(step_weights, weights[:, :, part])


@pytest.mark.parametrize("positions", SCHEMES)
def test_a_projected_context_serves_several_rows_each(positions):
    x, mask = normal(6, 3, 8), lengths_mask([5, 2], 5)
    layer = built(X, CONTEXT, positions=positions, window=3)
    expected = reference.multi_head(layer, x, CONTEXT.repeat(3, 0), mask.repeat(3, 0))
    projected = layer.project_context(CONTEXT, mask)
    found = layer(x[:, 1:], context=projected, offset=1, return_weights=True)
    assert_close(found[0], expected[0][:, 1:])
    assert_close(found[1], expected[1][:, :, 1:])


@pytest.mark.usefixtures("readable_values")
def test_misuse_of_the_cache():
    layer = built(X, causal=True)
    with pytest.raises(ValueError, match="do not fit in the cache"):
        layer(X, cache=layer.init_cache(2, 4), offset=2)
    with pytest.raises(ValueError, match="pass `offset`"):
        layer(X, cache=layer.init_cache(2, 4))
    with pytest.raises(ValueError, match="`cache` must have shape"):
        layer(X, cache=layer.init_cache(1, 4), offset=0)
    with pytest.raises(ValueError, match="needs a built layer"):
        ka.MultiHeadAttention(2).init_cache(1, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"attention_mask": np.zeros((2, 3, 3), "float32")}, "must be boolean.*`bias`"),
        ({"attention_mask": np.ones((2, 3), bool)}, "as `padding_mask`"),
        ({"context": X, "attention_mask": np.ones((2, 3), bool)}, "as `context_mask`"),
        ({"padding_mask": np.ones((2, 3), "int32")}, "`padding_mask` must be boolean"),
        ({"padding_mask": np.ones((2, 3, 3), bool)}, r"\(batch, length\)"),
        ({"context_mask": np.ones((2, 3), bool)}, "needs a plain `context`"),
        ({"context": X[:1]}, "`context` must have shape"),
    ],
)
def test_bad_call(arguments, message):
    with pytest.raises(ValueError, match=message):
        ka.MultiHeadAttention(2)(X, **arguments)


def test_sizes():
    with pytest.raises(ValueError, match="10 does not split into 3 heads"):
        ka.MultiHeadAttention(3)(normal(1, 2, 10))
    with pytest.raises(ValueError, match="must divide"):
        ka.MultiHeadAttention(4, num_kv_heads=3)
    with pytest.raises(ValueError, match="positive integer"):
        ka.MultiHeadAttention(2.0)
    with pytest.raises(ValueError, match="'rotary', 'alibi', 'relative'"):
        ka.MultiHeadAttention(2, positions="sinusoidal")
    layer = ka.Encoder(np.int64(1), np.int32(2), np.int64(4))
    assert tuple(layer(X).shape) == X.shape
    assert type(layer.get_config()["attention"]["config"]["num_heads"]) is int
