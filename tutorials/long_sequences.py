# %% [markdown]
# # Long sequences: blocks, LSH and reversible layers
#
# With 32,768 tokens and 8 heads, one layer's scores are 34 GB. There are three ways out, and they
# combine: never hold all the scores, never compute most of them, and keep no activations for the
# backward pass. You will do each by hand, and then train a model on rows of 4,096 bytes of text.
#
# **Time:** about 6 minutes on two CPU cores. **Downloads:** SciTLDR (Cachola et al. 2020).

# %%
import gzip
import time

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import keras_attn as ka

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)

# %% [markdown]
# ## Blocks
#
# A softmax seems to need a whole row of scores, for its maximum and its sum. But both can be kept
# as running figures. Take the keys a block at a time, and whenever the maximum rises, scale down
# what has been added up so far. The result is exact.

# %%
q, k, v = rng.normal(size=(3, 600, 16)).astype("float32")
top, total, output = np.full((600, 1), -np.inf), 0.0, 0.0
for start in range(0, 600, 100):
    scores = q @ k[start : start + 100].T / np.sqrt(16)  # All that is ever held: 600 x 100.
    new_top = np.maximum(top, scores.max(axis=1, keepdims=True))
    fade, powers = np.exp(top - new_top), np.exp(scores - new_top)
    total = total * fade + powers.sum(axis=1, keepdims=True)
    output, top = output * fade + powers @ v[start : start + 100], new_top

library = ka.attention(*(x[None, :, None] for x in (q, k, v)))[0, :, 0]
np.testing.assert_allclose(keras.ops.convert_to_numpy(library), output / total, atol=1e-4)

# %% [markdown]
# `MultiHeadAttention` does this by itself on long inputs, in both directions, and skips the blocks
# that are wholly masked. With a `window`, that is nearly all of them:

# %%
ka.plots.mask(ka.window_mask(32, 6, causal=True))

# %% [markdown]
# ## Hashing
#
# A window cannot see far. But a softmax is ruled by the few keys that point the query's way, so it
# is enough to find those. Reformer's *locality-sensitive hashing* projects each vector on random
# directions, and puts it in the bucket of the one that it matches best. Near vectors mostly share a
# bucket. Sort by bucket, and the large scores gather along the diagonal, where a window finds them.

# %%
themes = rng.normal(size=(6, 16))
x = themes[rng.integers(0, 6, 96)] + 0.2 * rng.normal(size=(96, 16))
projected = x @ rng.normal(size=(16, 8))
order = np.concatenate([projected, -projected], axis=1).argmax(axis=1).argsort(kind="stable")

figure, panels = plt.subplots(1, 2, figsize=(7, 3.6), layout="constrained")
for axes, rows, title in zip(panels, (x, x[order]), ("as given", "sorted by bucket"), strict=True):
    axes.imshow((rows @ rows.T).clip(0), cmap="Blues")
    axes.set(title=title, xlabel="key", ylabel="query")
plt.show()

# %% [markdown]
# One hash can part two neighbours by bad luck, so `LSHAttention` takes several rounds. Here is
# what each kind of attention costs as the input grows:

# %%
layers = {
    "exact, by blocks": ka.MultiHeadAttention(4, causal=True),
    "window of 256": ka.MultiHeadAttention(4, causal=True, window=256),
    "LSH, 4 rounds": ka.LSHAttention(4, num_hashes=4, causal=True),
}
LENGTHS = [1024, 4096, 16_384]
figure, axes = plt.subplots(figsize=(5, 3), layout="constrained")
for name, layer in layers.items():
    forward, seconds = keras.Sequential([keras.Input((None, 128)), layer]).predict_on_batch, []
    for length in LENGTHS:
        x = rng.normal(size=(1, length, 128)).astype("float32")
        forward(x)  # The first call compiles.
        start = time.perf_counter()
        forward(x)
        seconds.append(time.perf_counter() - start)
    axes.loglog(LENGTHS, seconds, "o-", label=name)
    print(f"{name:18}", *(f"{each:6.2f} s" for each in seconds))
axes.set(xlabel="tokens", ylabel="seconds, forward")
axes.legend()
plt.show()

# %% [markdown]
# ## Reversible layers
#
# Training keeps each layer's activations for the backward pass, so memory grows with depth. Give
# a block two streams, each of which adds a function of the other, and its input can be worked out
# from its output. Then nothing needs to be kept, whatever the two functions are.

# %%
attend, feed_forward = np.tanh, np.sin  # Any two will do.
x1, x2 = rng.normal(size=(2, 4))

y1 = x1 + attend(x2)
y2 = x2 + feed_forward(y1)

x2_again = y2 - feed_forward(y1)
x1_again = y1 - attend(x2_again)
np.testing.assert_allclose([x1_again, x2_again], [x1, x2])

# %% [markdown]
# ## A Reformer
#
# Together they make a Reformer. Its test is to copy: a row holds a random word twice, and the model
# must predict the second half. Each token has to find one other token far behind it. A window
# would have to be as wide as the word; the hash learns to do it with chunks of 16.

# %%
HALF, SYMBOLS = 48, 32


def rows_and_labels(count):
    words = rng.integers(1, SYMBOLS, (count, HALF))
    words[:, 0] = 0  # Marks the start.
    rows = np.tile(words, 2)
    return rows[:, :-1], np.where(np.arange(1, 2 * HALF) > HALF, rows[:, 1:], -1)


embed = ka.TokenEmbedding(SYMBOLS, 64, ka.AxialPositions([2 * HALF]), scale=False, pad_id=None)
lsh = ka.LSHAttention(num_heads=2, num_hashes=4, chunk_size=16)
stack = ka.ReversibleEncoder(num_layers=1, attention=lsh, ffn_dim=64, causal=True)
model = keras.Sequential([embed, stack, keras.layers.Dense(SYMBOLS)])
optimizer = keras.optimizers.Adam(1e-2, beta_2=0.98)
model.compile(optimizer, ka.TokenCrossentropy(pad_id=-1), metrics=[ka.TokenAccuracy(-1)])

budget = ka.TrainingBudget(warmup_steps=50)
model.fit(*rows_and_labels(12_800), 16, callbacks=[budget])
accuracy = model.evaluate(*rows_and_labels(64), verbose=0)[1]
print(f"{accuracy:.1%} of the copied tokens are right; guessing gets {1 / (SYMBOLS - 1):.1%}")

# %% [markdown]
# ## Real text, byte by byte
#
# A model that reads bytes needs no tokenizer, but its rows are long. This one has a window and
# reversible layers. Its loss, in bits a byte, is how small it could compress text that it has never
# seen; so gzip is a fair rival.

# %%
URL = "https://raw.githubusercontent.com/allenai/scitldr/master/SciTLDR-Data/SciTLDR-A"
ROW = 4096


def abstracts(name):
    path = keras.utils.get_file(origin=f"{URL}/{name}", cache_subdir="datasets/scitldr")
    text = "\n".join(pd.read_json(path, lines=True).source.str.join(" ")).encode()
    return np.frombuffer(text[: len(text) // ROW * ROW], "uint8").reshape(-1, ROW).astype("int32")


train, test = abstracts("train.jsonl"), abstracts("test.jsonl")
near = ka.MultiHeadAttention(2, window=64, positions="rotary")
stack = ka.ReversibleEncoder(num_layers=2, attention=near, ffn_dim=192, causal=True)
model = keras.Sequential([ka.TokenEmbedding(256, 64), stack, keras.layers.Dense(256)])
model.compile(keras.optimizers.Adam(1e-2, beta_2=0.98), ka.TokenCrossentropy())
model.fit(train[:, :-1], train[:, 1:], 1, epochs=2, callbacks=[ka.TrainingBudget(warmup_steps=50)])

ours = model.evaluate(test[:, :-1], test[:, 1:], 1, verbose=0) / np.log(2)
zipped = 8 * len(gzip.compress(test.astype("uint8").tobytes())) / test.size
print(f"our model: {ours:.2f} bits a byte; gzip: {zipped:.2f}")

# %% [markdown]
# Start with plain `MultiHeadAttention`: it is exact, and its memory is already linear. Add a window
# if what matters is near, LSH if it is far and the time is too long, and reversible layers if the
# stack is too deep for your memory.
