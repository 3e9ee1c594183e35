import warnings

import h5py
import keras
import numpy as np
import pytest

import keras_attn as ka
from tests.helpers import COMPILED, QUICKEST, array, assert_close, execute, normal

IDS = np.array([[0, 0, 5, 6, 7], [5, 6, 7, 0, 0], [0, 5, 6, 7, 0]], "int32")


def embedding(scheme="sinusoidal", **settings):
    positions = ka.AxialPositions((3, 3)) if scheme == "axial" else scheme
    max_length = 9 if scheme == "learned" else None
    embed = ka.TokenEmbedding(9, 8, positions, max_length=max_length, **settings)
    embed.build()
    return embed


@pytest.mark.parametrize(
    ("scheme", "mode"), [("sinusoidal", QUICKEST), ("learned", COMPILED), ("axial", QUICKEST)]
)
def test_left_padding_takes_no_position(scheme, mode):
    embed = embedding(scheme)
    alone = array(embed(np.array([[5, 6, 7]])))[0]
    assert_close(array(execute(mode, embed, IDS))[IDS > 0], np.tile(alone, (3, 1)))


def test_a_cache_goes_on_from_left_padded_prompts():
    embed, decoder = embedding("learned"), ka.Decoder(1, 2, 8)
    ids = np.array([[0, 0, 0, 5, 6], [0, 3, 0, 5, 6], [1, 2, 3, 4, 5]])
    whole = array(decoder(embed(ids)))
    _, cache = decoder(embed(ids[:, :2]), cache=decoder.init_cache(3, 5), offset=0)
    rest, _ = decoder(embed(ids[:, 2:], offset=np.array([0, 1, 2])), cache=cache, offset=2)
    assert_close(array(rest)[:, 1:], whole[:, 3:])
    assert_close(whole[:1, 3:], decoder(embed(ids[:1, 3:])))


def test_a_config_without_left_padding_counts_it_as_it_was_trained():
    config = embedding().get_config()
    assert ka.TokenEmbedding.from_config(config).left_padding == "skip"
    del config["left_padding"]
    embed = ka.TokenEmbedding.from_config(config)
    assert_close(embed(IDS), embed(IDS, positions=np.arange(5)[None]))


def test_weights_from_before_left_padding_was_skipped_keep_their_results(tmp_path):
    model = keras.Sequential([keras.Input((None,), dtype="int32"), embed := embedding()])
    skipped, counted = embed(IDS), embed(IDS, positions=np.arange(5)[None])
    model.save_weights(path := tmp_path / "a.weights.h5")
    model.load_weights(path)
    assert_close(embed(IDS), skipped)
    with h5py.File(path, "r+") as file:
        file.visit((names := []).append)
        for name in [name for name in names if name.endswith("knows_left_padding")]:
            del file[name]
    model.load_weights(path)
    assert_close(embed(IDS), counted)


def test_an_attention_mask_may_stand_in_for_a_lost_one():
    with warnings.catch_warnings(action="error"):
        ka.Encoder(1, 2, 8)(embedding()(IDS) * 2.0, attention_mask=(IDS != 0)[:, None, :])


def test_one_offset_cannot_go_on_from_left_padding():
    embed, ids = embedding(), np.array([[0, 0, 5, 6, 7]])
    whole = embed(ids)
    with pytest.raises(ValueError, match="`offset` of each row's tokens"):
        embed(ids[:, 4:], offset=4)
    assert_close(embed(ids[:, 4:], offset=np.array([2])), whole[:, 4:])
    embed(ids[:, 2:4])
    assert_close(embed(ids[:, 4:], offset=2), whole[:, 4:])


@pytest.mark.usefixtures("readable_values")
def test_integer_timestamps_too_large_for_angles_are_refused():
    with pytest.raises(ValueError, match="recent origin"):
        embedding()(IDS, positions=np.arange(5)[None] + 1_700_000_000)


def test_a_start_token_that_is_the_pad_id_is_seen_and_counted():
    embed, decoder = embedding(left_padding="start"), ka.Decoder(1, 2, 8)
    ids, given = keras.Input((None,), dtype="int32"), IDS[2:]
    found = keras.Model(ids, decoder(embed(ids)))(given)
    x = embed(given, positions=np.arange(5)[None])
    assert_close(found, decoder(x, padding_mask=np.array([[1, 1, 1, 1, 0]], bool)))
    with pytest.raises(ValueError, match="`left_padding` must be"):
        embedding(left_padding=True)


@pytest.mark.parametrize("change", [lambda x: x * 1.0, lambda x: x + keras.ops.ones(8)])
def test_a_mask_that_arithmetic_drops_gives_a_warning(change):
    embed, encoder = embedding(), ka.Encoder(1, 2, 8)
    with pytest.warns(UserWarning, match="seems to be lost.*`padding_mask=ka.padding_mask"):
        encoder(change(embed(IDS)))
    ids = keras.Input((None,), dtype="int32")
    with pytest.warns(UserWarning, match="seems to be lost"):
        keras.Model(ids, encoder(change(embed(ids)))).predict_on_batch(IDS)


@pytest.mark.usefixtures("readable_values")
def test_no_warning_where_no_mask_is_missing():
    embed, encoder = embedding(), ka.Encoder(1, 2, 8)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*seems to be lost")
        mended = encoder(embed(IDS) * 1.0, padding_mask=ka.padding_mask(IDS))
        assert_close(mended, encoder(embed(IDS)))
        encoder(embed(IDS + 1) * 1.0)
        encoder(normal(3, 5, 8))
