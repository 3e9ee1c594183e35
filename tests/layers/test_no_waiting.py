"""In a training step on an accelerator, the host never waits for a value."""

import contextlib
import traceback

import keras
import numpy as np
import pytest
from keras import ops

import keras_attn as ka
from keras_attn.backend import compiling, gradients
from keras_attn.functional import blockwise
from tests import tiny
from tests.helpers import BACKEND, COMPILED, array, assert_close, execute, normal
from tests.layers.accelerators import pretend_gpu

on_pytorch = pytest.mark.skipif(BACKEND != "torch", reason="about PyTorch")
IDS = np.array([[0, 3, 4, 5, 6, 7, 8, 2, 1], [5, 6, 7, 1, 2, 0, 0, 0, 0]], "int32")


@pytest.fixture
def gpu(monkeypatch):
    pretend_gpu(monkeypatch)


@contextlib.contextmanager
def without_values():
    """Fake tensors, which unlike those on `meta` take no shortcut in Keras or here.

    Reading one raises. As that may be caught, reads are also listed, with copies from the host.
    """
    import torch
    from torch._subclasses import FakeTensorMode
    from torch.utils._python_dispatch import TorchDispatchMode

    waits, aten = [], torch.ops.aten

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.overloadpacket in (aten._local_scalar_dense, aten.lift_fresh):
                callers = [x for x in traceback.extract_stack()[:-1] if "s/torch/" not in x[0]]
                if "non_blocking=True" not in callers[-1].line:
                    waits.append(f"{function} in {[x.name for x in callers[-4:]]}")
            return function(*args, **(kwargs or {}))

    with FakeTensorMode(allow_non_fake_inputs=True) as mode, Watch():
        yield mode.from_tensor, waits


def waits_in_a_step(model, batch):
    batch = keras.tree.map_structure(lambda x: x if x is None else ops.convert_to_tensor(x), batch)
    model.train_on_batch(*batch)  # It builds the metrics, and reads the kernels' seed once.
    model.zero_grad()
    with without_values() as (fake, waits):
        model.train_function(
            [keras.tree.map_structure(lambda x: x if x is None else fake(x), batch)]
        )
    return waits


def language_model(body):
    ids = keras.Input((None,), dtype="int32")
    embed = ka.TokenEmbedding(9, 8, "learned", max_length=9, dropout=0.1)
    model = ka.TokenModel(keras.Model(ids, embed.logits(body(embed(ids)))))
    model.compile("adam", ka.TokenCrossentropy(0.1), metrics=[ka.TokenAccuracy(), ka.Perplexity()])
    return model


def stack():
    schemes = ["rotary", "alibi", "relative"]
    attention = [ka.MultiHeadAttention(2, positions=x, dropout=0.1) for x in schemes]
    feed_forward = ka.FeedForward(8, dropout=0.1)
    return ka.Decoder(
        3, attention=attention, feed_forward=feed_forward, dropout=0.1, stochastic_depth=0.1
    )


def reformer():
    attention = [
        ka.LSHAttention(2, 1, chunk_size=4, dropout=0.1),
        ka.MultiHeadAttention(2, positions="relative", dropout=0.1, blockwise=True),
    ]
    feed_forward = ka.FeedForward(8, dropout=0.1, chunk_size=16)
    return ka.ReversibleEncoder(2, attention=attention, feed_forward=feed_forward, causal=True)


@pytest.mark.slow
@on_pytorch
@pytest.mark.parametrize("body", [stack, reformer])
def test_a_stack(gpu, monkeypatch, body):
    monkeypatch.setattr(blockwise, "block_size", lambda: 4)
    assert waits_in_a_step(language_model(body()), (IDS, IDS)) == []


@pytest.mark.slow
@on_pytorch
@pytest.mark.parametrize("make", [tiny.translator, tiny.bert, tiny.vit])
def test_a_zoo_model(gpu, make):
    model, data = make(dropout=0.1, attention_dropout=0.1)
    model.compile()
    assert waits_in_a_step(model, model.batches(data)[0]) == []


@on_pytorch
def test_a_read_or_a_copy_would_be_noticed():
    import torch

    with without_values() as (_, waits):
        for read in (bool, torch.Tensor.item, array, ops.nonzero):
            with pytest.raises(RuntimeError):
                read(ops.ones(1))
        assert waits
        waits.clear()
        ops.convert_to_tensor(np.ones(2))
        assert waits


@pytest.mark.slow
@on_pytorch
def test_a_packed_stack_is_one_graph_that_draws_as_eager_code_does(monkeypatch):
    import torch

    q = ops.convert_to_tensor(normal(2, 3, 2, 4))
    on_cpu = torch.compile(ka.attention, fullgraph=True, backend="eager")
    assert_close(on_cpu(q, q, q), ka.attention(q, q, q))

    pretend_gpu(monkeypatch)
    embed = ka.TokenEmbedding(9, 8)
    attention = ka.MultiHeadAttention(2, num_kv_heads=1, positions="rotary")
    decoder = ka.Decoder(1, attention=attention, ffn_dim=8, dropout=0.1)

    def run(ids, segments):
        packed = {"segment_ids": segments, "positions": ka.segment_positions(segments)}
        return decoder(embed(ids, training=True), training=True, **packed)

    ids, segments = map(ops.convert_to_tensor, (IDS, IDS // 5))
    run(ids, segments)
    seeds = [(v, v.numpy()) for v in decoder.non_trainable_variables]
    expected = [run(ids, segments) for _ in range(2)]
    for variable, start in seeds:
        variable.assign(start)
    compiled = torch.compile(run, fullgraph=True, backend="eager")
    assert_close(compiled(ids, segments), expected[0])
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(compiled(ids, segments), expected[1])
        assert np.isnan(array(compiled(ids + 5, segments))).all()


@pytest.mark.skipif(BACKEND != "tensorflow", reason="about TensorFlow")
def test_a_graph_for_a_gpu_has_no_assert(monkeypatch):
    import tensorflow as tf

    embed = ka.TokenEmbedding(9, 8, "learned", max_length=9)
    embed.build()

    def operations():
        loss = tf.function(lambda x: ka.TokenCrossentropy()(x, embed.logits(embed(x))))
        return str(loss.get_concrete_function(tf.constant(IDS)).graph.as_graph_def())

    assert 'op: "Assert"' in operations()
    pretend_gpu(monkeypatch)
    assert 'op: "Assert"' not in operations()


def overfull_cache(x):
    layer = ka.MultiHeadAttention(2, causal=True)
    layer.build(x.shape)
    return layer(x[:, :1], cache=layer.init_cache(2, 3), offset=ops.convert_to_tensor(3))[0]


FAR = np.array([[0, 1, 2**25]], "int32")
BAD = {
    "id": lambda x: ka.TokenEmbedding(8, 4)(ops.convert_to_tensor(IDS)),
    "label": lambda x: ka.TokenCrossentropy()(IDS[:, :3] + 3, x),
    "position": lambda x: ka.SinusoidalPositions()(x, positions=FAR),
    "position in attention": lambda x: ka.MultiHeadAttention(2, positions="alibi")(
        x, positions=FAR
    ),
    "cache": overfull_cache,
}


@pytest.mark.parametrize("bad", BAD)
def test_on_a_gpu_eager_code_raises_too_but_for_nan_on_pytorch(monkeypatch, bad):
    def call():
        return BAD[bad](ops.convert_to_tensor(normal(2, 3, 8)))

    refused = pytest.raises(ValueError, match=r"must be|past 2|do not fit")
    with ka.on_cpu(), refused:
        call()
    monkeypatch.setattr("keras_attn.backend.guards.is_on_host", lambda x: False)
    with contextlib.nullcontext() if BACKEND == "torch" else refused:
        assert np.isnan(array(call())).all()


@on_pytorch
@pytest.mark.parametrize("settings", [{"causal": True}, {"window": 3}])
def test_tiles_that_the_host_plans_give_the_same_gradients(gpu, monkeypatch, settings):
    import torch

    monkeypatch.setattr(blockwise, "block_size", lambda: 2)
    layer, x = ka.MultiHeadAttention(2, positions="relative", **settings), normal(2, 9, 8)
    layer.build(x.shape)
    found = []
    for layer.blockwise in (False, True):
        loss = ops.sum(ops.sin(layer(x, padding_mask=IDS != 0)))
        found.append(torch.autograd.grad(loss, [w.value for w in layer.weights]))
    for pair in zip(*found, strict=True):
        assert_close(*pair, 1e-4)


@pytest.mark.skipif(BACKEND == "torch", reason="compiling there takes seconds")
def test_dense_formulas_for_a_compiler_give_the_same_gradients(monkeypatch):
    bias, logits = ka.RelativeBias(), normal(2, 9, 9)
    bias.build((None, 2, None, None))

    def loss(logits, table):
        scores = gradients.as_function_of([bias.table], bias)([table], logits[None])[0]
        return ka.TokenCrossentropy(0.1)(IDS, scores)

    def results(logits):
        value, pullback = gradients.vjp(loss, logits, ops.convert_to_tensor(normal(32, 2)))
        return value, *pullback(ops.ones(()))

    def compiled():
        return execute(COMPILED, lambda x: results(ops.reshape(x, logits.shape)), logits)

    expected = compiled()
    monkeypatch.setattr(compiling, "has_accelerator", lambda: True)
    monkeypatch.delattr(ops, "scatter_update")
    monkeypatch.delattr("keras_attn.layers.score_biases.take_rows")
    for pair in zip(compiled(), expected, strict=True):
        assert_close(*pair)


@pytest.mark.skipif(BACKEND == "tensorflow", reason="It uses its own dropout.")
@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_has_no_pattern(rate):
    ones = np.ones((8, 64, 512), "float32")
    layer, neighbour = ka.Dropout(rate, seed=1), ka.Dropout(rate, seed=2)
    dropped = [array(each(ones, training=True)) == 0 for each in (layer, layer, neighbour)]
    # Standardised, so that any product of independent cells has mean 0 and variance 1.
    a, later, other = ((x.reshape(512, 512) - rate) / (rate - rate**2) ** 0.5 for x in dropped)
    down, right = np.roll(a, 1, 0), np.roll(a, 1, 1)
    square = a * down * right * np.roll(down, 1, 1)
    for product in (a, a * later, a * other, later * other, a * down, a * right, square):
        assert abs(product.mean()) * 512 < 4
    for rows in (a, a.T):  # The spread of the rows' sums, and of the products of all their pairs.
        assert rows.sum(1).std() / 512**0.5 == pytest.approx(1, abs=0.12)
        pairs = (rows @ rows.T)[np.triu_indices(512, 1)] / 512**0.5
        assert pairs.std() == pytest.approx(1, abs=0.02)
        assert np.abs(pairs).max() < 7
