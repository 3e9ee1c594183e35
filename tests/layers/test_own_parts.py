"""A user's parts go into a stack, and save, decode with a cache and train on several devices."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from tests import own_parts as own
from tests import reference
from tests.helpers import (
    BACKEND,
    array,
    assert_close,
    lengths_mask,
    normal,
    randomize,
    two_replicas,
)

IDS = np.array([[1, 5, 6, 7, 3], [1, 8, 4, 0, 0], [1, 2, 0, 0, 0]], "int32")
X, TIMES = normal(2, 5, 8), np.array([[0, 0.5, 3.25, 3.5, 300], [7, 7.1, 9, 20, 257.5]], "float32")


def language_model():
    embed = ka.TokenEmbedding(9, 8, own.TimeToVector())
    attention = [
        own.RunningMean(),
        own.SigmoidAttention(2, shift=-1.0, positions=own.Decay(0.1)),
        ka.MultiHeadAttention(2, positions=own.NetworkBias(), query_key_norm=own.TanhNorm(2.0)),
    ]
    feed_forward = [own.Experts(2, 4), ka.FeedForward(4)]
    decoder = ka.Decoder(3, attention=attention, feed_forward=feed_forward, norm=own.TanhNorm(0.5))
    ids = keras.Input((None,), dtype="int32")
    return keras.Model(ids, embed.logits(decoder(embed(ids)))), embed, decoder


@pytest.fixture(scope="module")
def built():
    keras.utils.set_random_seed(0)
    model, embed, decoder = language_model()
    return randomize(model), embed, decoder


def test_they_save(built, tmp_path):
    model, _, decoder = built
    assert decoder.blocks[1].attention.sublayer.shift == -1
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded(IDS), model(IDS))
    assert len(loaded.losses) == 2


def test_their_cached_steps_equal_one_pass(built):
    _, embed, decoder = built
    expected, cache = decoder(embed(IDS)), decoder.init_cache(3, 5)
    for part in (slice(0, 2), slice(2, 3), slice(3, 5)):
        x = embed(IDS[:, part], offset=part.start)
        found, cache = decoder(x, cache=cache, offset=part.start)
        assert_close(found, expected[:, part])


@pytest.mark.slow
def test_they_generate(built):
    model, embed, decoder = built
    generator, prompts = ka.Generator(embed, decoder, end_id=None, banned_ids=[0]), [[1, 5, 6], [1]]
    for prompt, (best,) in zip(prompts, generator.beam_search(prompts, max_length=3), strict=True):
        log_probs = array(ops.log_softmax(model(np.array([prompt + best.ids]))[0, :, 1:]))
        each = log_probs[len(prompt) - 1 + np.arange(3), np.array(best.ids) - 1]
        assert best.score == pytest.approx(each.mean(), abs=1e-4)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "tensorflow", reason="about `tf.distribute`")
def test_an_auxiliary_loss_counts_on_two_devices_as_on_one(built):
    import tensorflow as tf

    def trained(strategy):
        with strategy.scope():
            model = ka.TokenModel(network := language_model()[0])
            model.compile(keras.optimizers.SGD(0.5), ka.TokenCrossentropy())
        network.set_weights(built[0].get_weights())
        loss = model.fit(IDS, IDS, batch_size=3, shuffle=False, verbose=0).history["loss"]
        return [np.array(loss), *network.get_weights()]

    one = trained(tf.distribute.get_strategy())
    for pair in zip(trained(two_replicas()), one, strict=True):
        assert_close(*pair, 1e-4)
    main = ka.TokenCrossentropy()(IDS, built[0](IDS))
    built[0](IDS)
    assert_close(one[0][0], main + sum(built[0].losses), 1e-4)


def test_the_auxiliary_loss_sees_the_padding_mask():
    encoder = ka.Encoder(1, 2, feed_forward=own.Experts(3, 4))
    encoder(X[:1, :3])
    (alone,) = encoder.losses
    encoder(X[:1], padding_mask=lengths_mask([3], 5))
    assert_close(encoder.losses[0], alone)


def test_the_layers_inside_a_part_take_the_stacks_dtype():
    stack = ka.Encoder(1, 2, feed_forward=own.Experts(2, 8), dtype="mixed_bfloat16")
    assert stack.blocks[0].feed_forward.sublayer.router.compute_dtype == "bfloat16"
    assert keras.config.dtype_policy().name == "float32"


def test_timestamps_pass_by_an_attention_that_takes_none():
    attention = [own.RunningMean(), ka.MultiHeadAttention(2, positions="rotary")]
    stack, x = ka.Decoder(2, attention=attention, ffn_dim=8), normal(1, 3, 8)
    assert_close(stack(x, positions=np.array([[5.0, 6.0, 7.0]])), stack(x))


def test_another_rule_than_the_softmax():
    layer = own.SigmoidAttention(1, shift=0.5, causal=True, use_bias=False)
    layer.build(X.shape)
    layer.set_weights([np.eye(8)] * 4)
    weights = np.tril(1 / (1 + np.exp(-X @ X.swapaxes(1, 2) / 8**0.5 - 0.5)))
    assert_close(layer(X), weights @ X)


def test_an_unregistered_norm_serves_cross_attention_too():
    class Halve(keras.Layer):
        def call(self, x):
            return x / 2

    decoder = ka.Decoder(1, ffn_dim=4, attention=ka.MultiHeadAttention(2, query_key_norm=Halve()))
    decoder = ka.Decoder(1, ffn_dim=4, attention=decoder.blocks[0].attention.sublayer, norm=Halve())
    decoder(X, X)
    cross = decoder.blocks[0].cross_attention
    assert (type(cross.norm), type(cross.sublayer.key_norm)) == (Halve, Halve)


def test_blocks_do_not_share_a_layer_inside_a_template():
    class Twice(keras.Layer):
        def __init__(self, inner, **kwargs):
            super().__init__(**kwargs)
            self.inner = inner

        def call(self, x):
            return self.inner(self.inner(x))

        def get_config(self):
            return {**super().get_config(), "inner": self.inner}

    first, second = ka.Encoder(2, 2, feed_forward=Twice(keras.layers.Dense(8))).blocks
    assert first.feed_forward.sublayer.inner is not second.feed_forward.sublayer.inner


def test_what_a_part_lacks_is_named():
    class Mix(keras.Layer):
        def call(self, x, padding_mask=None):
            return x

    class Forgetful(ka.FeedForward):
        def __init__(self, hidden_dim, gain=1, **kwargs):
            super().__init__(hidden_dim, **kwargs)

    with pytest.raises(ValueError, match="Mix must have `causal=True`"):
        ka.Decoder(1, ffn_dim=4, attention=Mix())
    with pytest.raises(ValueError, match=r"Mix was called with \['segment_ids'\]"):
        ka.Encoder(1, ffn_dim=4, attention=Mix())(X, segment_ids=np.ones((2, 5), "int32"))
    with pytest.raises(ValueError, match="without its `gain`"):
        ka.Encoder(1, 2, feed_forward=Forgetful(4, gain=3))
    Mix.causal = True
    with pytest.raises(ValueError, match="needs a method `init_cache"):
        ka.Decoder(1, ffn_dim=4, attention=Mix()).init_cache(1, 2)


def test_the_first_token_of_a_feed_forward_that_mixes_tokens():
    encoder = ka.Encoder(1, 2, feed_forward=keras.layers.Conv1D(8, 3, padding="same"))
    assert_close(encoder.first_token(X), encoder(X)[:, 0])


def test_blocks_take_a_list_in_turn():
    local, everywhere = ka.MultiHeadAttention(2, window=2), ka.MultiHeadAttention(4)
    encoder = ka.Encoder(3, attention=[local, everywhere], ffn_dim=4, norm=["rms", "layer"])
    encoder.build(X.shape)
    assert [block.attention.sublayer.window for block in encoder.blocks] == [2, None, 2]
    assert_close(randomize(encoder)(X), reference.stack(encoder, X, None), 1e-4)
    with pytest.raises(ValueError, match="from 1 to 1 blocks, not 2"):
        ka.Encoder(1, attention=[local, everywhere], ffn_dim=4)


@pytest.mark.parametrize("scheme", ["rotary", "alibi"])
def test_timestamps_follow_the_formula(scheme):
    layer = ka.MultiHeadAttention(1, positions=scheme, use_bias=False)
    layer.build(X.shape)
    layer.set_weights([np.eye(8)] * 4)
    if scheme == "rotary":
        angles = TIMES[..., None] / 10_000 ** (np.arange(4) / 4)
        z = (X[..., :4] + 1j * X[..., 4:]) * np.exp(1j * angles)
        scores = (z @ z.conj().swapaxes(1, 2)).real / 8**0.5
    else:
        scores = X @ X.swapaxes(1, 2) / 8**0.5 - abs(TIMES[:, None] - TIMES[..., None]) / 256
    expected = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True) @ X
    assert_close(layer(X, positions=TIMES), expected, 1e-4)


@pytest.mark.parametrize("slots", [6, None])
def test_timestamps_with_a_cache(slots):
    schemes = ["rotary", "relative", own.NetworkBias(), None]
    attention = [ka.MultiHeadAttention(2, positions=scheme) for scheme in schemes]
    decoder = ka.Decoder(4, attention=attention, ffn_dim=4)
    expected, cache = decoder(X, positions=TIMES), decoder.init_cache(2, slots)
    assert abs(array(expected - decoder(X))).max() > 0.1
    for part in (slice(0, 3), slice(3, 4), slice(4, 5)):
        found, cache = decoder(X[:, part], positions=TIMES[:, part], cache=cache, offset=part.start)
        assert_close(found, expected[:, part], 1e-4)


def test_mixed_precision_does_not_round_timestamps():
    def run(dtype):
        keras.utils.set_random_seed(0)
        x, times = keras.Input((None, 8)), keras.Input((None,))
        attention = ka.MultiHeadAttention(1, positions="rotary")
        y = ka.SinusoidalPositions(dtype=dtype)(x, positions=times)
        y = ka.Encoder(1, attention=attention, ffn_dim=4, dtype=dtype)(y, positions=times)
        return keras.Model([x, times], y)([X, TIMES + 1000])

    assert_close(run("mixed_bfloat16"), run("float32"), 0.1)


@pytest.mark.parametrize(
    ("layer", "arguments", "message"),
    [
        (lambda: ka.Encoder(1, 2, 4), {}, "with a position scheme"),
        (lambda: ka.LearnedPositions(400), {}, "must be integers"),
        (ka.SinusoidalPositions, {"positions": TIMES + 1.7e9}, "recent origin"),
        (ka.SinusoidalPositions, {"positions": TIMES.astype("float16")}, "rounds them"),
        (lambda: ka.MultiHeadAttention(2, positions="rotary"), {"offset": 1}, "not both"),
        (lambda: ka.MultiHeadAttention(2, positions="alibi", blockwise=True), {}, "no scores"),
    ],
)
@pytest.mark.usefixtures("readable_values")
def test_timestamps_that_cannot_be_used(layer, arguments, message):
    with pytest.raises(ValueError, match=message):
        layer()(X, **{"positions": TIMES, **arguments})
