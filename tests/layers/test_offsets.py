"""An offset for each row is that row's own, or is refused. It is never spread over the tokens."""

import functools

import keras
import numpy as np
import pytest

import keras_attn as ka
from tests.helpers import BACKEND, COMPILED, array, assert_close, execute, normal

OFFSETS = np.array([3, 0, 7, 1], "int32")
BY_ROW = {
    "sinusoidal": lambda n: (ka.SinusoidalPositions(), normal(4, n, 8)),
    "learned": lambda n: (ka.LearnedPositions(16), normal(4, n, 8)),
    "axial": lambda n: (ka.AxialPositions((4, 4)), normal(4, n, 8)),
    "rotary": lambda n: (ka.RotaryPositions(), normal(4, n, 2, 8)),
    "embedding": lambda n: (ka.TokenEmbedding(9, 8, "sinusoidal"), np.ones((4, n), "int32")),
    "self": lambda n: (ka.MultiHeadAttention(2, positions="rotary", causal=True), normal(4, n, 8)),
    "cross": lambda n: (
        ka.MultiHeadAttention(2, positions="rotary"),
        normal(4, n, 8),
        normal(4, 6, 8),
    ),
}


@pytest.mark.parametrize("name", BY_ROW)
@pytest.mark.parametrize("length", [1, 4, 5])  # The first two broadcast against the batch.
def test_each_row_has_its_own_offset(name, length):
    layer, *inputs = BY_ROW[name](length)
    alone = [
        array(layer(*(x[[row]] for x in inputs), offset=int(offset)))[0]
        for row, offset in enumerate(OFFSETS)
    ]
    for offsets in (OFFSETS, OFFSETS[:, None]):
        assert_close(layer(*inputs, offset=offsets), np.stack(alone))


@pytest.mark.parametrize("name", BY_ROW)
def test_offsets_must_be_as_many_as_the_rows(name):
    layer, *inputs = BY_ROW[name](5)
    for wrong in (np.arange(5), OFFSETS[:, None, None]):
        with pytest.raises(ValueError, match=r"`offset` must have shape \(batch,\)"):
            layer(*inputs, offset=wrong)


def with_one_offset(name):
    x = normal(4, 4, 8)
    if name in ("ALiBi", "RelativeBias"):
        layer, scores = getattr(ka, name)(), normal(4, 2, 4, 4)
        layer(scores)
        return lambda offset: layer(scores, offset=offset)
    settings = {"causal": {"causal": True}, "window": {"window": 2}, "bias": {"positions": "alibi"}}
    layer = ka.MultiHeadAttention(2, **settings.get(name, {}))
    layer(x)
    if name == "cache":
        return lambda offset: layer(x, cache=layer.init_cache(4, 12), offset=offset)[0]
    return lambda offset: layer(x, x, offset=offset)


@pytest.mark.parametrize("name", ["ALiBi", "RelativeBias", "causal", "window", "bias", "cache"])
def test_where_rows_share_their_places_there_is_one_offset(name):
    call = with_one_offset(name)
    assert_close(call(np.array([2])), call(2))
    for wrong in (OFFSETS, OFFSETS[:, None]):
        with pytest.raises(ValueError, match="one number for all rows"):
            call(wrong)


@pytest.mark.parametrize("name", [*BY_ROW, "ALiBi", "RelativeBias", "causal", "cache"])
@pytest.mark.usefixtures("readable_values")
def test_a_fraction_is_not_dropped(name):
    if name in BY_ROW:
        layer, *inputs = BY_ROW[name](4)
        call = functools.partial(layer, *inputs)
    else:
        call = with_one_offset(name)
    for whole in (2.0, np.array([2.0], "float32")):
        assert_close(call(offset=whole), call(offset=2))
        with pytest.raises(ValueError, match="`offset` must have no fraction"):
            call(offset=whole + 0.5)


def test_a_fraction_too_small_for_float32_is_not_dropped():
    layer, x = BY_ROW["sinusoidal"](4)
    with pytest.raises(ValueError, match="`offset` must have no fraction"):
        layer(x, offset=0.29 * 100)


@pytest.mark.skipif(BACKEND != "torch", reason="about PyTorch")
@pytest.mark.usefixtures("readable_values")
def test_pytorch_exports_and_maps_a_guard():
    import torch

    (layer, x), offsets = BY_ROW["sinusoidal"](4), torch.tensor([3.0, 0.5])
    expected = layer(x, offset=3)

    class Shifted(torch.nn.Module):
        def forward(self, offset):
            return layer(x, offset=offset)

    exported = torch.export.export(Shifted(), (offsets[0],)).module()
    for whole, fraction in (map(exported, offsets), torch.vmap(Shifted())(offsets)):
        assert_close(whole, expected)
        assert np.isnan(array(fraction)).all()


def test_mixed_precision_does_not_round_an_offset():
    layer, x = ka.SinusoidalPositions(dtype="mixed_bfloat16"), normal(1, 4, 8)
    assert_close(layer(x, offset=np.array([257.0])), layer(x, offset=257))
    with pytest.warns(UserWarning, match="bfloat16, which rounds numbers past 256"):
        layer(x, offset=keras.ops.convert_to_tensor(512.0, "bfloat16"))


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_an_offset_may_be_a_variable(dtype):
    (layer, x), offset = BY_ROW["sinusoidal"](4), keras.Variable(0, dtype=dtype, trainable=False)
    expected = layer(x, offset=3)

    def shifted(x, start):
        offset.assign(keras.ops.cast(start[0, 0], dtype))
        return layer(x, offset=offset)

    assert_close(execute(COMPILED, shifted, x, np.array([[3]], "int32")), expected)


@pytest.mark.skipif(BACKEND == "torch", reason="It raises, as nothing is compiled.")
def test_under_xla_a_fraction_gives_nan():
    layer, x = BY_ROW["rotary"](4)
    found = execute("xla", lambda offset: layer(x, offset=offset), OFFSETS[:, None] + 0.5)
    assert np.isnan(array(found)).all()


@pytest.mark.skipif(BACKEND != "tensorflow", reason="Only TensorFlow traces an unknown shape.")
def test_a_graph_counts_the_offsets_as_it_runs():
    import tensorflow as tf

    call, (layer, x) = with_one_offset("causal"), BY_ROW["sinusoidal"](4)
    signature = [tf.TensorSpec((None,), "int32")]
    shared = tf.function(call, input_signature=signature)
    assert_close(shared([2]), call(2))
    with pytest.raises(tf.errors.InvalidArgumentError, match="reshape"):
        shared(OFFSETS)
    expected = layer(x, offset=OFFSETS[:, None])
    by_row = tf.function(lambda offset: layer(x, offset=offset), input_signature=signature)
    assert_close(by_row(OFFSETS), expected)
    assert_close(by_row([2]), layer(x, offset=2))
