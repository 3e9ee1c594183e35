import keras
import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from tests import reference
from tests.helpers import BACKEND, MODES, array, assert_close, execute, normal


@pytest.mark.parametrize("interleaved", [True, False])
def test_sinusoids_follow_the_formula_at_any_length(interleaved):
    found = array(ka.SinusoidalPositions(interleaved)(np.zeros((1, 20_000, 6), "float32")))[0]
    angles = np.arange(20_000)[:, None] / 10_000 ** (np.arange(3) / 3)
    sines, cosines = (found[:, 0::2], found[:, 1::2]) if interleaved else np.split(found, 2, 1)
    assert_close(sines[:100], np.sin(angles[:100]))
    assert_close(cosines, np.cos(angles), 2e-4)


@pytest.mark.parametrize("interleaved", [True, False])
def test_rotary_is_a_complex_rotation(interleaved):
    x = normal(2, 5, 3, 8)
    layer = ka.RotaryPositions(interleaved, base=100)
    expected = reference.rotary(x, interleaved, base=100)
    assert_close(layer(x), expected)
    assert_close(layer(x[:, 2:], offset=2), expected[:, 2:])
    # A rotation keeps lengths, so half the squared length has the input as its gradient.
    assert_close(ops.grad(lambda x: ops.sum(layer(x) ** 2) / 2)(ops.convert_to_tensor(x)), x)


@pytest.mark.parametrize(
    ("scheme", "shape"),
    [(ka.SinusoidalPositions, (1, 258, 8)), (ka.RotaryPositions, (1, 258, 1, 8))],
)
def test_positions_256_and_257_differ_in_bfloat16(scheme, shape):
    found = array(scheme(dtype="mixed_bfloat16")(np.ones(shape, "float32")))
    assert abs(found[0, 256] - found[0, 257]).max() > 0.3
    assert_close(found, scheme()(np.ones(shape, "float32")), 0.02)


def test_ids_256_and_257_differ_in_a_bfloat16_sequential_model():
    model = keras.Sequential([ka.TokenEmbedding(300, 8, dtype="mixed_bfloat16")])
    found = array(model(np.array([[256, 257]])))
    assert (found[0, 0] != found[0, 1]).any()


def test_alibi_slopes_for_twelve_heads():
    slopes = -array(ka.ALiBi()(np.zeros((1, 12, 2, 2), "float32")))[0, :, 1, 0]
    assert_close(slopes, 2.0 ** -np.array([1, 2, 3, 4, 5, 6, 7, 8, 0.5, 1.5, 2.5, 3.5]))


@pytest.mark.parametrize("bidirectional", [True, False])
def test_relative_bias_has_the_buckets_of_t5(bidirectional):
    layer = ka.RelativeBias(bidirectional=bidirectional)
    layer.build((None, 1, None, None))
    layer.set_weights([np.arange(32.0)[:, None]])
    found = array(layer(np.zeros((1, 1, 1, 400), "float32"), offset=200)).ravel()
    assert found.tolist() == [
        reference.t5_bucket(d, 32, 128, bidirectional) for d in range(-200, 200)
    ]


def test_segment_positions_restart_even_if_an_id_returns():
    found = ka.segment_positions(np.array([[1, 1, 2, 1, 1], [3, 3, 3, 3, 3]]))
    assert array(found).tolist() == [[0, 1, 0, 0, 1], [0, 1, 2, 3, 4]]


@pytest.mark.usefixtures("readable_values")
def test_learned_positions_refuse_too_long_an_input():
    layer = ka.LearnedPositions(4)
    assert_close(layer(np.zeros((1, 4, 2), "float32"))[0], layer.table)
    for length, arguments in [(5, {}), (2, {"offset": 3}), (1, {"positions": np.array([[-1]])})]:
        with pytest.raises(ValueError, match="max_length=4"):
            layer(np.zeros((1, length, 2), "float32"), **arguments)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("ids", [[[1, 2, 3, 4, 5]], [[1, 9]], [[-1, 2]]])
@pytest.mark.usefixtures("readable_values")
def test_an_index_out_of_range_is_never_clamped(mode, ids):
    embed = ka.TokenEmbedding(9, 4, "learned", max_length=4)
    embed.build()
    ids = np.array(ids, "int32")
    if mode == "xla" and (BACKEND == "tensorflow" or ids.size < 5):  # XLA cannot raise.
        assert np.isnan(array(execute(mode, embed, ids))).all()
    else:
        with pytest.raises(Exception, match=r"max_length=4|from 0 to 8"):
            execute(mode, embed, ids)


def test_the_embedding_scales_adds_positions_and_ties_the_output():
    embed, ids = ka.TokenEmbedding(9, 4, "sinusoidal"), np.array([[3, 1, 8]])
    found, table = embed(ids), array(embed.table)
    assert_close(found, table[ids] * 2 + array(ka.sinusoids(np.arange(3), 4)))
    assert_close(embed.logits(found), array(found) @ table.T)
    assert len(embed.weights) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"positions": "learned"}, "go together"),
        ({"positions": "sinusoidal", "max_length": 5}, "go together"),
        ({"positions": "rotary"}, "'sinusoidal', 'learned'"),
        ({"pad_id": 9}, "`pad_id`"),
        ({"dropout": 1.0}, "`dropout`"),
    ],
)
def test_bad_embedding_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        ka.TokenEmbedding(9, 4, **settings)


@pytest.mark.parametrize(
    ("scaling", "message"),
    [
        ({"rope_type": "dynamic", "factor": 2}, "among .'linear', 'llama3', 'yarn'."),
        ({"type": "yarn", "factor": 2}, "original_max_position_embeddings"),
        ({"type": "linear", "factor": 2, "beta_fast": 3}, "beta_fast"),
        ({"type": "linear", "factor": 0}, "1 or more"),
    ],
)
def test_bad_rotary_scaling(scaling, message):
    with pytest.raises(ValueError, match=message):
        ka.RotaryPositions(scaling=scaling)


@pytest.mark.parametrize("make", [ka.SinusoidalPositions, lambda: ka.LearnedPositions(5)])
def test_left_padding_takes_no_position_but_in_an_older_file(make):
    embed, layer = keras.layers.Embedding(9, 4, mask_zero=True), make()
    padded, alone = embed(np.array([[0, 0, 5, 6, 7]])), embed(np.array([[5, 6, 7]]))
    assert_close(layer(padded)[:, 2:], layer(alone))
    config = {name: value for name, value in layer.get_config().items() if name != "left_padding"}
    older = type(layer).from_config(config)
    assert_close(older(padded)[:, 2:], older(alone, offset=2))
