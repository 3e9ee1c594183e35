"""Each shortcut that a backend takes gives what the plain way gives."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from keras_attn.backend import compiling, elementwise, products
from keras_attn.functional.ranking import likeliest
from tests import reference
from tests.helpers import BACKEND, array, assert_close, lengths_mask, normal, randomize, run_python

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


def test_a_growing_cache():
    layer, x = ka.MultiHeadAttention(2, causal=True, positions="rotary"), normal(2, 5, 8)
    whole = layer(x)
    _, cache = layer(x[:, :2], cache=layer.init_cache(2, None), offset=0)
    assert_close(layer(x[:, 2:], cache=cache, offset=2)[0], whole[:, 2:])
    with pytest.raises(ValueError, match="number of tokens that a growing cache holds"):
        layer(x[:, 3:], cache=cache, offset=3)


@on_tensorflow
def test_norm_and_gelu_to_the_second_derivative():
    norm, x = keras.layers.LayerNormalization(epsilon=0.1), ops.convert_to_tensor(normal(2, 3, 8))
    norm.build(x.shape)
    randomize(norm)

    def derivatives(function):
        first = ops.grad(lambda x: ops.sum(ops.sin(function(x))))
        return function(x), first(x), ops.grad(lambda x: ops.sum(first(x) ** 2))(x)

    gelu = keras.activations.gelu
    found = derivatives(lambda x: elementwise.activate(gelu, elementwise.normalize(norm, x)))
    for pair in zip(found, derivatives(lambda x: gelu(norm(x))), strict=True):
        assert_close(*pair, 1e-4)


@on_tensorflow
def test_the_gradients_of_a_norms_weights():
    import tensorflow as tf

    norm, x = keras.layers.LayerNormalization(), tf.constant(normal(2, 3, 8))
    norm.build(x.shape)
    with tf.GradientTape(persistent=True) as tape:
        losses = [tf.sin(y + x) for y in (elementwise.normalize(norm, x), norm(x))]
    for pair in zip(*(tape.gradient(loss, norm.weights) for loss in losses), strict=True):
        assert_close(*pair)


@on_tensorflow
@pytest.mark.parametrize("half", ["bfloat16", "float16"])
def test_a_norm_in_mixed_precision_adds_up_in_float32(half):
    import tensorflow as tf

    norm = keras.layers.LayerNormalization(dtype=f"mixed_{half}")
    x = tf.cast(normal(2, 3, 8) * 400, half)  # Its squares overflow float16.
    norm.build(x.shape)
    randomize(norm)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        found, expected = elementwise.normalize(norm, x), norm(x)
        losses = [tf.cast(y, "float32") * tf.range(8.0) for y in (found, expected)]
    assert found.dtype == half
    results = [
        [y, *tape.gradient(loss, [x, *norm.weights])]
        for y, loss in zip((found, expected), losses, strict=True)
    ]
    for pair in zip(*results, strict=True):
        ours, theirs = (array(tf.cast(each, "float32")) for each in pair)
        assert_close(ours / abs(theirs).max(), theirs / abs(theirs).max(), 0.01)


@on_tensorflow
def test_a_saved_model_of_unknown_length(tmp_path):
    import tensorflow as tf

    encoder = ka.Encoder(1, 2, feed_forward=ka.FeedForward(8, "gelu"))
    model = keras.Sequential([keras.Input((None, 8)), encoder])
    model.export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    for x in (normal(2, 3, 8), normal(1, 1100, 8)):
        assert_close(served.serve(x), model(x), 1e-4)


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


@pytest.mark.parametrize("chunk_size", [None, 2])
@pytest.mark.parametrize("only_first", [False, True])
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


@pytest.mark.skipif(not compiling.sizes_may_follow_values(), reason="XLA computes all rows")
def test_skipped_padding_costs_no_products():
    rows = []

    def counting(hidden):
        rows.append(hidden.shape[0])
        return hidden

    encoder = ka.Encoder(1, 2, 6)
    encoder.blocks[0].feed_forward.sublayer.activation = counting
    for lengths in ([5, 1], [5, 2]):
        encoder(normal(2, 5, 8), padding_mask=lengths_mask(lengths, 5), skip_padding=True)
    assert rows == [6, 8]  # Multiples of the batch.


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


@pytest.mark.parametrize("rows", [1, 8, 9])
def test_a_steps_logits_from_a_large_table(rows):
    embed, hidden = ka.TokenEmbedding(2**14 + 8, 64), normal(rows, 1, 64)
    embed.build()
    logits = ka.InferenceFunction(lambda x: embed.logits(ops.reshape(x, (-1, 1, 64))), [embed])
    assert_close(logits(hidden), hidden @ array(embed.table).T, 1e-4)


@on_tensorflow
def test_a_steps_logits_in_ones_own_function_suit_xla():
    import tensorflow as tf

    embed, hidden = ka.TokenEmbedding(2**14, 64), normal(3, 1, 64)
    embed.build()
    inner = tf.function(embed.logits, [tf.TensorSpec((None, 1, 64))], jit_compile=True)
    logits = ka.InferenceFunction(lambda x: inner(tf.reshape(x, (-1, 1, 64))), [embed])
    assert_close(logits(hidden), hidden @ array(embed.table).T, 1e-4)


def test_padding_is_kept_for_what_mixes_positions():
    x, mask = normal(2, 5, 8), lengths_mask([5, 2], 5)
    encoder = ka.Encoder(1, 2, 6, norm=keras.layers.GroupNormalization(2))
    expected = array(encoder(x, padding_mask=mask)) * mask[:, :, None]
    assert_close(encoder(x, padding_mask=mask, skip_padding=True), expected)


@on_tensorflow
@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize("rows", [3, 12])
def test_the_gradient_of_a_steps_logits_in_a_graph(rows, is_known):
    import tensorflow as tf

    embed, hidden = ka.TokenEmbedding(2**14, 64), normal(rows, 1, 64)
    embed.build()

    @tf.function(input_signature=[tf.TensorSpec((rows if is_known else None, 1, 64))])
    def gradients(x):
        return tf.gradients(tf.nn.l2_loss(embed.logits(x)), [x, embed.table.value])

    table, flat = array(embed.table), hidden[:, 0]
    of_hidden, of_table = gradients(hidden)
    assert_close(of_hidden[:, 0] / 256, flat @ table.T @ table / 256, 1e-4)
    assert_close(of_table, table @ flat.T @ flat, 1e-4)


@on_tensorflow
@pytest.mark.one_backend
def test_inference_needs_no_spare_thread():
    """As on one core, or in a server whose threads are all busy with other calls."""
    run_python(
        "import faulthandler, keras, keras_attn as ka, tensorflow as tf;"
        "faulthandler.dump_traceback_later(120, exit=True);"
        "tf.config.threading.set_inter_op_parallelism_threads(1);"
        "embed, ids = ka.TokenEmbedding(2**14, 64), tf.constant([[1, 2]]);"
        "encoder, decoder = ka.Encoder(1, 2, 8), ka.Decoder(1, 2, 8);"
        "decoder(embed(ids), embed(ids)), encoder(embed(ids));"
        "[ka.Generator(embed, decoder, end_id=None, encoder=layers)"
        ".greedy_search([[1]], ids, max_length=2) for layers in ([embed], [embed, encoder])]"
    )


@on_tensorflow
@pytest.mark.one_backend
def test_inference_on_long_inputs_needs_no_spare_thread():
    run_python("""
import faulthandler, keras_attn as ka, numpy as np, tensorflow as tf
faulthandler.dump_traceback_later(120, exit=True)
tf.config.threading.set_inter_op_parallelism_threads(1)
embed, encoder, ids = ka.TokenEmbedding(9, 8), ka.Encoder(1, 2, 8), np.ones((1, 1100), "int32")
expected = encoder(embed(ids))
on_ids = ka.InferenceFunction(lambda x: encoder(embed(x)), [embed, encoder])
on_floats = ka.InferenceFunction(lambda x: encoder(tf.reshape(x, (1, -1, 8))), [encoder])
for found in (on_ids(ids), on_floats(embed(ids))):
    np.testing.assert_allclose(found, expected, atol=1e-4)
own_branch = ka.InferenceFunction(lambda x: tf.cond(x > 0, lambda: x + 1, lambda: x), [])
assert own_branch(np.int32(1)) == 2
""")


@on_tensorflow
@pytest.mark.one_backend
def test_a_search_crosses_devices():
    run_python("""
import faulthandler, itertools, keras_attn as ka, numpy as np, tensorflow as tf
faulthandler.dump_traceback_later(120, exit=True)
two = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
for stored, called in itertools.permutations(["CPU:0", "CPU:1"]):
    with tf.device(stored):
        embed, decoder = ka.TokenEmbedding(9, 8), ka.Decoder(1, 2, 8)
        logits = embed.logits(decoder(embed(np.array([[1]]))))
    with tf.device(called):
        (found,) = ka.Generator(embed, decoder, end_id=None).greedy_search([[1]], max_length=2)
    assert found.ids[0] == np.argmax(logits)
""")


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


@pytest.mark.parametrize("change", [None, "lora", "int8", "activation", "hook"])
def test_a_wide_projection(change):
    layer, x = keras.layers.Dense(1024, "relu" if change == "activation" else None), normal(3, 512)
    layer.build(x.shape)
    if change == "lora":
        layer.enable_lora(2)
    randomize(layer)
    if change == "int8":
        layer.quantize("int8")
    if change == "hook":
        layer.call = lambda rows, training=None: 2 * rows
    project = ka.InferenceFunction(
        lambda x: products.project(layer, ops.reshape(x, (-1, 512))), [layer]
    )
    assert_close(project(x), layer(x), 1e-4)


@on_tensorflow
def test_the_gradients_of_a_wide_projection():
    import tensorflow as tf

    layer, x = keras.layers.Dense(1024), tf.constant(normal(3, 512))
    layer.build(x.shape)
    with tf.GradientTape(persistent=True) as tape:
        losses = [
            tf.sin(y) for y in (tf.function(lambda x: products.project(layer, x))(x), layer(x))
        ]
    for pair in zip(*(tape.gradient(loss, layer.weights) for loss in losses), strict=True):
        assert_close(*pair)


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


def test_inference_on_ids_returns_any_nest():
    embed, ids = ka.TokenEmbedding(9, 4), np.array([[1, 2, 3]])
    embed.build()

    def function(ids):
        return {"z": embed(ids), "a": (ids + 1, ops.ones(2)), "table": ops.copy(embed.table)}

    found = ka.InferenceFunction(function, [embed])(ids)
    keras.tree.map_structure(assert_close, found, function(ops.convert_to_tensor(ids)))


@on_tensorflow
@pytest.mark.one_backend
def test_inference_on_ids_leaves_onednn_out():
    """It would keep code for each shape. Floats, which do reach it, show that it is on."""
    printed = run_python("""
import os
os.environ.update(TF_ENABLE_ONEDNN_OPTS="1", ONEDNN_VERBOSE="1")
import keras, keras_attn as ka, numpy as np
dense = keras.layers.Dense(256)
dense.build((None, 256))
run = ka.InferenceFunction(lambda x: dense(keras.ops.reshape(x, (-1, 256)) / 2), [dense])
run(np.ones((301, 256), "int32")), run(np.ones((302, 256), "float32"))
""")
    if "302x256" not in printed and "mb302" not in printed:
        pytest.skip("this TensorFlow has no oneDNN")
    assert not [size for size in ("301x256", "mb301") if size in printed]


@on_tensorflow
def test_a_table_is_not_copied_at_every_read_after_a_sparse_update():
    import tensorflow as tf

    embed = ka.TokenEmbedding(100, 8, scale=False)
    embed.build()
    table, run = embed.table.value, ka.InferenceFunction(embed, [embed])

    def is_copied():
        return not np.shares_memory(np.from_dlpack(table.value()), np.from_dlpack(table.value()))

    for _ in range(2):
        expected, held = table.numpy()[5] + 1, table.value()
        table.scatter_add(tf.IndexedSlices(tf.ones((1, 8)), [5]))
        assert is_copied()
        assert_close(run(np.array([[5]]))[0, 0], expected)
        assert not is_copied()
        assert_close(held[5], expected - 1)


def test_an_eager_wide_projection_calls_its_layer(monkeypatch):
    """Keras calibrates quantisation by watching those calls."""
    layer = keras.layers.Dense(1024)
    layer.build((None, 512))
    monkeypatch.setattr(keras.layers.Dense, "__call__", lambda *_: "called")
    assert products.project(layer, ops.ones((3, 512))) == "called"


@on_tensorflow
def test_inference_on_ids_returns_ragged_tensors_and_variables():
    import tensorflow as tf

    number = tf.Variable(2.0)
    run = ka.InferenceFunction(lambda x: (tf.RaggedTensor.from_tensor(x, padding=0), number), [])
    ragged, found = run(np.array([[1, 2, 0], [3, 0, 0]]))
    assert (ragged.tolist(), found) == ([[1, 2], [3, 0]], 2)


@on_tensorflow
def test_a_search_keeps_what_its_steps_change():
    class Counting(keras.layers.Dense):
        def build(self, shape):
            super().build(shape)
            self.calls = self.add_weight((), "zeros", trainable=False)

        def call(self, x):
            self.calls.assign_add(1.0)
            return super().call(x)

    embed, decoder, head = ka.TokenEmbedding(9, 8), ka.Decoder(1, 2, 8), Counting(9)
    head.build(decoder(embed(np.ones((1, 1), "int32"))).shape)
    ka.Generator(embed, decoder, head=head, end_id=None).greedy_search([[1]], max_length=4)
    assert array(head.calls) == 4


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
