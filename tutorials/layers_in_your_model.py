# %% [markdown]
# # Our layers in your own Keras model
#
# You will build a text classifier from four layers, and train it to sort a bank's customer
# questions into 77 intents. Then you will see what word vectors add when examples are few.
#
# **Time:** about 3 minutes on one CPU core. **Downloads:** a model of 90 MB, and banking77
# (Casanueva et al. 2020).

# %%
import re

import keras
import numpy as np
import pandas as pd

import keras_attn as ka
import zoo

keras.utils.set_random_seed(0)
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
URL = "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data"

train, test = (
    pd.read_csv(keras.utils.get_file(origin=f"{URL}/{name}", cache_subdir="datasets/banking77"))
    for name in ("train.csv", "test.csv")
)
intents = sorted(set(train.category))
vocabulary = ["", "<unknown>", *sorted(set(re.findall(r"\w+", " ".join(train.text).lower())))]
index = {word: number for number, word in enumerate(vocabulary)}


def as_ids(texts):
    rows = [[index.get(word, 1) for word in re.findall(r"\w+", text.lower())] for text in texts]
    return keras.utils.pad_sequences(rows, 32, padding="post", truncating="post")  # Id 0 pads.


def as_arrays(frame):
    return as_ids(frame.text), frame.category.map(intents.index).to_numpy()


# %% [markdown]
# ## The classifier
#
# Our layers go wherever Keras's own do. The embedding marks the padding, and that mask travels
# through the encoder to the pooling. So a question gets the same answer however much padding
# follows it.


# %%
def trained(embedding, frame, epochs):
    model = keras.Sequential(
        [
            embedding,
            ka.Encoder(num_layers=1, num_heads=4, ffn_dim=128, dropout=0.2),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(len(intents), activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(2e-3), "sparse_categorical_crossentropy", metrics=["acc"])
    budget = ka.TrainingBudget(warmup_steps=50)  # The rate rises, and then falls to 0.
    model.fit(*as_arrays(frame), epochs=epochs, callbacks=[budget])
    return model


def new_embedding():
    return ka.TokenEmbedding(len(vocabulary), 128, positions="sinusoidal")


model = trained(new_embedding(), train, epochs=4)

# %% [markdown]
# It is an ordinary Keras model. To load it in another program, `import keras_attn` first.

# %%
model.save("intents.keras")
loaded = keras.saving.load_model("intents.keras")
questions = ["Why was I charged a fee for cash?", "My card has not come yet."]
for question, scores in zip(questions, loaded.predict(as_ids(questions), verbose=0), strict=True):
    print(question, "->", intents[scores.argmax()])

# %% [markdown]
# ## Starting from word vectors
#
# With only a few examples, a model cannot learn that "charge" is like "fee". Pretrained vectors
# know it already. `WordVectors` reads GloVe, word2vec and fastText files, and keeps only the rows
# that we need. To spare you a large download, we write such a file from a small sentence encoder.

# %%
rows = zoo.load(ENCODER).embed(vocabulary[2:], batch_size=256)
rows = rows - rows.mean(axis=0)
rows = rows @ np.linalg.svd(rows, full_matrices=False)[2][:128].T  # The 128 main directions.
pd.DataFrame(rows / rows.std(), vocabulary[2:]).to_csv("vectors.txt", sep=" ", header=False)

vectors = zoo.WordVectors.from_file("vectors.txt", vocabulary)  # Or "glove.6B.100d.txt".

# %% [markdown]
# We train on five questions for each intent, with and without them.

# %%
few = train.groupby("category").sample(5, random_state=0)
embeddings = {"random": new_embedding(), "word vectors": vectors.embedding(positions="sinusoidal")}
models = {f"five each, {name}": trained(each, few, epochs=20) for name, each in embeddings.items()}
models["all questions, random"] = model

# %%
scores = {name: each.evaluate(*as_arrays(test), verbose=0)[1] for name, each in models.items()}
(100 * pd.Series(scores)).to_frame("test accuracy, %").round(1)
