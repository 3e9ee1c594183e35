import io

import numpy as np
import pytest

import keras_attn as ka
from keras_attn.plots.images import rollout_weights
from tests.helpers import assert_close

pytestmark = pytest.mark.one_backend

TOKENS = ["$x^$", r"$\nope$", "</svg>", 'a"b', "\n"]


def random_map(kind, layer=0, grid=None):
    weights = np.random.default_rng(layer).dirichlet(np.ones(5), (3, 5))
    return ka.AttentionMap(kind, layer, weights, TOKENS, TOKENS, grid)


def drawn(figure, axes=0):
    figure.savefig(io.BytesIO(), format="svg")
    return np.asarray(figure.axes[axes].images[-1].get_array())


def test_heads_show_their_weights_and_tokens_stay_text():
    found = random_map("encoder")
    figure = ka.plots.heads(found)
    assert_close(drawn(figure, 2), found.weights[2])
    labels = [label.get_text() for label in figure.axes[0].get_xticklabels()]
    assert labels == [*TOKENS[:4], r"\n"]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_alignment_is_the_mean_of_cross_attention():
    maps = [random_map("encoder"), random_map("cross", 0), random_map("cross", 1)]
    both = np.concatenate([maps[1].weights, maps[2].weights])
    assert_close(drawn(ka.plots.alignment(maps)), both.mean(0))
    assert_close(drawn(ka.plots.alignment(maps, layer=-1)), maps[2].weights.mean(0))
    assert_close(drawn(ka.plots.alignment(maps, layer=0, head=1)), maps[1].weights[1])
    with pytest.raises(ValueError, match="no cross attention"):
        ka.plots.alignment(maps[:1])


def test_rollout_is_the_product_of_the_layers():
    maps = [random_map("encoder", layer, (1, 4)) for layer in range(3)]
    first, second, third = ((m.weights.mean(0) + np.eye(5)) / 2 for m in maps)
    assert_close(rollout_weights(maps), (third @ second @ first)[:1, 1:])
    assert_close(
        drawn(ka.plots.rollout(maps, np.zeros((4, 16), "uint8")), 1), rollout_weights(maps)
    )
    with pytest.raises(ValueError, match="normalised"):
        ka.plots.rollout(maps, -np.ones((4, 16, 3)))


def test_tables():
    assert (drawn(ka.plots.mask(ka.causal_mask(5), TOKENS)) == np.tri(5)).all()
    table = ka.sinusoids(np.arange(5), 8)
    assert_close(drawn(ka.plots.positions(table)), table)
    with pytest.raises(ValueError, match="pass one row"):
        ka.plots.mask(np.ones((2, 3, 3), bool))
