"""Each shortcut that a backend takes gives what the plain way gives."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from keras_attn.backend import compiling
from keras_attn.functional.ranking import likeliest
from tests import reference
from tests.helpers import BACKEND, array, assert_close, lengths_mask, normal, randomize

on_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="about TensorFlow")


@pytest.mark.parametrize("size", [7, 2003, 2048])
def test_the_likeliest_tokens(size):
    logits = normal(3, size)
    logits[0, :5] += 9  # All in one group.
    logits[1, 1::2] = -np.inf
    log_probs, tokens = likeliest(ops.convert_to_tensor(logits), 4)
    assert array(tokens).tolist() == np.argsort(-logits)[:, :4].tolist()
    expected = -np.sort(-logits)[:, :4] - np.log(np.exp(logits).sum(1, keepdims=True))
    assert_close(log_probs, expected)


@pytest.mark.usefixtures("readable_values")
def test_a_growing_cache():
    layer, x = ka.MultiHeadAttention(2, causal=True, positions="rotary"), normal(2, 5, 8)
    whole = layer(x)
    _, cache = layer(x[:, :2], cache=layer.init_cache(2, None), offset=0)
    assert_close(layer(x[:, 2:], cache=cache, offset=2)[0], whole[:, 2:])
    with pytest.raises(ValueError, match="number of tokens that a growing cache holds"):
        layer(x[:, 3:], cache=cache, offset=3)


@pytest.mark.slow
@on_tensorflow
def test_a_saved_model_of_unknown_length(tmp_path):
    import tensorflow as tf

    encoder = ka.Encoder(1, 2, feed_forward=ka.FeedForward(8, "gelu"))
    model = keras.Sequential([keras.Input((None, 8)), encoder])
    model.export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    for x in (normal(2, 3, 8), normal(1, 1100, 8)):
        assert_close(served.serve(x), model(x), 1e-4)


@pytest.mark.slow
@on_tensorflow
def test_with_an_accelerator_a_search_runs_under_xla(monkeypatch):
    embed, decoder = ka.TokenEmbedding(9, 8, "sinusoidal"), ka.Decoder(1, 2, 8)
    decoder(embed(np.ones((1, 1), "int32")))

    def search():
        found = ka.Generator(embed, decoder, end_id=2).beam_search(
            [[1], [1, 4, 3]], max_length=[5, 3]
        )
        return [best.ids for (best,) in found], [best.score for (best,) in found]

    ids, scores = search()
    monkeypatch.setattr(compiling, "has_accelerator", lambda: True)
    assert search() == (ids, pytest.approx(scores, abs=1e-5))


@pytest.mark.parametrize(("only_first", "chunk_size"), [(False, 2), (True, None)])
def test_skipped_padding(only_first, chunk_size):
    attention = ka.MultiHeadAttention(2, positions="rotary")
    parts = {"attention": attention, "feed_forward": ka.FeedForward(6, chunk_size=chunk_size)}
    encoder, x = ka.Encoder(2, **parts), normal(4, 5, 8)
    mask = np.array([[0, 0, 0, 0, 0], [1, 1, 1, 1, 1], [0, 1, 0, 1, 0], [1, 1, 0, 0, 0]], bool)
    encoder.build(x.shape)
    expected = reference.stack(randomize(encoder), x, mask) * mask[:, :, None]

    def call(x, mask):
        return encoder(x, padding_mask=mask, skip_padding=True, only_first=only_first)

    compiled = ka.InferenceFunction(lambda x, m: call(ops.reshape(x, (-1, 5, 8)), m), [encoder])
    for function in (call, compiled):
        assert_close(function(x, mask), expected[:, : 1 if only_first else None], 1e-4)


@pytest.mark.skipif(not compiling.sizes_may_follow_values(), reason="JAX computes all rows")
def test_skipped_padding_costs_no_matmuls():
    rows = []

    def counting(hidden):
        rows.append(hidden.shape[0])
        return hidden

    encoder = ka.Encoder(1, 2, 6)
    encoder.blocks[0].feed_forward.sublayer.activation = counting
    for lengths in ([5, 1], [5, 2]):
        encoder(normal(2, 5, 8), padding_mask=lengths_mask(lengths, 5), skip_padding=True)
    assert rows == [6, 8]  # Multiples of the batch.


@pytest.mark.slow
@pytest.mark.parametrize("jit_compile", [False, True] if BACKEND == "tensorflow" else ["auto"])
def test_skipped_padding_trains_alike(jit_compile):
    def trained(skip_padding):
        keras.utils.set_random_seed(0)
        ids = keras.Input((None,), dtype="int32")
        x = ka.Encoder(2, 2, 6)(ka.TokenEmbedding(9, 8)(ids), skip_padding=skip_padding)
        model = keras.Model(ids, keras.layers.GlobalAveragePooling1D()(x))
        model.compile(keras.optimizers.SGD(0.5), "mse", jit_compile=jit_compile)
        model.train_on_batch(np.array([[1, 2, 3], [4, 0, 0]]), normal(2, 8))
        return model.get_weights()

    for pair in zip(trained(True), trained(False), strict=True):
        assert_close(*pair, 1e-4)


def test_padding_is_kept_for_what_mixes_positions():
    x, mask = normal(2, 5, 8), lengths_mask([5, 2], 5)
    encoder = ka.Encoder(1, 2, 6, norm=keras.layers.GroupNormalization(2))
    expected = array(encoder(x, padding_mask=mask)) * mask[:, :, None]
    assert_close(encoder(x, padding_mask=mask, skip_padding=True), expected)


@pytest.mark.parametrize("change", ["lora", "int8"])
def test_inference_sees_weights_that_came_after_its_first_call(change):
    layer, x = keras.layers.Dense(8), normal(3, 8)
    layer.build(x.shape)
    run = ka.InferenceFunction(lambda x: layer(ops.reshape(x, (-1, 8))), [layer])
    before = run(x)
    if change == "lora":
        layer.enable_lora(2)
        layer.lora_kernel_b.assign(normal(2, 8))
    else:
        layer.quantize("int8")
    assert np.abs(array(layer(x)) - before).max() > 1e-3
    assert_close(run(x), layer(x))


def test_contexts_that_were_projected_apart_keep_their_own_masks():
    decoder, x, context = ka.Decoder(2, 2, 6, norm_first=False), normal(2, 3, 8), normal(2, 5, 8)
    decoder(x, context)
    masks, expected = [lengths_mask(lengths, 5) for lengths in ([5, 2], [1, 4])], x
    pairs = list(zip(decoder.blocks, masks, strict=True))
    for block, mask in pairs:
        expected = block(expected, context, context_mask=mask)
    apart = [block.project_context(context, mask) for block, mask in pairs]
    assert_close(decoder(x, apart), expected)
    picked = [decoder.project_context(context, mask)[place] for place, mask in enumerate(masks)]
    assert_close(decoder(x, picked), expected)


@on_tensorflow
def test_a_mask_that_broadcasts_in_a_graph_leaves_attention_causal():
    layer, x = ka.MultiHeadAttention(2, causal=True), normal(2, 3, 8)
    expected = layer(x)
    run = ka.InferenceFunction(
        lambda x, mask: layer(ops.reshape(x, (2, -1, 8)), padding_mask=mask), [layer]
    )
    assert_close(run(x, np.ones((2, 1), bool)), expected)


def test_rows_that_do_not_divide_among_projected_contexts():
    layer, context = ka.MultiHeadAttention(2), normal(2, 5, 8)
    layer(context)
    with pytest.raises(Exception, match="shape"):
        layer(normal(3, 2, 8), layer.project_context(context))
