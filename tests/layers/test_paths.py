"""The manual's table of paths is true, and a fused kernel gives what the plain path gives."""

import contextlib

import keras
import pytest
from keras import ops

import keras_attn as ka
from keras_attn.backend import fused, gradients, randomness
from keras_attn.functional import blockwise, paths
from tests.helpers import BACKEND, QUICKEST, ROOT, array, assert_close, execute, normal
from tests.layers.accelerators import pretend_gpu

on_pytorch = pytest.mark.skipif(BACKEND != "torch", reason="about PyTorch")
COLUMNS = {"torch": {"cpu": 0, "gpu": 1}, "jax": {"cpu": 3, "gpu": 2}, "tensorflow": {"cpu": 3}}
DTYPE = "bfloat16" if BACKEND == "jax" else "float32"
SHORT, LONG = 5, 9


def ones(*shape, dtype=DTYPE):
    return ops.ones(shape, dtype)


def layer(*names, kind=ka.MultiHeadAttention, **settings):
    """A call at a length, with the arguments of these names."""

    def call(n):
        arguments = {
            "padding_mask": lambda: ones(2, n, dtype="bool"),
            "segment_ids": lambda: ones(2, n, dtype="int32"),
            "positions": lambda: ones(2, n, dtype="int32"),
            "attention_mask": lambda: ones(2, n, n, dtype="bool"),
            "bias": lambda: ones(1, 1, n, n),
            "return_weights": lambda: True,
        }
        given = {name: arguments[name]() for name in names}
        return kind(2, dtype=DTYPE, **settings)(ones(2, n, 8), training=True, **given)

    return call


def reversible(heads, dtype):
    attention = ka.MultiHeadAttention(heads, dropout=0.1)
    return ka.ReversibleEncoder(1, attention=attention, ffn_dim=8, dtype=dtype)


def frozen_relative(heads, dtype):
    positions = ka.RelativeBias(trainable=False)
    return ka.MultiHeadAttention(heads, positions=positions, dtype=dtype)


def seeded(call):
    return lambda n: randomness.letting_kernels_draw(True)(call)(n)


CALLS = {
    "no mask": [layer(), layer(causal=True, positions="rotary")],
    "padding": [layer("padding_mask")],
    "padding with": [layer("padding_mask", causal=True)],
    "`window`": [layer(window=2), layer("segment_ids"), layer("attention_mask")],
    "grouped heads": [
        layer(num_kv_heads=1, head_dim=3),
        lambda n: ka.attention(ones(2, n, 2, 8), ones(2, n, 1, 8), ones(2, n, 1, 3)),
        lambda n: ka.attention(*[ops.swapaxes(ones(2, 8, 2, n), 1, 3)] * 3),
    ],
    "heads wider": [layer(head_dim=264)],
    "attention dropout, as": [seeded(layer(dropout=0.1))],
    "attention dropout elsewhere": [layer(dropout=0.1), seeded(layer(kind=reversible))],
    "ALiBi": [layer(positions="alibi"), layer(kind=frozen_relative)],
    "the relative bias": [layer("padding_mask", positions="relative")],
    "a `bias`, or one by `positions`, without": [layer("bias")],
    "a `bias`, or one by `positions`, in": [
        layer("positions", "segment_ids", positions="relative")
    ],
    "`return_weights`": [layer("return_weights")],
}


def documented():
    section = (ROOT / "docs/kernels.md").read_text().split("## Which path runs")[1]
    rows = section.split("|---|\n")[1].split("\n\n")[0].splitlines()
    return [row.strip("| ").split(" | ") for row in rows]


class Taken(BaseException):
    """Ends a call at the start of its path."""


@pytest.fixture(params=COLUMNS[BACKEND])
def device(request, monkeypatch):
    if request.param == "gpu":
        pretend_gpu(monkeypatch)
    with contextlib.ExitStack() as stack:
        if (BACKEND, request.param) == ("torch", "cpu"):  # The quadratic kernel is now an error.
            from torch.nn.attention import SDPBackend, sdpa_kernel

            stack.enter_context(sdpa_kernel(SDPBackend.FLASH_ATTENTION))
        yield request.param


@pytest.mark.slow
def test_the_table(monkeypatch, device):
    def stop(name, run=lambda *_: True):
        def path(*arguments):
            if run(*arguments) is not None:
                raise Taken(name)

        return path

    def path_of(call, length):
        with pytest.raises(Taken) as taken:
            execute(QUICKEST, lambda: call(length))
        return str(taken.value)

    monkeypatch.setattr(blockwise, "block_size", lambda: 2)
    monkeypatch.setattr(blockwise, "forward", stop("blocks"))
    monkeypatch.setattr(paths, "attend_at_once", stop("plain"))
    monkeypatch.setattr("keras_attn.layers.attention.attend_at_once", stop("plain"))
    monkeypatch.setattr(paths, "_attend_fused", stop("fused", paths._attend_fused))
    for (start, calls), (row, *cells) in zip(CALLS.items(), documented(), strict=True):
        assert row.startswith(start)
        words = cells[COLUMNS[BACKEND][device]].split(", ")
        for call in calls:
            assert [path_of(call, SHORT), path_of(call, LONG)] == [words[0], words[-1]], row


@pytest.mark.skipif(BACKEND == "tensorflow", reason="it has no fused kernel")
@pytest.mark.parametrize(
    ("is_masked", "bias"),
    [(False, None), (True, None), (True, (1, 4, 3, 5)), (False, (2, 1, 1, 5))],
)
def test_fused_outputs_and_gradients_equal_the_plain_path(monkeypatch, is_masked, bias):
    """With odd lengths, groups, unequal widths, a query that sees nothing and a large bias."""
    pretend_gpu(monkeypatch)
    mask = normal(2, 3, 5) > -0.5
    mask[1, 2] = False
    inputs = [normal(2, 3, 4, 6), normal(2, 5, 2, 6), normal(2, 5, 2, 11)]
    inputs += [] if bias is None else [normal(*bias) - 500]

    def results(is_plain, *tensors):
        def attend(q, k, v, bias=None):
            qkv = [ops.cast(x, "float32" if is_plain else DTYPE) for x in (q, k, v)]
            heads = ka.attention(*qkv, mask if is_masked else None, bias, return_weights=is_plain)
            return ops.cast(heads[0] if is_plain else heads, "float32")

        heads, pullback = gradients.vjp(attend, *tensors)
        return heads, *pullback(ops.convert_to_tensor(normal(2, 3, 4, 11)))

    expected = execute(QUICKEST, lambda *x: results(True, *x), *inputs)
    monkeypatch.delattr(paths, "attend_at_once")
    found = execute(QUICKEST, lambda *x: results(False, *x), *inputs)
    for pair in zip(found, expected, strict=True):
        assert_close(*pair, 0.04 if DTYPE == "bfloat16" else 2e-4)


@on_pytorch
def test_dropout_in_the_kernel_resumes_from_a_file_and_leaves_the_generator(monkeypatch, tmp_path):
    import torch

    pretend_gpu(monkeypatch)
    monkeypatch.delattr(paths, "attend_at_once")
    x = normal(4, 5, 8)
    attention = ka.MultiHeadAttention(2, dropout=0.5)
    model = ka.TokenModel(keras.Sequential([keras.Input((5, 8)), attention]))
    model.compile(keras.optimizers.SGD(0.0), "mse")

    def losses(steps):
        return model.fit(x, x, epochs=steps, shuffle=False, verbose=0).history["loss"]

    model.save_weights(tmp_path / "start.weights.h5")
    whole = losses(3)
    assert len(set(whole)) == 3
    model.load_weights(tmp_path / "start.weights.h5")
    assert losses(1) == whole[:1]
    model.save(tmp_path / "later.keras")
    model = keras.saving.load_model(tmp_path / "later.keras")
    assert losses(2) == whole[1:]

    before = torch.get_rng_state()
    model.train_on_batch(x, x)
    assert (array(torch.get_rng_state()) == array(before)).all()


@on_pytorch
def test_a_long_input_that_the_kernels_refuse_goes_by_blocks(monkeypatch):
    import torch

    pretend_gpu(monkeypatch)
    inputs = normal(2, LONG, 2, 8), normal(2, LONG, 1, 8), normal(2, LONG, 1, 3)
    expected = ka.attention(*inputs)
    monkeypatch.setattr(blockwise, "block_size", lambda: 2)
    monkeypatch.setattr(torch.backends.cuda, "can_use_efficient_attention", lambda call: False)
    monkeypatch.delattr(torch.nn.functional, "scaled_dot_product_attention")
    monkeypatch.delattr(paths, "attend_at_once")
    assert_close(ka.attention(*inputs), expected)


@pytest.mark.skipif(BACKEND != "jax", reason="about cuDNN under JAX")
def test_a_bias_for_each_head_is_fused_on_several_gpus_only_if_they_split_rows(monkeypatch):
    import jax

    if (real_count := jax.device_count)() < 2:
        pytest.skip("needs several devices")
    pretend_gpu(monkeypatch)
    monkeypatch.setattr(jax, "device_count", real_count)
    x, bias = ones(2, 2, 4, 8), ones(1, 2, 4, 4)
    for engine, is_fused in [(keras.distribution.DataParallel, True), (ka.ShardedWeights, False)]:
        with engine().scope():
            assert (fused.fused_attention(x, x, x, bias, False, 1.0, 0.0) is not None) == is_fused
