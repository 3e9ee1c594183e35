# %% [markdown]
# # Attention by hand
#
# A Transformer has one idea: each token looks at the others, and takes a weighted mean of what it
# finds. You will build that in NumPy, one piece at a time, and check each piece against the
# library. At the end, your own few lines will run a published model.
#
# **Time:** about 1 minute on one CPU core. **Downloads:** a model of 90 MB, and STS-B (the SemEval
# STS organisers).

# %%
import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from scipy.special import erf

import keras_attn as ka
import zoo

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)


def check(name, by_hand, library):
    np.testing.assert_allclose(keras.ops.convert_to_numpy(library), by_hand, atol=1e-4)
    print(f"{name}: the library agrees")


# %% [markdown]
# ## Queries, keys and values
#
# Each token plays three parts. Its *query* says what it is looking for, its *key* says what it
# offers, and its *value* is what it hands over. A query's dot product with a key is their score.
# A softmax turns each query's scores into weights that add up to 1.
#
# To see it work, we set the vectors ourselves. Their four features mean animal, action, place and
# other. "it" asks for an animal, "ran" for an animal and a place, "dog" and "home" for an action.

# %%
words = ["the", "dog", "ran", "home", "it"]
ANIMAL, ACTION, PLACE, OTHER = 3 * np.eye(4, dtype="float32")
keys = np.stack([OTHER, ANIMAL, ACTION, PLACE, OTHER])
queries = np.stack([0 * OTHER, ACTION, ANIMAL + PLACE, ACTION, ANIMAL])
values = rng.normal(size=(5, 4)).astype("float32")


def softmax(scores):
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def attend(q, k, v, visible=True):
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    weights = softmax(np.where(visible, scores, -np.inf))
    return weights @ v, weights


output, weights = attend(queries, keys, values)
ka.plots.heads(ka.AttentionMap("encoder", 0, weights[None], words, words))

# %% [markdown]
# Each row is a token that looks. "the" asks for nothing, and gets the plain mean. The library's
# function takes (batch, length, heads, features), so we add two axes of size 1.

# %%
q, k, v = (x[None, :, None] for x in (queries, keys, values))
check("attention", output, ka.attention(q, k, v)[0, :, 0])

# %% [markdown]
# ## Why divide by the square root?
#
# A score is a sum over the features, so its spread grows with the square root of their number.
# Large scores push the softmax onto one key, where its gradient is nearly 0 and learning stalls.
# Here is the largest weight among 16 random keys:

# %%
sizes = [4, 16, 64, 256, 1024]
figure, axes = plt.subplots(figsize=(5, 3), layout="constrained")
for label, power in (("plain scores", 0), ("divided by √features", 0.5)):
    draws = (rng.normal(size=(2, 20, 16, size)) for size in sizes)
    peaks = [softmax(a @ b.swapaxes(1, 2) / a.shape[2] ** power).max(2).mean() for a, b in draws]
    axes.semilogx(sizes, peaks, "o-", label=label, base=2)
axes.set(xlabel="features", ylabel="largest weight", ylim=(0, 1))
axes.legend()
plt.show()

# %% [markdown]
# ## Heads
#
# In a real model, three trained matrices make the queries, keys and values from each token's
# vector. One softmax can only attend to one kind of thing, so the features are cut into *heads*,
# which attend apart. A fourth matrix mixes what they found. We borrow the matrices of a new layer.

# %%
HEADS, DIM = 4, 16
x = rng.normal(size=(5, DIM)).astype("float32")
layer = ka.MultiHeadAttention(HEADS, use_bias=False)
layer(x[None])
to_query, to_key, to_value, merge = layer.get_weights()


def multi_head(x, context, visible=True):
    def split(vectors):  # (length, dim) -> (heads, length, dim / heads)
        return vectors.reshape(len(vectors), HEADS, -1).swapaxes(0, 1)

    q, k, v = split(x @ to_query), split(context @ to_key), split(context @ to_value)
    found, _ = attend(q, k, v, visible)
    return found.swapaxes(0, 1).reshape(len(x), DIM) @ merge


check("heads", multi_head(x, x), layer(x[None])[0])
ka.plots.heads(ka.attention_maps(layer, x[None], words)[0])

# %% [markdown]
# ## Three kinds of attention
#
# The same function serves a translator three times over.
#
# 1. The encoder's **self-attention**, which we have just seen: the source looks at the source.
# 2. The decoder's **causal** self-attention: a word may not see the words after it, or it could
#    simply read the word that it is to predict.
# 3. **Cross-attention**: the queries come from the target, the keys and values from the source.

# %%
earlier = np.tril(np.ones((5, 5), bool))
causal = ka.MultiHeadAttention(HEADS, use_bias=False, causal=True)
causal(x[None])
causal.set_weights(layer.get_weights())
check("causal attention", multi_head(x, x, earlier), causal(x[None])[0])

target = rng.normal(size=(3, DIM)).astype("float32")
check("cross-attention", multi_head(target, x), layer(target[None], context=x[None])[0])

# %% [markdown]
# ## Masks
#
# A mask is True where a query may see a key. Besides the causal one, there is a mask for padding,
# which fills short sentences up to the batch's length. With the last two tokens hidden, the first
# three must come out as if they were alone.

# %%
real = ka.padding_mask(np.array([[7, 8, 9, 0, 0]]))
check("padding", multi_head(x[:3], x[:3]), layer(x[None], padding_mask=real)[0, :3])

ka.plots.mask(earlier & keras.ops.convert_to_numpy(real), words, words)

# %% [markdown]
# ## Positions
#
# So far, nothing knows the order of the words. Reverse the input, and the output is merely
# reversed: "dog bites man" is "man bites dog".

# %%
check("no order", multi_head(x, x)[::-1], layer(x[None, ::-1].copy())[0])

# %% [markdown]
# The paper's cure is to add a vector for each position, made of sines and cosines. Each pair of
# features is a clock hand, and each hand turns more slowly than the one before it.

# %%
angles = np.arange(60)[:, None] / 10_000 ** (np.arange(0, DIM, 2) / DIM)
encoding = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(60, DIM)
check("sinusoids", encoding, ka.sinusoids(np.arange(60), DIM))

ka.plots.positions(ka.sinusoids(np.arange(60), 64))

# %% [markdown]
# `TokenEmbedding` looks the ids up, scales their vectors by √features, and adds that encoding.

# %%
embed, ids = ka.TokenEmbedding(10, DIM, positions="sinusoidal"), np.array([3, 4, 5, 6, 3])
vectors = embed(ids[None])[0]
check("embedding", embed.get_weights()[0][ids] * np.sqrt(DIM) + encoding[:5], vectors)

# %% [markdown]
# ## A whole encoder
#
# That is all of attention. An encoder block adds a small feed-forward network for each token, and
# wraps both in a residual connection and a norm. MiniLM is six such blocks, with learned positions.
# Here it is on our own `attend`, with its published weights.

# %%
NAME = "sentence-transformers/all-MiniLM-L6-v2"
published, minilm = load_file(hf_hub_download(NAME, "model.safetensors")), zoo.load(NAME)


def dense(x, name):
    return x @ published[f"{name}.weight"].T + published[f"{name}.bias"]


def norm(x, name):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
    return x * published[f"{name}.weight"] + published[f"{name}.bias"]


def block(x, name):
    projected = (dense(x, f"{name}.attention.self.{part}") for part in ("query", "key", "value"))
    found, _ = attend(*(each.reshape(len(x), 12, -1).swapaxes(0, 1) for each in projected))
    found = found.swapaxes(0, 1).reshape(x.shape).astype("float32")
    x = x + dense(found, f"{name}.attention.output.dense")
    x = norm(x, f"{name}.attention.output.LayerNorm")
    hidden = dense(x, f"{name}.intermediate.dense")
    hidden = hidden * (1 + erf(hidden / 2**0.5)) / 2  # GELU
    return norm(x + dense(hidden, f"{name}.output.dense"), f"{name}.output.LayerNorm")


def sentence_vector(text):
    (ids,) = minilm.tokenizer.encode([text])
    rows = {"word": ids, "position": np.arange(len(ids)), "token_type": 0}
    x = sum(published[f"embeddings.{kind}_embeddings.weight"][row] for kind, row in rows.items())
    x = norm(x, "embeddings.LayerNorm")
    for number in range(6):
        x = block(x, f"encoder.layer.{number}")
    return x.mean(axis=0) / np.linalg.norm(x.mean(axis=0))


check("MiniLM", sentence_vector("The dog ran home."), minilm.embed("The dog ran home."))

# %% [markdown]
# Does it understand anything? People have scored these pairs of sentences for how alike they are.
# We compare their scores with the cosine of our two vectors.

# %%
URL = "https://raw.githubusercontent.com/PhilipMay/stsb-multi-mt/HEAD/data/stsb-en-test.csv"
path = keras.utils.get_file(origin=URL, cache_subdir="datasets/stsb")
pairs = pd.read_csv(path, names=["a", "b", "people's score"])[::3]
pairs["our cosine"] = [sentence_vector(a) @ sentence_vector(b) for a, b, _ in pairs.values]
pairs.plot.scatter("people's score", "our cosine", s=6, figsize=(5, 3))
plt.show()
correlation = pairs["our cosine"].corr(pairs["people's score"], method="spearman")
print(f"Spearman's correlation on {len(pairs)} pairs: {correlation:.2f}")
