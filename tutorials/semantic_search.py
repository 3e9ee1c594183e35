# %% [markdown]
# # Semantic search
#
# You will build a search engine that finds a paper from a one-line description of it. It starts
# from a published embedding model, is fine-tuned on pairs, and ends with a reranker.
#
# **Time:** about 24 minutes on one CPU core. **Downloads:** two models of 90 MB, and SciTLDR
# (Cachola et al. 2020), which has abstracts of papers with short summaries.

# %%
import keras
import numpy as np
import pandas as pd

import zoo

keras.utils.set_random_seed(0)
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
URL = "https://raw.githubusercontent.com/allenai/scitldr/master/SciTLDR-Data/SciTLDR-A"


def papers(name):
    path = keras.utils.get_file(origin=f"{URL}/{name}", cache_subdir="datasets/scitldr")
    frame = pd.read_json(path, lines=True)
    return frame.assign(query=frame.target.str[-1], abstract=frame.source.str.join(" "))


train, test = papers("train.jsonl"), papers("test.jsonl")
test[["query", "title"]].head(3)

# %% [markdown]
# ## Search
#
# An embedding model gives each text a vector, and texts of like meaning get vectors that are close.
# `rank` embeds the queries and the documents, and sorts by cosine.

# %%
embedder = zoo.load(EMBEDDER)
for hit in embedder.rank("learning new tasks without forgetting old ones", test.abstract, top_k=3):
    print(f"{hit.score:.2f}  {test.title[hit.index]}")

# %% [markdown]
# ## Measure it
#
# Each test paper's summary is a query, with one right answer among all the test abstracts. We count
# how often that comes first, and how often it is among the first five.

# %%
results = {}


def measure(name, ranked):
    is_right = np.array(ranked) == np.arange(len(test))[:, None]
    results[name] = {f"in the top {k}, %": 100 * is_right[:, :k].any(axis=1).mean() for k in (1, 5)}
    return pd.DataFrame(results).T.round(1)


def shortlists(model):
    return [
        [hit.index for hit in hits] for hits in model.rank(test["query"], test.abstract, top_k=5)
    ]


measure("published", shortlists(embedder))

# %% [markdown]
# ## Fine-tune
#
# Training needs only pairs that belong together. Each query must pick its own abstract among all of
# those in the batch, so the others serve as wrong answers.

# %%
embedder.compile()
embedder.fit(train[["query", "abstract"]], epochs=1)
found = shortlists(embedder)
measure("fine-tuned", found)

# %% [markdown]
# ## Rerank
#
# A cross-encoder reads the query and a document together, so it can compare them word by word. That
# is too slow for a whole collection, but fine for a shortlist. The two models make different
# mistakes, so we also try the sum of their scores.

# %%
reranker = zoo.load(RERANKER)
pairs = [
    (query, test.abstract[i]) for query, row in zip(test["query"], found, strict=True) for i in row
]
logits = np.reshape(reranker.regress(pairs), (len(test), 5))


def sorted_by(scores):
    return np.take_along_axis(np.array(found), np.argsort(-scores), axis=1)


vectors = embedder.embed(test.abstract)  # In a service, compute these once and keep them.
cosines = np.einsum("qd,qkd->qk", embedder.embed(test["query"]), vectors[np.array(found)])
measure("reranked", sorted_by(logits))
measure("both scores", sorted_by(logits + 20 * cosines))  # 20 is the scale in training's loss.

# %% [markdown]
# This reranker has learned from web search, so alone it does not beat our fine-tuned model. The two
# together do best.
#
# `embedder.save_pretrained("embedder")` writes a folder for `zoo.load` or for Sentence
# Transformers.
