# %% [markdown]
# # Transformer against LSTM, measured
#
# An LSTM reads a sequence one token at a time, and squeezes all that it has seen into one vector.
# A Transformer keeps every token, and looks back at whichever it needs. Each way has its price. You
# will give both the same width and the same training, on two generated tasks and on real text.
#
# **Time:** about 3 minutes on two CPU cores. **Downloads:** Multi30k (Elliott et al. 2016).

# %%
import collections
import time

import keras
import matplotlib.pyplot as plt
import numpy as np

import keras_attn as ka
import zoo

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
DIM, SYMBOLS, ROWS = 48, 24, 32
RECALL_LENGTHS, PARITY_LENGTHS = [8, 32, 128], [16, 64, 256]
TIMED_LENGTHS = [16, 64, 256, 1024, 4096]


def make(kind, symbols=SYMBOLS):
    """From (batch, length) ids to logits at each place. Both kinds see only the past."""
    if kind == "LSTM":
        body = keras.layers.LSTM(DIM, return_sequences=True)
    else:
        body = ka.Decoder(1, ffn_dim=DIM, attention=ka.MultiHeadAttention(2, positions="rotary"))
    embed = ka.TokenEmbedding(symbols, DIM, pad_id=None)
    layers = [keras.Input((None,), dtype="int32"), embed, body, keras.layers.Dense(symbols)]
    model = ka.TokenModel(keras.Sequential(layers))
    optimizer = keras.optimizers.Adam(1e-2, global_clipnorm=1.0)
    model.compile(optimizer, ka.TokenCrossentropy(pad_id=-1), metrics=[ka.TokenAccuracy(-1)])
    return model


def train(model, task, length, steps):
    x, y = task(ROWS * steps, length)
    model.fit(x, y, ROWS, callbacks=[ka.TrainingBudget(warmup_steps=30)], verbose=0)


def accuracy(model, task, length):
    return model.evaluate(*task(512, length), verbose=0)[1]


def draw(results, xlabel, ylabel, log=False):
    _, axes = plt.subplots(figsize=(5, 3), layout="constrained")
    for kind, points in results.items():
        axes.semilogx(list(points), list(points.values()), "o-", label=kind, base=2)
    axes.set(xlabel=xlabel, ylabel=ylabel, **({"yscale": "log"} if log else {"ylim": (0, 1.05)}))
    axes.legend()
    plt.show()


KINDS = ("Transformer", "LSTM")

# %% [markdown]
# ## A long-range task
#
# Near the start of a row of noise stands one of eight special symbols. At the very end, the model
# must say which. Guessing gets 12.5%. For the Transformer, the symbol is one look away, however
# long the row is. The LSTM's gradient has to survive every step in between.


# %%
def recall(count, length):
    x, y = rng.integers(8, SYMBOLS, (count, length)), np.full((count, length), -1)
    y[:, -1] = rng.integers(0, 8, count)
    x[np.arange(count), rng.integers(0, 4, count)] = y[:, -1]
    return x, y


results = {kind: {} for kind in KINDS}
for kind in KINDS:
    for length in RECALL_LENGTHS:
        train(model := make(kind), recall, length, steps=300)
        results[kind][length] = accuracy(model, recall, length)
        print(f"{kind}, {length} tokens: {results[kind][length]:.0%}")
draw(results, "length", "accuracy of recall")

# %% [markdown]
# ## A task of keeping count
#
# Now the row is zeros and ones, and at each place the model must say whether the ones so far are
# odd or even. One bit of state solves that, and an LSTM is a machine of states. Attention takes
# means, in which one token among many hardly shows. We train on 16 tokens, and test on longer rows.


# %%
def parity(count, length):
    x = rng.integers(0, 2, (count, length))
    return x, x.cumsum(axis=1) % 2


results, models = {}, {kind: make(kind) for kind in KINDS}
for kind, model in models.items():
    train(model, parity, 16, steps=800)
    results[kind] = {length: accuracy(model, parity, length) for length in PARITY_LENGTHS}
draw(results, "length at the test", "accuracy of parity")

# %% [markdown]
# ## The time of a step
#
# Each batch has 4,096 tokens, cut into ever fewer and longer rows. The LSTM's work stays the same,
# but it must take its steps in turn, with less to do in each. The Transformer takes all places at
# once, but each token looks at more and more others.

# %%
results = {kind: {} for kind in KINDS}
for kind, model in models.items():
    for length in TIMED_LENGTHS:
        batch, times = parity(4096 // length, length), []
        for _ in range(6):
            start = time.perf_counter()
            model.train_on_batch(*batch)
            times.append(1000 * (time.perf_counter() - start))
        results[kind][length] = np.median(times[1:])  # The first one compiles.
draw(results, "length", "milliseconds a step", log=True)

# %% [markdown]
# The LSTM loses on long rows although it does less arithmetic, because many small steps keep no
# processor busy.
#
# ## Real text
#
# So the Transformer wins at reaching far back, and the LSTM at keeping count. Language needs some
# of both. Last, each learns to predict the next word of photo captions. A perplexity of 30 means
# that it is as unsure as if it chose among 30 words.

# %%
captions, held_out = (
    [["<start>", *text.lower().strip(".").split()] for text, _ in zoo.ParallelText.multi30k(split)]
    for split in ("train", "test")
)
common = collections.Counter(word for words in captions for word in words).most_common(1999)
index = {word: number for number, (word, _) in enumerate(common, 1)}  # Other words get 0.


def next_words(captions):
    rows = [[index.get(word, 0) for word in words] for words in captions]
    rows = keras.utils.pad_sequences(rows, 20, padding="post", truncating="post", value=-1)
    return rows[:, :-1].clip(0), rows[:, 1:]


for kind in KINDS:
    model, budget = make(kind, symbols=2000), ka.TrainingBudget(warmup_steps=30)
    model.fit(*next_words(captions), ROWS, epochs=3, callbacks=[budget])
    loss, right = model.evaluate(*next_words(held_out), verbose=0)
    print(f"{kind}: perplexity {np.exp(loss):.1f}, and {right:.1%} of the next words are right")
