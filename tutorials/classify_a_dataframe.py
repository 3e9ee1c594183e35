# %% [markdown]
# # Classify your own DataFrame
#
# You will teach a pretrained encoder to sort a bank's customer questions into 77 intents, with
# LoRA, and then serve it in int8. Any frame with a column of texts and one of labels works alike.
#
# **Time:** about 6 minutes on one CPU core. **Downloads:** a model of 90 MB, and banking77
# (Casanueva et al. 2020). The export needs `pip install onnx onnxruntime`.

# %%
from pathlib import Path

import keras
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
train.sample(5, random_state=0)

# %% [markdown]
# ## Train
#
# `zoo.load` puts a new head on the encoder. With `lora_rank`, the encoder's weights stay frozen,
# and small matrices beside them train. A bare `compile()` picks the optimizer and the learning
# rate.

# %%
model = zoo.load(ENCODER, task="classify", labels=sorted(set(train.category)), lora_rank=8)
model.compile()
history = model.fit(train.text, train.category, epochs=2, validation_split=0.05)
ka.plots.curves(history)

# %% [markdown]
# ## See what it gets wrong
#
# `score` gives the metrics, the same for each class, and the mistakes that the model was surest
# of. Read those first: they often show labels that overlap, or that are wrong.

# %%
report = model.score(test.text, test.category)
print(f"accuracy {report['accuracy']:.1f}%, macro F1 {report['macro_f1']:.1f}")
pd.DataFrame(report.mistakes[:5])[["input", "expected", "found"]]

# %% [markdown]
# ## Keep the adapter
#
# Only what was trained needs saving. `zoo.load("adapter")` puts it back on the encoder.


# %%
def megabytes(folder):
    return sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6


model.save_adapter("adapter")
print(f"{megabytes('adapter'):.1f} MB")

# %% [markdown]
# ## Serve it in int8
#
# `export` merges LoRA into the weights, rounds them to 8 bits, and compares the result with the
# model on your samples. The folder runs on ONNX Runtime, so a server needs no TensorFlow.

# %%
print(model.export("intents", "onnx", quantize="int8", samples=test.text[::20], verbose=False))
served = zoo.load("intents")
print(served.classify("I was charged twice for one coffee.").label)

# %% [markdown]
# It has the same methods as the model, so we can score it on the whole test set.

# %%
accuracy = served.score(test.text, test.category)["accuracy"]
pd.DataFrame(
    {
        "accuracy, %": [report["accuracy"], accuracy],
        "size, MB": [4 * model.count_params() / 1e6, megabytes("intents")],
    },
    index=["Keras", "int8"],
).round(1)
