"""Time and peak memory of long inputs, forward and backward. Each point has a process of its own.

python -m benchmarks.long_inputs [kinds ...] [--lengths 8192] [--plot picture.png]
"""

import argparse
import ctypes
import json
import subprocess
import sys
import time

from benchmarks.worker import peak_bytes

DIM, HEADS = 512, 8
LENGTHS = [2**power for power in range(10, 17)]
# The longest that each is tried at. Keras's layer would need about 30 GB for the next.
ATTENTION = {"keras": 8192, "pytorch": 32768, "exact": 65536, "window": 65536, "lsh": 65536}
DEPTHS = ["plain-2", "plain-12", "reversible-2", "reversible-12"]
LABELS = {
    "keras": "Keras's layer",
    "pytorch": "PyTorch's fused kernel",
    "exact": "exact, by blocks",
    "window": "window of 256",
    "lsh": "LSH, 4 rounds",
}


def attention_step(kind):
    """One causal layer, in a graph that does not know the length."""
    import keras

    import keras_attn as ka

    if kind == "keras":
        layer = keras.layers.MultiHeadAttention(HEADS, DIM // HEADS)
        layer.build((None, None, DIM), (None, None, DIM))
        return gradient_step(layer, lambda x: layer(x, x, use_causal_mask=True), DIM)
    if kind == "lsh":
        layer = ka.LSHAttention(HEADS, causal=True)
    else:
        layer = ka.MultiHeadAttention(HEADS, causal=True, window=256 if kind == "window" else None)
    layer.build((None, None, DIM))
    return gradient_step(layer, layer, DIM)


def pytorch_step(kind):
    import torch

    project, merge = torch.nn.Linear(DIM, 3 * DIM), torch.nn.Linear(DIM, DIM)

    def step(length):
        x = torch.randn(1, length, DIM, requires_grad=True)
        q, k, v = project(x).view(1, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        heads = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        merge(heads.transpose(1, 2).flatten(2)).square().sum().backward()

    return step


def depth_step(kind):
    """A stack of width 256 with a window of 256, whose activations are most of its memory."""
    import keras_attn as ka

    name, depth = kind.split("-")
    stack = {"plain": ka.Encoder, "reversible": ka.ReversibleEncoder}[name](
        int(depth), ffn_dim=1024, attention=ka.MultiHeadAttention(4, window=256), dropout=0.1
    )
    stack.build((None, None, 256))
    return gradient_step(stack, lambda x: stack(x, training=True), 256)


def reformer_step(kind):
    """A whole step of `fit`'s, with the optimizer, for a six-layer language model."""
    import keras
    import numpy as np

    import keras_attn as ka

    embed = ka.TokenEmbedding(256, 256, ka.AxialPositions((256, 256)))
    stack = ka.ReversibleEncoder(
        6,
        attention=ka.LSHAttention(4, num_hashes=4),
        feed_forward=ka.FeedForward(1024, chunk_size=4096),
        dropout=0.1,
        causal=True,
    )
    ids = keras.Input((None,), dtype="int32")
    model = keras.Model(ids, embed.logits(stack(embed(ids))))
    model.compile("adam", ka.TokenCrossentropy())

    def step(length):
        text = np.random.randint(1, 256, (1, length + 1))
        assert np.isfinite(model.fit(text[:, :-1], text[:, 1:], verbose=0).history["loss"][0])

    return step


def gradient_step(layer, call, dim):
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec((None, None, dim))], autograph=False)
    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.square(call(x)))
        return tape.gradient(loss, [x, *(weight.value for weight in layer.trainable_weights)])

    return lambda length: gradients(tf.random.normal((1, length, dim)))[0].numpy()


STEPS = {
    **dict.fromkeys(ATTENTION, attention_step),
    **dict.fromkeys(DEPTHS, depth_step),
    "pytorch": pytorch_step,
    "reformer": reformer_step,
}


def measure(kind, length):
    """Memory is the peak over what the process holds after a short call, which compiles."""
    step = STEPS[kind](kind)
    if kind != "reformer":
        step(16)
        step(1024 if kind in ("exact", "window", *DEPTHS) else 16)  # The path for long inputs.
    ctypes.CDLL(None).malloc_trim(0)  # Or what the short calls have freed would be used unseen.
    with open("/proc/self/clear_refs", "w") as file:  # Linux starts the peak again from here.
        file.write("5")
    before, start = peak_bytes(), time.perf_counter()
    step(length)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "added": peak_bytes() - before, "whole": peak_bytes()}


def plot(points, path):
    from matplotlib.figure import Figure

    figure = Figure((10, 3.8), layout="constrained")
    panels = {"seconds": ("seconds", 1), "added": ("peak memory added, MB", 1e6)}
    for axes, (key, (title, unit)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for kind, label in LABELS.items():
            line = [(p["length"], p[key] / unit) for p in points if p["kind"] == kind]
            axes.loglog(*zip(*line, strict=True), "o-", label=label)
        axes.set_xticks(LENGTHS, [f"{length:,}" for length in LENGTHS])
        axes.set(title=title, xlabel="tokens")
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"of {', '.join(STEPS)}; by default all")
    parser.add_argument("--lengths", nargs="+", type=int)
    parser.add_argument("--plot")
    parser.add_argument("--here", action="store_true", help="measure one point in this process")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(STEPS):
        parser.error(f"there is no kind {unknown.pop()}")
    if options.here:
        print(json.dumps(measure(options.kinds[0], options.lengths[0])))
        return
    points = []
    print("| kind | tokens | seconds | MB added | MB in all |\n" + "|---" * 5 + "|")
    for kind in options.kinds or STEPS:
        usual = [length for length in LENGTHS if length <= ATTENTION.get(kind, 0)]
        for length in options.lengths or usual or [65536 if kind == "reformer" else 8192]:
            command = [sys.executable, "-m", __spec__.name, kind, "--here", f"--lengths={length}"]
            found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            points.append({"kind": kind, "length": length, **found})
            sizes = " | ".join(f"{found[key] / 1e6:,.0f}" for key in ("added", "whole"))
            print(f"| {kind} | {length:,} | {found['seconds']:.2f} | {sizes} |", flush=True)
    if options.plot:
        plot(points, options.plot)


if __name__ == "__main__":
    main()
