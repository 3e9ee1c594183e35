import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from tests import reference
from tests.helpers import array, assert_close, lengths_mask, normal

Q, K, V = normal(2, 3, 4, 6), normal(2, 5, 2, 6), normal(2, 5, 2, 7)


def test_scores_of_112_and_96_give_88_and_12_percent():
    q = np.ones((1, 1, 1, 64), "float32")
    k = np.concatenate([q * 112 / 64, q * 96 / 64], axis=1)
    _, weights = ka.attention(q, k, k, return_weights=True)
    assert array(weights).ravel() == pytest.approx([0.88, 0.12], abs=0.001)


@pytest.mark.parametrize("window", [None, 2])
@pytest.mark.parametrize("causal", [False, True])
def test_matches_the_reference(causal, window):
    mask, bias = normal(2, 3, 5) > -0.5, normal(2, 4, 3, 5)
    found = ka.attention(Q, K, V, mask, bias, causal, window=window, return_weights=True)

    def visible(b, i, j):
        return mask[b, i, j] and (j <= i or not causal) and abs(i - j) < (window or 9)

    expected = reference.attention(Q, K, V, visible, lambda *cell: bias[cell])
    assert_close(found[0], expected[0])
    assert_close(found[1], expected[1])


def test_causal_is_aligned_as_in_keras():
    k = normal(2, 5, 4, 6)
    expected = ops.dot_product_attention(Q, k, k, is_causal=True)
    assert_close(ka.attention(Q, k, k, causal=True), expected)


def test_a_bias_of_minus_infinity_is_safe_and_never_beats_the_mask():
    mask = lengths_mask([2, 5], 5)[:, None]
    bias = np.full((1, 1, 3, 5), -np.inf, "float32")
    weights = array(ka.attention(Q, K, V, mask, bias, return_weights=True)[1])
    assert_close(weights.sum(-1), np.ones((2, 4, 3)))
    assert not weights[0, :, :, 2:].any()


@pytest.mark.parametrize("score", [-100, 100_000])
def test_float16_with_extreme_scores(score):
    q = np.full((1, 1, 1, 4), 200, "float16")
    k = np.full((1, 3, 1, 4), score / 400, "float16")
    _, weights = ka.attention(q, k, k, np.array([[[True, True, False]]]), return_weights=True)
    assert array(weights).ravel().tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mask": np.zeros((2, 3, 5), "float32")}, "`mask` must be boolean.*`bias`"),
        ({"mask": np.ones((2, 5), bool)}, r"mask\[:, None, :\]"),
        ({"mask": np.ones((4, 3, 5), bool)}, r"\(batch, queries, keys\)"),
        ({"bias": np.ones((2, 4, 3, 5), bool)}, "must be float"),
        ({"bias": normal(4, 3, 5)}, r"\(batch, heads, queries, keys\)"),
        ({"k": normal(2, 5, 3, 6), "v": normal(2, 5, 3, 6)}, "must divide"),
        ({"v": normal(2, 4, 2, 6)}, "`v` must have shape"),
        ({"q": normal(2, 3, 6)}, "`q` must have shape"),
        ({"window": 0}, "positive integer"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        ka.attention(**{"q": Q, "k": K, "v": V, **arguments})


def test_masks():
    distance = np.subtract.outer(np.arange(5), np.arange(5))[None]
    assert (array(ka.causal_mask(5)) == (distance >= 0)).all()
    assert (array(ka.window_mask(5, 2)) == (abs(distance) <= 1)).all()
    assert (array(ka.window_mask(5, 3, causal=True)) == np.isin(distance, [0, 1, 2])).all()
    assert array(ka.padding_mask(np.array([[0, 1, 2]]), pad_id=1)).tolist() == [[1, 0, 1]]
    cross = ka.segment_mask(np.array([[1, 2]]), np.array([[1, 1, 2]]))
    assert array(cross).tolist() == [[[1, 1, 0], [0, 0, 1]]]
